"""Gradient checkpointing: activations are recomputed in the backward pass instead of stored."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial, reduce

import keras
from keras import ops

from cskeras import hardware
from cskeras.backend import BACKEND
from cskeras.types import Tensor

MAX_GROUP_COUNT = 32
MAX_STORED_PATCHES = 8  # few activations to store, and recomputing is slow to compile

# Not the layers' `training` argument, which is False when batch statistics are frozen.
_ENABLED = ContextVar("rematerialization", default=False)


@contextmanager
def rematerialization_scope(enabled: bool) -> Iterator[None]:
    """Set the result of `is_rematerializing` for the layers called inside the scope."""
    token = _ENABLED.set(enabled)
    try:
        yield
    finally:
        _ENABLED.reset(token)


def is_rematerializing(patch_count: int | None) -> bool:
    """Return whether this call is the forward pass of training on a large or unknown batch."""
    return _ENABLED.get() and (patch_count is None or patch_count > MAX_STORED_PATCHES)


def apply_rematerialized(
    layers: Sequence[keras.Layer], tokens: Tensor, window_count: int
) -> Tensor:
    """Apply `layers` in order, storing few activations for the backward pass.

    Args:
        layers: Layers that keep the shape and treat each window independently.
        tokens: A tensor (N · window_count, T, C).
        window_count: Windows per image.

    Returns:
        The last layer's output, in the shape of `tokens`.
    """
    group_count = math.gcd(window_count, MAX_GROUP_COUNT)
    if group_count == 1 or hardware.list_accelerators():
        # A new function for each call: JAX caches a trace, with its weights, by function identity.
        return reduce(lambda x, layer: keras.remat(partial(layer))(x), layers, tokens)

    # On a CPU, XLA optimizes the recomputation away unless it is inside a loop.
    def apply_layers(group: Tensor) -> Tensor:
        return reduce(lambda x, layer: layer(x), layers, group)

    window_shape = tuple(tokens.shape[1:])
    groups = ops.swapaxes(ops.reshape(tokens, (-1, group_count, *window_shape)), 0, 1)
    weights = [weight for layer in layers for weight in layer.trainable_weights]
    outputs = BACKEND.map_rematerialized(apply_layers, groups, weights)
    return ops.reshape(ops.swapaxes(outputs, 0, 1), (-1, *window_shape))
