"""Keeps a decoder within the range that it was trained on, in low contrast and in heavy noise.

Both functions take arrays or tensors, and leave an ordinary photograph's result unchanged.
"""

from collections.abc import Callable, Sequence
from functools import reduce
from itertools import pairwise
from typing import NamedTuple

from keras import ops

from cskeras.backend import get_array_namespace
from cskeras.estimation.prior import MEAN
from cskeras.types import Tensor

# Standard deviations of pixels. Normalization is full below the first, and absent above the second.
LOW_CONTRAST_RANGE, TARGET_CONTRAST = (0.045, 0.06), 0.15
# The whiteness at which a network's detail starts to fade, and at which it is gone.
WHITENESS_RANGE = (0.35, 0.6)
MIN_BAND_LENGTH = 24  # fewer values cannot distinguish noise from an image
EPSILON = 1e-14


class Normalized(NamedTuple):
    """The measurement `values` of gain·x + shift, and the inverse map for images (N, H, W, C)."""

    values: Tensor
    gain: Tensor
    denormalize: Callable[[Tensor], Tensor]


def normalize_contrast(
    values: Tensor, white_values: Tensor, noise_variance: Tensor = 0
) -> Normalized:
    """Rescale each low-contrast image to mid-gray and `TARGET_CONTRAST`, in the measurement domain.

    Args:
        values: Measurements (N, ...) by orthonormal patterns.
        white_values: The measurements of a white image, which broadcast to `values`.
        noise_variance: That of `values`. It limits the gain, so that noise stays in range too.
    """
    xp = get_array_namespace(values)
    axes = tuple(range(1, len(values.shape)))
    white_energy = xp.mean(white_values**2 + 0 * values, axes, keepdims=True) + EPSILON
    mean = xp.mean(values * white_values, axes, keepdims=True) / white_energy
    variance = xp.mean((values - mean * white_values) ** 2, axes, keepdims=True) / white_energy
    contrast = _stop_gradient(xp.sqrt(variance + noise_variance + EPSILON))
    strength = _ramp_down(contrast, *LOW_CONTRAST_RANGE)
    gain = 1 + strength * (TARGET_CONTRAST / contrast - 1)
    # The mean is subtracted before the gain is applied, which avoids cancellation in float32.
    center = _stop_gradient(strength * mean)
    normalized = gain * (values - center * white_values) + strength * MEAN * white_values

    def denormalize(images: Tensor) -> Tensor:
        scale, offset = 1 / gain, center - strength * MEAN / gain
        images = images * xp.reshape(scale, (-1, 1, 1, 1))
        images += xp.reshape(offset, (-1, 1, 1, 1))  # in place, to lower the peak memory
        return images

    return Normalized(normalized, gain, denormalize)


def compute_detail_weight(values: Tensor, band_edges: Sequence[float]) -> Tensor:
    """Return how much of a network's null-space estimate to keep: 1 for an image, 0 for noise.

    An image's energy falls from band to band, and its coefficients are heavy-tailed. Noise has
    equal energy in all bands and a kurtosis of 3, and a network would turn it into false detail.

    Args:
        values: Measurements (N, ..., m) by orthonormal patterns, from low frequency to high.
        band_edges: Fractions of m that delimit the bands to compare.

    Returns:
        Weights (N,).
    """
    xp = get_array_namespace(values)
    axes = tuple(range(1, len(values.shape)))
    ones = xp.ones_like(values[:1])
    positions = (xp.cumsum(ones, axis=-1) - 0.5) / xp.sum(ones, axis=-1, keepdims=True)
    masks = [
        ones * (xp.sign((positions - a) * (b - positions)) + 1) / 2 for a, b in pairwise(band_edges)
    ]
    squares = _stop_gradient(values) ** 2
    energies = [
        xp.sum(squares * m, axes, keepdims=True) / (xp.sum(m) + EPSILON) + EPSILON for m in masks
    ]
    band_length = xp.sum(masks[0])
    kurtosis = xp.sum((squares * masks[0] / energies[0]) ** 2, axes) / (band_length + EPSILON)
    flatness = xp.reshape(reduce(xp.minimum, energies) / reduce(xp.maximum, energies), (-1,))
    whiteness = flatness * 3 / xp.maximum(kurtosis, 3)
    return _ramp_down(whiteness * xp.clip(band_length - MIN_BAND_LENGTH, 0, 1), *WHITENESS_RANGE)


def _ramp_down(value: Tensor, start: float, stop: float) -> Tensor:
    return get_array_namespace(value).clip((stop - value) / (stop - start), 0, 1)


def _stop_gradient(value: Tensor) -> Tensor:
    return ops.stop_gradient(value) if ops.is_tensor(value) else value
