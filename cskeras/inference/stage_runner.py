"""Two ways to run an unrolled model's stages: as Keras layers, or in tiles on the host."""

import math
import re
from collections.abc import Callable
from functools import cache, partial
from itertools import batched, product
from typing import Any, NamedTuple, Protocol

import keras
import numpy as np
from keras import ops

from cskeras import hardware
from cskeras.backend import BACKEND, parallel_map, to_numpy
from cskeras.backend.base import MIN_ONEDNN_BATCH_SIZE
from cskeras.layers import refinement
from cskeras.layers.refinement import CELL_SIZE, Refinement
from cskeras.layers.refinement_blocks import BLOCK_TYPES, WINDOW_SIZE
from cskeras.types import Array, Size, Tensor

MAX_TILE_CELLS = 128  # a tile's side without its halo; a batch of tiles then stays in the cache
MAX_TILE_WINDOWS = 3  # the same for attention, whose scores are larger than its features
MIN_PARALLEL_CELLS = 64 * 128  # a smaller plane is faster on one thread
SIDE_STEP = BACKEND.tile_alignment
BATCH_CELLS = 64 * 128  # of the small tiles in one call
MAX_FLOAT32_FEATURES = 1 << 26  # beyond 256 MB, features and updates are stored in 16 bits


class Span(NamedTuple):
    """A tile's extent along one axis, in cells."""

    source: slice | Array  # the cells that it reads
    target: slice  # the cells that it writes
    interior: slice  # the position of `target` within the tile


class StageRunner(Protocol):
    """Runs stages in order, and holds the features that pass between them."""

    def run_stage(
        self, stage: Any, image: Tensor, correction: Tensor, conditions: Tensor
    ) -> Tensor:
        """Update the features as `stage` does, and return its residual update (N, H, W, C)."""


class LayerStageRunner:
    """A `StageRunner` that calls each layer on whole planes, differentiably for tensors."""

    def __init__(self, width: int) -> None:
        self.features = ops.zeros((1, 1, 1, width))

    def run_stage(
        self, stage: keras.Layer, image: Tensor, correction: Tensor, conditions: Tensor
    ) -> Tensor:
        self.features, update = stage([self.features, image, correction, conditions])
        if isinstance(image, np.ndarray):
            self.features, update = ops.stop_gradient(self.features), to_numpy(update)
        return update


class TiledStageRunner:
    """A `StageRunner` for arrays that works in tiles, on threads, and gives the untiled result.

    Consecutive convolution blocks run in one pass over tiles with halos. Each attention block
    runs in a pass of its own, over whole windows.

    Args:
        weights: All stages' weights in one vector, since each graph argument costs time.
        dtype: The dtype to compute in.
    """

    def __init__(self, weights: Array, dtype: str) -> None:
        self.weights, self.dtype = weights, dtype
        self.features: Array = np.empty(0)

    def run_stage(
        self, stage: Refinement, image: Array, correction: Array, conditions: Array
    ) -> Array:
        plane_count, height, width = image.shape
        shape = (plane_count, -(-height // CELL_SIZE), -(-width // CELL_SIZE))
        is_large = math.prod(shape) * stage.width > MAX_FLOAT32_FEATURES
        if not self.features.size:
            is_rounded = is_large and self.dtype == "float32"
            self.features = np.zeros((*shape, stage.width), "float16" if is_rounded else self.dtype)
        shapes = tuple((weight.name, tuple(weight.shape)) for weight in stage.weights)
        weights, self.weights = np.split(self.weights, [sum(math.prod(s) for _, s in shapes)])
        conditions = np.broadcast_to(conditions, (plane_count, conditions.shape[1]))
        update_shape = (plane_count, height + height % 2, width + width % 2, stage.outputs)
        update = np.empty(update_shape, "float16" if is_large else "float32")

        # A single plane is split so that it fills a batch, and a large one for two threads too.
        is_parallel = math.prod(shape[1:]) >= MIN_PARALLEL_CELLS
        is_split = is_parallel or plane_count == 1
        multiples = (1 + is_parallel, MIN_ONEDNN_BATCH_SIZE if is_split else 1)
        for match in re.finditer("a|[cu]+", stage.blocks):
            indices = range(*match.span())
            radius = sum(BLOCK_TYPES[block].receptive_radius for block in match[0])
            spans = (
                _compute_window_spans(length, multiple, stage.window_shift)
                if match[0] == "a"
                else _compute_halo_spans(length, multiple, radius)
                for length, multiple in zip(shape[1:], multiples, strict=True)
            )
            function = _compile_pass(stage.blocks, indices, shapes, self.dtype, self.features.dtype)
            inputs = (image, correction, conditions) if 0 in indices else ()
            self._run_pass(partial(function, weights), inputs, update, *spans)
        return update[:, :height, :width]

    def _run_pass(
        self,
        function: Callable[..., list[Array]],
        stage_inputs: tuple[Array, ...],
        update: Array,
        row_spans: list[Span],
        column_spans: list[Span],
    ) -> None:
        def run_tiles(tiles: tuple[tuple[int, Span, Span], ...]) -> list[tuple[Any, Array]]:
            sources = [(plane, rows.source, columns.source) for plane, rows, columns in tiles]
            sources += sources[:1] * (batch_size - len(tiles))
            inputs = [np.stack([self.features[p][_to_index(*cells)] for p, *cells in sources])]
            if stage_inputs:
                image, correction, conditions = stage_inputs
                regions: list[Any] = [(p, None, *map(_to_pixels, cells)) for p, *cells in sources]
                pixels = [refinement.stack_inputs(image[r], correction[r]) for r in regions]
                inputs += [np.concatenate(pixels), conditions[[p for p, *_ in sources]]]
            features, *updates = function(*inputs)
            writes = []
            for index, (plane, rows, columns) in enumerate(tiles):
                target, interior = (rows.target, columns.target), (rows.interior, columns.interior)
                writes.append(((plane, *target), features[index][interior]))
                for tile_updates in updates:
                    values = tile_updates[index][*map(_to_pixels, interior)]
                    update[plane][*map(_to_pixels, target)] = values
            return writes

        plane_count, row_count, column_count, _ = self.features.shape
        batch_size = MIN_ONEDNN_BATCH_SIZE
        if plane_count > 1:
            batch_size = max(
                batch_size, min(plane_count, BATCH_CELLS // (row_count * column_count))
            )
        tiles = product(range(plane_count), row_spans, column_spans)
        batches = list(batched(tiles, batch_size, strict=False))
        # Tiles read cells of their neighbors, so a band of whole rows is written only after the
        # next band has run. Windows wrap around to the first band, so there it waits until the end.
        band_length = len(batches)
        if plane_count == 1:
            row_length = len(column_spans) // batch_size
            band_length = row_length * max(1, 2 * hardware.get_cpu_count() // row_length)
        pending, held_count = [], int(not isinstance(row_spans[0].source, slice))
        for band in batched(batches, band_length, strict=False):
            pending.append([write for writes in parallel_map(run_tiles, band) for write in writes])
            if len(pending) == held_count + 2:
                self._write_features(pending.pop(held_count))
        for writes in pending:
            self._write_features(writes)

    def _write_features(self, writes: list[tuple[Any, Array]]) -> None:
        for target, values in writes:
            self.features[target] = values


def _count_tiles(length: int, max_length: int, multiple: int) -> int:
    """Return the smallest multiple of `multiple` tiles of `max_length` that covers `length`."""
    return multiple * max(1, -(-length // (multiple * max_length)))


def _compute_halo_spans(length: int, multiple: int, radius: int) -> list[Span]:
    """Cover an axis with spans of equal length that read `radius` cells beyond their targets.

    Spans start at even cells, which keeps the grid of a half-resolution block.
    """
    count = _count_tiles(length - 2 * radius, MAX_TILE_CELLS, multiple)
    stride = -((2 * radius - length) // count)
    side = min(length, max(stride, 1) + -stride % SIDE_STEP + 2 * radius + length % 2)
    starts = [(length - side) // 2 * index // max(1, count - 1) * 2 for index in range(count)]
    cuts = [0, *(min(start + radius, length) for start in starts[1:]), length]
    return [
        Span(slice(start, start + side), slice(low, high), slice(low - start, high - start))
        for start, low, high in zip(starts, cuts, cuts[1:], strict=False)
    ]


def _compute_window_spans(length: int, multiple: int, shift: int) -> list[Span]:
    """Cover an axis with spans of whole windows that start at `-shift` and wrap around."""
    window_count = -(-(length + shift) // WINDOW_SIZE)
    count = _count_tiles(window_count, MAX_TILE_WINDOWS, multiple)
    side = -(-window_count // count) * WINDOW_SIZE
    spans = []
    for start in range(-shift, count * side - shift, side):
        low = max(start, 0)
        high = max(low, min(start + side, length))
        source = np.arange(start, start + side) % length
        spans.append(Span(source, slice(low, high), slice(low - start, high - start)))
    return spans


def _to_index(rows: Any, columns: Any) -> Any:
    return (rows, columns) if isinstance(rows, slice) else np.ix_(rows, columns)


def _to_pixels(cells: Any) -> slice:
    return slice(CELL_SIZE * cells.start, CELL_SIZE * cells.stop)


@cache
def _compile_pass(
    blocks: str,
    indices: range,
    shapes: tuple[tuple[str, Size], ...],
    dtype: str,
    storage_dtype: np.dtype,
) -> Callable[..., list[Array]]:
    """Compile the `blocks` at `indices` as a function of the weights, so all stages share it."""
    offsets = np.cumsum([math.prod(shape) for _, shape in shapes[:-1]]).tolist()

    def run_blocks(packed: Tensor, features: Tensor, *stage_inputs: Tensor) -> list[Tensor]:
        vectors = ops.split(ops.cast(packed, dtype), offsets)
        weights = {n: ops.reshape(v, shape) for (n, shape), v in zip(shapes, vectors, strict=True)}
        features = ops.cast(features, dtype)
        if stage_inputs:
            features = refinement.inject_image(weights, features, *stage_inputs)
        for index in indices:
            features = refinement.apply_block(weights, index, blocks[index], features)
        is_last = indices.stop == len(blocks)
        updates = [refinement.predict_update(weights, features)] if is_last else []
        return [ops.cast(features, storage_dtype.name), *updates]

    return BACKEND.compile_for_any_size(run_blocks)
