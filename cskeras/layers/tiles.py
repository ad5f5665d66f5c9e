"""Splitting batches of maps into tiles: arrays, or tensors whose sizes may be symbolic."""

from cskeras.backend import get_array_namespace
from cskeras.types import Tensor

type TileSize = int | tuple[int, int]  # a square's side, or (height, width)


def to_pair(size: TileSize) -> tuple[int, int]:
    """Return `size` as (height, width)."""
    return size if isinstance(size, tuple) else (size, size)


def repeat_edges(maps: Tensor, size: TileSize) -> Tensor:
    """Pad (N, H, W, C) at the bottom and right to whole tiles, by repeating the edge values."""
    xp = get_array_namespace(maps)
    for axis, multiple in zip((1, 2), to_pair(size), strict=True):
        length = xp.shape(maps)[axis]
        if not isinstance(length, int) or length % multiple:
            # A gather, because only JAX has ops.pad(mode="edge").
            indices = xp.arange(length + -length % multiple, dtype="int32")
            maps = xp.take(maps, xp.minimum(indices, length - 1), axis=axis)
    return maps


def split_tiles(maps: Tensor, size: TileSize) -> Tensor:
    """Split (N, rows·h, columns·w, C) into tiles (N·rows·columns, h, w, C), in row-major order."""
    xp, (h, w) = get_array_namespace(maps), to_pair(size)
    _, _, width, channels = xp.shape(maps)
    strips = xp.reshape(maps, (-1, h, width // w, w, channels))
    return xp.reshape(xp.transpose(strips, (0, 2, 1, 3, 4)), (-1, h, w, channels))


def merge_tiles(tiles: Tensor, rows: int, columns: int) -> Tensor:
    """Invert `split_tiles`."""
    xp = get_array_namespace(tiles)
    _, h, w, channels = tiles.shape
    strips = xp.transpose(xp.reshape(tiles, (-1, columns, h, w, channels)), (0, 2, 1, 3, 4))
    return xp.reshape(strips, (-1, rows * h, columns * w, channels))


def split_blocks(images: Tensor, size: TileSize) -> Tensor:
    """Split (N, rows·h, columns·w, C) into flattened blocks (N, rows, columns, h·w·C)."""
    xp, (h, w) = get_array_namespace(images), to_pair(size)
    _, height, width, channels = xp.shape(images)
    return xp.reshape(split_tiles(images, size), (-1, height // h, width // w, h * w * channels))


def merge_blocks(blocks: Tensor, size: TileSize) -> Tensor:
    """Assemble images from flattened blocks: the inverse of `split_blocks`.

    Args:
        blocks: An array or tensor (N, rows, columns, h·w·C), each block in row-major order.
        size: A block's side, or its (h, w).

    Returns:
        Images (N, rows·h, columns·w, C).

    Example:
        >>> merge_blocks(np.zeros((1, 2, 3, 16)), 4).shape
        (1, 8, 12, 1)
    """
    xp, (h, w) = get_array_namespace(blocks), to_pair(size)
    _, rows, columns, length = xp.shape(blocks)
    return merge_tiles(xp.reshape(blocks, (-1, h, w, length // (h * w))), rows, columns)
