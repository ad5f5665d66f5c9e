"""Selection and validation of a sensor's gain."""

import numpy as np
import scipy.ndimage

from cskeras.estimation.linear import compute_linear_estimate
from cskeras.sampling import Sampling
from cskeras.types import Array, Size

HIGHLIGHT_PERCENTILE, AUTO_HIGHLIGHT = 99.5, 0.9
MIN_HIGHLIGHT, MAX_HIGHLIGHT = 0.15, 1.5  # without a gain
MAX_CLIPPED_ENERGY = 1e-3  # as a fraction of the image's


def select_gain(sampling: Sampling, stack: Array, shape: Size, is_auto: bool) -> float:
    """Return the gain that puts the brightest image's highlights at 0.9, or 1 unless `is_auto`.

    Args:
        sampling: The operator that took the measurements.
        stack: The measurements of each image, without their offset.
        shape: The shape of each image.
        is_auto: Whether to select a gain, as opposed to checking that 1 is plausible.

    Raises:
        ValueError: If the images are negative, or a gain of 1 makes them black or saturated.
    """
    scale = _estimate_scale(sampling, stack, shape) if is_auto and sampling.linear else 1
    level = scale and scale * max(_estimate_highlights(sampling, y / scale, shape) for y in stack)
    if not is_auto and not MIN_HIGHLIGHT < level < MAX_HIGHLIGHT:
        raise ValueError(
            f"The image would be {'saturated' if level > 1 else 'nearly black'}: its highlights "
            f"are at {level:.3g} of white. Give the sensor's gain (gain= or --gain): a number, "
            '"auto", or 1 to leave the values unscaled.'
        )
    if level <= 0:
        raise ValueError(
            "No gain can be chosen, since the image has no positive values. Check the offset, or "
            'give the gain "auto-negative" if the signal decreases with light.'
        )
    return round_gain(level / AUTO_HIGHLIGHT) if is_auto else 1


def round_gain(gain: float) -> float:
    """Round to three digits, so that the printed value reproduces the result."""
    return float(f"{gain:.3g}")


def is_saturated(image: Array, white_level: float = 1) -> bool:
    """Return whether clipping at `white_level` would remove a significant part of the energy."""
    excess = image[image > white_level] - white_level
    return bool(np.linalg.norm(excess) ** 2 > MAX_CLIPPED_ENERGY * np.linalg.norm(image) ** 2)


def _estimate_scale(sampling: Sampling, stack: Array, shape: Size) -> float:
    """Return the gain's order of magnitude, since the prior assumes an image in [0, 1]."""
    size, _ = sampling.get_layout(shape)
    reference = sampling.measure(np.random.default_rng(0).random(size, "float32"))
    return max(np.sqrt(np.nanmean(y**2)) for y in stack) / np.sqrt(np.mean(reference**2)).item()


def _estimate_highlights(sampling: Sampling, values: Array, shape: Size) -> float:
    """Return a high percentile of the smoothed linear estimate, or a sparse scene's maximum."""
    size, by_channel = sampling.get_layout(shape)
    planes = (values if by_channel else values[None]).astype("float32")
    estimates = np.stack([compute_linear_estimate(sampling, plane, size) for plane in planes])
    smooth = scipy.ndimage.uniform_filter(estimates, 5, axes=(1, 2))
    level = float(np.percentile(smooth, HIGHLIGHT_PERCENTILE))
    return float(smooth.max()) if is_saturated(smooth, level / AUTO_HIGHLIGHT) else level
