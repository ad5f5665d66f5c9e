"""Upsampling layers, with identical results on every backend."""

from typing import Any

import keras
import numpy as np
from keras import ops

from cskeras.types import Array, Config, Shape, Tensor


@keras.saving.register_keras_serializable("cskeras")
class PixelShuffle(keras.Layer):
    """(N, H, W, r²C) -> (N, rH, rW, C), reading channels in PyTorch's order (C, r, r).

    Args:
        factor: The upsampling factor r.
        **kwargs: See `keras.Layer`.

    Example:
        >>> tuple(PixelShuffle(2)(keras.ops.ones((1, 3, 3, 8))).shape)
        (1, 6, 6, 2)
    """

    def __init__(self, factor: int = 2, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.factor = factor

    def call(self, maps: Tensor) -> Tensor:
        (_, height, width, channels), r = ops.shape(maps), self.factor
        cells = ops.reshape(maps, (-1, width, channels // r**2, r, r))
        cells = ops.transpose(cells, (0, 3, 1, 4, 2))
        return ops.reshape(cells, (-1, r * height, r * width, channels // r**2))

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        (batch, height, width, channels), r = input_shape, self.factor
        return batch, height and r * height, width and r * width, channels // r**2

    def get_config(self) -> Config:
        return super().get_config() | {"factor": self.factor}


@keras.saving.register_keras_serializable("cskeras")
class BicubicUpsampling(keras.Layer):
    """(N, H, W, C) -> (N, 2H, 2W, C) with a = -0.75, half-pixel centers and clamped edges.

    H and W must be known. The backends' own bicubic resizes disagree with each other, so this
    multiplies by two constant matrices.

    Example:
        >>> tuple(BicubicUpsampling()(keras.ops.ones((1, 3, 3, 2))).shape)
        (1, 6, 6, 2)
    """

    def call(self, maps: Tensor) -> Tensor:
        _, height, width, _ = maps.shape
        rows, columns = (ops.cast(_make_upsampling_matrix(n), maps.dtype) for n in (height, width))
        return ops.einsum("xw,nywc->nyxc", columns, ops.einsum("yh,nhwc->nywc", rows, maps))

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        batch, height, width, channels = input_shape
        return batch, 2 * height, 2 * width, channels


def _make_upsampling_matrix(length: int, a: float = -0.75) -> Array:
    centers = (np.arange(2 * length)[:, None] + 0.5) / 2 - 0.5
    taps = np.floor(centers).astype(int) + np.arange(-1, 3)
    d = np.abs(centers - taps)
    weights = np.where(d <= 1, ((a + 2) * d - (a + 3)) * d**2 + 1, a * (((d - 5) * d + 8) * d - 4))
    matrix = np.zeros((2 * length, length), "float32")
    np.add.at(matrix, (np.arange(2 * length)[:, None], taps.clip(0, length - 1)), weights)
    return matrix
