"""Any block patterns as orthonormal ones whose measurements differ in their noise.

With Φ = U S Vᵀ, the measurements y give the coefficients z = S⁻¹Uᵀy = Vᵀx. A decoder that works on
z is invariant to the patterns' scale, overlap and rank. Operators take arrays or tensors: planes
(N, H, W) of whole blocks, and coefficients (N, rows, columns, rank).
"""

import copy
import math
from collections.abc import Callable
from typing import Self

import numpy as np
from keras import ops

from cskeras.backend import exact_matmul, get_array_namespace
from cskeras.estimation.prior import compute_power_spectrum
from cskeras.layers.tiles import merge_blocks, split_blocks
from cskeras.sampling.dct import DCT2D
from cskeras.sampling.structured import TransformMatrix
from cskeras.types import Array, Tensor

RANK_CUTOFF = 1e-7  # smaller relative singular values are float32 rounding error

type Preconditioner = Callable[[Tensor], Tensor]


class OrthonormalOperator:
    """The same orthonormal patterns on every block.

    Attributes:
        block_size: The square root of a block's area, which sets the prior's roll-off.
        ratio: Independent patterns per pixel.
        scale: The median singular value of Φ: measurement noise over `scale` is in pixel units.
        noise_gains: Each coefficient's noise variance, relative to the median.
        prior_variances: The prior's variance of each component of `to_eigenbasis`.
        iterations: Conjugate-gradient iterations that the LMMSE estimate needs.
    """

    block_size: Tensor
    ratio: Tensor
    scale: float
    noise_gains: Tensor
    prior_variances: Tensor
    iterations = 12

    def compute_coefficients(self, values: Tensor) -> Tensor:
        """Return Vᵀx from the measurements Φx."""
        raise NotImplementedError

    def measure(self, planes: Tensor) -> Tensor:
        """Return Vᵀx."""
        raise NotImplementedError

    def adjoint(self, coefficients: Tensor) -> Tensor:
        """Return Vz."""
        raise NotImplementedError

    def to_eigenbasis(self, coefficients: Tensor) -> Tensor:
        """Return components that have equal noise and are nearly uncorrelated under the prior."""
        return coefficients

    def from_eigenbasis(self, components: Tensor) -> Tensor:
        """Apply the transpose of `to_eigenbasis`."""
        return components

    def make_preconditioner(self, variance: Tensor) -> Preconditioner:
        """Return the inverse covariance of one block's coefficients at this noise `variance`."""
        totals = get_array_namespace(variance).add(variance, self.prior_variances)
        return lambda residual: self.from_eigenbasis(self.to_eigenbasis(residual) / totals)

    def remove_missing(self, coefficients: Tensor) -> Tensor:
        """Project `coefficients` onto the subspace that was measured."""
        return coefficients

    def attenuate_dc(self, coefficients: Tensor) -> Tensor:
        """Attenuate a block's mean, if the patterns capture more of it than of its gradients."""
        return coefficients


class DenseOperator(OrthonormalOperator):
    """The operator of any (m, n) matrix, for blocks of `shape`.

    Attributes:
        whitening: U S⁻¹, (m, rank).
    """

    def __init__(self, phi: Array, shape: tuple[int, int]) -> None:
        phi = phi.astype("float64")
        eigenvalues, eigenvectors = np.linalg.eigh(phi @ phi.T)
        is_kept = eigenvalues > RANK_CUTOFF**2 * eigenvalues[-1]
        singular_values = np.sqrt(eigenvalues[is_kept])
        whitening = eigenvectors[:, is_kept] / singular_values
        self.whitening = whitening.astype("float32")
        self._basis = (whitening.T @ phi).astype("float32")
        self._shape, self.block_size = shape, math.sqrt(phi.shape[1])
        self.ratio = len(singular_values) / phi.shape[1]
        self.scale = float(np.median(singular_values))
        self.noise_gains = ((self.scale / singular_values) ** 2).astype("float32")

        spectra = DCT2D(shape, np).forward(self._basis.reshape(-1, *shape).astype("float64"))
        captured = (spectra[:, :2, :2] ** 2).sum(axis=0).ravel() + 1e-12
        excess = 1 - min(1, captured[1:].max(initial=self.ratio) / captured[0])
        self._dc = (spectra[:, :1, 0] * np.sqrt(excess / captured[0])).astype("float32")
        spectra *= np.sqrt(compute_power_spectrum(shape, self.block_size, np))
        weights = (singular_values / self.scale)[:, None]
        spectra = spectra.reshape(len(weights), -1) * weights
        variances, eigenbasis = np.linalg.eigh(spectra @ spectra.T)
        self.prior_variances = variances.clip(0)[::-1].astype("float32")
        self._eigenbasis = (eigenbasis[:, ::-1] * weights).astype("float32")

    def track_patterns(self, phi: Tensor) -> Self:
        """Orthonormalize patterns that are being learned, differentiably.

        Args:
            phi: (m, n), near this operator's patterns, whose noise gains and prior are kept.

        Returns:
            An operator whose `compute_coefficients`, `measure` and `adjoint` are exact for `phi`.
        """
        rows = exact_matmul(self.whitening.T, phi)
        factor = ops.cholesky(exact_matmul(rows, ops.transpose(rows)))
        operator = copy.copy(self)
        operator._basis = ops.solve_triangular(factor, rows, lower=True)
        whitening = ops.solve_triangular(factor, self.whitening.T, lower=True)
        operator.whitening = ops.transpose(whitening)
        return operator

    def compute_coefficients(self, values: Tensor) -> Tensor:
        return _multiply(values, self.whitening)

    def measure(self, planes: Tensor) -> Tensor:
        blocks = split_blocks(planes[..., None], self._shape)
        if isinstance(self._basis, np.ndarray):
            return _multiply(blocks, self._basis.T)
        # PyTorch keeps `blocks` for the basis' gradient, and solvers update `planes` in place.
        return _multiply(ops.copy(blocks), ops.transpose(self._basis))

    def adjoint(self, coefficients: Tensor) -> Tensor:
        return merge_blocks(_multiply(coefficients, self._basis), self._shape)[..., 0]

    def to_eigenbasis(self, coefficients: Tensor) -> Tensor:
        return _multiply(coefficients, self._eigenbasis)

    def from_eigenbasis(self, components: Tensor) -> Tensor:
        return _multiply(components, self._eigenbasis.T)

    def attenuate_dc(self, coefficients: Tensor) -> Tensor:
        return coefficients - _multiply(_multiply(coefficients, self._dc), self._dc.T)


class TransformOperator(OrthonormalOperator):
    """The operator of orthogonal patterns. Repeated measurements of a coefficient are averaged."""

    def __init__(self, matrix: TransformMatrix) -> None:
        self.matrix, side = matrix, matrix.transform.block_size
        self._energies = matrix.accumulate(matrix.weights)
        self.block_size, self.ratio = side, len(self._energies) / side**2
        self.scale = float(np.median(np.sqrt(self._energies)))
        self.noise_gains = self.scale**2 / self._energies
        self._weights = 1 / np.sqrt(self.noise_gains)
        spectrum = compute_power_spectrum((side, side), side, np)
        self.prior_variances = matrix.transform.compute_variances(spectrum) / self.noise_gains

    def compute_coefficients(self, values: Tensor) -> Tensor:
        return get_array_namespace(values).divide(self.matrix.accumulate(values), self._energies)

    def measure(self, planes: Tensor) -> Tensor:
        return self.matrix.transform.forward(planes)

    def adjoint(self, coefficients: Tensor) -> Tensor:
        return self.matrix.transform.adjoint(coefficients)

    def to_eigenbasis(self, coefficients: Tensor) -> Tensor:
        return get_array_namespace(coefficients).multiply(coefficients, self._weights)

    def from_eigenbasis(self, components: Tensor) -> Tensor:
        return self.to_eigenbasis(components)


def _multiply(vectors: Tensor, matrix: Tensor) -> Tensor:
    """Return `vectors @ matrix` as one product; NumPy would make many small ones."""
    xp = get_array_namespace(vectors)
    products = exact_matmul(xp.reshape(vectors, (-1, matrix.shape[0])), matrix)
    return xp.reshape(products, (*xp.shape(vectors)[:-1], matrix.shape[1]))
