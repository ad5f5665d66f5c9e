"""Window transformer layers, and a stack of them over a feature map."""

from collections.abc import Callable
from functools import partial
from typing import Any

import keras
from keras import ops

from cskeras.backend import BACKEND
from cskeras.layers.attention import WindowAttention
from cskeras.layers.building import build_layer, create_dense
from cskeras.layers.convolution import NORM_EPSILON
from cskeras.layers.inference import apply_dense, get_inference_config
from cskeras.layers.rematerialization import apply_rematerialized, is_rematerializing
from cskeras.layers.tiles import merge_tiles, split_tiles
from cskeras.types import Config, Shape, Tensor

MLP_EXPANSION = 4
WINDOWS_PER_GROUP = 32  # their scores and hidden activations fit the CPU's cache

type LayerFactory = Callable[..., keras.Layer]


@keras.saving.register_keras_serializable("cskeras")
class TransformerLayer(keras.Layer):
    """x += attention(norm(x)); x += MLP(norm(x)), on (windows, window², C).

    A new layer is the identity, so adding one to a trained network changes nothing.

    Args:
        heads: The number of attention heads.
        window: The side of a window, in pixels.
        create_attention: Called with `heads`, `dtype` and `name`, to replace `WindowAttention`.
        **kwargs: See `keras.Layer`.

    Example:
        >>> tuple(TransformerLayer(heads=2, window=2)(keras.ops.ones((3, 4, 8))).shape)
        (3, 4, 8)
    """

    def __init__(
        self,
        heads: int,
        window: int = 8,
        create_attention: LayerFactory | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.heads = heads
        self.window = window
        self.create_attention = create_attention

    def build(self, input_shape: Shape) -> None:
        channels, policy = input_shape[-1], self.dtype_policy
        hidden = MLP_EXPANSION * channels
        self.attention_norm, self.mlp_norm = (
            keras.layers.LayerNormalization(epsilon=NORM_EPSILON, dtype=policy, name=name)
            for name in ("attention_norm", "mlp_norm")
        )
        create_attention = self.create_attention or partial(WindowAttention, window=self.window)
        self.attention = create_attention(self.heads, dtype=policy, name="attention")
        self.expand = create_dense(hidden, dtype=policy, name="expand")
        self.reduce = create_dense(channels, initializer="zeros", dtype=policy, name="reduce")
        build_layer(self.attention, input_shape, (None, *input_shape[1:]))
        for layer in (self.attention_norm, self.mlp_norm, self.expand):
            layer.build(input_shape)
        self.reduce.build((*input_shape[:-1], hidden))

    def call(self, tokens: Tensor) -> Tensor:
        tokens = tokens + ops.cast(self.attention(self.attention_norm(tokens)), tokens.dtype)
        hidden = BACKEND.gelu(apply_dense(self.expand, self.mlp_norm(tokens)))
        return tokens + apply_dense(self.reduce, hidden)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape

    def get_config(self) -> Config:
        return super().get_config() | _get_attention_config(self)


@keras.saving.register_keras_serializable("cskeras")
class TransformerStage(keras.Layer):
    """A learned position embedding on (N, H, W, C), followed by `depth` transformer layers.

    H and W are fixed multiples of `window`. Windows never shift, so the map is split only once.

    Args:
        depth: The number of transformer layers.
        heads: The number of attention heads in each.
        window: The side of a window, in pixels.
        create_attention: See `TransformerLayer`.
        **kwargs: See `keras.Layer`.

    Example:
        >>> tuple(TransformerStage(1, heads=2, window=2)(keras.ops.ones((1, 4, 4, 8))).shape)
        (1, 4, 4, 8)
    """

    def __init__(
        self,
        depth: int,
        heads: int,
        window: int = 8,
        create_attention: LayerFactory | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.create_attention = create_attention
        self.depth = depth
        self.heads = heads
        self.window = window

    def build(self, input_shape: Shape) -> None:
        self.position = self.add_weight(tuple(input_shape[1:]), "zeros", name="position")
        self.stack = [
            TransformerLayer(
                **_get_attention_config(self), dtype=self.dtype_policy, name=f"layer{i}"
            )
            for i in range(self.depth)
        ]
        for layer in self.stack:
            layer.build((None, self.window**2, input_shape[-1]))
        # Recomputation would redraw dropout masks and update batch statistics twice.
        self.is_stateless = not any(layer.non_trainable_variables for layer in self.stack)

    def call(self, maps: Tensor) -> Tensor:
        _, height, width, channels = maps.shape
        windows = split_tiles(maps + self.position, self.window)
        tokens = ops.reshape(windows, (-1, self.window**2, channels))
        if is_rematerializing(maps.shape[0]) and self.is_stateless:
            tokens = apply_rematerialized(self.stack, tokens, height * width // self.window**2)
        elif get_inference_config().group_windows and tokens.shape[0] % WINDOWS_PER_GROUP == 0:
            tokens = self._run_groups(tokens)
        else:
            tokens = self._run_layers(tokens)
        windows = ops.reshape(tokens, (-1, self.window, self.window, channels))
        return merge_tiles(windows, height // self.window, width // self.window)

    def _run_layers(self, tokens: Tensor) -> Tensor:
        if BACKEND.uses_xla and get_inference_config().is_unmodified:
            return self._run_layers_with_one_trace(tokens)
        for layer in self.stack:
            tokens = layer(tokens)
        return tokens

    def _run_layers_with_one_trace(self, tokens: Tensor) -> Tensor:
        """Trace the first layer, and call that trace with each layer's weights."""

        @BACKEND.trace_once
        def apply_layer(values: list[Tensor], tokens: Tensor) -> Tensor:
            with keras.StatelessScope(list(zip(self.stack[0].weights, values, strict=True))):
                return self.stack[0](tokens)

        for layer in self.stack:
            tokens = apply_layer(list(map(ops.copy, layer.weights)), tokens)
        return tokens

    def _run_groups(self, tokens: Tensor) -> Tensor:
        # A new function for each trace, because JAX caches a loop body by the function's identity.
        def run_group(index: Tensor, tokens: Tensor) -> Tensor:
            start = [index * WINDOWS_PER_GROUP, 0, 0]
            group = ops.slice(tokens, start, [WINDOWS_PER_GROUP, *tokens.shape[1:]])
            return ops.slice_update(tokens, start, self._run_layers(group))

        return ops.fori_loop(0, tokens.shape[0] // WINDOWS_PER_GROUP, run_group, tokens)

    def list_dense_layers(self) -> list[keras.layers.Dense]:
        """List the dense layers whose outputs are cast back, so they may run in another dtype."""
        dense_layers = [dense for layer in self.stack for dense in (layer.expand, layer.reduce)]
        for attention in (layer.attention for layer in self.stack):
            if type(attention) is WindowAttention:
                dense_layers += [attention.qkv, attention.out]
        return dense_layers

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape

    def get_config(self) -> Config:
        return super().get_config() | {"depth": self.depth} | _get_attention_config(self)


def _get_attention_config(layer: TransformerLayer | TransformerStage) -> Config:
    return {name: getattr(layer, name) for name in ("heads", "window", "create_attention")}
