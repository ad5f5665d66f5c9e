"""One of CSformer's four stages, in each of the paper's variants."""

from typing import Any, Literal

import keras
from keras import ops

from cskeras.layers import BicubicUpsampling, PixelShuffle, TransformerStage
from cskeras.layers.building import build_layer, create_dense
from cskeras.layers.transformer import LayerFactory
from cskeras.types import Shape, Tensor

Variant = Literal["concatenated", "added", "single_path"]


class Stage(keras.Layer):
    """One resolution of both stems. Input and output are [CNN features, transformer features].

    Every stage after the first doubles the resolution and halves the channels.
    """

    def __init__(
        self,
        index: int,
        width: int,
        depth: int,
        heads: int,
        variant: Variant,
        create_attention: LayerFactory,
        create_cnn_block: LayerFactory,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.index = index
        self.channels = 2 * width >> index
        self.depth = depth
        self.heads = heads
        self.variant = variant
        self.create_attention = create_attention
        self.create_cnn_block = create_cnn_block
        self.side = 8 << index
        self.build(((None, None, None, None),) * 2)

    def build(self, input_shape: Shape) -> None:
        policy, side, is_first = self.dtype_policy, self.side, self.index == 0
        cnn_channels = self.channels // 2 if self.variant == "concatenated" else self.channels
        self.narrow = self.upsample = self.cnn = self.shuffle = self.widen = None

        if self.variant != "single_path":
            if not is_first:
                self.narrow = create_dense(cnn_channels, dtype=policy, name="narrow")
                self.narrow.build((None, 2 * cnn_channels))
                self.upsample = BicubicUpsampling(dtype=policy, name="upsample")
                self.upsample.build((None, side // 2, side // 2, cnn_channels))
            self.cnn = self.create_cnn_block(cnn_channels, dtype=policy, name="cnn")
            shape = (None, side, side, cnn_channels)
            build_layer(self.cnn, shape, shape)
        if not is_first:
            self.shuffle = PixelShuffle(dtype=policy, name="shuffle")
            self.shuffle.build((None, side // 2, side // 2, 2 * self.channels))
        if self.variant == "single_path" or (self.variant == "added" and not is_first):
            self.widen = create_dense(self.channels, dtype=policy, name="widen")
            self.widen.build((None, self.channels if is_first else self.channels // 2))
        self.transformer = TransformerStage(
            self.depth,
            self.heads,
            create_attention=self.create_attention,
            dtype=policy,
            name="transformer",
        )
        self.transformer.build((None, side, side, self.channels))

    def call(self, stems: list[Tensor], training: bool = False) -> tuple[Tensor, Tensor]:
        cnn_features, transformer_features = stems
        if self.narrow is not None and self.upsample is not None:
            # The paper upsamples first. The two commute, and this order is a quarter of the work.
            cnn_features = self.upsample(self.narrow(cnn_features))
        if self.cnn is not None:
            # Keras passes `training` on to the sublayers that accept it.
            cnn_features = ops.cast(self.cnn(cnn_features), self.compute_dtype)
        if self.shuffle is not None:
            transformer_features = self.shuffle(transformer_features)
        if self.widen is not None:
            transformer_features = self.widen(transformer_features)

        if self.variant == "concatenated":
            transformer_features = ops.concatenate([cnn_features, transformer_features], axis=-1)
        elif self.variant == "added":
            transformer_features = cnn_features + transformer_features
        return cnn_features, self.transformer(transformer_features)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        """Return the transformer features' shape, for `summary`."""
        return None, self.side, self.side, self.channels
