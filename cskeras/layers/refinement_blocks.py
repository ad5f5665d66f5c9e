"""The residual blocks of an unrolled stage, as functions of their weights.

Each maps features (N, rows, columns, width) to the same shape, and starts as the identity.
Convolution kernels are stored as matrices, so that Muon and SOAP precondition them.
"""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np
from keras import ops

from cskeras.backend import BACKEND
from cskeras.layers.tiles import merge_blocks, merge_tiles, repeat_edges, split_blocks, split_tiles
from cskeras.types import Array, Size, Tensor

WINDOW_SIZE, HEAD_WIDTH = 16, 32
POSITION_PERIODS = (32, 16, 8, 4)
POSITION_WIDTH = 4 * len(POSITION_PERIODS)
ATTENTION_GAIN, NORM_EPSILON = 1 / 4, 1e-5

type Weights = Mapping[str, Tensor]
type WeightSpecs = dict[str, tuple[Size, str]]  # the shape and initializer of each weight


def convolve(maps: Tensor, matrix: Tensor, bias: Tensor | None, size: int = 3) -> Tensor:
    """Convolve zero-padded `maps` with a kernel `matrix` of shape (size²·inputs, outputs)."""
    kernel = ops.reshape(matrix, (size, size, -1, matrix.shape[1]))
    maps = ops.conv(maps, kernel, padding="same", data_format="channels_last")
    return maps if bias is None else BACKEND.add_bias(maps, bias)


def get_convolution_specs(width: int) -> WeightSpecs:
    return {
        "first": ((9 * width, width), "he_uniform"),
        "bias": ((width,), "zeros"),
        "second": ((9 * width, width), "zeros"),
    }


def apply_convolution(weights: Weights, features: Tensor) -> Tensor:
    """Compute x + conv(relu(conv(x))), with 3×3 kernels."""
    bias = weights["bias"]
    hidden = ops.relu(convolve(features, weights["first"], bias))
    # oneDNN fuses the residual sum only into a convolution that has a bias.
    return convolve(hidden, weights["second"], bias - bias) + features


def get_half_resolution_specs(width: int) -> WeightSpecs:
    return get_convolution_specs(2 * width) | {
        "down": ((4 * width, 2 * width), "lecun_uniform"),
        "up": ((2 * width, 4 * width), "zeros"),
    }


def apply_half_resolution(weights: Weights, features: Tensor) -> Tensor:
    """Add the output of a convolution block at half the resolution and twice the width."""
    _, row_count, column_count, _ = ops.shape(features)
    coarse = convolve(split_blocks(repeat_edges(features, 2), 2), weights["down"], None, 1)
    update = merge_blocks(convolve(apply_convolution(weights, coarse), weights["up"], None, 1), 2)
    return features + update[:, :row_count, :column_count]


def get_attention_specs(width: int) -> WeightSpecs:
    return {
        "qkv": ((width + POSITION_WIDTH, 3 * width), "lecun_uniform"),
        "out": ((width, width), "zeros"),
    }


def apply_attention(weights: Weights, features: Tensor) -> Tensor:
    """Add multi-head self-attention within windows. `WINDOW_SIZE` divides rows and columns."""
    (_, row_count, column_count, _), width = ops.shape(features), weights["out"].shape[0]
    dtype, token_count, head_width = features.dtype, WINDOW_SIZE**2, min(width, HEAD_WIDTH)
    tokens = ops.reshape(split_tiles(features, WINDOW_SIZE), (-1, token_count, width))
    tokens = ops.cast(tokens, "float32")
    tokens = tokens * ops.rsqrt(ops.mean(tokens * tokens, axis=-1, keepdims=True) + NORM_EPSILON)
    qkv = ops.matmul(ops.cast(tokens, dtype), weights["qkv"][:width])
    qkv = qkv + ops.matmul(ops.cast(compute_position_encoding(), dtype), weights["qkv"][width:])
    qkv = ops.reshape(qkv, (-1, token_count, 3, width // head_width, head_width))
    query, key, value = ops.unstack(ops.transpose(qkv, (2, 0, 3, 1, 4)), 3)
    scores = ops.matmul(query * head_width**-0.5, ops.swapaxes(key, 2, 3))
    heads = ops.swapaxes(ops.matmul(ops.softmax(scores), value), 1, 2)
    windows = ops.reshape(heads, (-1, WINDOW_SIZE, WINDOW_SIZE, width))
    update = merge_tiles(windows, row_count // WINDOW_SIZE, column_count // WINDOW_SIZE)
    return features + ops.matmul(update, ATTENTION_GAIN * weights["out"])


def compute_position_encoding() -> Array:
    """Return the cosines and sines of each token's row and column: (WINDOW_SIZE², 16)."""
    positions = np.indices((WINDOW_SIZE, WINDOW_SIZE)).reshape(2, -1).T[..., None]
    angles = 2 * np.pi * positions / POSITION_PERIODS
    encoding = np.concatenate([np.cos(angles), np.sin(angles)], axis=-1)
    return encoding.reshape(-1, POSITION_WIDTH).astype("float32")


class BlockType(NamedTuple):
    """A block's weights, its function, and its receptive radius in feature cells."""

    get_specs: Callable[[int], WeightSpecs]
    apply: Callable[[Weights, Tensor], Tensor]
    receptive_radius: int


# The keys are stored in presets. A window needs no cells beyond itself.
BLOCK_TYPES = {
    "c": BlockType(get_convolution_specs, apply_convolution, 2),
    "u": BlockType(get_half_resolution_specs, apply_half_resolution, 4),
    "a": BlockType(get_attention_specs, apply_attention, 0),
}
