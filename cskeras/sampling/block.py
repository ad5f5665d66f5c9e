"""Block sampling by a matrix of patterns."""

import math
from collections.abc import Callable, Iterator
from functools import cache, lru_cache, partial
from itertools import product
from typing import Any, Self

import keras
import numpy as np
from keras import ops

from cskeras.backend import BACKEND, exact_matmul, to_array, to_numpy
from cskeras.io.limits import MAX_RATIO
from cskeras.layers.tiles import merge_blocks, repeat_edges, split_blocks
from cskeras.sampling.fourier import FourierSampling
from cskeras.sampling.grid import GridSampling, compute_pattern_count
from cskeras.sampling.hadamard import HadamardSampling, Order
from cskeras.sampling.partial_blocks import fold_patterns, invert_patterns, split_axis, view_blocks
from cskeras.types import Array, Config, Shape, Size, Tensor

MAX_BLOCK_SIZE, MAX_BLOCK_SIDE, MAX_PATTERNS = 128, 256, 8192
STRIP_ROWS = 32  # block rows projected at once, which bounds the memory


@keras.saving.register_keras_serializable("cskeras")
class BlockSampling(GridSampling):
    """Measures each block with the rows of one matrix: (N, H, W, C) -> (N, rows, columns, m).

    The patterns start as Gaussian noise with unit expected norm. `from_patterns` takes your own,
    and `gaussian`, `binary`, `hadamard` and `fourier` build the standard ones.

    Args:
        ratio: Measurements per value in a block; m = ceil(ratio·B²·C).
        block_size: B, at most 128; or (height, width), each at most 256, of at most 128² pixels.
        channels: C; 1 for gray or 3 for color.
        orthonormal: Keep the patterns orthonormal while they learn. They must start so.
        seed: Chooses the starting patterns, the same on every backend.
        count: m, in place of `ratio`, for patterns that will be assigned. They start at zero.

    Raises:
        ValueError: If an argument is out of range.

    Example:
        >>> sampling = cskeras.BlockSampling(0.25, block_size=8)
        >>> sampling.measure(np.ones((16, 24, 1), "float32")).shape
        (2, 3, 16)
    """

    def __init__(
        self,
        ratio: float | None = None,
        block_size: int | tuple[int, int] = 16,
        channels: int = 1,
        orthonormal: bool = False,
        seed: int = 0,
        count: int | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        if channels not in (1, 3):
            raise ValueError(f"channels must be 1 (gray) or 3 (color); got {channels}.")
        shape = tuple(np.broadcast_to(block_size, 2).tolist())
        is_in_range = all(n in range(1, MAX_BLOCK_SIDE + 1) for n in shape)
        if not is_in_range or math.prod(shape) > MAX_BLOCK_SIZE**2:
            raise ValueError(
                f"Square blocks must be 1 to {MAX_BLOCK_SIZE} pixels wide (256 with hadamard, 512 "
                f"with fourier), and others at most {MAX_BLOCK_SIZE**2:,} pixels with sides up to "
                f"{MAX_BLOCK_SIDE}; got block_size={block_size}."
            )
        self.block_shape = height, width = int(shape[0]), int(shape[1])
        self.channels = channels
        self.orthonormal = orthonormal
        self.seed = seed
        self.length = height * width * channels
        self.seeded = count is None
        self.count = compute_pattern_count(ratio or 0, self.length) if count is None else count
        self.ratio = ratio or self.count / self.length
        if self.count not in range(
            1, (max_count := min(MAX_PATTERNS, MAX_RATIO * self.length)) + 1
        ):
            raise ValueError(
                f"{height}×{width} blocks take 1 to {max_count:,} patterns; got {self.count:,}."
            )
        self._cache: _MatrixCache | None = None
        self.build((None, None, None, channels))

    @classmethod
    def from_patterns(cls, patterns: Any) -> Self:
        """Return a frozen sampling with these patterns, of any scale, overlap and rank.

        Args:
            patterns: (m, H, W), or (m, B²) with each square pattern row by row. For a color SDA,
                (m, B, B, 3). If m = H ≠ W, the array could be (B, B, m), so give (m, H, W, 1).

        Raises:
            ValueError: If the shape is none of those, or the values are not finite real numbers.

        Example:
            >>> cskeras.BlockSampling.from_patterns(np.ones((5, 6, 8))).block_shape
            (6, 8)
        """
        patterns = to_array(patterns)
        sampling = cls(
            None, *_infer_block_shape(patterns.shape), count=len(patterns), trainable=False
        )
        if patterns.dtype.kind not in "fiub":
            raise ValueError(f"Patterns must be real numbers; got {patterns.dtype}.")
        phi = patterns.reshape(len(patterns), -1).astype("float32")
        if not np.isfinite(phi).all() or not phi.any():
            raise ValueError("The patterns contain NaN or infinity, or are all zero.")
        sampling.phi.assign(phi)
        return sampling

    @classmethod
    def gaussian(cls, ratio: float, block_size: int = 32, seed: int = 0) -> Self:
        """Return frozen Gaussian patterns of unit expected norm; the arguments are the class's."""
        return cls(ratio, block_size, seed=seed, trainable=False)

    @classmethod
    def binary(
        cls, ratio: float, block_size: int = 32, seed: int = 0, signed: bool = False
    ) -> Self:
        """Return the signs of the `gaussian` patterns, as 0 and 1, or as ±1 if `signed`."""
        is_on = cls.gaussian(ratio, block_size, seed).patterns() > 0
        return cls.from_patterns(np.where(is_on, np.float32(1), -1 if signed else 0))

    @staticmethod
    def hadamard(
        ratio: float | None, block_size: int = 32, order: Order | Array = "sequency"
    ) -> HadamardSampling:
        """Return Walsh–Hadamard patterns of ±1, which are applied by a fast transform.

        Pattern (v, u) is wᵥ(row)·wᵤ(column), where the Walsh function wₖ has k sign changes.

        Args:
            ratio: Takes the first ceil(ratio·B²) patterns of `order`. None or 1 takes all.
            block_size: B, a power of two from 8 to 256.
            order: "raster" sorts by v, then u. "sequency" sorts by v + u, "cake-cutting" by
                (v + 1)(u + 1) and "square" by max(v, u), with ties in raster order. "natural" is
                the rows of Sylvester's B²×B² matrix, and "walsh" is those sorted by sign changes.
                An (m, 2) array lists (v, u), which may repeat.

        Raises:
            ValueError: If an argument is out of range.

        Example:
            >>> cskeras.BlockSampling.hadamard(4 / 64, 8, "square").sequencies.tolist()
            [[0, 0], [0, 1], [1, 0], [1, 1]]
        """
        return HadamardSampling(ratio, block_size, order)

    @staticmethod
    def fourier(
        ratio: float | None, block_size: int = 32, frequencies: Array | None = None
    ) -> FourierSampling:
        """Return cosine and sine patterns, which are applied by the FFT.

        Frequency (v, u) gives cos θ and then sin θ, for θ = 2π(v·row + u·column) / B. A sine
        that is zero, as at (0, 0), still counts as a pattern.

        Args:
            ratio: Takes the first ceil(ratio·B² / 2) frequencies. None or 1 takes all.
            block_size: B, from 1 to 512.
            frequencies: Integers (k, 2): cycles down and across. Repeated and conjugate ones are
                averaged. By default, one of each conjugate pair in order of v² + u².

        Raises:
            ValueError: If an argument is out of range.

        Example:
            >>> cskeras.BlockSampling.fourier(0.1, 10).frequencies.tolist()
            [[0, 0], [0, 1], [1, 0], [-1, 1], [1, 1]]
        """
        return FourierSampling(ratio, block_size, frequencies)

    def build(self, input_shape: Shape) -> None:
        constraint = _Orthonormal() if self.orthonormal else None
        self.phi = self.add_weight(
            (self.count, self.length), "zeros", constraint=constraint, autocast=False, name="phi"
        )
        if self.seeded:
            # RandomState, because NumPy promises never to change its stream.
            noise = np.random.RandomState(self.seed).standard_normal(self.phi.shape)
            self.phi.assign(
                np.linalg.qr(noise.T).Q.T if self.orthonormal else noise / math.sqrt(self.length)
            )

    def read_matrix(self) -> Array:
        """Return Φ for one block, (m, B²·C), as an array."""
        return self._to_patterns(to_numpy(self.phi))

    def _to_patterns(self, weight: Array) -> Array:
        """Return Φ for this value of the weight `phi`."""
        return weight

    def _get_cache(self) -> "_MatrixCache":
        """Return the cache for the current Φ. Inside a JAX `fit`, it is that of the last call."""
        if (weight := BACKEND.read_variable(self.phi)) is not None:
            phi = self._to_patterns(weight)
            if self._cache is None or not np.array_equal(self._cache.phi, phi):
                self._cache = _MatrixCache(phi.copy(), self.block_shape)
        if self._cache is None:
            raise RuntimeError(
                "Φ is unreadable here: call `get_operator` in `get_graph_constants` too."
            )
        return self._cache

    def get_cached[Result](self, build: Callable[[Array, tuple[int, int]], Result]) -> Result:
        """Return `build(phi, block_shape)`, computed once for each value of Φ."""
        return self._get_cache().build(build)

    def get_matrix(self) -> Tensor:
        """Return Φ for one block, (m, B²·C), as a differentiable tensor."""
        phi = ops.convert_to_tensor(self.phi)
        if not (self.orthonormal and self.trainable):
            return phi
        # The same value, without the gradient that only rotates the patterns within their span.
        # That part is large, and would leak the mean into the weak high frequencies.
        fixed = ops.stop_gradient(phi)
        return phi - exact_matmul(exact_matmul(phi - fixed, ops.transpose(fixed)), fixed)

    def call(self, images: Tensor) -> Tensor:
        blocks = split_blocks(repeat_edges(images, self.block_shape), self.block_shape)
        return exact_matmul(blocks, ops.transpose(self.get_matrix()))

    def patterns(self, indices: Array | None = None) -> Array:
        patterns = self.read_matrix()[np.arange(self.count) if indices is None else indices]
        patterns = patterns.reshape(-1, *self.block_shape, self.channels)
        return patterns[..., 0] if self.channels == 1 else patterns

    def measure(self, image: Array) -> Array:
        size = image.shape[:2]
        values = np.empty(self.get_values_shape(size), "float32")
        for pixels, cells, extent in self._split_regions(size):
            patterns = fold_patterns(self.read_matrix(), self.block_shape, *extent)
            blocks = view_blocks(image[pixels], patterns)
            values[cells] = np.tensordot(blocks, patterns, axes=((2, 3, 4), (1, 2, 3)))
        return values

    def pseudo_inverse(self, values: Array, size: Size) -> Array:
        image, invert = np.empty((*size[:2], self.channels), "float32"), self._get_cache().invert
        for pixels, cells, extent in self._split_regions(size):
            atoms = invert(*extent).reshape(self.count, *extent, self.channels)
            view_blocks(image[pixels], atoms)[...] = np.tensordot(values[cells], atoms, axes=1)
        return image

    def project_arrays(self, values: Array, images: Array) -> Array:
        """Apply `project` to a batch in place, and return it."""
        side = self.block_shape[0]
        for index, start in product(range(len(images)), range(0, values.shape[1], STRIP_ROWS)):
            strip = images[index, start * side : (start + STRIP_ROWS) * side]
            strip[...] = self.project(strip, values[index, start : start + STRIP_ROWS])
        return images

    def project_tensors(self, values: Tensor, images: Tensor, size: Size) -> Tensor:
        """Crop a batch of tensors to `size`, and apply `project`. A trace embeds the current Φ⁺."""
        images, invert = images[:, : size[0], : size[1]], self._get_cache().invert
        residuals, strips = values - self(images), []
        for _, rows, height in split_axis(size[0], self.block_shape[0]):
            regions = []
            for _, columns, width in split_axis(size[1], self.block_shape[1]):
                blocks = exact_matmul(residuals[:, rows, columns], invert(height, width))
                regions.append(merge_blocks(blocks, (height, width)))
            strips.append(ops.concatenate(regions, axis=2))
        return images + ops.concatenate(strips, axis=1)

    def project_batch(self, values: Tensor, images: Tensor, inverse: Tensor) -> Tensor:
        """Apply `project` to tensors of whole blocks, given `inverse` = (Φ⁺)ᵀ."""
        return images + merge_blocks(exact_matmul(values - self(images), inverse), self.block_shape)

    def _select_patterns(self, indices: Array) -> "BlockSampling":
        patterns = self.read_matrix()[indices]
        return BlockSampling.from_patterns(patterns.reshape(-1, *self.block_shape, self.channels))

    def _apply_block_adjoint(self, values: Tensor) -> Tensor:
        phi = self.read_matrix() if isinstance(values, np.ndarray) else self.get_matrix()
        return merge_blocks(exact_matmul(values, phi), self.block_shape)

    def _split_regions(self, size: Size) -> Iterator[tuple[Any, Any, tuple[int, int]]]:
        """Yield (pixels, grid cells, block extent) for whole blocks and each partial extent."""
        spans = product(*map(split_axis, size[:2], self.block_shape))
        for (pixel_rows, rows, height), (pixel_columns, columns, width) in spans:
            yield (pixel_rows, pixel_columns), (rows, columns), (height, width)

    def _identity(self) -> str:
        height, width = self.block_shape
        return f"block {self.count}x{height}x{width}x{self.channels}"

    def get_config(self) -> Config:
        height, width = self.block_shape
        return super().get_config() | {
            **({"ratio": self.ratio} if self.seeded else {"count": self.count}),
            "block_size": height if height == width else [height, width],
            "channels": self.channels,
            "orthonormal": self.orthonormal,
            "seed": self.seed,
        }


def _infer_block_shape(shape: Size) -> tuple[tuple[int, int], int]:
    """Return the block shape and channel count of a pattern array of this `shape`."""
    if len(shape) == 2 and (side := math.isqrt(shape[1])) ** 2 == shape[1]:
        return (side, side), 1
    is_ambiguous = len(shape) == 3 and shape[0] == shape[1] != shape[2]
    if len(shape) in (3, 4) and shape[3:] in ((), (1,), (3,)) and not is_ambiguous:
        return (shape[1], shape[2]), math.prod(shape[3:])
    raise ValueError(
        f"Patterns must have the shape (m, H, W) or (m, B²); got {shape}. If the last axis counts "
        "the patterns, use np.moveaxis(patterns, -1, 0)."
        + " If the first does, use patterns[..., None]."
        * is_ambiguous
    )


class _MatrixCache:
    """Everything that is derived from one value of Φ, computed on first use."""

    def __init__(self, phi: Array, shape: tuple[int, int]) -> None:
        self.phi = phi
        # An image has blocks of at most four extents.
        self.invert = lru_cache(maxsize=4)(partial(invert_patterns, phi, shape))
        self.build = cache(lambda function: function(phi, shape))


class _Orthonormal(keras.constraints.Constraint):
    """Two Newton–Schulz steps, which undo the small drift of one update."""

    def __call__(self, phi: Tensor) -> Tensor:
        for _ in range(2):
            phi = 1.5 * phi - 0.5 * exact_matmul(exact_matmul(phi, ops.transpose(phi)), phi)
        return phi
