"""Convolutions with reflected borders."""

from typing import Any

import keras
from keras import ops

from cskeras.layers.initializers import get_initializer
from cskeras.types import Config, Shape, Tensor

LEAKY_SLOPE = 0.2
NORM_EPSILON = 1e-5


@keras.saving.register_keras_serializable("cskeras")
class ReflectConv(keras.Layer):
    """A convolution with bias over a reflect-padded map: (N, H, W, C) -> (N, H, W, filters).

    The kernel is kept as a (size·size·C, filters) matrix, because Keras' Muon orthogonalizes
    only matrices.

    Args:
        filters: Output channels.
        size: The side of the kernel, an odd number.
        kernel_initializer: The name of a Keras initializer.
        **kwargs: See `keras.Layer`.

    Example:
        >>> tuple(ReflectConv(4)(keras.ops.ones((1, 8, 8, 2))).shape)
        (1, 8, 8, 4)
    """

    def __init__(
        self, filters: int, size: int = 3, kernel_initializer: str = "lecun_uniform", **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.filters = filters
        self.size = size
        self.kernel_initializer = kernel_initializer

    def build(self, input_shape: Shape) -> None:
        shape = (self.size**2 * input_shape[-1], self.filters)
        self.kernel = self.add_weight(
            shape, get_initializer(self.kernel_initializer), name="kernel"
        )
        self.bias = self.add_weight((self.filters,), "zeros", name="bias")

    def call(self, maps: Tensor) -> Tensor:
        padding = (self.size // 2, self.size // 2)
        padded = ops.pad(maps, ((0, 0), padding, padding, (0, 0)), mode="reflect")
        kernel = ops.reshape(self.kernel, (self.size, self.size, -1, self.filters))
        if self.filters > 1:
            return ops.conv(padded, kernel, data_format="channels_last") + self.bias
        # One output channel leaves most vector lanes idle, so give each kernel row a channel.
        # Reshaped from contiguous memory: PyTorch's backward pass rejects a transposed kernel
        # whose first axis, of length 1, has a leftover stride.
        flat_kernel = ops.reshape(ops.transpose(kernel, (1, 2, 0, 3)), (-1,))
        row_kernel = ops.reshape(flat_kernel, (1, self.size, -1, self.size))
        rows = ops.conv(padded, row_kernel, data_format="channels_last")
        height = ops.shape(maps)[1]
        return sum((rows[:, i : i + height, :, i : i + 1] for i in range(self.size)), self.bias)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return (*input_shape[:-1], self.filters)

    def get_config(self) -> Config:
        return super().get_config() | {
            "filters": self.filters,
            "size": self.size,
            "kernel_initializer": self.kernel_initializer,
        }


@keras.saving.register_keras_serializable("cskeras")
class ConvBlock(keras.Layer):
    """Two repetitions of a 3×3 convolution, batch norm and leaky ReLU, on (N, H, W, C).

    Example:
        >>> tuple(ConvBlock()(keras.ops.ones((1, 8, 8, 2))).shape)
        (1, 8, 8, 2)
    """

    def build(self, input_shape: Shape) -> None:
        policy = self.dtype_policy
        self.convs = [ReflectConv(input_shape[-1], dtype=policy, name=f"conv{i}") for i in (0, 1)]
        self.norms = [
            keras.layers.BatchNormalization(
                momentum=0.95, epsilon=NORM_EPSILON, dtype=policy, name=f"norm{i}"
            )
            for i in (0, 1)
        ]
        for layer in (*self.convs, *self.norms):
            layer.build(input_shape)

    def call(self, maps: Tensor, training: bool = False) -> Tensor:
        for conv, norm in zip(self.convs, self.norms, strict=True):
            maps = ops.leaky_relu(norm(conv(maps), training=training), LEAKY_SLOPE)
        return maps

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape
