"""How well measurements fit a sampling, whatever their scale.

The scores test three properties of images. Power falls with frequency, which the magnitudes of the
measurements must show. Gradients are sparse, which only the right signs reproduce. Adjacent blocks
agree along their borders.
"""

from functools import cached_property

import numpy as np
from scipy.optimize import isotonic_regression

from cskeras.estimation.linear import get_operator, orthonormalize_measurements
from cskeras.estimation.lmmse import solve_lmmse
from cskeras.estimation.missing import MaskedOperator
from cskeras.sampling import GridSampling
from cskeras.types import Array

SURROGATE_COUNT = 24
RESOLUTION = 1e-3  # magnitudes below this fraction of their mean count as equal
ASSUMED_VARIANCE = 1e-3  # of the noise in pixel units, for imputation and for block estimates


class SpectrumFit:
    """A Laplace model of the eigenbasis components, whose scale falls with the prior's variance.

    The scale is fitted by isotonic regression, so it needs no exponent, contrast or noise level.

    Args:
        sampling: Gray block patterns.
        values: (blocks, m). NaN is left out.

    Attributes:
        log_likelihood: That of `values`, in nats, up to a constant for each value.
    """

    def __init__(self, sampling: GridSampling, values: Array) -> None:
        operator, coefficients = orthonormalize_measurements(
            sampling, values[None, None].astype("f4")
        )
        if isinstance(operator, MaskedOperator):
            components, fractions = operator.impute_components(_get_variance(1))
        else:
            components, fractions = operator.to_eigenbasis(coefficients), np.ones_like(coefficients)
        self._operator, self._components = get_operator(sampling), components[0, 0]
        order = np.argsort(-operator.prior_variances, stable=True)
        counts = fractions[0, 0].sum(axis=0, dtype="float64")
        self._order = order = order[counts[order] > 1e-3]
        sums = operator.scale * (abs(components) * fractions**0.5)[0, 0].sum(axis=0)
        self._counts, magnitudes = counts[order], sums[order] / counts[order]
        self._magnitudes = magnitudes + RESOLUTION * magnitudes.mean() + 1e-30
        self._scales = _fit_scales(self._magnitudes, self._counts)
        self.log_likelihood = -values.size * np.average(np.log(self._scales), weights=self._counts)

    @property
    def rank(self) -> int:
        """The number of components that were measured."""
        return len(self._order)

    @cached_property
    def decay(self) -> float:
        """The z-score of the likelihood against that of shuffled components, the mean aside."""
        rng, count = np.random.default_rng(0), self.rank - 1
        orders = [
            1 + np.arange(count),
            *(1 + rng.permutation(count) for _ in range(SURROGATE_COUNT)),
        ]
        pairs = ((self._magnitudes[order], self._counts[order]) for order in orders)
        return _compute_z_score(np.array([c @ np.log(_fit_scales(m, c)) for m, c in pairs]))

    @cached_property
    def sparsity(self) -> float:
        """The z-score of the back-projection's total variation against that with random signs."""
        weights = np.zeros(self._components.shape[1], "float32")
        # The mean says nothing about the layout, and the noise floor dilutes the rest.
        noise_fractions = (np.quantile(self._scales, 0.25) / self._scales[1:]).clip(max=1) ** 2
        weights[self._order[1:]] = 1 - 0.9 * noise_fractions
        # Blocks share their signs, so that what they have in common counts only once.
        signs = np.random.default_rng(0).choice(
            np.array([-1, 1], "float32"), (1 + SURROGATE_COUNT, len(weights))
        )
        signs[0] = 1
        components = ((signs * weights)[:, None] * self._components).reshape(-1, 1, 1, len(weights))
        blocks = self._operator.adjoint(self._operator.from_eigenbasis(components))
        steps = (abs(np.diff(blocks, axis=axis)).reshape(len(signs), -1) for axis in (1, 2))
        return _compute_z_score(np.log(sum(s.sum(axis=1, dtype="float64") for s in steps) + 1e-30))

    @property
    def score(self) -> float:
        """The log-likelihood plus the evidence in the signs, in nats."""
        return self.log_likelihood + self.sparsity * (self.rank * len(self._components)) ** 0.25


def estimate_blocks(sampling: GridSampling, grid: Array) -> Array:
    """Estimate each block of `grid` (rows, columns, m) alone; returns (rows, columns, H, W)."""
    values = grid.reshape(-1, 1, 1, sampling.count).astype("float32")
    blocks = solve_lmmse(*orthonormalize_measurements(sampling, values), _get_variance(len(values)))
    return blocks.reshape(*grid.shape[:2], *sampling.block_shape)


def compute_border_steps(blocks: Array) -> Array:
    """Return the mean absolute step across each border of `blocks` (rows, columns, H, W)."""
    vertical = blocks[1:, :, 0] - blocks[:-1, :, -1]
    horizontal = blocks[:, 1:, :, 0] - blocks[:, :-1, :, -1]
    return np.concatenate([abs(steps).mean(axis=-1).ravel() for steps in (vertical, horizontal)])


def _get_variance(batch_size: int) -> Array:
    return np.full((batch_size, 1, 1, 1), ASSUMED_VARIANCE, "float32")


def _fit_scales(magnitudes: Array, counts: Array) -> Array:
    return isotonic_regression(magnitudes, weights=counts, increasing=False).x


def _compute_z_score(costs: Array) -> float:
    """Return by how many standard deviations `costs[0]` is below the surrogates `costs[1:]`."""
    return float((costs[1:].mean() - costs[0]) / (costs[1:].std() + 1e-4))
