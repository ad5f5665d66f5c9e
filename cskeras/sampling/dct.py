"""The orthonormal two-dimensional DCT-II of planes (N, H, W), as arrays or as tensors."""

import math
from types import ModuleType

import numpy as np
import scipy.fft
from keras import ops

from cskeras.backend import exact_matmul
from cskeras.types import Shape, Tensor

MIN_THREADED_PIXELS = 1 << 17  # below this, starting threads costs more than the transform


class DCT2D:
    """The transform for one size: SciPy's for `numpy`, and matrix products for `keras.ops`.

    Args:
        size: The planes' height and width.
        xp: `numpy` or `keras.ops`.
        window: Keep only this many of the lowest vertical and horizontal frequencies.
    """

    def __init__(self, size: Shape, xp: ModuleType, window: Shape | None = None) -> None:
        self.size, self.window, self.on_host = size, window or size, xp is np
        if not self.on_host:
            self._vertical, self._horizontal = map(_build_matrix, size, self.window)

    def forward(self, planes: Tensor) -> Tensor:
        """Transform `planes` to spectra (N, *window)."""
        if self.on_host:
            options = {"norm": "ortho", "workers": _get_worker_count(planes)}
            rows = scipy.fft.dct(planes, **options)[..., : self.window[1]]
            spectra = scipy.fft.dct(rows, axis=-2, overwrite_x=True, **options)
            return spectra[..., : self.window[0], :]
        return exact_matmul(self._vertical, exact_matmul(planes, ops.transpose(self._horizontal)))

    def inverse(self, spectra: Tensor) -> Tensor:
        """Transform `spectra` to planes. An array is overwritten."""
        if self.on_host:
            for axis in (-2, -1):
                options = {"norm": "ortho", "workers": _get_worker_count(spectra)}
                spectra = scipy.fft.idct(
                    spectra, 2, self.size[axis], axis, overwrite_x=True, **options
                )
            return spectra
        return exact_matmul(exact_matmul(ops.transpose(self._vertical), spectra), self._horizontal)


def compute_frequencies(size: Shape, xp: ModuleType) -> Tensor:
    """Return the frequency of each DCT coefficient in cycles per pixel, (H, W)."""
    indices = (xp.arange(length, dtype="float32") for length in size)
    vertical, horizontal = (index / (2 * index[-1] + 2) for index in indices)
    return xp.sqrt(vertical[:, None] ** 2 + horizontal**2)


def _get_worker_count(array: Tensor) -> int:
    return -1 if array.size > MIN_THREADED_PIXELS else 1


def _multiply_modulo(first: Tensor, second: Tensor, modulus: Tensor) -> Tensor:
    """Compute first · second mod `modulus` in two parts, since int32 overflows at a side of 2¹⁵."""
    return (first // 256 * (256 * second % modulus) + first % 256 * second) % modulus


def _build_matrix(length: Tensor, row_count: Tensor) -> Tensor:
    positions, orders = (ops.arange(n, dtype="int32") for n in (length, row_count))
    n = ops.cast(length, "float32")
    # Whole periods are removed in integers, since float32 would lose the phase.
    phases = (
        ops.cast(_multiply_modulo(orders[:, None], 2 * positions + 1, 4 * length), "float32") / n
    )
    scales = ops.sqrt(ops.cast(ops.minimum(orders, 1) + 1, "float32") / n)
    return scales[:, None] * ops.cos(phases * (math.pi / 2))
