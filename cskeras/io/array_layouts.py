"""Reshaping arrays from other programs' files to our layouts, and rejecting ambiguous ones."""

import math
from collections.abc import Collection
from itertools import compress
from pathlib import Path
from typing import Literal

import numpy as np

from cskeras.io.limits import MAX_RATIO
from cskeras.types import Array, PathLike, Size

Order = Literal["C", "F"]  # NumPy's names for row-major and column-major

ORDER_OPTIONS = "--column-major (as MATLAB's reshape and x(:) do) or --row-major"


def get_default_order(path: PathLike) -> Order | None:
    """Return the file format's order. Both MATLAB and NumPy write .mat files, so they have none."""
    return None if Path(path).suffix.lower() == ".mat" else "C"


def reshape_patterns(
    array: Array,
    order: Order | None = None,
    default_order: Order | None = None,
    block_size: int | None = None,
    pattern_counts: Collection[int] = (),
) -> Array:
    """Reshape patterns that the first or last axis indexes to (m, H, W).

    Args:
        array: (m, H, W), (m, B²), (H, W, m) or (B², m). A 4-D array is returned unchanged.
        order: How each block was flattened, if the user stated it.
        default_order: The file format's convention, if it has one.
        block_size: B, if the user stated it.
        pattern_counts: The values of m that the measurements allow, if there are measurements.

    Raises:
        ValueError: If no layout fits, or the arguments don't select one.
    """
    if array.ndim == 4:
        return array
    layouts = [array, np.moveaxis(array, -1, 0)] if array.ndim in (2, 3) else []
    if block_size or array.ndim == 2:
        sizes = map(_get_block_size, layouts)
        layouts = list(compress(layouts, [0 < size == (block_size or size) for size in sizes]))
    if not layouts:
        raise ValueError(
            "Patterns must have the shape (m, H, W), (m, B²), (H, W, m) or (B², m)"
            f"{f' with B = {block_size}' if block_size else ''}; got {array.shape}."
        )
    layouts = [layout for layout in layouts if len(layout) in pattern_counts] or layouts
    if array.ndim == 3:
        layouts = list(filter(_get_block_size, layouts)) or layouts
        if len(layouts) == 2 and not (order or default_order):
            raise ValueError(
                f"Patterns of shape {array.shape} are ambiguous. Give --column-major if the last "
                "axis indexes them, or --row-major if the first does."
            )
        return layouts[-1 if order == "F" else 0]

    layouts = [flat for flat in layouts if len(flat) <= MAX_RATIO * flat.shape[1]] or layouts
    flat = layouts[0]
    count, side = len(flat), _get_block_size(flat)
    if len(layouts) == 2 and count > side**2 and order != "C":
        raise ValueError(
            f"Flat patterns of shape {array.shape} are ambiguous. Give --block-size {side} if each "
            f"row is a pattern, or --block-size {_get_block_size(layouts[1])} if each column is."
        )
    is_confirmed = block_size or count in pattern_counts or (order and count > side**2)
    if count >= side**2 and not is_confirmed and np.isin(array, (0, 1)).all():
        raise ValueError(
            f"A 0/1 array of shape {array.shape} is ambiguous. If it has {count} flat patterns, "
            f"give --block-size {side}. A k-space or pixel mask is not a set of block patterns."
        )
    if not (order := order or default_order):
        raise ValueError(
            f"Flat patterns of shape {array.shape} are ambiguous in a MATLAB file. State how each "
            f"{side}×{side} block was flattened: {ORDER_OPTIONS}."
        )
    return flat.reshape(count, side, side, order=order)


def list_pattern_counts(shape: Size) -> list[int]:
    """Return the values of m that raw measurements of this shape allow."""
    if math.prod(shape) == max(shape, default=1):
        return [math.prod(shape)]
    return [shape[-1]] if len(shape) == 4 else sorted({shape[0], shape[-1]})


def move_stack_axis(array: Array, stack_axis: int | None) -> Array:
    """Return `array` with `stack_axis` first, or with a new first axis if that is None."""
    if stack_axis is None:
        return array[None]
    if array.ndim < 2 or stack_axis not in range(-array.ndim, array.ndim) or not array.size:
        raise ValueError(
            f"stack_axis must be one of two or more axes; got {stack_axis} for raw measurements of "
            f"shape {array.shape}."
        )
    return np.moveaxis(array, stack_axis, 0)


def is_broadcastable(shape: Size, target: Size) -> bool:
    """Return whether an array of `shape` broadcasts to `target`."""
    pairs = zip(shape[::-1], target[::-1], strict=False)
    return len(shape) <= len(target) and all(length in (1, other) for length, other in pairs)


def is_coefficient_grid(shape: Size, block_size: int, size: Size | None) -> bool:
    """Return whether an array is one block's B×B coefficients, as opposed to a list of blocks."""
    return shape == (block_size, block_size) and (not size or max(size[:2]) <= block_size)


def find_measured_coefficients(grids: Array) -> Array:
    """Return a (B, B) mask of grids (N, B, B) that excludes their zero-filled high frequencies.

    A zero counts as measured if there is a nonzero value at or beyond it on both axes.
    """
    is_nonzero = np.nan_to_num(grids).any(axis=0)[::-1, ::-1]
    if not is_nonzero.any():
        raise ValueError("The grid of coefficients has no nonzero value.")
    return is_nonzero.cumsum(axis=0).cumsum(axis=1)[::-1, ::-1] > 0


def reshape_measurements(array: Array, count: int, order: Order | None, grid: Size | None) -> Array:
    """Reshape raw measurements, whose first or last axis indexes the patterns.

    Args:
        array: The raw measurements as the file stores them.
        count: m.
        order: How a list of blocks is ordered, if that is known.
        grid: The numbers of block rows and columns, if they are known.

    Returns:
        (rows, cols, m), or (3, rows, cols, m) for color channels. An array that fits no layout is
        returned unchanged.

    Raises:
        ValueError: If the arguments don't select one layout.
    """
    if array.size == count:
        return array.reshape(1, 1, count)
    if array.ndim in (2, 3) and len(array) == count:
        if array.shape[-1] == count and order is None:
            raise ValueError(
                f"Raw measurements of shape {array.shape} are ambiguous. Give --column-major if "
                "the first axis indexes the patterns, or --row-major if the last does."
            )
        if array.shape[-1] != count or order == "F":
            array = np.moveaxis(array, 0, -1)
    if array.ndim != 2 or array.shape[-1] != count:
        return array
    if len(array) == 3 and math.prod(grid or ()) == 1:
        return array.reshape(3, 1, 1, count)
    if grid is None or math.prod(grid) != len(array):
        raise ValueError(
            f"A list of {len(array)} blocks is ambiguous without the --size of an image that has "
            "that many. If they are bands or video frames, give --stack-axis; to select a column "
            "of a text file, give --column; for a grid of Walsh coefficients, --patterns raster."
        )
    if order is None and min(grid) > 1:
        raise ValueError(f"The order of the blocks is ambiguous: give {ORDER_OPTIONS}.")
    return array.reshape(*grid, count, order=order or "C")


def _get_block_size(patterns: Array) -> int:
    """Return B for (m, B, B) or (m, B²) patterns, and 0 for any other shape."""
    side = math.isqrt(math.prod(patterns.shape[1:]))
    return side if patterns.shape[1:] in ((side, side), (side**2,)) else 0
