"""One learned stage of an unrolled solver."""

import math
import re
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from cskeras.backend import get_array_namespace, to_numpy
from cskeras.layers.initializers import get_initializer
from cskeras.layers.refinement_blocks import (
    BLOCK_TYPES,
    HEAD_WIDTH,
    WINDOW_SIZE,
    Weights,
    convolve,
)
from cskeras.layers.tiles import merge_blocks, repeat_edges, split_blocks
from cskeras.types import Array, Config, Shape, Tensor

CELL_SIZE = 2  # a feature cell covers 2×2 pixels
CORRECTION_GAIN, UPDATE_GAIN = 16, 1 / 8  # corrections and updates are smaller than images


@keras.saving.register_keras_serializable("cskeras")
class Refinement(keras.Layer):
    """Update half-resolution features from an image, and predict a residual update to the image.

    The inputs are [features (N, ⌈H/2⌉, ⌈W/2⌉, width), image (N, H, W), its last data-consistency
    correction (N, H, W), conditions (N, K)]. The outputs are the new features and a float32
    residual update (N, H, W, outputs), which is zero in a new layer.

    Args:
        width: Feature channels.
        outputs: Channels of the residual update.
        blocks: One letter for each residual block, starting with "c": "c" is two 3×3
            convolutions, "u" the same at half the resolution, and "a" attention in 16×16 windows.
        window_shift: Cells by which attention windows start above and left of the features.
            Windows wrap around the edges.

    Raises:
        ValueError: If `blocks` is invalid, or attention heads do not divide `width`.

    Example:
        >>> plane = np.zeros((1, 6, 6), "float32")
        >>> inputs = [np.zeros((1, 3, 3, 8)), plane, plane, np.ones((1, 2))]
        >>> tuple(Refinement(8, blocks="cau")(inputs)[1].shape)
        (1, 6, 6, 1)
    """

    def __init__(
        self, width: int, outputs: int = 1, blocks: str = "c", window_shift: int = 0, **kwargs: Any
    ) -> None:
        if not re.fullmatch("c[cua]{0,7}", str(blocks)):
            raise ValueError(
                f"`blocks` must be 'c' and then up to 7 of 'c', 'u' and 'a'; got {blocks!r}."
            )
        if "a" in blocks and width > HEAD_WIDTH and width % HEAD_WIDTH:
            raise ValueError(
                f"With attention, `width` must be under {HEAD_WIDTH} or a multiple of it; "
                f"got {width}."
            )
        super().__init__(**kwargs | {"autocast": False})
        self.width = width
        self.outputs = outputs
        self.blocks = blocks
        self.window_shift = window_shift

    def build(self, input_shape: Sequence[Shape]) -> None:
        # .keras files store weights by order of creation, so later blocks come last.
        specs = {
            "inject": ((2 * CELL_SIZE**2, self.width), "lecun_uniform"),
            "condition": ((input_shape[3][1], self.width), "zeros"),
            **BLOCK_TYPES["c"].get_specs(self.width),
            "to_pixels": ((self.width, CELL_SIZE**2 * self.outputs), "zeros"),
        }
        for index, block in enumerate(self.blocks[1:], 1):
            for name, spec in BLOCK_TYPES[block].get_specs(self.width).items():
                specs[f"block{index}_{name}"] = spec
        for name, (shape, initializer) in specs.items():
            setattr(self, name, self.add_weight(shape, get_initializer(initializer), name=name))

    def call(self, inputs: list[Tensor]) -> tuple[Tensor, Tensor]:
        features, image, correction, conditions = inputs
        weights = {weight.name: ops.cast(weight, self.compute_dtype) for weight in self.weights}
        features = inject_image(weights, features, stack_inputs(image, correction), conditions)
        _, row_count, column_count, _ = ops.shape(features)
        shift = self.window_shift
        for index, block in enumerate(self.blocks):
            if block == "a":
                for axis, length in ((1, row_count), (2, column_count)):
                    stop = length + (-length - shift) % WINDOW_SIZE
                    indices = ops.arange(-shift, stop, dtype="int32") + WINDOW_SIZE * length
                    features = ops.take(features, indices % length, axis=axis)
            features = apply_block(weights, index, block, features)
            if block == "a":
                features = features[:, shift : shift + row_count, shift : shift + column_count]
        _, height, width = ops.shape(image)
        return features, predict_update(weights, features)[:, :height, :width]

    def count_flops(self) -> int:
        """Count the multiplications and additions in the matrix products for one feature cell."""
        products = self.width * CELL_SIZE**2 * (2 + self.outputs)
        for block in self.blocks:
            specs = BLOCK_TYPES[block].get_specs(self.width).values()
            size = sum(math.prod(shape) for shape, _ in specs if len(shape) == 2)
            products += size // 4 if block == "u" else size
            products += 2 * WINDOW_SIZE**2 * self.width if block == "a" else 0
        return 2 * products

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape[0], (*input_shape[1], self.outputs)

    def get_config(self) -> Config:
        names = ("width", "outputs", "blocks", "window_shift")
        return super().get_config() | {name: getattr(self, name) for name in names}


def stack_inputs(image: Tensor, correction: Tensor) -> Tensor:
    """Stack two arrays or tensors (N, H, W) as channels, padded to whole cells."""
    pixels = get_array_namespace(image).stack([image, CORRECTION_GAIN * correction], axis=-1)
    return repeat_edges(pixels, CELL_SIZE)


def inject_image(weights: Weights, features: Tensor, pixels: Tensor, conditions: Tensor) -> Tensor:
    """Add projections of `pixels` and of `conditions`, (N, K) or (1, K), to `features`."""
    dtype = weights["inject"].dtype
    cells = ops.cast(split_blocks(pixels, CELL_SIZE), dtype)
    offset = ops.sum(ops.cast(conditions, dtype)[..., None] * weights["condition"], axis=-2)
    injected = ops.matmul(cells, weights["inject"]) + offset[:, None, None]
    return injected + ops.cast(features, dtype)


def apply_block(weights: Weights, index: int, block: str, features: Tensor) -> Tensor:
    """Apply the block of type `block` at `index` of a stage with these `weights`."""
    prefix = f"block{index}_" if index else ""
    selected = {n.removeprefix(prefix): w for n, w in weights.items() if n.startswith(prefix)}
    return BLOCK_TYPES[block].apply(selected, features)


def predict_update(weights: Weights, features: Tensor) -> Tensor:
    """Project `features` to a float32 residual update at the image's resolution."""
    cells = ops.cast(convolve(features, weights["to_pixels"], None, 1), "float32")
    return merge_blocks(UPDATE_GAIN * cells, CELL_SIZE)


def expand_weight(source: Array, weight: keras.Variable) -> Array:
    """Embed a narrower stage's `source` in the value of `weight`, preserving the function.

    The added channels keep their initial values, but feed none of the source's channels.
    """
    if source.shape == tuple(weight.shape):
        return source
    if weight.name.startswith("block"):
        raise ValueError("`width` can change only with `blocks='c'`; got more than one block.")
    if source.size > np.prod(weight.shape):
        raise ValueError("`width` must be at least the source model's width.")
    tap_count = 9 if weight.name in ("first", "second") else 1
    arrays = source, np.array(to_numpy(weight))
    source, target = (array.reshape(tap_count, -1, array.shape[-1]) for array in arrays)
    _, input_count, output_count = source.shape
    target[..., :output_count] = 0
    target[:, :input_count, :output_count] = source
    return target.reshape(weight.shape)
