"""The base class of samplings that measure through a fast transform."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
import scipy.sparse
from keras import ops
from scipy.sparse.linalg import LinearOperator, lsqr

from cskeras.backend import get_array_namespace
from cskeras.io.limits import MAX_RATIO
from cskeras.layers.tiles import repeat_edges
from cskeras.sampling.grid import GridSampling, compute_pattern_count
from cskeras.sampling.transforms import BlockTransform
from cskeras.types import Array, Shape, Size, Tensor


class TransformMatrix:
    """The matrix Φ whose row j is `weights[j]` times the transform's pattern at `positions[j]`.

    Args:
        build_transform: Returns the transform for an array of distinct positions.
        positions: (m,); they may repeat.
        weights: (m,); zero for a pattern that is zero.

    Attributes:
        transform: The transform, with its coefficients in order of first occurrence.
        indices: (m,), the coefficient that each row measures.
    """

    def __init__(
        self, build_transform: Callable[[Array], BlockTransform], positions: Array, weights: Array
    ) -> None:
        if not weights.any():
            raise ValueError("The patterns are all zero.")
        positions = np.where(weights == 0, positions[np.flatnonzero(weights)[0]], positions)
        _, first_rows, inverse = np.unique(positions, return_index=True, return_inverse=True)
        self.transform = build_transform(positions[np.sort(first_rows)])
        self.indices = np.argsort(np.argsort(first_rows))[inverse].astype("int32")
        self.weights = weights.astype("float32")
        self._rank = len(first_rows)
        self._sparse = scipy.sparse.csr_array(
            (self.weights, (np.arange(len(weights)), self.indices))
        )

    def measure(self, planes: Tensor) -> Tensor:
        """Map planes (N, H, W) of whole blocks to values (N, rows, columns, m)."""
        xp = get_array_namespace(planes)
        coefficients = xp.take(self.transform.forward(planes), self.indices, axis=-1)
        return xp.multiply(coefficients, self.weights)

    def accumulate(self, values: Tensor) -> Tensor:
        """Return the weighted sum of each coefficient's `values`: (..., m) -> (..., rank)."""
        xp = get_array_namespace(values)
        if self._rank == len(self.weights):
            return xp.multiply(values, self.weights)
        rows = xp.reshape(values, (-1, len(self.weights)))
        if xp is np:
            sums = rows @ self._sparse
        else:
            columns = ops.transpose(ops.multiply(rows, self.weights))
            sums = ops.transpose(ops.segment_sum(columns, self.indices, self._rank))
        return xp.reshape(sums, (*xp.shape(values)[:-1], self._rank))


class StructuredSampling(GridSampling):
    """Measures each square gray block with a `TransformMatrix`, and has no weights."""

    channels = 1

    def __init__(self, matrix: TransformMatrix, ratio: float | None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        side = matrix.transform.block_size
        self.block_shape, self.count = (side, side), len(matrix.weights)
        self.ratio = ratio or self.count / side**2
        self._matrix = matrix
        self._cache = cache(lambda build: build(matrix))
        self.build((None, None, None, 1))

    def build(self, input_shape: Shape) -> None:
        """Do nothing: there are no weights."""

    def call(self, images: Tensor) -> Tensor:
        return self._matrix.measure(repeat_edges(images, self.block_size)[..., 0])

    def get_cached[Result](self, build: Callable[[TransformMatrix], Result]) -> Result:
        """Return `build(matrix)`, computed once."""
        return self._cache(build)

    def measure(self, image: Array) -> Array:
        return self.call(image[None])[0]

    def pseudo_inverse(self, values: Array, size: Size) -> Array:
        # Whole blocks, whose patterns are orthogonal, take an iteration for each distinct norm.
        shape = (*size[:2], 1)
        phi = LinearOperator(
            (values.size, size[0] * size[1]),
            matvec=lambda x: self.measure(x.reshape(shape)).ravel(),
            rmatvec=lambda y: self.adjoint(y.reshape(values.shape), size).ravel(),
        )
        image = lsqr(phi, values.ravel().astype("float64"), atol=1e-7, btol=1e-7)[0]
        return image.reshape(shape).astype("float32")

    def _apply_block_adjoint(self, values: Tensor) -> Tensor:
        return self._matrix.transform.adjoint(self._matrix.accumulate(values))[..., None]


def select_index_pairs(
    name: str, pairs: Any, ratio: float | None, block_size: int, patterns_per_pair: int = 1
) -> Array:
    """Validate a (k, 2) array of integers, and return the leading rows that `ratio` takes.

    Args:
        name: The argument's name, for messages.
        pairs: Sequencies or frequencies.
        ratio: Patterns per pixel; None or 1 takes every row.
        block_size: B.
        patterns_per_pair: The number of patterns that each row stands for.
    """
    pairs = np.asarray(pairs)
    if pairs.ndim != 2 or pairs.shape[1] != 2 or pairs.dtype.kind not in "fiu" or not len(pairs):
        raise ValueError(
            f"{name} must be an array of integers of shape (m, 2); got {pairs.dtype} {pairs.shape}."
        )
    if (is_invalid := (pairs != np.rint(pairs)) | ~(abs(pairs) < 2**31)).any():
        raise ValueError(f"{name} must be 32-bit integers; got {pairs[is_invalid][0]}.")
    if ratio not in (None, 1):
        pairs = pairs[: -(-compute_pattern_count(ratio, block_size**2) // patterns_per_pair)]
    if len(pairs) > (max_count := MAX_RATIO * block_size**2 // patterns_per_pair):
        raise ValueError(
            f"With block_size={block_size}, {name} has at most {max_count:,} rows; "
            f"got {len(pairs):,}."
        )
    return pairs.astype("int64")
