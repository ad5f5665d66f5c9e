"""Image quality metrics, by the usual convention: on 8 bits, with no border cropped."""

import math
import warnings
from typing import Any

import numpy as np
from skimage.metrics import structural_similarity

from cskeras import images
from cskeras.io import pixels
from cskeras.types import Array

SSIM_WINDOW = 11


def psnr(original: Any, restored: Array) -> float:
    """Compute the peak signal-to-noise ratio, 10 log₁₀(255² / MSE).

    Args:
        original: The ground truth: a path, PIL image, array or tensor.
        restored: An array of the same shape. Floats are clipped to [0, 1].

    Returns:
        The PSNR in dB; infinite for identical images.

    Raises:
        ValueError: If the shapes differ, or either is not an image.

    Example:
        >>> psnr(np.zeros((4, 4)), np.ones((4, 4)))
        0.0
    """
    first, second = _quantize_pair(original, restored)
    error = np.square(np.subtract(first, second, dtype="float32")).mean(dtype="float64")
    return 10 * math.log10(255**2 / error) if error else math.inf


def ssim(original: Any, restored: Array) -> float:
    """Compute the structural similarity, with an 11×11 Gaussian window of σ 1.5.

    Args:
        original: The ground truth, as for `psnr`.
        restored: An array of the same shape.

    Returns:
        The mean over pixels and channels; 1 for identical images.

    Raises:
        ValueError: If the shapes differ, or either is not an image.

    Example:
        >>> ssim(np.eye(16), np.eye(16))
        1.0
    """
    first, second = _quantize_pair(original, restored)
    side = min(SSIM_WINDOW, *first.shape[:2])
    return float(
        structural_similarity(
            first,
            second,
            win_size=side - 1 + side % 2,
            data_range=255,
            channel_axis=2,
            gaussian_weights=True,
            sigma=1.5,
            use_sample_covariance=False,
        )
    )


def centred_kernel_alignment(first: Array, second: Array) -> float:
    """Compute the linear CKA of two representations (Kornblith et al., 2019).

    Args:
        first: Features (N, ...) of N inputs.
        second: Other features (N, ...) of the same inputs.

    Returns:
        A similarity from 0 to 1, invariant to rotation and scale.

    Example:
        >>> round(centred_kernel_alignment(np.eye(3), 2 * np.eye(3)), 6)
        1.0
    """
    grams = []
    for features in (first, second):
        flat = features.reshape(len(features), -1).astype("float64")
        flat -= flat.mean(axis=0)
        grams.append(flat @ flat.T)
    return float(np.vdot(*grams) / (np.linalg.norm(grams[0]) * np.linalg.norm(grams[1])))


def _quantize_pair(original: Any, restored: Array) -> tuple[Array, Array]:
    original = images.checked(original)
    if (bit_depth := pixels.infer_bit_depth(original)) not in (None, 16):
        warnings.warn(
            f"`original` is uint16, but its values fit in {bit_depth} bits, which inflates the "
            "score. Scale it to the full range, as `evaluate` does.",
            stacklevel=3,
        )
    first, second = images.as_uint8(original), np.asarray(restored)
    if second.dtype.kind == "f":
        second = second.clip(0, 1)
    first, second = np.atleast_3d(first, images.as_uint8(second))
    if first.shape != second.shape:
        raise ValueError(f"`restored` must have the shape {first.shape}; got {second.shape}.")
    return first, second
