"""Blocks at an image's bottom and right edges, which are filled by repeating the edge pixels."""

from collections.abc import Iterator

import numpy as np

from cskeras.types import Array

# A partial block can make Φ nearly singular; below this, inverting would amplify rounding error.
SINGULAR_CUTOFF = 1e-3


def split_axis(length: int, block_size: int) -> Iterator[tuple[slice, slice, int]]:
    """Yield (pixels, grid cells, block extent) along one axis: whole blocks, then the rest."""
    whole, rest = divmod(length, block_size)
    if whole:
        yield slice(length - rest), slice(whole), block_size
    if rest:
        yield slice(length - rest, None), slice(whole, None), rest


def fold_patterns(phi: Array, shape: tuple[int, int], height: int, width: int) -> Array:
    """Return the patterns (m, height, width, C) of a partial block whose edge is repeated.

    Repeating an edge pixel equals giving it the summed weights of the pixels that it fills.
    """
    patterns = phi.reshape(len(phi), *shape, -1)
    for axis, extent in ((1, height), (2, width)):
        if extent < patterns.shape[axis]:
            patterns = np.add.reduceat(patterns, np.arange(extent), axis=axis)
    return patterns


def invert_patterns(phi: Array, shape: tuple[int, int], height: int, width: int) -> Array:
    """Return (Φ⁺)ᵀ for a block of `height` × `width` pixels."""
    phi = fold_patterns(phi, shape, height, width).reshape(len(phi), -1).astype("float64")
    return (np.linalg.pinv(phi @ phi.T, SINGULAR_CUTOFF**2, hermitian=True) @ phi).astype("float32")


def view_blocks(image: Array, patterns: Array) -> Array:
    """Return a (rows, columns, height, width, C) view of `image`, in the patterns' shape."""
    _, height, width, channels = patterns.shape
    return image.reshape(len(image) // height, height, -1, width, channels).swapaxes(1, 2)
