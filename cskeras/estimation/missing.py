"""Operators that leave out missing measurements, which may differ by block. NumPy only."""

import numpy as np

from cskeras.estimation.operators import (
    DenseOperator,
    OrthonormalOperator,
    Preconditioner,
    TransformOperator,
)
from cskeras.types import Array

# A missing value is recovered from redundant patterns if they hold this much of its leverage.
MIN_REDUNDANCY = 0.1

# The indices of blocks that have the same mask, and an array that describes the mask.
type BlockGroup = tuple[tuple[Array, ...], Array]


class MaskedOperator(OrthonormalOperator):
    """An operator whose coefficients are projected onto the subspace that was measured.

    Attributes:
        operator: The operator with no measurement missing.
        coefficients: Those of the valid measurements.
    """

    coefficients: Array

    def __init__(self, operator: OrthonormalOperator) -> None:
        self.operator, self.block_size, self.scale = operator, operator.block_size, operator.scale
        self.noise_gains, self.prior_variances = operator.noise_gains, operator.prior_variances
        self.iterations = operator.iterations

    def measure(self, planes: Array) -> Array:
        return self.remove_missing(self.operator.measure(planes))

    def adjoint(self, coefficients: Array) -> Array:
        return self.operator.adjoint(self.remove_missing(coefficients))

    def attenuate_dc(self, coefficients: Array) -> Array:
        return self.operator.attenuate_dc(self.remove_missing(coefficients))

    def impute_components(self, variance: Array) -> tuple[Array, Array]:
        """Return the expected eigenbasis components, and the measured fraction of each."""
        raise NotImplementedError


class MaskedTransformOperator(MaskedOperator):
    """Orthogonal patterns: a coefficient is missing if all of its measurements are."""

    def __init__(self, operator: TransformOperator, values: Array) -> None:
        super().__init__(operator)
        energies = operator.matrix.accumulate(~np.isnan(values) * operator.matrix.weights)
        self._mask = energies > 0
        energies = np.where(self._mask, energies, self.scale**2)
        self.coefficients = operator.matrix.accumulate(np.nan_to_num(values)) / energies
        self.noise_gains = self.scale**2 / energies
        self.ratio = operator.ratio * self._mask.mean(axis=(1, 2, 3), keepdims=True, dtype="f4")

    def remove_missing(self, coefficients: Array) -> Array:
        return coefficients * self._mask

    def make_preconditioner(self, variance: Array) -> Preconditioner:
        return self.operator.make_preconditioner(variance)

    def impute_components(self, variance: Array) -> tuple[Array, Array]:
        return self.operator.to_eigenbasis(self.coefficients), self._mask.astype("float32")


class MaskedDenseOperator(MaskedOperator):
    """Any patterns: a missing value leaves the coefficients unknown along one direction.

    Those directions are projected out of each block, so Φ is not factorized again.
    """

    def __init__(self, operator: DenseOperator, values: Array) -> None:
        super().__init__(operator)
        self.coefficients = operator.compute_coefficients(np.nan_to_num(values))
        singular_values = self.scale / np.sqrt(self.noise_gains)
        unknown_counts = np.zeros(values.shape[:-1], "float32")
        self._groups: list[BlockGroup] = []
        for blocks, is_missing in _group_blocks(np.isnan(values)):
            whitening = operator.whitening[is_missing].astype("float64")
            rows = whitening * singular_values  # of U, in Φ = U S Vᵀ
            leverages, vectors = np.linalg.eigh(rows @ rows.T)
            is_redundant = leverages < 1 - MIN_REDUNDANCY
            redundant = vectors[:, is_redundant] / np.sqrt(1 - leverages[is_redundant])
            fitted = (self.coefficients[blocks] * singular_values) @ rows.T
            self.coefficients[blocks] += fitted @ redundant @ redundant.T @ whitening
            unknown = np.linalg.qr(whitening.T @ vectors[:, ~is_redundant]).Q
            if unknown.size:
                self._groups.append((blocks, unknown.astype("float32")))
            unknown_counts[blocks] = unknown.shape[1]
        self.coefficients = self.remove_missing(self.coefficients)
        lost_fraction = unknown_counts.mean(axis=(1, 2)) / len(singular_values)
        self.ratio = operator.ratio * (1 - lost_fraction)[:, None, None, None]

    def remove_missing(self, coefficients: Array) -> Array:
        return _project_out(coefficients, self._groups)

    def make_preconditioner(self, variance: Array) -> Preconditioner:
        deviations, groups = self._whiten_groups(variance)

        def precondition(residual: Array) -> Array:
            whitened = _project_out(self.operator.to_eigenbasis(residual) / deviations, groups)
            return self.remove_missing(self.operator.from_eigenbasis(whitened / deviations))

        return precondition

    def impute_components(self, variance: Array) -> tuple[Array, Array]:
        deviations, groups = self._whiten_groups(variance)
        whitened = self.operator.to_eigenbasis(self.coefficients) / deviations
        fractions = np.ones_like(whitened)
        for blocks, unknown in groups:
            fractions[blocks] -= (unknown**2).sum(axis=1)
        return _project_out(whitened, groups) * deviations, fractions.clip(0)

    def _whiten_groups(self, variance: Array) -> tuple[Array, list[BlockGroup]]:
        """Return the components' standard deviations, and the groups for whitened components."""
        deviations = np.sqrt(variance + self.prior_variances)
        groups = []
        for blocks, unknown in self._groups:
            whitened = self.operator.to_eigenbasis(unknown.T) / deviations[blocks[0][0], 0]
            groups.append((blocks, np.linalg.qr(whitened.T).Q))
        return deviations, groups


def _group_blocks(is_missing: Array) -> list[BlockGroup]:
    """Return (block indices, mask) for each image's distinct masks (m,) with a missing value."""
    groups: dict[tuple[int, bytes], list[Array]] = {}
    for index in np.argwhere(is_missing.any(axis=-1)):
        groups.setdefault((index[0], is_missing[*index].tobytes()), []).append(index)
    return [(tuple(np.transpose(group)), is_missing[*group[0]]) for group in groups.values()]


def _project_out(vectors: Array, groups: list[BlockGroup]) -> Array:
    vectors = vectors.copy()
    for blocks, directions in groups:
        vectors[blocks] -= vectors[blocks] @ directions @ directions.T
    return vectors
