"""CSformer (Ye et al., 2021, arXiv:2112.15299): a CNN stem and a transformer stem side by side."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, get_args

import keras
import numpy as np
from keras import ops

from cskeras.backend import exact_matmul, get_array_namespace, to_numpy
from cskeras.estimation.conditioning import compute_detail_weight, normalize_contrast
from cskeras.estimation.prior import MEAN
from cskeras.estimation.statistics import BlockStatistics
from cskeras.inference.config import select_inference_config
from cskeras.inference.tiling import Tiling
from cskeras.layers import ConvBlock, PixelShuffle, ReflectConv, WindowAttention
from cskeras.layers.building import build_layer, create_dense
from cskeras.layers.convolution import LEAKY_SLOPE
from cskeras.layers.inference import InferenceConfig, ScopedDTypePolicy
from cskeras.layers.tiles import merge_blocks, merge_tiles, repeat_edges, split_tiles
from cskeras.models import components
from cskeras.models.base import CSModel
from cskeras.models.csformer.initialization import (
    CNN_GAIN,
    compute_input_scales,
    initialize_input_projection,
)
from cskeras.models.csformer.stage import Stage, Variant
from cskeras.sampling import BinaryBlockSampling, BlockSampling, GridSampling, configs
from cskeras.types import Array, Config, Shape, Size, Tensor

BLOCK = 16
PATCH = 64
FIRST_STAGE_STRIDE = 8  # pixels per feature
HEADS = (16, 8, 4, 2)
PROJECTION_WIDTHS = (128, 256, 512, 512)
MAX_WIDTH, MAX_DEPTH = 512, 16
# Learned corrections are multiplied by this, so that ordinary learning rates take small steps.
CORRECTION_GAIN = 1 / 8
NOISE_BAND_EDGES = (1 / 4, 1 / 2, 3 / 4, 1)  # the patterns are in order of decreasing variance
MIN_NOISE_PATTERN_COUNT = 16  # smaller bands differ in orientation, not in frequency
HEAD_WEIGHTS = ("sampling/", "input_scale", "initial/", "projection0/")

type Decoder = Callable[[Tensor], Tensor]


@keras.saving.register_keras_serializable("cskeras")
class CSformer(CSModel):
    """Learned 16×16 block sampling of gray images, decoded in independent 64×64 patches.

    The result is a linear estimate plus a correction. The correction starts at zero, so a new
    model is a linear decoder. Override a `create_*` method to replace a part of the network.

    Args:
        ratio: Measurements per pixel, above 0 and at most 1.
        width: The paper's C0, a multiple of 8. The transformer stages have 2·C0 to C0/4 channels.
        depth: Transformer layers in each of the four stages.
        variant: How CNN features join the transformer's: "concatenated" (the paper's model),
            "added", or "single_path" (no CNN stem).
        learn_sampling: Whether training changes the patterns.
        orthonormal: Keep the patterns orthonormal while they learn. The paper doesn't.
        projected: Calling the model ends with the projection that `reconstruct` always makes, so
            training fits only the null space of Φ. Needs orthonormal patterns.
        binary: Learn patterns of ±1.
        sampling: Fixed gray patterns, instead of those that the arguments above
            describe. Their blocks are 8, 16, 32 or 64 pixels wide.
        name: The model's name.
        normalize_intensity: Rescale a dark or low-contrast image to ordinary contrast for
            `decode`. The presets have it on.
        attenuate_noise: Fade to Φᵀy if the measurements are mostly noise. It applies only with
            `projected` and at least 16 patterns. The presets have it on.
        **kwargs: See `CSModel`.

    Raises:
        ValueError: If an argument is out of range, or `projected` does not fit the patterns.

    Example:
        >>> CSformer(0.25, width=8, depth=1).measure(np.ones((64, 64))).values.shape
        (4, 4, 64)
    """

    sampling: BlockSampling
    tile_size = PATCH
    reconstruct_options = ("stride",)

    def __init__(
        self,
        ratio: float = 0.10,
        width: int = 128,
        depth: int = 5,
        variant: Variant = "concatenated",
        learn_sampling: bool = True,
        orthonormal: bool = True,
        binary: bool = False,
        sampling: GridSampling | Config | None = None,
        projected: bool = False,
        name: str = "csformer",
        normalize_intensity: bool = False,
        attenuate_noise: bool = False,
        **kwargs: Any,
    ) -> None:
        if variant not in get_args(Variant):
            raise ValueError(f"`variant` must be one of {get_args(Variant)}; got {variant!r}.")
        if width not in range(8, MAX_WIDTH + 1, 8):
            raise ValueError(f"`width` must be a multiple of 8, at most {MAX_WIDTH}; got {width}.")
        if depth not in range(1, MAX_DEPTH + 1):
            raise ValueError(f"`depth` must be from 1 to {MAX_DEPTH}; got {depth}.")
        if sampling is not None:
            operator = components.to_block_sampling(sampling)
            if (
                operator.channels != 1
                or operator.block_size % FIRST_STAGE_STRIDE
                or PATCH % operator.block_size
            ):
                raise ValueError(
                    "CSformer takes gray blocks 8, 16, 32 or 64 pixels wide; the SDA and "
                    "UnrolledAny take other sizes. Got patterns of shape "
                    f"{operator.patterns().shape}."
                )
        elif binary:
            operator = BinaryBlockSampling(ratio, BLOCK, trainable=learn_sampling)
        else:
            operator = BlockSampling(
                ratio, BLOCK, orthonormal=orthonormal, trainable=learn_sampling
            )
        if projected and (binary or sampling is not None or not orthonormal):
            raise ValueError(
                "`projected` needs orthonormal=True, binary=False and sampling=None; got "
                f"{orthonormal=}, {binary=} and {sampling=}."
            )
        super().__init__(operator, name=name, **kwargs)
        self.components = (
            components.Components(operator) if binary or sampling is not None else None
        )
        self.patch_blocks = PATCH // operator.block_size
        self.width = width
        self.depth = depth
        self.variant = variant
        self.projected = projected
        self.normalize_intensity = normalize_intensity
        self.attenuate_noise = attenuate_noise and projected
        self.build((None, None, None, 1))
        self._initialize_from_statistics(
            BlockStatistics.from_prior(operator.block_size, channels=1)
        )

    def build(self, input_shape: Shape) -> None:
        if self.built:
            return
        count, policy = self.sampling.count, ScopedDTypePolicy(self.dtype_policy.name)
        self.input_scale = self.add_weight(
            (count,), "ones", "float32", trainable=False, autocast=False, name="input_scale"
        )
        # The paper's separate linear decoder is kept as its difference from Φᵀ, so that it
        # follows the patterns as they learn.
        self.initial = create_dense(
            self.sampling.length,
            use_bias=False,
            initializer="zeros",
            dtype="float32",
            name="initial",
        )
        self.initial.build((None, count))

        channels = self.width if self.variant == "concatenated" else 2 * self.width
        self.projection = []
        factor = self.sampling.block_size // FIRST_STAGE_STRIDE
        for index, units in enumerate((*PROJECTION_WIDTHS, factor**2 * channels)):
            layer = create_dense(
                units, initializer="he_uniform", dtype=policy, name=f"projection{index}"
            )
            layer.build((None, count))
            self.projection.append(layer)
            count = units
        self.shuffle = PixelShuffle(factor, dtype=policy, name="shuffle")
        self.shuffle.build((None, self.patch_blocks, self.patch_blocks, count))

        self.stages = [
            Stage(
                index,
                self.width,
                self.depth,
                heads,
                self.variant,
                partial(self.create_attention, index),
                partial(self.create_cnn_block, index),
                dtype=policy,
                name=f"stage{index}",
            )
            for index, heads in enumerate(HEADS)
        ]
        for stage in self.stages:
            for dense in stage.transformer.list_dense_layers():
                dense.dtype_policy = ScopedDTypePolicy(policy.name, is_dense=True)

        shape: Shape = (None, PATCH, PATCH, self.width // 4)
        output_layers = self.create_output_projection(shape[-1], dtype=policy)
        self.output_projection = keras.tree.flatten(output_layers)
        for layer in self.output_projection[:-1]:
            shape = build_layer(layer, shape)
        build_layer(self.output_projection[-1], shape, (None, PATCH, PATCH, 1))

    def create_attention(self, stage_index: int, heads: int, **kwargs: Any) -> keras.Layer:
        """Create the attention of one transformer layer.

        Args:
            stage_index: From 0 to 3, coarse to fine.
            heads: The paper's number of heads for this stage.
            **kwargs: The `dtype` and `name` to pass to the layer.

        Returns:
            A layer that maps 8×8 windows (windows, 64, C) to the same shape. It must treat each
            window independently, because they arrive in arbitrary groups.
        """
        return WindowAttention(heads, **kwargs)

    def create_cnn_block(self, stage_index: int, channels: int, **kwargs: Any) -> keras.Layer:
        """Create one stage's block of the CNN stem.

        Args:
            stage_index: From 0 to 3, for feature maps of side 8, 16, 32 and 64.
            channels: The channel count of its input and output.
            **kwargs: The `dtype` and `name` to pass to the layer.

        Returns:
            A layer that maps (N, side, side, channels) to the same shape.
        """
        return ConvBlock(**kwargs)

    def create_output_projection(
        self, channels: int, **kwargs: Any
    ) -> keras.Layer | list[keras.Layer]:
        """Create the layers that map the last stage's features to the correction, before its tanh.

        Args:
            channels: The channel count of the features.
            **kwargs: The `dtype` to pass to each layer.

        Returns:
            A layer, or a list to apply in order, that maps (N, 64, 64, channels) to (N, 64, 64, 1).
        """
        return [
            ReflectConv(channels, 3, name="smooth", **kwargs),
            ReflectConv(1, 7, "zeros", name="to_pixels", **kwargs),
        ]

    def decode(self, values: Tensor, training: bool = False, size: Shape | None = None) -> Tensor:
        """Map values (N, rows, columns, m) to images (N, H, W, 1): whole patches, or of `size`."""
        values = repeat_edges(ops.convert_to_tensor(values, "float32"), self.patch_blocks)
        _, rows, columns, _ = ops.shape(values)
        values = split_tiles(values, self.patch_blocks)
        patches = self.tail(self.trunk(*self.head(values), training), values)
        images = merge_tiles(patches, rows // self.patch_blocks, columns // self.patch_blocks)
        return images if size is None else images[:, : size[0], : size[1]]

    def head(self, values: Tensor) -> tuple[Tensor, Tensor]:
        """Run the layers that depend on the sampling. Return linear estimates and features."""
        signed = self._to_signed_values(values)
        scaled = signed * self.input_scale
        linear = exact_matmul(signed, self._get_basis()) + CORRECTION_GAIN * self.initial(scaled)
        return merge_blocks(linear, self.sampling.block_size), self.projection[0](scaled)

    def trunk(self, linear: Tensor, features: Tensor, training: bool) -> Tensor:
        """Run the layers that ratios can share, from the outputs of `head` to patches in [0, 1]."""
        _, features = self._run_stages(features, training)[-1]
        for layer in self.output_projection:
            features = layer(features, training=training)
        correction = ops.cast(features, "float32")
        return (linear + ops.tanh(CORRECTION_GAIN * correction) + 1) / 2

    def tail(self, patches: Tensor, values: Tensor) -> Tensor:
        """Project `patches` onto their measurement `values` if the model is `projected`."""
        if not self.projected:
            return patches
        return self.sampling.project_batch(values, patches, inverse=self.sampling.get_matrix())

    def _to_signed_values(self, values: Tensor) -> Tensor:
        """Compute Φ(2x − 1) from Φx: the network works on pixels in [−1, 1]."""
        if self.components is not None:
            values = self.components([values, self.sampling.get_matrix()])
        return 2 * values - ops.sum(self._get_basis(), axis=1)

    def _get_basis(self) -> Tensor:
        """Return the patterns, or their orthonormal basis if the model has `components`."""
        return self.sampling.get_matrix() if self.components is None else self.components.basis

    def _run_stages(self, features: Tensor, training: bool) -> list[tuple[Tensor, Tensor]]:
        """Return each stage's CNN features and transformer features."""
        for layer in self.projection[1:]:
            features = layer(ops.leaky_relu(features, LEAKY_SLOPE))
        outputs = [(self.shuffle(features),) * 2]
        for stage in self.stages:
            outputs.append(stage(list(outputs[-1]), training=training))
        return outputs[1:]

    def stem_features(self, patches: Array) -> dict[str, list[Array]]:
        """Compute the four stages' feature maps in each stem.

        Args:
            patches: Gray patches (N, 64, 64, 1) in [0, 1].

        Returns:
            Lists of (N, side, side, channels) under "transformer" and, if there is one, "cnn".

        Raises:
            ValueError: If `patches` has another shape.
        """
        if patches.shape[1:] != (PATCH, PATCH, 1):
            raise ValueError(f"Expected patches of shape (N, 64, 64, 1); got {patches.shape}.")
        _, features = self.head(self.sampling(patches))
        cnn, transformer = zip(*self._run_stages(features, training=False), strict=True)
        stems = {"transformer": transformer} | (
            {} if self.variant == "single_path" else {"cnn": cnn}
        )
        return {name: [to_numpy(maps) for maps in stem] for name, stem in stems.items()}

    def restore_batch(self, values: Array, size: Size, stride: int = PATCH) -> Array:
        """Decode patch by patch, then project the results onto the measurements.

        Args:
            values: Measurement values (N, rows, columns, m).
            size: The images' height and width.
            stride: Pixels between patches: 64, 48, 32 or 16. Below 64 they overlap, over the same
                measurements, which removes seams at (64 / stride)² times the work.
        """
        images = self._decode_patches(self.run_decoder, values, stride)
        return self.sampling.project_arrays(values, images[:, : size[0], : size[1]])

    def make_restore_function(self, size: Size) -> Callable[..., Tensor]:
        def restore_tensors(values: Tensor, stride: int = PATCH) -> Tensor:
            images = self._decode_patches(self.decode, values, stride)
            return self.sampling.project_tensors(values, images, size)

        return restore_tensors

    def _decode_patches(self, decoder: Decoder, values: Tensor, stride: int) -> Tensor:
        block_size, config = self.sampling.block_size, self.get_inference_config()
        if stride not in (strides := tuple(range(block_size, PATCH + 1, block_size))):
            raise ValueError(f"`stride` must be whole blocks, one of {strides}; got {stride}.")
        # The error is largest at a patch's border.
        window = np.sin(np.pi * (np.arange(PATCH) + 0.5) / PATCH)
        tiling = Tiling(
            self.patch_blocks, stride // block_size, window, config.batch_size, config.pad_batches
        )
        return self._decode_conditioned(partial(tiling.decode, decoder, channels=1), values)

    def autoencode(self, images: Tensor, training: bool) -> Tensor:
        _, height, width, _ = ops.shape(images)
        decode = partial(self.decode, training=training and not self.frozen_statistics)
        return self._decode_conditioned(decode, self.sampling(images))[:, :height, :width]

    def _decode_conditioned(self, decode: Decoder, values: Tensor) -> Tensor:
        """Apply `normalize_intensity` and `attenuate_noise` around `decode`, on whole images."""
        xp = get_array_namespace(values)
        phi = self.sampling.read_matrix() if xp is np else self.sampling.get_matrix()
        white_values = xp.sum(phi, axis=1)
        if self.normalize_intensity:
            values, _, denormalize = normalize_contrast(values, white_values)
        images = decode(values)
        if self.attenuate_noise and self.sampling.count >= MIN_NOISE_PATTERN_COUNT:
            weight = compute_detail_weight(values, NOISE_BAND_EDGES)[:, None, None, None]
            blocks = exact_matmul(values - MEAN * white_values, phi)
            linear = MEAN + merge_blocks(blocks, self.sampling.block_size)
            _, height, width, _ = xp.shape(linear)
            images = weight * images[:, :height, :width] + (1 - weight) * linear
        return denormalize(images) if self.normalize_intensity else images

    def get_inference_config(self) -> InferenceConfig:
        return select_inference_config(self.decoding_dtype, not self.is_customized())

    def flops(self, pixels: int) -> int:
        def count_products(*layers: keras.Layer) -> int:
            kernels = (w for layer in layers for w in layer.weights if w.name == "kernel")
            return sum(math.prod(kernel.shape) for kernel in kernels)

        total = count_products(self.initial, *self.projection) * self.patch_blocks**2
        total += count_products(*self.output_projection) * PATCH**2
        for stage in self.stages:
            attention = 2 * stage.transformer.window**2 * stage.channels * self.depth
            total += (count_products(stage) + attention) * stage.side**2
        return 2 * total * pixels // PATCH**2

    def adapt(self, batch: Array) -> None:
        statistics = BlockStatistics.from_images(batch, self.sampling.block_size, channels=1)
        self._initialize_from_statistics(statistics)
        if self.components is None and self.projection[-1].units % self.sampling.length == 0:
            patterns = self.sampling.read_matrix() / to_numpy(self.input_scale)[:, None]
            initialize_input_projection(self.projection, patterns, statistics)
            for block in (stage.cnn for stage in self.stages if type(stage.cnn) is ConvBlock):
                block.norms[-1].gamma.assign(np.full(block.norms[-1].gamma.shape, CNN_GAIN))

    def _initialize_from_statistics(self, statistics: BlockStatistics) -> None:
        if self.components is None:
            self.sampling.phi.assign(statistics.compute_principal_components(self.sampling.count))
        else:
            statistics = self.components.initialize_from_statistics(self.sampling, statistics)
        phi = to_numpy(self._get_basis()).astype("float64")
        self.initial.kernel.assign(np.zeros_like(phi))
        self.input_scale.assign(1 / compute_input_scales(phi, statistics))

    def get_config(self) -> Config:
        return super().get_config() | {
            "ratio": self.sampling.ratio,
            "width": self.width,
            "depth": self.depth,
            "variant": self.variant,
            "learn_sampling": self.sampling.trainable,
            "orthonormal": self.sampling.orthonormal,
            "projected": self.projected,
            "normalize_intensity": self.normalize_intensity,
            "attenuate_noise": self.attenuate_noise,
            "binary": isinstance(self.sampling, BinaryBlockSampling),
            "sampling": None if self.sampling.seeded else configs.to_config(self.sampling),
        }
