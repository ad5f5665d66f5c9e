"""The fully convolutional stacked denoising autoencoder, after Mousavi, Patel and Baraniuk."""

import math
from collections.abc import Callable
from typing import Any, Literal, get_args

import keras
import numpy as np
from keras import ops

from cskeras.backend import exact_matmul, to_numpy
from cskeras.estimation.prior import MEAN
from cskeras.estimation.statistics import BlockStatistics
from cskeras.inference.tiling import Tiling
from cskeras.layers.building import create_dense
from cskeras.layers.tiles import merge_blocks
from cskeras.models import components
from cskeras.models.base import CSModel
from cskeras.models.intensity import normalize_measurements
from cskeras.models.sda_initialization import (
    SIGMOID_GAIN,
    make_hidden_weights,
    make_residual_statistics,
)
from cskeras.sampling import (
    BinaryBlockSampling,
    BlockSampling,
    GridSampling,
    NonlinearBlockSampling,
    configs,
)
from cskeras.types import Array, Config, Shape, Size, Tensor

Sensing = Literal["random", "learned", "binary", "nonlinear"]

SAMPLING_CLASSES = {"binary": BinaryBlockSampling, "nonlinear": NonlinearBlockSampling}
DEBLOCK_KERNEL_SIZE = 5
DEBLOCK_RADIUS = DEBLOCK_KERNEL_SIZE // 2
TILE_BLOCKS, TILES_PER_CALL = 8, 4


@keras.saving.register_keras_serializable("cskeras")
class SDA(CSModel):
    """Block sampling and a three-layer decoder that maps each block's measurements to pixels.

    With N values and M measurements in a block, the decoder is M → N → M → N: two 1×1
    convolutions with ReLU and batch norm, then a transposed convolution and a sigmoid. Kernel
    size and stride are equal throughout, so each convolution is computed as a matrix product.

    Args:
        ratio: M / N, above 0 and at most 1. The paper's "compression ratio 4" is 0.25.
        patch_size: Side of a block in pixels.
        channels: 3 for color, 1 for gray.
        sensing: "random" (fixed Gaussian patterns), "learned", "binary" (learned ±1), or
            "nonlinear" (learned, then a sigmoid).
        deblock: Add a 5×5 convolution across block borders after the transposed convolution.
        seed: Seed of the random patterns.
        learn_sampling: Whether training updates the patterns. By default, unless they are random.
        frozen_statistics: As in `CSModel`, but on by default: the closed-form initialization sets
            the statistics, and batch statistics would shift the image's brightness. The paper
            trains with it off.
        sampling: Fixed patterns, instead of those that the arguments above describe.
        name: The model's name.
        normalize_intensity: Estimate each block's mean color and contrast from its measurements,
            decode the normalized block, and restore both instead of applying the sigmoid. The
            result then does not depend on exposure: a·x + b decodes to a·x̂ + b for a > 0. The
            presets have it on; the paper's model does not.
        projected: Calling the model ends with a projection onto the measurements, as `reconstruct`
            does, so training fits only the null space of Φ. With random patterns the projection
            is oblique, and restores fine texture that the network omits. The presets have it on.
            Requires `sensing` "random" or "learned", and no `sampling`.
        **kwargs: See `CSModel`.

    Raises:
        ValueError: If `ratio`, `patch_size`, `channels` or `sensing` is invalid, or if
            `normalize_intensity` or `projected` does not support the sampling.

    Example:
        >>> model = SDA(ratio=0.25, patch_size=8, normalize_intensity=True)
        >>> measurements = model.measure(np.full((32, 48, 3), 0.01))
        >>> measurements.values.shape
        (4, 6, 48)
        >>> np.allclose(model.reconstruct(measurements), 0.01, atol=1e-5)
        True
    """

    sampling: BlockSampling

    def __init__(
        self,
        ratio: float = 0.25,
        patch_size: int = 16,
        channels: int = 3,
        sensing: Sensing = "random",
        deblock: bool = False,
        seed: int = 0,
        learn_sampling: bool | None = None,
        frozen_statistics: bool = True,
        sampling: GridSampling | Config | None = None,
        name: str = "sda",
        normalize_intensity: bool = False,
        projected: bool = False,
        **kwargs: Any,
    ) -> None:
        if sensing not in get_args(Sensing):
            raise ValueError(f"sensing must be one of {get_args(Sensing)}; got {sensing!r}.")
        if normalize_intensity and sensing == "nonlinear":
            raise ValueError(
                "normalize_intensity=True requires linear measurements: sensing must be 'random', "
                "'learned' or 'binary'; got 'nonlinear'."
            )
        if projected and (sensing not in ("random", "learned") or sampling is not None):
            raise ValueError(
                "projected=True requires sensing 'random' or 'learned' and sampling=None; got "
                f"sensing={sensing!r} and sampling={sampling!r}."
            )
        if sampling is None:
            components.check_block(patch_size, channels)
            trainable = sensing != "random" if learn_sampling is None else learn_sampling
            orthonormal = sensing in ("learned", "nonlinear")
            sampling_class = SAMPLING_CLASSES.get(sensing, BlockSampling)
            operator = sampling_class(
                ratio, patch_size, channels, orthonormal, seed, trainable=trainable
            )
        else:
            operator = components.to_block_sampling(sampling)
        super().__init__(operator, frozen_statistics, name=name, **kwargs)
        needs_components = sensing == "binary" or sampling is not None
        self.components = components.Components(operator) if needs_components else None
        self.sensing = sensing
        self.deblock = deblock
        self.normalize_intensity = normalize_intensity
        self.projected = projected
        self.tile_size = operator.block_size
        self.build((None, None, None, operator.channels))
        self._initialize_from_statistics(
            BlockStatistics.from_prior(operator.block_size, operator.channels)
        )

    def build(self, input_shape: Shape) -> None:
        if self.built:
            return
        count, length, channels = self.sampling.count, self.sampling.length, self.sampling.channels

        # Float32 under every dtype policy: these layers carry the image itself, not a residual.
        def add_zeros(name: str, shape: Shape, trainable: bool = True) -> keras.Variable:
            return self.add_weight(
                shape, "zeros", dtype="float32", trainable=trainable, autocast=False, name=name
            )

        # A fixed affine map that conditions the training.
        self.center = add_zeros("centre", (count,), trainable=False)
        self.whitening = add_zeros("whitening", (count, count), trainable=False)
        self.hidden, self.norms = [], []
        for index, (input_units, units) in enumerate([(count, length), (length, count)]):
            dense = create_dense(units, activation="relu", dtype="float32", name=f"hidden{index}")
            norm = keras.layers.BatchNormalization(dtype="float32", name=f"norm{index}")
            dense.build((None, input_units))
            norm.build((None, None, None, units))
            self.hidden.append(dense)
            self.norms.append(norm)
        self.to_pixels = add_zeros("to_pixels", (count, length))
        self.pixel_bias = add_zeros("pixel_bias", (channels,))
        if self.deblock:
            kernel_shape = (DEBLOCK_KERNEL_SIZE, DEBLOCK_KERNEL_SIZE, channels, channels)
            self.deblocking = add_zeros("deblocking", kernel_shape)
        if self.projected and self.sensing == "random":
            self.right_inverse = add_zeros("right_inverse", (count, length), trainable=False)

    def decode(self, values: Tensor, training: bool = False, size: Shape | None = None) -> Tensor:
        """Map values (N, rows, columns, M) to images (N, H, W, C): whole blocks, or of `size`."""
        images = self._decode_blocks(ops.convert_to_tensor(values, "float32"), training)
        return images if size is None else images[:, : size[0], : size[1]]

    def _decode_blocks(self, values: Tensor, training: bool) -> Tensor:
        features, block_size = self._whiten(values), self.sampling.block_size
        if not self.normalize_intensity:
            logits = merge_blocks(self._compute_logits(features, training), block_size)
            if self.deblock:
                logits = logits + _convolve(logits, self.deblocking, "same")
            return self._project(ops.sigmoid(logits), values)

        features, colors, scale = self._normalize(features)
        blocks = scale / SIGMOID_GAIN * self._compute_logits(features, training)
        images = merge_blocks(blocks + self._repeat_per_pixel(colors), block_size)
        if self.deblock:
            # A `projected` network's output lacks the measured components until it is projected.
            images = self._project(images, values)
            images = images + _convolve_differences(images, self.deblocking)
        return self._project(images, values)

    def _normalize(self, features: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return each block's normalized features, mean color (..., C) and scale (..., 1)."""
        # `_whiten` is affine, so features and responses are differences from a mid-gray block.
        channels = self.sampling.channels
        colors = MEAN + ops.eye(1 + channels, channels, -1, dtype="float32")
        phi = self.sampling.get_matrix()
        references = self._whiten(exact_matmul(self._repeat_per_pixel(colors), ops.transpose(phi)))
        features, offset, scale = normalize_measurements(
            features - references[0], references[1:] - references[0]
        )
        return features, MEAN + offset, scale

    def _project(self, images: Tensor, values: Tensor) -> Tensor:
        """Project `images` onto the measurements `values` if the model is `projected`."""
        if not self.projected:
            return images
        inverse = self.right_inverse if self.sensing == "random" else self.sampling.get_matrix()
        return self.sampling.project_batch(values, images, inverse)

    def _whiten(self, values: Tensor) -> Tensor:
        """Map measurements (..., M) to features with zero mean and identity covariance."""
        if self.components is not None:
            values = self.components([values, self.sampling.get_matrix()])
        return exact_matmul(values - self.center, self.whitening)

    def _compute_logits(self, features: Tensor, training: bool) -> Tensor:
        """Apply the three layers to each block: (..., M) to (..., N)."""
        for dense, norm in zip(self.hidden, self.norms, strict=True):
            features = norm(dense(features), training=training)
        # Scaled, so that a typical learning rate changes the output by a small step.
        logits = exact_matmul(features, self.to_pixels) / math.sqrt(self.sampling.count)
        return logits + self._repeat_per_pixel(self.pixel_bias)

    def _repeat_per_pixel(self, colors: Tensor) -> Tensor:
        """Expand colors (..., C) to constant blocks (..., N)."""
        return ops.tile(colors, (*[1] * (len(colors.shape) - 1), self.sampling.block_size**2))

    @property
    def decoding_dtype(self) -> str:
        return "float32"

    def restore_batch(self, values: Array, size: Size) -> Array:
        """Decode, then project the results onto the measurements if those are linear."""
        images = self._decode_in_tiles(values)[:, : size[0], : size[1]]
        return self.sampling.project_arrays(values, images) if self.sampling.linear else images

    def make_restore_function(self, size: Size) -> Callable[..., Tensor]:
        if not self.sampling.linear:
            return super().make_restore_function(size)
        # Also if `projected`: `right_inverse` is inexact once training has changed the patterns.
        return lambda values: self.sampling.project_tensors(values, self.decode(values), size)

    def _decode_in_tiles(self, values: Array) -> Array:
        block_size = self.sampling.block_size
        halo_blocks = math.ceil(DEBLOCK_RADIUS / block_size) * self.deblock
        if halo_blocks and min(values.shape[1:3]) < TILE_BLOCKS:
            return np.concatenate([self.run_decoder(item[None]) for item in values])
        # Tiles overlap by their halos, which have weight only where no other tile covers them.
        indices = np.arange(TILE_BLOCKS).repeat(block_size)
        window = 1e-6 ** np.maximum(0, halo_blocks - np.minimum(indices, indices[::-1]))
        tiling = Tiling(TILE_BLOCKS, TILE_BLOCKS - 2 * halo_blocks, window, TILES_PER_CALL)
        return tiling.decode(self.run_decoder, values, self.sampling.channels)

    def flops(self, pixels: int) -> int:
        count, length = self.sampling.count, self.sampling.length
        projection_count = self.projected * (1 + (self.deblock and self.normalize_intensity))
        block_products = count * (count + (3 + 2 * projection_count) * length)
        dense_products = block_products * pixels // self.sampling.block_size**2
        deblock_products = (DEBLOCK_KERNEL_SIZE * self.sampling.channels) ** 2 * pixels
        return 2 * (dense_products + self.deblock * deblock_products)

    def adapt(self, batch: Array) -> None:
        self._initialize_from_statistics(
            BlockStatistics.from_images(batch, self.sampling.block_size, self.sampling.channels)
        )

    def _initialize_from_statistics(self, statistics: BlockStatistics) -> None:
        """Set the weights so that the network is the LMMSE decoder, up to its sigmoid."""
        sampling, count = self.sampling, self.sampling.count
        if self.components is not None:
            statistics = self.components.initialize_from_statistics(sampling, statistics)
        elif self.sensing != "random":
            sampling.phi.assign(statistics.compute_principal_components(count))
        basis = sampling.phi if self.components is None else self.components.basis
        phi = to_numpy(basis).astype("float64")
        center, slope = phi @ statistics.mean, 1.0
        if isinstance(sampling, NonlinearBlockSampling):
            sampling.bias.assign(-sampling.GAIN * center)
            center, slope = np.full(count, 0.5), sampling.GAIN / 4

        # Whiten in the eigenbasis of the linear estimate, so each unit carries one component.
        whitening, deviations, atoms = statistics.decompose_linear_decoder(phi)
        self.center.assign(center)
        self.whitening.assign(whitening / slope)
        self.to_pixels.assign(SIGMOID_GAIN * np.sqrt(count) * deviations[:, None] * atoms)
        mean_color = statistics.mean.reshape(-1, sampling.channels).mean(axis=0)
        self.pixel_bias.assign(SIGMOID_GAIN * (mean_color - 0.5) * (not self.normalize_intensity))
        if self.projected and self.sensing == "random":
            residual_statistics = make_residual_statistics(sampling.block_size, sampling.channels)
            self.right_inverse.assign(residual_statistics.compute_linear_decoder(phi))

        kernels, biases = make_hidden_weights(count, sampling.length, self.normalize_intensity)
        for dense, norm, kernel, bias in zip(self.hidden, self.norms, kernels, biases, strict=True):
            dense.set_weights([kernel, bias])
            ones = np.ones(dense.units)
            norm.set_weights([ones, 0 * ones, bias.clip(0), ones - norm.epsilon])

    def get_config(self) -> Config:
        return super().get_config() | {
            "ratio": self.sampling.ratio,
            "patch_size": self.sampling.block_size,
            "channels": self.sampling.channels,
            "sensing": self.sensing,
            "deblock": self.deblock,
            "seed": self.sampling.seed,
            "learn_sampling": self.sampling.trainable,
            "sampling": None if self.sampling.seeded else configs.to_config(self.sampling),
            "normalize_intensity": self.normalize_intensity,
            "projected": self.projected,
        }


def _convolve(images: Tensor, kernel: Tensor, padding: str) -> Tensor:
    return ops.conv(images, kernel, padding=padding, data_format="channels_last")


def _convolve_differences(images: Tensor, kernel: Tensor) -> Tensor:
    """Apply `kernel` to each neighbor's difference from the center pixel, with edge padding.

    A constant image gives zero, so the result does not depend on brightness.
    """
    padded = images
    for axis in (1, 2):
        length = ops.shape(images)[axis]
        indices = ops.arange(length + 2 * DEBLOCK_RADIUS, dtype="int32") - DEBLOCK_RADIUS
        padded = ops.take(padded, ops.clip(indices, 0, length - 1), axis=axis)
    padding = [(DEBLOCK_RADIUS, DEBLOCK_RADIUS)] * 2 + [(0, 0)] * 2
    center_tap = ops.pad(ops.sum(kernel, axis=(0, 1), keepdims=True), padding)
    return _convolve(padded, kernel - center_tap, "valid")
