"""Everything that differs between TensorFlow, JAX and PyTorch, behind the `Backend` interface."""

from cskeras.backend import startup as startup  # must precede every import of Keras

# isort: split
import importlib

import keras

from cskeras.backend.arrays import exact_matmul, get_array_namespace, to_array, to_numpy
from cskeras.backend.base import Backend
from cskeras.backend.cpu import parallel_map

BACKEND: Backend = importlib.import_module(f"{__name__}.{keras.backend.backend()}").BACKEND

__all__ = ["BACKEND", "exact_matmul", "get_array_namespace", "parallel_map", "to_array", "to_numpy"]
