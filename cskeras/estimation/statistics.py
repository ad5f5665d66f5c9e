"""Second-order statistics of image blocks, and the LMMSE decoder that they determine."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from cskeras import images
from cskeras.estimation.operators import RANK_CUTOFF
from cskeras.estimation.prior import MEAN, compute_markov_covariance
from cskeras.types import Array

ROUNDING_VARIANCE = 1 / (12 * 255**2)  # of 8-bit pixels


@dataclass(frozen=True)
class BlockStatistics:
    """The mean (n,) and covariance (n, n) of blocks flattened as (row, column, channel)."""

    mean: Array
    covariance: Array

    @classmethod
    def from_prior(cls, block_size: int, channels: int) -> Self:
        """Return the statistics of the Markov prior."""
        covariance = compute_markov_covariance(block_size, channels)
        return cls(np.full(len(covariance), MEAN), covariance)

    @classmethod
    def from_images(cls, batch: Array, block_size: int, channels: int) -> Self:
        """Estimate the statistics from the whole blocks of images (N, H, W, channels)."""
        batch = np.stack([images.as_float(image) for image in batch])
        if batch.shape[3:] != (channels,) or min(batch.shape[1:3]) < block_size:
            raise ValueError(
                f"Expected images (N, H, W, {channels}) of at least {block_size}×{block_size} "
                f"pixels; got {batch.shape}."
            )
        length = block_size**2 * channels
        windows = sliding_window_view(batch, (block_size, block_size), axis=(1, 2))
        blocks = np.moveaxis(windows[:, ::block_size, ::block_size], 3, -1).reshape(-1, length)
        # 8-bit rounding noise keeps the covariance invertible, even for one uniform image.
        covariance = np.cov(blocks, rowvar=False, bias=True) + ROUNDING_VARIANCE * np.eye(length)
        return cls(blocks.mean(axis=0, dtype="float64"), covariance)

    def compute_principal_components(self, count: int) -> Array:
        """Return the (count, n) eigenvectors of the covariance, largest eigenvalue first."""
        return np.linalg.eigh(self.covariance).eigenvectors.T[::-1][:count]

    def compute_linear_decoder(self, phi: Array) -> Array:
        """Return the (m, n) matrix W = (ΦCΦᵀ)⁺ΦC of the LMMSE estimate mean + (y − Φ·mean) W."""
        whitening, decoder = self._whiten_measurements(phi)
        return whitening @ decoder

    def decompose_linear_decoder(self, phi: Array) -> tuple[Array, Array, Array]:
        """Return the factors of W = whitening · diag(deviations) · basis.

        Returns:
            `whitening` (m, m), which maps centered measurements to uncorrelated components of
            unit variance; `deviations` (m,), in descending order; and the orthonormal `basis`
            (m, n), which holds the principal components of the LMMSE estimate.
        """
        whitening, decoder = self._whiten_measurements(phi)
        rotation, deviations, basis = np.linalg.svd(decoder, full_matrices=False)
        return whitening @ rotation, deviations, basis

    def _whiten_measurements(self, phi: Array) -> tuple[Array, Array]:
        """Return an (m, m) matrix that whitens y, and the (m, n) decoder of the whitened y."""
        norms = np.linalg.norm(phi, axis=1, keepdims=True).clip(1e-30)
        cross_covariance = (phi / norms) @ self.covariance
        eigenvalues, eigenvectors = np.linalg.eigh(cross_covariance @ (phi / norms).T)
        is_kept = eigenvalues > RANK_CUTOFF * eigenvalues[-1] / phi.shape[1]
        whitening = eigenvectors * is_kept / np.sqrt(np.where(is_kept, eigenvalues, 1))
        return whitening / norms, whitening.T @ cross_covariance
