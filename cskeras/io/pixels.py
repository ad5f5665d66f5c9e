"""Conversions from stored samples to the pixels that a viewer displays."""

import numpy as np

from cskeras.types import Array

SENSOR_BIT_DEPTHS = (8, 10, 12, 14, 16)


def quantize(image: Array, bits: int) -> Array:
    """Clip and round floats in [0, 1] to uint8 (`bits` = 8) or uint16 (`bits` = 16)."""
    scaled = np.clip(image, 0, 1, dtype="float32")
    scaled *= 2**bits - 1
    return np.rint(scaled, out=scaled).astype(f"uint{bits}")


def get_white_level(samples: Array) -> int:
    """Return the value of white: the dtype's maximum for unsigned integers, otherwise 1."""
    return np.iinfo(samples.dtype).max if samples.dtype.kind == "u" else 1


def expand_range(samples: Array, white_level: int) -> Array:
    """Scale uint8 or uint16 samples so that `white_level` becomes their dtype's maximum.

    Raises:
        ValueError: If a sample exceeds `white_level`.
    """
    if white_level == get_white_level(samples):
        return samples
    if samples.max() > white_level:
        raise ValueError(f"expected samples of at most {white_level}; got {samples.max()}")
    return quantize(np.divide(samples, white_level, dtype="float32"), 8 * samples.itemsize)


def infer_bit_depth(image: Array) -> int | None:
    """Return the smallest of `SENSOR_BIT_DEPTHS` that holds a uint16 image's values.

    The result is None for another dtype, and for an image that is entirely black.
    """
    if image.dtype.name != "uint16" or not (peak := int(image.max())):
        return None
    return next(depth for depth in SENSOR_BIT_DEPTHS if peak < 2**depth)


def composite_on_white(color: Array, alpha: Array, premultiplied: bool = False) -> Array:
    """Blend (H, W, C) samples with a white background by (H, W, 1) `alpha`, keeping the dtype."""
    white_level = get_white_level(color)
    if alpha.min() == white_level:
        return color
    blended, opacity = (np.divide(array, white_level, dtype="float32") for array in (color, alpha))
    if not premultiplied:
        blended *= opacity
    blended += 1 - opacity
    return quantize(blended, 8 * color.itemsize) if color.dtype.kind == "u" else blended


def apply_orientation(image: Array, orientation: int) -> Array:
    """Rotate and flip an image upright, given its EXIF or TIFF orientation from 1 to 8."""
    if orientation in (5, 6, 7, 8):
        image = image.swapaxes(0, 1)
    if orientation in (2, 3, 6, 7):
        image = image[:, ::-1]
    if orientation in (3, 4, 7, 8):
        image = image[::-1]
    return image


def collapse_gray(image: Array) -> Array:
    """Return one channel of (H, W, C) as (H, W) if all channels are equal, otherwise `image`."""
    return image[..., 0] if (image == image[..., :1]).all() else image
