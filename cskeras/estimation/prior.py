"""Gaussian priors for photographs on the [0, 1] scale.

The power law covers planes of any size; the Markov covariance covers one block, in color too.
Neither can replace the other: `unrolled-any` was trained on the first, and stored models with
binary patterns evaluate the second in every call.
"""

from types import ModuleType

import numpy as np

from cskeras.sampling.dct import compute_frequencies
from cskeras.types import Array, Shape, Tensor

MEAN = 0.5
AMPLITUDE, EXPONENT = 1e-3, 2.3
PIXEL_VARIANCE, NEIGHBOR_CORRELATION, CHANNEL_CORRELATION = 0.06, 0.96, 0.95


def compute_power_spectrum(size: Shape, block_size: Tensor, xp: ModuleType) -> Tensor:
    """Return the variance of each DCT coefficient of a plane of `size`, (H, W).

    S(f) = AMPLITUDE·(f² + f₀²)^(−EXPONENT/2), with f₀ = 1 / (4·block_size): each block determines
    longer wavelengths well enough alone.
    """
    squared_frequencies = compute_frequencies(size, xp) ** 2 + 1 / (4 * block_size) ** 2
    return AMPLITUDE * squared_frequencies ** (-EXPONENT / 2)


def compute_markov_covariance(
    block_size: int,
    channels: int,
    correlation: float = NEIGHBOR_CORRELATION,
    variance: float = PIXEL_VARIANCE,
) -> Array:
    """Return the (n, n) covariance of a block whose `correlation` decays exponentially."""
    rows, columns = np.divmod(np.arange(block_size**2), block_size)
    spatial = correlation ** np.hypot(rows[:, None] - rows, columns[:, None] - columns)
    return variance * np.kron(spatial, np.where(np.eye(channels), 1, CHANNEL_CORRELATION))
