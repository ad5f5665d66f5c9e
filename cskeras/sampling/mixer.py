"""The sparse sums that turn a plane's DCT into its measurements."""

import math
from functools import lru_cache, partial
from types import ModuleType

import numpy as np
import scipy.sparse
from keras import ops

from cskeras.sampling import bands
from cskeras.sampling.dct import DCT2D
from cskeras.types import Shape, Tensor


class Mixer:
    """Maps spectra (N, *window) to measurements (N, count), as arrays or as tensors.

    Args:
        size: The plane's height and width, which may be symbolic.
        count: The number of measurements. For tensors it may also be (N, 1), one for each plane;
            measurements are then zero-padded to the window's length.
        window: A low corner of the DCT that holds every measured coefficient. The measurements do
            not depend on it.
        xp: `numpy` or `keras.ops`.

    Attributes:
        dct: The transform from planes to spectra.
        ratios: Measurements per coefficient of the window, (1,) or (N,).
        downscale_factor: The plane's pixels per coefficient of the window.
    """

    def __init__(self, size: Shape, count: Tensor, window: Shape, xp: ModuleType) -> None:
        self.window, self.dct = window, DCT2D(size, xp, window)
        pixel_count, length = size[0] * size[1], window[0] * window[1]
        self.count = length if len(getattr(count, "shape", ())) else count
        if xp is np:
            # Only the measured coefficients are kept, which bounds the memory of a large image.
            extra_count = sum(count * part // 16 * (terms - 1) for part, terms in bands.MIXED_BANDS)
            order = bands.sort_by_frequency(size, window, np)[: count + extra_count].astype("int32")
            ranks = np.arange(len(order), dtype="int32")
            indices, weights = bands.assign_coefficients(
                ranks, np.int32(count), np.int32(pixel_count), np
            )
            used = slice(np.count_nonzero(weights))
            entries = weights[used], (indices[used], order[used])
            self._matrix = scipy.sparse.csr_array(entries, (count, length))
            self.ratios = np.array([count / length], "float32")
            self.downscale_factor = math.prod(size) / length
        else:
            is_static = isinstance(length, int) and isinstance(count, int)
            assign = _assign_static_window if is_static else _assign_window
            assignment = assign(tuple(size), count, tuple(window))
            self._indices, self._weights = map(ops.convert_to_tensor, assignment)
            count, pixel_count, length = (
                ops.cast(n, "float32") for n in (count, pixel_count, length)
            )
            self.ratios = ops.reshape(count / length, (-1,))
            self.downscale_factor = pixel_count / length

    def forward(self, spectra: Tensor) -> Tensor:
        """Sum the coefficients of `spectra` into measurements."""
        if isinstance(spectra, np.ndarray):
            return np.stack([self._matrix @ spectrum.ravel() for spectrum in spectra])
        batch_size, stride = ops.shape(spectra)[0], self.count + 1
        terms = ops.reshape(spectra, (-1, self.window[0] * self.window[1])) * self._weights
        indices = self._get_flat_indices(batch_size)
        sums = ops.segment_sum(ops.reshape(terms, (-1,)), indices, batch_size * stride)
        return ops.reshape(sums, (batch_size, stride))[:, :-1]

    def adjoint(self, values: Tensor) -> Tensor:
        """Apply the transpose of `forward`, which is also its pseudo-inverse."""
        if isinstance(values, np.ndarray):
            return np.ascontiguousarray(values @ self._matrix).reshape(-1, *self.window)
        padded = ops.reshape(ops.pad(values, ((0, 0), (0, 1))), (-1,))
        terms = ops.take(padded, self._get_flat_indices(ops.shape(values)[0]), axis=0)
        terms = ops.reshape(terms, (-1, self.window[0] * self.window[1])) * self._weights
        return ops.reshape(terms, (-1, *self.window))

    def _get_flat_indices(self, batch_size: Tensor) -> Tensor:
        # Each row has one padding entry, which only unmeasured coefficients may index.
        offsets = ops.arange(batch_size, dtype="int32")[:, None] * (self.count + 1)
        return ops.reshape(offsets + self._indices, (-1,))


def _assign_window(
    size: Shape, count: Tensor, window: Shape, xp: ModuleType = ops
) -> tuple[Tensor, Tensor]:
    """Return the measurement index and the weight of each coefficient of `window`, flattened."""
    order_xp = np if isinstance(window[0] * window[1], int) else ops
    order = bands.sort_by_frequency(size, window, order_xp)
    # Keras would convert Python integers to int16 when `floatx` has 16 bits.
    ranks, count, pixel_count = (
        np.int32(value) if xp is np else ops.cast(value, "int32")
        for value in (order_xp.argsort(order), count, size[0] * size[1])
    )
    return bands.assign_coefficients(ranks, count, pixel_count, xp)


# XLA is very slow at folding large constants, and PyTorch would compute them in every call.
_assign_static_window = lru_cache(maxsize=3)(partial(_assign_window, xp=np))
