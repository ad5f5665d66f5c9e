"""UnrolledAny: one decoder for any block patterns, clean or noisy."""

import math
from typing import Any, Self, cast

import keras
import numpy as np
from keras import ops

from cskeras.backend import get_array_namespace, to_numpy
from cskeras.estimation.conditioning import normalize_contrast
from cskeras.estimation.linear import get_noise_variance, get_operator, orthonormalize_measurements
from cskeras.estimation.lmmse import MIN_VARIANCE, solve_lmmse
from cskeras.estimation.operators import DenseOperator, OrthonormalOperator
from cskeras.estimation.prior import MEAN
from cskeras.estimation.random_operators import RandomOperator
from cskeras.layers.refinement import UPDATE_GAIN
from cskeras.models.unrolled.base import (
    UnrolledBase,
    compute_frequency_weights,
    compute_ratio_conditions,
)
from cskeras.models.unrolled.spectral import Unrolled
from cskeras.sampling import BlockSampling, GridSampling, Measurements, configs
from cskeras.sampling.dct import DCT2D
from cskeras.types import Array, Config, Shape, Tensor

TYPICAL_ERROR = 0.02  # of an intermediate estimate; much noisier coefficients get a lower weight
MAX_TRAINED_NOISE = 0.4  # from here to twice this, the result is blended into the linear estimate


@keras.saving.register_keras_serializable("cskeras")
class UnrolledAny(UnrolledBase):
    """An unrolled solver for any block patterns, which starts from the LMMSE estimate.

    Each stage also predicts the size of its data-consistency step at each pixel, so the result
    follows clean measurements closely and noisy ones loosely.

    Args:
        sampling: Any fixed gray block patterns. By default, Gaussian ones on 32×32 blocks.
        ratio: The ratio of the default patterns.
        width: Feature channels.
        depth: The number of stages.
        train_all_patterns: Give each training image random patterns and noise, whatever
            `sampling` is.
        blocks: The residual blocks of each stage; see `layers.Refinement`.
        normalize_intensity: Rescale a dark or low-contrast image to ordinary contrast for the
            stages. The preset has it on.
        **kwargs: See `CSModel`.

    Raises:
        ValueError: If `sampling` is not gray, linear and by blocks, or an argument is out of range.

    Example:
        >>> model = UnrolledAny(BlockSampling.hadamard(0.25, 8), width=4, depth=1)
        >>> model.reconstruct(model.measure(np.ones((16, 16)), noise=0.1), noise=0.1).shape
        (16, 16)
    """

    sampling: GridSampling
    supports_any_patterns = True
    supports_missing_measurements = True
    reconstruct_options = traced_options = ("noise",)
    condition_count, update_channels = 5, 2

    def __init__(
        self,
        sampling: GridSampling | Config | None = None,
        ratio: float = 0.10,
        width: int = 32,
        depth: int = 13,
        train_all_patterns: bool = True,
        name: str = "unrolled_any",
        blocks: str = "c",
        normalize_intensity: bool = False,
        **kwargs: Any,
    ) -> None:
        frozen = (
            BlockSampling.gaussian(ratio)
            if sampling is None
            else configs.build_frozen_sampling(sampling)
        )
        if frozen.channels != 1:
            raise ValueError(
                f"`sampling` must have gray patterns; got {frozen.channels} channels. UnrolledAny "
                "measures a color image channel by channel."
            )
        super().__init__(frozen, width, depth, blocks, normalize_intensity, name=name, **kwargs)
        self.tile_size = math.gcd(*frozen.block_shape)
        self.train_all_patterns = train_all_patterns

    @classmethod
    def from_unrolled(cls, source: Unrolled) -> Self:
        """Initialize a model for training with the stages of a trained `Unrolled`."""
        names = ("width", "depth", "blocks", "normalize_intensity")
        model = cls(**{name: getattr(source, name) for name in names})
        weights = model.named_weights()
        for name, weight in source.named_weights().items():
            array = to_numpy(weight)
            if name.endswith("/condition"):
                array = np.pad(array, ((0, cls.condition_count - len(array)), (0, 0)))
            elif name.endswith("/to_pixels"):
                array = np.kron(array, np.eye(1, cls.update_channels))
            weights[name].assign(array)
        return model

    def decode(
        self,
        values: Tensor,
        training: bool = False,
        size: Shape | None = None,
        noise: float | None = None,
    ) -> Tensor:
        """Decode a batch of measurements, differentiably if they are tensors.

        Args:
            values: Measurements (N, rows, columns, m). In an array, NaN marks one to leave out.
            training: Whether gradients should reach patterns that are not frozen.
            size: The height and width to crop the whole blocks to.
            noise: The standard deviation of each value's noise, or None to estimate it.

        Returns:
            Unclipped images (N, H, W, 1).
        """
        operator, coefficients = orthonormalize_measurements(self.sampling, values)
        if training and self.sampling.trainable_weights:
            phi = cast(BlockSampling, self.sampling).get_matrix()  # no other kind has weights
            tracked = cast(DenseOperator, operator).track_patterns(phi)
            coefficients = tracked.compute_coefficients(values)
            variance = get_noise_variance(operator, ops.stop_gradient(coefficients), noise)
            operator = tracked
        else:
            variance = get_noise_variance(operator, coefficients, noise)
        if self.normalize_intensity:
            white_values = operator.measure(1 + 0 * operator.adjoint(coefficients))
            coefficients, gain, denormalize = normalize_contrast(
                coefficients, white_values, variance
            )
            variance = variance * gain**2
            del white_values
        images = self._decode_coefficients(
            operator, coefficients, variance, float(noise is not None)
        )
        images = denormalize(images) if self.normalize_intensity else images
        return images if size is None else images[:, : size[0], : size[1]]

    def autoencode(self, images: Tensor, training: bool) -> Tensor:
        if not (training and self.train_all_patterns):
            return self.decode(self.sampling(images), training, ops.shape(images)[1:])
        if None in (size := tuple(images.shape[1:3])):
            raise ValueError(f"`train_all_patterns` needs crops of one static size; got {size}.")
        operator = RandomOperator(ops.shape(images)[0], size, self.seeds)
        return self._decode_coefficients(operator, *operator.observe(images[..., 0]))

    def get_graph_constants(self) -> OrthonormalOperator:
        return get_operator(self.sampling)

    def linear_estimate(self, measurements: Measurements | Any, **options: Any) -> Array:
        """Return the decoder's initial estimate. It estimates the noise unless `noise` is given."""
        return super().linear_estimate(measurements, **{"noise": None} | options)

    def _decode_coefficients(
        self,
        operator: OrthonormalOperator,
        coefficients: Tensor,
        variance: Tensor,
        noise_is_known: Any,
    ) -> Tensor:
        xp = get_array_namespace(coefficients)
        state = _BlockState(operator, coefficients, variance, noise_is_known)
        linear_blend_weight = xp.clip(xp.sqrt(variance[..., 0]) / MAX_TRAINED_NOISE - 1, 0, 1)
        is_unblended = xp is np and not linear_blend_weight.any()  # saves a copy of a large image
        # A copy, because PyTorch keeps this factor for the gradient and `solve` works in place.
        linear_part = 0 if is_unblended else linear_blend_weight * xp.copy(state.planes)
        self.solve(state)
        return (linear_part + (1 - linear_blend_weight) * state.planes)[..., None]

    def get_config(self) -> Config:
        return super().get_config() | {
            "sampling": configs.to_config(self.sampling),
            "ratio": self.sampling.ratio,
            "train_all_patterns": self.train_all_patterns,
        }


class _BlockState:
    """A `SolverState` for noisy coefficients. `noise_is_known` is 1, or 0 for an estimate."""

    def __init__(
        self,
        operator: OrthonormalOperator,
        coefficients: Tensor,
        variance: Tensor,
        noise_is_known: Any,
    ) -> None:
        xp = get_array_namespace(coefficients)
        self.operator, self.coefficients = operator, coefficients
        self.planes = solve_lmmse(operator, coefficients, variance)
        self.correction = 0 * self.planes

        noise_variances = xp.multiply(variance + MIN_VARIANCE, operator.noise_gains)
        self.data_fidelity_weight = xp.minimum(
            1, (TYPICAL_ERROR**2 + variance) / (TYPICAL_ERROR**2 + noise_variances)
        )
        level = xp.log(variance / TYPICAL_ERROR**2 + 0.01) / 4
        zeros = 0 * level
        columns = (zeros + operator.ratio, level, zeros + noise_is_known, level * noise_is_known)
        ratios, *noise_conditions = (column[:, 0, 0, 0] for column in columns)
        self.conditions = xp.stack([*compute_ratio_conditions(ratios), *noise_conditions], axis=1)
        size = xp.shape(self.planes)[1:]
        self.dct, self.frequency_weights = DCT2D(size, xp), compute_frequency_weights(size, ratios)

    def get_stage_inputs(self) -> tuple[Tensor, Tensor]:
        spectra = self.dct.forward(self.planes - MEAN)
        spectra *= self.frequency_weights
        return self.dct.inverse(spectra), self.correction

    def apply_update(self, residual_update: Tensor) -> None:
        del self.correction  # lowers the peak memory
        operator, xp = self.operator, get_array_namespace(residual_update)
        self.planes += residual_update[..., 0]
        residual = self.coefficients - operator.measure(self.planes)
        # Stages amplify a correction's low frequencies, which 0/1 patterns would make too large.
        self.correction = operator.adjoint(
            operator.attenuate_dc(self.data_fidelity_weight * residual)
        )
        self.planes += (1 + xp.tanh(residual_update[..., 1] / UPDATE_GAIN)) * self.correction
