"""Decoding grids of block measurements of any size through one compiled shape."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from itertools import chain, product

import numpy as np
from keras import ops

from cskeras.backend import parallel_map
from cskeras.layers.tiles import merge_tiles, split_tiles
from cskeras.types import Array, Tensor

MAX_TENSOR_TILES = 128  # in one call of the decoder, which bounds a device's memory


@dataclass(frozen=True)
class Tiling:
    """How to cover a grid of blocks with square tiles, and blend the decoded tiles.

    Attributes:
        tile_blocks: The side of a tile, in blocks.
        stride: The distance between tiles, in blocks. The last tile of a row or column is aligned
            with the end of the grid.
        window: The positive blending weight of each pixel along a tile's side.
        batch_size: Tiles in each call of a decoder of arrays.
        pad_batches: Whether to pad the last batch with zeros, to avoid another compilation.
    """

    tile_blocks: int
    stride: int
    window: Array
    batch_size: int
    pad_batches: bool = True

    @property
    def block_size(self) -> int:
        """The side of a block, in pixels."""
        return len(self.window) // self.tile_blocks

    def decode(self, decoder: Callable[[Tensor], Tensor], values: Tensor, channels: int) -> Tensor:
        """Map `values` (N, rows, columns, m) to images (N, rows·B, columns·B, channels).

        `values` is an array or a tensor of a static size, and `decoder` takes the same kind.
        """
        decode = self._decode_arrays if isinstance(values, np.ndarray) else self._decode_tensors
        height, width = (self.block_size * length for length in values.shape[1:3])
        return decode(decoder, values, channels)[:, :height, :width]

    def _decode_arrays(
        self, decoder: Callable[[Array], Array], values: Array, channels: int
    ) -> Array:
        side, blocks, block_size = len(self.window), self.tile_blocks, self.block_size
        padding = [(0, max(0, blocks - length)) for length in values.shape[1:3]]
        values = np.pad(values, [(0, 0), *padding, (0, 0)], mode="edge")
        image_count, *lengths, count = values.shape
        row_tiles, column_tiles = map(self._compute_tile_weights, lengths)
        tiles = list(product(range(image_count), row_tiles, column_tiles))

        def decode_batch(start: int) -> Array:
            batch_tiles = tiles[start : start + self.batch_size]
            batch_size = self.batch_size if self.pad_batches else len(batch_tiles)
            batch = np.zeros((batch_size, blocks, blocks, count), "float32")
            for index, (image_index, (row, _), (column, _)) in enumerate(batch_tiles):
                batch[index] = values[image_index, row : row + blocks, column : column + blocks]
            return decoder(batch)

        images = np.zeros((image_count, *(n * block_size for n in lengths), channels), "float32")
        batches = parallel_map(decode_batch, range(0, len(tiles), self.batch_size))
        for (image_index, (row, row_weights), (column, column_weights)), tile in zip(
            tiles, chain.from_iterable(batches), strict=False
        ):
            top, left = row * block_size, column * block_size
            weights = np.outer(row_weights, column_weights)[..., None]
            images[image_index, top : top + side, left : left + side] += weights * tile
        return images

    def _decode_tensors(
        self, decoder: Callable[[Tensor], Tensor], values: Tensor, channels: int
    ) -> Tensor:
        side, blocks = len(self.window), self.tile_blocks
        axis_tiles = [self._compute_tile_weights(max(n, blocks)) for n in values.shape[1:3]]
        for axis, tiles in enumerate(axis_tiles, 1):
            indices = np.add.outer([start for start, _ in tiles], np.arange(blocks)).ravel()
            if not np.array_equal(indices, range(length := values.shape[axis])):
                values = ops.take(values, indices.clip(0, length - 1).astype("int32"), axis=axis)
        decoded = _map_batches(decoder, split_tiles(values, blocks))
        images = merge_tiles(
            ops.reshape(decoded, (-1, side, side, channels)), *map(len, axis_tiles)
        )
        for axis, tiles in enumerate(axis_tiles, 1):
            images = self._blend_axis(images, tiles, axis)
        return images

    def _blend_axis(self, images: Tensor, tiles: list[tuple[int, Array]], axis: int) -> Tensor:
        """Sum the weighted `tiles`, which lie side by side along `axis`, at their positions."""
        starts, weights = map(np.array, zip(*tiles, strict=True))
        targets = np.add.outer(self.block_size * starts, np.arange(len(self.window))).ravel()
        if (counts := np.bincount(targets)).max() == 1:
            return images
        # One gather for each layer of overlap, since a scatter is not deterministic on a GPU.
        order, first_indices, total = targets.argsort(stable=True), counts.cumsum() - counts, 0
        for layer in range(counts.max()):
            sources = order[first_indices + np.minimum(layer, counts - 1)].astype("int32")
            factors = (weights.ravel()[sources] * (layer < counts)).reshape(-1, *[1] * (3 - axis))
            total += ops.multiply(ops.take(images, sources, axis=axis), factors)
        return total

    def _compute_tile_weights(self, length: int) -> list[tuple[int, Array]]:
        """List each tile's first block along one axis, with weights that sum to 1 at each pixel."""
        side, last_start, block_size = len(self.window), length - self.tile_blocks, self.block_size
        starts = [*range(0, last_start, self.stride), last_start]
        spans = [slice(start * block_size, start * block_size + side) for start in starts]
        total = np.zeros(length * block_size)
        for span in spans:
            total[span] += self.window
        weights = [(self.window / total[span]).astype("float32") for span in spans]
        return list(zip(starts, weights, strict=True))


def _map_batches(decoder: Callable[[Tensor], Tensor], tiles: Tensor) -> Tensor:
    """Apply `decoder` in a loop over equal batches, unless `tiles` are few or not counted."""
    tile_count, *shape = tiles.shape
    if tile_count is None or tile_count <= MAX_TENSOR_TILES:
        return decoder(tiles)
    batch_count = math.ceil(tile_count / MAX_TENSOR_TILES)
    padded = ops.pad(tiles, [(0, -tile_count % batch_count), (0, 0), (0, 0), (0, 0)])
    # A new function for each trace, because JAX caches a loop body by the function's identity.
    decoded = ops.map(lambda batch: decoder(batch), ops.reshape(padded, (batch_count, -1, *shape)))
    return ops.reshape(decoded, (-1, *decoded.shape[2:]))[:tile_count]
