"""Images that fill only part of their range, which inflates PSNR and spoils training."""

import math
from typing import Any

from cskeras import images
from cskeras.io import pixels
from cskeras.types import Array

MIN_PEAK_FRACTION = 0.25


def expand_bit_depth(image: Array, bit_depth: int | None = None) -> tuple[Array, str | None]:
    """Scale a uint16 image with fewer significant bits, such as a 12-bit sensor's, to 16 bits.

    Args:
        image: The result of `images.checked`. Other dtypes are returned unchanged.
        bit_depth: The significant bits. By default they are inferred from the largest value.

    Returns:
        The image, and a note for the user if it was scaled by an inferred depth.

    Raises:
        ValueError: If a value doesn't fit in `bit_depth` bits.
    """
    inferred_depth = pixels.infer_bit_depth(image)
    if inferred_depth is None or (depth := bit_depth or inferred_depth) == 16:
        return image, None
    note = (
        f"scored as {depth}-bit data, since its 16-bit values reach only {image.max()}. Set "
        "bit_depth (evaluate --bit-depth) if that is wrong."
    )
    return pixels.expand_range(image, 2**depth - 1), None if bit_depth else note


def load_full_range(image: Any) -> Array:
    """Return `images.checked(image)`, scaled from its inferred bit depth."""
    return expand_bit_depth(images.checked(image))[0]


def describe_low_range(image: Array) -> str | None:
    """Return a note if the brightest value is under `MIN_PEAK_FRACTION` of white, else None."""
    peak = float(image.max()) / pixels.get_white_level(image)
    if peak >= MIN_PEAK_FRACTION:
        return None
    if peak <= 0:
        return "it is entirely black, so its scores are not meaningful."
    return (
        f"its values reach only {peak:.1%} of white, so its PSNR is {-20 * math.log10(peak):.1f} "
        "dB higher than relative to its own peak."
    )
