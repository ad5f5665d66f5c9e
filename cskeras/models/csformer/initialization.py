"""Initializing CSformer's input projection to pass the linear estimate to the stages as pixels.

At high ratios the stages need that input, and training alone finds it slowly.
"""

from collections.abc import Sequence

import keras
import numpy as np

from cskeras.estimation.statistics import BlockStatistics
from cskeras.types import Array

BIAS_DEVIATIONS = 4  # keeps each leaky ReLU in its positive range
PLAIN_GAIN, WHITENED_GAIN = 3, 1.2
CNN_GAIN = 0.25  # the CNN's initial features are noise, which would mask the estimate


def initialize_input_projection(
    layers: Sequence[keras.layers.Dense], patterns: Array, statistics: BlockStatistics
) -> None:
    """Set `layers` so that pixel shuffles turn their output into two images of each block.

    One is whitened, which amplifies the finest measured detail; the other is nearly unfiltered.
    A narrow model has channels for the first alone.

    Args:
        layers: The input projection. The first layer's width is the number of components.
        patterns: A matrix (m, n) such that a block in [−1, 1] is inputs @ patterns.
        statistics: The statistics of blocks in [0, 1].
    """
    first, *hidden, last = layers
    count = first.units
    components = statistics.compute_principal_components(count)
    scales = compute_input_scales(components, statistics)
    bias = BIAS_DEVIATIONS * scales
    first.set_weights([patterns @ components.T / scales, bias])
    for layer in hidden:
        kernel, offsets = layer.get_weights()
        kernel[:, :count] = np.eye(len(kernel), count)
        offsets[count:] = -bias @ kernel[:count, count:]
        layer.set_weights([kernel, offsets])

    gains = np.minimum(PLAIN_GAIN * scales, 2), WHITENED_GAIN / scales
    images = np.concatenate(
        [_unshuffle_pixels(components) * gain[:, None] for gain in gains], axis=1
    )
    kernel = np.zeros(last.kernel.shape)
    kernel[:count, -images.shape[1] :] = images[:, -last.units :]
    last.set_weights([kernel, -bias @ kernel[:count]])


def compute_input_scales(patterns: Array, statistics: BlockStatistics) -> Array:
    """Return the square root of each measurement's standard deviation, for blocks in [−1, 1].

    Dividing by it whitens partially, which amplifies weak measurements but keeps their order.
    """
    return (4 * ((patterns @ statistics.covariance) * patterns).sum(axis=1)) ** 0.25


def _unshuffle_pixels(blocks: Array) -> Array:
    """Reorder 16×16 blocks (count, 256) by the inverse of four pixel shuffles with factor 2."""
    bits = blocks.reshape(len(blocks), *[2] * 8)
    return bits.transpose(0, 4, 8, 3, 7, 2, 6, 1, 5).reshape(blocks.shape)
