"""The noise level in the smoothest regions of a single block, on arrays or tensors.

One block's spectrum does not separate noise from edges, whose power also falls slowly. Their
positions do: noise covers the whole block, and edges only a part of it.
"""

import numpy as np
import scipy.linalg

from cskeras.backend import exact_matmul, get_array_namespace
from cskeras.estimation.operators import OrthonormalOperator
from cskeras.types import Array, Tensor

WINDOW_SAMPLES, QUANTILE = 16, 0.1
# Pixels that get less than this fraction of the mean noise energy are outside the patterns.
MIN_COVERAGE = 0.25
CALIBRATION_PIXELS, MIN_CALIBRATION_DRAWS = 1 << 16, 2


class NoiseFloor:
    """Measures the local energy of two frequency bands, at a low quantile over the block.

    The result is calibrated on simulated noise, so that pure noise gives its variance.

    Args:
        operator: The patterns.
        fractions: The measured fraction of each eigenbasis component, (rank,).
    """

    def __init__(self, operator: OrthonormalOperator, fractions: Array) -> None:
        rank, order = len(fractions), np.argsort(-operator.prior_variances, stable=True)
        # The fraction of the measured components that are stronger than each component.
        quantiles = (np.cumsum(fractions[order])[np.argsort(order)] - fractions) / fractions.sum()
        self._bands = np.array([np.sin(np.pi * quantiles) ** 2, quantiles], "float32")
        shape = operator.adjoint(np.zeros((1, 1, 1, rank), "float32")).shape[1:]
        width = round((WINDOW_SAMPLES / (operator.ratio * fractions.mean())) ** 0.5)
        self._windows = [_build_box_filter(length, width) for length in shape]

        draw_count = max(MIN_CALIBRATION_DRAWS, CALIBRATION_PIXELS // (shape[0] * shape[1]))
        noise = np.random.RandomState(0).standard_normal((draw_count, rank)).astype("float32")
        energies = self._compute_local_energies(operator, noise * np.sqrt(fractions))
        coverage = energies.mean(axis=(0, 1))
        self._pixels = np.flatnonzero(coverage > MIN_COVERAGE * coverage.mean()).astype("int32")
        self._unit_levels = self._take_quantile(energies).mean(axis=0)

    def measure(self, operator: OrthonormalOperator, components: Tensor) -> Tensor:
        """Return the variance in the middle and the high band, (N, 2), of components (N, rank)."""
        levels = self._take_quantile(self._compute_local_energies(operator, components))
        return get_array_namespace(levels).divide(levels, self._unit_levels)

    def _compute_local_energies(self, operator: OrthonormalOperator, components: Tensor) -> Tensor:
        """Return the windowed energy of each band's back-projection, (N, 2, pixels)."""
        xp = get_array_namespace(components)
        bands = xp.multiply(components[:, None], self._bands)
        bands = xp.reshape(bands, (-1, 1, 1, self._bands.shape[1]))
        energies = operator.adjoint(operator.from_eigenbasis(bands)) ** 2
        energies = exact_matmul(self._windows[0], exact_matmul(energies, self._windows[1].T))
        return xp.reshape(energies, (-1, 2, len(self._windows[0]) * len(self._windows[1])))

    def _take_quantile(self, energies: Tensor) -> Tensor:
        xp = get_array_namespace(energies)
        ordered = xp.sort(xp.take(energies, self._pixels, axis=-1), axis=-1)
        return ordered[..., int(QUANTILE * len(self._pixels))]


def _build_box_filter(length: int, width: int) -> Array:
    """Return the matrix of a cyclic moving sum over `width` samples, at most half of `length`."""
    is_inside = np.arange(length) < min(width, max(1, length // 2))
    return np.roll(scipy.linalg.circulant(is_inside.astype("float32")), -is_inside.sum() // 2, 0)
