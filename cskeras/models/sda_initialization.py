"""The closed-form weights and the residual prior that an SDA is initialized with."""

import numpy as np

from cskeras.estimation.prior import compute_markov_covariance
from cskeras.estimation.statistics import BlockStatistics
from cskeras.types import Array

LINEAR_UNIT_BIAS = 16.0  # in standard deviations; keeps a ReLU in its linear region
SIGMOID_GAIN = 4.4  # sigmoid(SIGMOID_GAIN·(x − ½)) ≈ x over most of [0, 1]
GATE_SLOPE, GATE_THRESHOLD, GATE_GAIN = 3.0, 1.0, 0.25
# The network's error is mostly fine luma texture: its correlation between adjacent pixels, and the
# relative variance of a white term that limits the projection's gain on measurement noise.
RESIDUAL_CORRELATION, RESIDUAL_WHITE_VARIANCE = 0.4, 0.1


def make_residual_statistics(block_size: int, channels: int) -> BlockStatistics:
    """Return the prior of the network's error in one block, up to a scale factor."""
    covariance = compute_markov_covariance(block_size, channels, RESIDUAL_CORRELATION, variance=1)
    covariance += RESIDUAL_WHITE_VARIANCE * np.eye(len(covariance))
    return BlockStatistics(np.zeros(len(covariance)), covariance)


def make_hidden_weights(
    count: int, length: int, normalize_intensity: bool
) -> tuple[list[Array], list[Array]]:
    """Return the initial kernels and biases of the two hidden layers.

    The first `count` units pass the whitened measurements through unchanged. With
    `normalize_intensity`, the other units are random features with zero output weights. Without
    it they add gain in dark and bright blocks, where the sigmoid compresses detail: with g a gate
    driven by the block's brightness (input 0), relu(g + z) − relu(g − z) is 2z where g is high
    and 0 where it is low.
    """
    first_kernel, second_kernel = np.eye(count, length), np.eye(length, count)
    first_bias = np.where(np.arange(length) < count, LINEAR_UNIT_BIAS, 0)
    if normalize_intensity:
        rng = np.random.default_rng(0)
        first_kernel[:, count:] = rng.normal(0, count**-0.5, (count, length - count))
    else:
        first_bias[count:] = -GATE_SLOPE * GATE_THRESHOLD
        signs = np.array([1, -1, 1, -1])
        for gate in range((length - count) // 4):
            source, units = gate % count, count + 4 * gate + np.arange(4)
            first_kernel[0, units] = GATE_SLOPE * np.array([1, 1, -1, -1])  # bright, then dark
            first_kernel[source, units] += signs
            # Input 0 has no gate and no input has two; the remaining units have zero output.
            if 0 < gate < count:
                second_kernel[units, source] = GATE_GAIN * signs
    return [first_kernel, second_kernel], [first_bias, np.full(count, LINEAR_UNIT_BIAS)]
