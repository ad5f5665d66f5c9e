"""The linear front end that lets CSformer and the SDA learn from ill-conditioned patterns."""

from typing import Any

import keras
import numpy as np
from keras import ops

from cskeras.backend import exact_matmul
from cskeras.estimation.prior import MEAN, compute_markov_covariance
from cskeras.estimation.statistics import ROUNDING_VARIANCE, BlockStatistics
from cskeras.sampling import BinaryBlockSampling, BlockSampling, GridSampling, configs
from cskeras.types import Config, Shape, Tensor

MAX_BLOCK_VALUES = 4096  # initialization factorizes an (n, n) covariance


class Components(keras.Layer):
    """Maps measurements to the LMMSE estimate of the block's coefficients in `basis`.

    The basis is orthonormal and ordered by variance, so the decoder behind it learns as it does
    from principal components. The map is one m×m matrix, which the decoder's first layer could
    absorb. For binary patterns it is solved in each call, so the output is stable when signs flip.

    Takes [values (..., m), Φ (m, n)].
    """

    def __init__(self, sampling: BlockSampling, **kwargs: Any) -> None:
        super().__init__(name="components", dtype="float32", **kwargs)
        self.shape = sampling.count, sampling.length
        self.covariance = None
        if isinstance(sampling, BinaryBlockSampling):
            covariance = compute_markov_covariance(sampling.block_size, sampling.channels)
            self.covariance = covariance.astype("float32")
        self.build(())

    def build(self, input_shape: Shape) -> None:
        self.basis = self.add_weight(self.shape, "zeros", trainable=False, name="basis")
        if self.covariance is None:
            square = (self.shape[0],) * 2
            self.mixing = self.add_weight(square, "zeros", trainable=False, name="mixing")

    def call(self, inputs: list[Tensor]) -> Tensor:
        values, phi = inputs
        if self.covariance is None:
            mixing = self.mixing
        else:
            cross_covariance = exact_matmul(phi, self.covariance)
            # The ridge keeps the system regular when two patterns become equal.
            ridge = ROUNDING_VARIANCE * self.shape[1] * ops.eye(self.shape[0], dtype="float32")
            mixing = ops.solve(
                exact_matmul(cross_covariance, ops.transpose(phi)) + ridge,
                exact_matmul(cross_covariance, ops.transpose(self.basis)),
            )
        centered = values - MEAN * ops.sum(phi, axis=1)
        return exact_matmul(centered, mixing) + MEAN * ops.sum(self.basis, axis=1)

    def initialize_from_statistics(
        self, sampling: BlockSampling, statistics: BlockStatistics
    ) -> BlockStatistics:
        """Fit `basis`, and return the statistics of the blocks' LMMSE estimates."""
        count, length = self.shape
        if self.covariance is not None:
            basis = statistics.compute_principal_components(count)
            self.basis.assign(basis)
            sampling.phi.assign(basis)
            return statistics

        phi = sampling.read_matrix().astype("float64")
        whitening, deviations, basis = statistics.decompose_linear_decoder(phi)
        self.basis.assign(basis)
        self.mixing.assign(whitening * deviations)
        covariance = (basis.T * deviations**2) @ basis + ROUNDING_VARIANCE * np.eye(length)
        return BlockStatistics(statistics.mean, covariance)


def check_block(side: int, channels: int) -> None:
    """Raise `ValueError` if a block of this `side` has over `MAX_BLOCK_VALUES` values."""
    max_side = int((MAX_BLOCK_VALUES // max(channels, 1)) ** 0.5)
    if side not in range(1, max_side + 1):
        raise ValueError(f"This model's blocks must be 1 to {max_side} pixels wide; got {side}.")


def to_block_sampling(sampling: GridSampling | Config) -> BlockSampling:
    """Return a frozen copy of `sampling` as a matrix, if `Components` supports its size."""
    frozen = configs.build_frozen_sampling(sampling)
    check_block(frozen.block_size, frozen.channels)
    if frozen.ratio > 1:
        raise ValueError(f"This model takes ratios up to 1; got {frozen.ratio:.3g}.")
    if isinstance(frozen, BlockSampling):
        return frozen
    return BlockSampling.from_patterns(frozen.patterns())
