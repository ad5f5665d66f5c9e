"""Estimation of the measurement noise, on arrays or tensors."""

from weakref import WeakKeyDictionary

import numpy as np

from cskeras.backend import exact_matmul, get_array_namespace
from cskeras.estimation.missing import MaskedOperator
from cskeras.estimation.noise_floor import NoiseFloor
from cskeras.estimation.operators import OrthonormalOperator
from cskeras.types import Array, Tensor

# The search grid: noise from 1e-5 to 1, and blocks from uniform to 30 times the usual contrast.
LOG_VARIANCES = np.linspace(np.log(1e-10), 0, 47, dtype="float32")
CONTRASTS = np.geomspace(1e-6, 1e3, 28, dtype="float32")
MAX_BLOCKS, MAX_COMPONENTS = 4096, 1024
IMPUTATION_STEPS, INITIAL_VARIANCE = 3, 1e-3
# For one block: the least rank, and how far the two bands' levels are extrapolated past the higher.
MIN_FLOOR_RANK, FLOOR_EXTRAPOLATION = 32, 2

_noise_floors: WeakKeyDictionary[OrthonormalOperator, NoiseFloor] = WeakKeyDictionary()


def estimate_noise_variance(operator: OrthonormalOperator, coefficients: Tensor) -> Tensor:
    """Return the noise variance σ² in pixel units, (N, 1, 1, 1).

    It is the maximum-likelihood fit of the prior's spectrum plus white noise. An image of one
    block also uses the `NoiseFloor`. Fine texture that fills the image counts as noise.
    """
    if not isinstance(operator, MaskedOperator):
        components = operator.to_eigenbasis(_subsample_blocks(coefficients))
        variance = _fit_variance(components, None, operator.prior_variances)
        return _apply_noise_floor(operator, components, None, variance)
    # The expected value of a missing component depends on the variance.
    variance = np.full((len(coefficients), 1, 1, 1), INITIAL_VARIANCE, "float32")
    for _ in range(IMPUTATION_STEPS):
        imputed = map(_subsample_blocks, operator.impute_components(variance))
        for index, (components, fractions) in enumerate(zip(*imputed, strict=True)):
            fitted = _fit_variance(components[None], fractions, operator.prior_variances)
            variance[index] = _apply_noise_floor(
                operator.operator, components[None], fractions[0], fitted
            )[0]
    return variance


def _apply_noise_floor(
    operator: OrthonormalOperator, components: Tensor, fractions: Array | None, variance: Tensor
) -> Tensor:
    """Bound `variance` by the `NoiseFloor`, if `components` (N, blocks, rank) has one block."""
    xp, rank = get_array_namespace(components), len(operator.prior_variances)
    is_single_block = xp.shape(components)[1] == 1  # a tensor, if the shape is symbolic
    if (
        is_single_block is False
        or (rank if fractions is None else fractions.sum()) < MIN_FLOOR_RANK
    ):
        return variance
    if fractions is None and operator not in _noise_floors:
        _noise_floors[operator] = NoiseFloor(operator, np.ones(rank, "float32"))
    noise_floor = _noise_floors[operator] if fractions is None else NoiseFloor(operator, fractions)
    levels = noise_floor.measure(operator, components[:, 0])
    middle, high = (levels[:, band, None, None, None] for band in (0, 1))
    # Noise is the same in both bands, while the texture that remains falls with frequency.
    extrapolated = high - FLOOR_EXTRAPOLATION * xp.maximum(middle - high, 0)
    return xp.where(is_single_block, xp.maximum(xp.minimum(variance, high), extrapolated), variance)


def _subsample_blocks(coefficients: Tensor) -> Tensor:
    """Return up to `MAX_BLOCKS` evenly spaced blocks of each image, (N, blocks, rank)."""
    xp = get_array_namespace(coefficients)
    batch_size, rows, columns, _ = xp.shape(coefficients)
    blocks = xp.reshape(coefficients, (batch_size, rows * columns, coefficients.shape[-1]))
    indices = xp.arange(0, rows * columns, 1 + rows * columns // MAX_BLOCKS, dtype="int32")
    return xp.take(blocks, indices, axis=1)


def _fit_variance(components: Tensor, fractions: Array | None, prior_variances: Array) -> Tensor:
    """Fit σ² in N(0, a·λₖ + σ²) for component k, marginalizing each block's contrast a.

    `components` is (N, blocks, rank), and `fractions` (blocks, rank) is the measured part of each.
    """
    xp = get_array_namespace(components)
    batch_size = xp.shape(components)[0]
    # The strongest components carry a block's brightness, which is unrelated to its contrast.
    indices = np.argsort(-prior_variances, stable=True)
    if fractions is not None and (is_measured := fractions.any(axis=0)).any():
        indices = indices[is_measured[indices]]
    indices = indices[len(indices) // 8 :]
    indices = indices[:: 1 + len(indices) // MAX_COMPONENTS].astype("int32")
    energies = xp.take(components, indices, axis=-1) ** 2

    variances = prior_variances[indices, None, None] * CONTRASTS
    variances = variances + np.exp(LOG_VARIANCES)[:, None]
    precisions = 1 / variances.reshape(len(indices), -1)
    deviances = exact_matmul(xp.reshape(energies, (-1, len(indices))), precisions)
    deviances = xp.reshape(deviances, (batch_size, -1, *variances.shape[1:]))
    weights = np.ones(len(indices), "float32") if fractions is None else fractions[..., indices]
    deviances = xp.add(deviances, np.tensordot(weights, np.log(variances), axes=1))
    log_likelihoods = xp.sum(_log_sum_exp(-deviances / 2)[..., 0], axis=1)
    weights = xp.exp(log_likelihoods - xp.max(log_likelihoods, axis=-1, keepdims=True))
    log_variance = exact_matmul(weights, LOG_VARIANCES[:, None]) / xp.sum(
        weights, -1, keepdims=True
    )
    return xp.exp(log_variance)[:, None, None]


def _log_sum_exp(terms: Tensor) -> Tensor:
    xp = get_array_namespace(terms)
    peak = xp.max(terms, axis=-1, keepdims=True)
    return peak + xp.log(xp.sum(xp.exp(terms - peak), axis=-1, keepdims=True))
