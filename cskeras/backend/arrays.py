"""Functions that accept NumPy arrays and backend tensors alike."""

from types import ModuleType
from typing import Any

import keras
import numpy as np

from cskeras import backend
from cskeras.types import Array, Tensor


def to_numpy(tensor: Tensor) -> Array:
    """Convert a tensor or variable to an array; `np.asarray` fails on PyTorch's."""
    return keras.ops.convert_to_numpy(tensor)


def to_array(data: Any) -> Array:
    """Convert any array-like or tensor to an array of the same dtype."""
    return to_numpy(data) if hasattr(data, "detach") else np.asarray(data)


def get_array_namespace(data: Tensor) -> ModuleType:
    """Return `numpy` for an array and `keras.ops` for a tensor."""
    return np if isinstance(data, np.ndarray) else keras.ops


def exact_matmul(left: Tensor, right: Tensor) -> Tensor:
    """Multiply matrices without rounding the factors below float32."""
    if isinstance(left, np.ndarray) and isinstance(right, np.ndarray):
        return left @ right
    with backend.BACKEND.full_precision_scope():
        return keras.ops.matmul(left, right)
