"""Fourier patterns: a cosine and a sine for each frequency."""

from functools import partial
from typing import Any

import keras
import numpy as np

from cskeras.sampling.structured import StructuredSampling, TransformMatrix, select_index_pairs
from cskeras.sampling.transforms import FourierTransform
from cskeras.types import Array, Config

MAX_BLOCK_SIZE = 512


@keras.saving.register_keras_serializable("cskeras")
class FourierSampling(StructuredSampling):
    """Cosine and sine patterns of amplitude 1. See `BlockSampling.fourier`.

    Attributes:
        frequencies: (k, 2), cycles down and across.
        indices: The patterns that `select_patterns` kept of the 2k, or None for all.
    """

    def __init__(
        self,
        ratio: float | None,
        block_size: int = 32,
        frequencies: Array | None = None,
        indices: Array | None = None,
        **kwargs: Any,
    ) -> None:
        if block_size not in range(1, MAX_BLOCK_SIZE + 1):
            raise ValueError(f"block_size must be 1 to {MAX_BLOCK_SIZE}; got {block_size}.")
        block_size, is_circular = int(block_size), frequencies is None
        frequencies = compute_circular_frequencies(block_size) if is_circular else frequencies
        frequencies = select_index_pairs("frequencies", frequencies, ratio, block_size, 2)
        # (v, u, 1 for a sine) of each pattern.
        waves = np.c_[frequencies.repeat(2, axis=0) % block_size, np.tile([0, 1], len(frequencies))]
        waves = waves if indices is None else waves[indices]
        # A frequency and its conjugate have the same cosine and opposite sines.
        position, conjugate = (
            sign * waves[:, :2] % block_size @ (block_size, 1) for sign in (1, -1)
        )
        positions = np.minimum(position, conjugate) + waves[:, 2] * block_size**2
        signs = np.where(waves[:, 2], np.sign(conjugate - position), 1)
        weights = signs * block_size / np.sqrt(1 + (position != conjugate))
        matrix = TransformMatrix(partial(FourierTransform, block_size), positions, weights)
        super().__init__(matrix, ratio if is_circular else None, **kwargs)
        self.frequencies, self._waves, self._is_circular = frequencies, waves, is_circular
        self.indices = None if indices is None else np.asarray(indices)

    def patterns(self, indices: Array | None = None) -> Array:
        waves, side = self._waves if indices is None else self._waves[indices], self.block_size
        angles = 2 * np.pi * np.arange(side) / side
        # Rounding makes the zeros exact.
        table = np.round([np.cos(angles), np.sin(angles)], 12).astype("float32")
        phases = (waves[:, :2, None] * np.arange(side)).astype("int32")
        return table[waves[:, 2, None, None], (phases[:, 0, :, None] + phases[:, 1, None]) % side]

    def _select_patterns(self, indices: Array) -> "FourierSampling":
        indices = indices if self.indices is None else self.indices[indices]
        return FourierSampling(None, self.block_size, self.frequencies, indices)

    def _identity(self) -> str:
        return f"fourier {self.count}x{self.block_size}x{self.block_size}"

    def _get_defining_arrays(self) -> list[Array]:
        return [self._waves]

    def get_config(self) -> Config:
        return super().get_config() | {
            "ratio": self.ratio if self._is_circular else None,
            "block_size": self.block_size,
            "frequencies": None if self._is_circular else self.frequencies.tolist(),
            "indices": None if self.indices is None else self.indices.tolist(),
        }


def compute_circular_frequencies(side: int) -> Array:
    """Return one (v, u) of each conjugate pair, with u ≥ 0, by v² + u² and then by v, (k, 2)."""
    v, u = np.mgrid[-((side - 1) // 2) : side // 2 + 1, : side // 2 + 1].reshape(2, -1)
    frequencies = np.c_[v, u][(v >= 0) | (2 * u % side > 0)]
    return frequencies[np.argsort((frequencies**2).sum(axis=1), stable=True)]
