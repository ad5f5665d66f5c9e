"""Self-attention inside square windows."""

from typing import Any

import keras
import numpy as np
from keras import ops

from cskeras.backend import BACKEND
from cskeras.layers.building import create_dense
from cskeras.layers.inference import apply_dense
from cskeras.types import Config, Shape, Tensor


@keras.saving.register_keras_serializable("cskeras")
class WindowAttention(keras.Layer):
    """Multi-head self-attention with a relative position bias: softmax(QKᵀ/√d + E) V.

    Input and output are (windows, window², C), each window's pixels in row-major order. The output
    projection is zero-initialized, so a residual branch that ends in it starts as the identity.

    Args:
        heads: The number of heads, which must divide C.
        window: The side of a window, in pixels.
        **kwargs: See `keras.Layer`.

    Raises:
        ValueError: When built, if the input's shape does not fit `heads` and `window`.

    Example:
        >>> tuple(WindowAttention(heads=2, window=2)(keras.ops.ones((3, 4, 8))).shape)
        (3, 4, 8)
    """

    def __init__(self, heads: int, window: int = 8, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.heads = heads
        self.window = window

    def build(self, input_shape: Shape) -> None:
        _, token_count, channels = input_shape
        if token_count != self.window**2 or channels % self.heads:
            raise ValueError(
                f"WindowAttention needs (windows, {self.window**2}, C) with C a multiple of "
                f"{self.heads} heads; got {tuple(input_shape)}."
            )
        policy = self.dtype_policy
        self.qkv = create_dense(3 * channels, use_bias=False, dtype=policy, name="qkv")
        self.out = create_dense(channels, initializer="zeros", dtype=policy, name="out")
        self.qkv.build(input_shape)
        self.out.build(input_shape)
        offset_count = (2 * self.window - 1) ** 2
        self.bias_table = self.add_weight((offset_count, self.heads), "zeros", name="bias_table")

    def call(self, tokens: Tensor) -> Tensor:
        _, token_count, channels = tokens.shape
        head_size = channels // self.heads
        qkv = apply_dense(self.qkv, tokens)
        qkv = ops.reshape(qkv, (-1, token_count, 3, self.heads, head_size))
        query, key, value = ops.unstack(ops.transpose(qkv, (2, 0, 3, 1, 4)), 3)
        heads = BACKEND.attend(query, key, value, self._get_position_bias())
        outputs = ops.reshape(ops.transpose(heads, (0, 2, 1, 3)), (-1, token_count, channels))
        return apply_dense(self.out, outputs)

    def _get_position_bias(self) -> Tensor:
        """Return E as (heads, query, key), indexed by the query's offset from the key."""
        rows, columns = np.divmod(np.arange(self.window**2, dtype="int32"), self.window)
        row_offsets, column_offsets = (p[:, None] - p + self.window - 1 for p in (rows, columns))
        indices = row_offsets * (2 * self.window - 1) + column_offsets
        return ops.transpose(ops.take(self.bias_table, indices, axis=0), (2, 0, 1))

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape

    def get_config(self) -> Config:
        return super().get_config() | {"heads": self.heads, "window": self.window}
