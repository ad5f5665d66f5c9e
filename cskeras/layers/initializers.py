"""Keras' initializers, computed with NumPy. JAX would compile a kernel for each shape."""

import math
import random
from collections.abc import Callable

import numpy as np

from cskeras.types import Array, Size

# The weights of a matrix's input and output counts in the inverse of its entries' variance.
FAN_WEIGHTS = {"he_uniform": (0.5, 0), "lecun_uniform": (1, 0), "glorot_uniform": (0.5, 0.5)}


def get_initializer(name: str) -> str | Callable[..., Array]:
    """Return an initializer of matrices that equals Keras' of this `name` in distribution."""

    def draw_matrix(shape: Size, dtype: str) -> Array:
        limit = math.sqrt(3 / np.dot(FAN_WEIGHTS[name], shape))
        rng = np.random.default_rng(random.getrandbits(32))  # follows `set_random_seed`
        return rng.uniform(-limit, limit, shape).astype(dtype)

    if name == "zeros":
        return lambda shape, dtype: np.zeros(shape, dtype)
    return draw_matrix if name in FAN_WEIGHTS else name
