"""The base class of block samplings."""

import math
from typing import Any

import numpy as np

from cskeras.backend import get_array_namespace
from cskeras.sampling.base import Sampling
from cskeras.types import Array, Shape, Size, Tensor


class GridSampling(Sampling):
    """Measures each block with the same m patterns: (N, H, W, C) -> (N, rows, columns, m).

    Only blocks that touch the image are measured, and a partial one is filled by repeating the
    edge. One block as large as the image is the single-pixel camera.

    Attributes:
        block_shape: The height and width of a block.
        count: m.
    """

    channels: int
    block_shape: tuple[int, int]
    count: int
    linear_estimate_options = ("noise",)

    @property
    def block_size(self) -> int:
        """The side of a square block. Raises `ValueError` if blocks are not square."""
        height, width = self.block_shape
        if height != width:
            raise ValueError(
                f"Expected square patterns; got {height}×{width}. Only UnrolledAny and the linear "
                "estimate support rectangular gray ones."
            )
        return height

    def patterns(self, indices: Array | None = None) -> Array:
        """Return the patterns at `indices` (default: all), (m, H, W) or in color (m, H, W, 3)."""
        raise NotImplementedError

    def select_patterns(self, indices: Any) -> "GridSampling":
        """Return a frozen sampling that measures `values[..., indices]`.

        Args:
            indices: Integer indices of patterns, a slice, or a boolean mask of length m.

        Raises:
            ValueError: If `indices` is out of range or selects nothing, or if the sampling is
                not linear.

        Example:
            >>> cskeras.BlockSampling.hadamard(0.5, 8).select_patterns(slice(20)).count
            20
        """
        if not self.linear:
            raise ValueError("Only a linear sampling has patterns to select.")
        try:
            selected = np.arange(self.count)[indices]
        except IndexError as error:
            raise ValueError(f"indices must select from {self.count} patterns: {error}") from None
        if selected.ndim != 1 or not selected.size:
            raise ValueError(
                f"indices must select a list of 1 or more patterns; got the shape {selected.shape}."
            )
        return self._select_patterns(selected)

    def adjoint(self, values: Tensor, size: Size) -> Tensor:
        """Return Φᵀy for one image's `values`, or for a batch of arrays or tensors."""
        if len(values.shape) == 3:
            return self.adjoint(values[None], size)[0]
        xp, images = get_array_namespace(values), self._apply_block_adjoint(values)
        # The adjoint of repeating the last row or column is to sum its copies.
        for length in size[:2]:
            edge = xp.sum(images[:, length - 1 :], axis=1, keepdims=True)
            images = xp.swapaxes(xp.concatenate([images[:, : length - 1], edge], axis=1), 1, 2)
        return images

    def get_values_shape(self, size: Size) -> tuple[int, ...]:
        return self.compute_output_shape((None, *size[:2], self.channels))[1:]

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        pairs = zip(input_shape[1:3], self.block_shape, strict=True)
        return input_shape[0], *(n and -(-n // side) for n, side in pairs), self.count

    def _select_patterns(self, indices: Array) -> "GridSampling":
        raise NotImplementedError

    def _apply_block_adjoint(self, values: Tensor) -> Tensor:
        """Return Φᵀy for a batch, as images of whole blocks."""
        raise NotImplementedError


def check_noise(noise: float) -> None:
    if not 0 <= noise < math.inf:
        raise ValueError(f"noise is a standard deviation, 0 or more; got {noise}.")


def compute_pattern_count(ratio: float, length: int) -> int:
    """Return ceil(ratio·length), the number of patterns for a block of `length` values."""
    if not 0 < ratio <= 1:
        raise ValueError(f"ratio must be above 0 and at most 1 (0.1 is 10%); got {ratio}.")
    # Rounded first, or 0.07 × 100 = 7.000000000000001 would give 8.
    return max(1, math.ceil(round(ratio * length, 9)))
