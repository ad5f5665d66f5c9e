"""The linear estimate of an image, and of its noise, from a sampling's measurements."""

from typing import cast

import numpy as np
from keras import ops

from cskeras.estimation.lmmse import solve_lmmse
from cskeras.estimation.missing import MaskedDenseOperator, MaskedTransformOperator
from cskeras.estimation.noise import estimate_noise_variance
from cskeras.estimation.operators import DenseOperator, OrthonormalOperator, TransformOperator
from cskeras.estimation.prior import MEAN
from cskeras.estimation.statistics import BlockStatistics
from cskeras.layers.tiles import merge_blocks
from cskeras.sampling import BlockSampling, GridSampling, NonlinearBlockSampling, Sampling
from cskeras.sampling.grid import check_noise
from cskeras.sampling.structured import StructuredSampling
from cskeras.types import Array, Size, Tensor


def get_operator(sampling: GridSampling) -> OrthonormalOperator:
    """Return the orthonormal form of gray block patterns, cached for their current values."""
    if isinstance(sampling, StructuredSampling):
        return sampling.get_cached(TransformOperator)
    return cast(BlockSampling, sampling).get_cached(DenseOperator)


def orthonormalize_measurements(
    sampling: GridSampling, values: Tensor
) -> tuple[OrthonormalOperator, Tensor]:
    """Return the operator and coefficients for a batch of `values`, (N, rows, columns, m).

    In an array, NaN marks a measurement to leave out.
    """
    operator = get_operator(sampling)
    if not isinstance(values, np.ndarray) or not np.isnan(values).any():
        return operator, operator.compute_coefficients(values)
    if np.isnan(values).all(axis=(1, 2, 3)).any():
        raise ValueError("Every measurement is NaN; expected at least one number.")
    masked = (
        MaskedTransformOperator(operator, values)
        if isinstance(operator, TransformOperator)
        else MaskedDenseOperator(cast(DenseOperator, operator), values)
    )
    return masked, masked.coefficients


def get_noise_variance(
    operator: OrthonormalOperator, coefficients: Tensor, noise: float | None
) -> Tensor:
    """Return the noise variance in pixel units, (N, 1, 1, 1): from `noise`, or else estimated."""
    if noise is None:
        return estimate_noise_variance(operator, coefficients)
    if not ops.is_tensor(noise):
        check_noise(noise := float(noise))
    return 0 * coefficients[:, :1, :1, :1] + (noise / operator.scale) ** 2


def estimate_noise(sampling: Sampling, values: Array) -> float:
    """Return the standard deviation of the noise that a decoder assumes with `noise=None`.

    Args:
        sampling: Gray block patterns.
        values: Their measurements of one plane, (rows, columns, m). NaN is left out.

    Returns:
        The noise of one measurement, in the units of `values`.

    Raises:
        ValueError: If `sampling` is not linear, gray and by blocks.
    """
    sampling = _require_gray_blocks(sampling, "Estimating the noise")
    operator, coefficients = orthonormalize_measurements(sampling, values[None].astype("float32"))
    return operator.scale * estimate_noise_variance(operator, coefficients).item() ** 0.5


def impute_measurements(sampling: Sampling, values: Array) -> Array:
    """Replace each NaN in one plane's `values` with the measurement of the linear estimate.

    Raises:
        ValueError: If there is a NaN and `sampling` is not linear, gray and by blocks.
    """
    if not (is_missing := np.isnan(values)).any():
        return values
    sampling = _require_gray_blocks(sampling, "Leaving out NaN measurements")
    return np.where(is_missing, sampling.measure(_estimate_blocks(sampling, values, None)), values)


def compute_linear_estimate(
    sampling: Sampling, values: Array, size: Size, noise: float | None = 0
) -> Array:
    """Estimate an image (H, W, C) from `values` under the prior, with no network.

    Args:
        sampling: The operator that took the measurements.
        values: The measurements of one image. With gray block patterns, NaN is left out.
        size: The image's height, width and channel count.
        noise: The standard deviation of each value's noise, or None to estimate it. Only for gray
            block patterns.
    """
    if np.isnan(values).any():
        _require_gray_blocks(sampling, "Leaving out NaN measurements")
    if not isinstance(sampling, GridSampling):
        return sampling.pseudo_inverse(values, size)
    if isinstance(sampling, NonlinearBlockSampling):
        values = sampling.invert_activation(values)
    if isinstance(sampling, BlockSampling) and sampling.channels == 3:
        if noise != 0:
            raise ValueError(f"With color patterns, `noise` must be 0; got {noise}.")
        phi, block_size = sampling.read_matrix().astype("float64"), sampling.block_size
        decoder = BlockStatistics.from_prior(block_size, 3).compute_linear_decoder(phi)
        centered = values - (MEAN * phi.sum(axis=1)).astype("float32")
        image = MEAN + merge_blocks(centered[None] @ decoder.astype("float32"), block_size)[0]
    else:
        image = _estimate_blocks(sampling, values, noise)
    return image[: size[0], : size[1]]


def is_gray_block_sampling(sampling: Sampling) -> bool:
    """Return whether `sampling` has an orthonormal operator."""
    return isinstance(sampling, GridSampling) and sampling.linear and sampling.channels == 1


def _require_gray_blocks(sampling: Sampling, action: str) -> GridSampling:
    if not is_gray_block_sampling(sampling):
        color = " with color patterns" * (sampling.channels == 3)
        raise ValueError(
            f"{action} needs linear gray block patterns; got a {type(sampling).__name__}{color}."
        )
    return cast(GridSampling, sampling)


def _estimate_blocks(sampling: GridSampling, values: Array, noise: float | None) -> Array:
    operator, coefficients = orthonormalize_measurements(sampling, values[None])
    variance = get_noise_variance(operator, coefficients, noise)
    return solve_lmmse(operator, coefficients, variance)[0, ..., None]
