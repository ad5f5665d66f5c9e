"""Export of a sampling's patterns."""

from collections.abc import Callable
from pathlib import Path
from typing import Literal

import numpy as np

from cskeras.io import pattern_files
from cskeras.io.atomic import atomic_write
from cskeras.io.limits import check_shape
from cskeras.sampling import (
    BlockSampling,
    FourierSampling,
    GridSampling,
    Sampling,
    SpectralSampling,
)
from cskeras.types import Array, PathLike, Size

MAX_VALUES = 1 << 32


def save_patterns(
    sampling: Sampling,
    path: PathLike,
    shape: Size | None = None,
    *,
    device_size: Size | None = None,
    format: Literal["png", "bmp"] = "png",
    dither: bool = False,
    numbered: bool = False,
) -> int:
    """Write the patterns one at a time, in the order of the measurements.

    A directory gets `0000.png` and so on. A device can't display negative values, so a signed
    pattern becomes `0000-plus.png` and `0000-minus.png`, whose measurements are subtracted. Images
    are 1-bit where that is exact, otherwise 16-bit (8-bit in color). `patterns.json` has `white`,
    the pattern value that white represents, and the `display_order` of the files.

    Args:
        sampling: A model's `sampling`.
        path: An .npy file for a float32 array (m, height, width), or a new directory.
        shape: The image's shape, for a sampling of the whole image.
        device_size: The height and width of each frame. A pattern is enlarged by the largest
            integer factor that fits, and centered on black.
        format: "png", or "bmp" for 1-bit patterns.
        dither: Convert gray levels to 1 bit by Floyd–Steinberg dithering, after enlarging.
        numbered: Number the frames in display order, in place of `-plus` and `-minus`.

    Returns:
        The number of patterns, m.

    Raises:
        ValueError: If an option doesn't apply to `sampling` or `path`, `shape` is missing, or
            the patterns have more than 2³² values.
        FileExistsError: If the directory exists.

    Example:
        >>> cskeras.save_patterns(cskeras.BlockSampling.hadamard(0.25, 8), "patterns.npy")
        16
    """
    count, get_pattern = _index_patterns(sampling, shape)
    if count * get_pattern(0).size > MAX_VALUES:
        raise ValueError(
            f"{count:,} patterns of shape {get_pattern(0).shape} are over the limit of "
            f"{MAX_VALUES:,} values; sampling.patterns returns a subset."
        )
    is_array = pattern_files.is_array_path(path)
    if not is_array and Path(path).exists():
        raise FileExistsError(f"Won't replace {path}: pattern images need a new directory.")
    device = pattern_files.DeviceFormat(device_size, format, dither, numbered)
    if is_array and device != pattern_files.DeviceFormat():
        raise ValueError(
            f"The options for a device's frames need a directory; got {Path(path).name}."
        )
    with atomic_write(path) as temporary:
        if is_array:
            pattern_files.write_array(temporary, count, get_pattern)
        else:
            is_complementary = isinstance(sampling, FourierSampling)
            pattern_files.write_images(temporary, count, get_pattern, device, is_complementary)
    return count


def _index_patterns(sampling: Sampling, shape: Size | None) -> tuple[int, Callable[[int], Array]]:
    if isinstance(sampling, GridSampling) and shape is not None:
        raise ValueError(
            f"shape (--size) is for patterns that cover the whole image; these have the shape "
            f"{sampling.block_shape}. Give --block-size for another, or --device-size to enlarge."
        )
    if isinstance(sampling, BlockSampling):  # it reads all of Φ in each call
        return sampling.count, sampling.patterns().__getitem__
    if isinstance(sampling, GridSampling):
        return sampling.count, lambda index: sampling.patterns(np.array([index]))[0]
    if not isinstance(sampling, SpectralSampling) or shape is None:
        raise ValueError(
            "Patterns that cover the whole image need its size: give shape= or --size."
        )
    check_shape(shape)
    return sampling.get_values_shape(shape)[0], lambda index: sampling.patterns(shape, [index])[0]
