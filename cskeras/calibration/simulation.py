"""Simulation of a sensor's shot noise, read noise and quantization."""

import numpy as np

from cskeras.sampling import BlockSampling, GridSampling, Sampling
from cskeras.sampling.grid import check_noise
from cskeras.types import Array

MAX_BITS, MAX_PHOTONS = 24, 1e12


def measure_photon_counts(
    sampling: Sampling, image: Array, photons: float, rng: np.random.Generator
) -> Array:
    """Return Φx with Poisson noise. A signed pattern's is that of the difference of two frames.

    Args:
        sampling: Linear block patterns.
        image: (H, W, C) in [0, 1].
        photons: The expected count from one white pixel under a pattern value of 1.
        rng: The source of the noise.
    """
    if not 0 < photons <= MAX_PHOTONS:
        raise ValueError(f"photons must be above 0 and at most {MAX_PHOTONS:g}; got {photons}.")
    if not isinstance(sampling, GridSampling) or not sampling.linear:
        raise ValueError(f"photons needs linear block patterns; got {type(sampling).__name__}.")
    if isinstance(sampling, BlockSampling):
        patterns = sampling.read_matrix().reshape(sampling.count, *sampling.block_shape, -1)
        total = BlockSampling.from_patterns(abs(patterns)).measure(image)
    else:  # the two frames are complementary, so they sum to the block
        height, width = sampling.block_shape
        rows, columns, _ = sampling.get_values_shape(image.shape)
        padding = (0, rows * height - len(image)), (0, columns * width - image.shape[1])
        blocks = np.pad(image[..., 0], padding, "edge").reshape(rows, height, columns, width)
        total = blocks.sum(axis=(1, 3), dtype="float64")[..., None]
    values = sampling.measure(image).astype("float64")
    plus, minus = (rng.poisson(photons * (total + v).clip(0) / 2) for v in (values, -values))
    return ((plus - minus) / photons).astype("float32")


def simulate_readout(
    values: Array, noise: float, quantise: int | None, rng: np.random.Generator
) -> Array:
    """Add Gaussian noise, then round to 2^quantise levels between the minimum and the maximum."""
    check_noise(noise)
    if quantise is not None and quantise not in range(1, MAX_BITS + 1):
        raise ValueError(f"quantise is a number of bits, from 1 to {MAX_BITS}; got {quantise}.")
    if noise:
        values = values + noise * rng.standard_normal(values.shape, "float32")
    if quantise and (step := np.ptp(values) / (2**quantise - 1)):
        values = values.min() + step * np.rint((values - values.min()) / step)
    return values
