"""Conversion of paths, PIL images, arrays and tensors to validated image arrays."""

import os
from typing import Any

import keras
import numpy as np
from PIL import Image

from cskeras.backend import to_numpy
from cskeras.io import image_files
from cskeras.io.limits import check_shape
from cskeras.io.pixels import quantize
from cskeras.types import Array

LUMA_WEIGHTS = np.array([0.299, 0.587, 0.114], "float32")
RANGE_TOLERANCE = 1e-4  # rounding in a resize or a color conversion overshoots by less


def checked(image: Any) -> Array:
    """Convert an image to a validated array, keeping its dtype.

    Args:
        image: A path, PIL image, array or tensor.

    Returns:
        (H, W), (H, W, 1) or (H, W, 3) pixels: bool, uint8, uint16, or floats in [0, 1].

    Raises:
        ValueError: If the shape, dtype or range is anything else, or the file is corrupt.

    Example:
        >>> checked([[0.0, 0.5, 1.0]]).shape
        (1, 3)
    """
    if isinstance(image, str | os.PathLike):
        pixels = image_files.read_image(image)
        try:
            return checked(pixels)
        except ValueError as error:
            raise ValueError(f"{image}: {error}") from None
    if isinstance(image, Image.Image):
        image = image_files.convert_pillow_image(image)
    pixels = to_numpy(image) if keras.ops.is_tensor(image) else np.asarray(image)
    check_shape(pixels.shape)
    check_values(pixels)
    return pixels


def check_values(pixels: Array) -> None:
    """Raise `ValueError` unless `pixels` is bool, uint8, uint16, or floats in [0, 1]."""
    if pixels.dtype.name in ("uint8", "uint16", "bool"):
        return
    if "float" not in pixels.dtype.name:
        raise ValueError(
            f"An image must be uint8, uint16, or floats in [0, 1]; {pixels.dtype} has no clear "
            "white level. Convert it, for example with image.astype('uint8')."
        )
    low, high = float(pixels.min()), float(pixels.max())
    if not np.isfinite([low, high]).all():
        raise ValueError("The image contains NaN or infinity.")
    if low < -RANGE_TOLERANCE or high > 1 + RANGE_TOLERANCE:
        hint = "If that is a 0–255 scale, divide by 255." if low >= 0 and 2 < high <= 255 else ""
        raise ValueError(
            f"A float image must lie in [0, 1]; this one spans {low:.4g} to {high:.4g}. "
            f"{hint or 'Scale or clip it.'}"
        )


def as_float(image: Any) -> Array:
    """Convert an image to float32 in [0, 1].

    Args:
        image: Anything that `checked` accepts.

    Returns:
        The pixels divided by their white level, in the same shape.

    Raises:
        ValueError: If `checked` rejects `image`.

    Example:
        >>> as_float(np.array([[0, 255]], "uint8")).tolist()
        [[0.0, 1.0]]
    """
    pixels = checked(image)
    if pixels.dtype.kind == "u":
        return np.divide(pixels, np.iinfo(pixels.dtype).max, dtype="float32")
    return pixels.astype("float32", copy=False)


def as_uint8(image: Any) -> Array:
    """Return the image rounded to 8 bits."""
    pixels = checked(image)
    return pixels if pixels.dtype == "uint8" else quantize(as_float(pixels), bits=8)


def compute_luma(image: Any) -> Array:
    """Return full-range BT.601 luma as float32 (H, W) in [0, 1]; a gray image is unchanged."""
    pixels = np.atleast_3d(as_float(image))
    return pixels[..., 0] if pixels.shape[2] == 1 else np.einsum("hwc,c", pixels, LUMA_WEIGHTS)
