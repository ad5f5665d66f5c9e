"""Creating and building sublayers."""

from typing import Any

import keras
from keras import ops

from cskeras.layers.initializers import get_initializer
from cskeras.types import Shape


def create_dense(units: int, initializer: str = "glorot_uniform", **kwargs: Any) -> keras.Layer:
    """Create a `Dense` layer whose kernel is initialized on the host."""
    return keras.layers.Dense(units, kernel_initializer=get_initializer(initializer), **kwargs)


def build_layer(layer: keras.Layer, input_shape: Shape, output_shape: Shape | None = None) -> Shape:
    """Create every weight of `layer`, and return its output shape.

    Args:
        layer: A layer with one input and one output.
        input_shape: Its input's shape. The batch size is ignored.
        output_shape: The output shape that the caller needs, if it needs a particular one.

    Returns:
        The output shape, with None for the batch size.

    Raises:
        ValueError: If the output shape is not `output_shape`.
    """
    if type(layer).__module__.startswith("cskeras."):
        layer.build(input_shape)
        shape = (None, *layer.compute_output_shape(input_shape)[1:])
    else:
        # Keras builds a user's sublayers only when they are first called.
        shape = (None, *layer(ops.zeros((2, *input_shape[1:]))).shape[1:])
    if output_shape not in (None, shape):
        raise ValueError(
            f"The layer {layer.name!r} ({type(layer).__name__}) must map {input_shape} to "
            f"{output_shape}; got {shape}."
        )
    return shape
