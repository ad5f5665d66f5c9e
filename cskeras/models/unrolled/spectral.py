"""Unrolled: spectral sampling of the whole image, and one decoder for every ratio."""

import math
from functools import cache, partial
from typing import Any

import keras
import numpy as np
from keras import ops

from cskeras.backend import get_array_namespace
from cskeras.estimation.conditioning import compute_detail_weight, normalize_contrast
from cskeras.estimation.prior import MEAN
from cskeras.models.unrolled.base import (
    UnrolledBase,
    compute_frequency_weights,
    compute_ratio_conditions,
)
from cskeras.sampling import SpectralSampling
from cskeras.sampling.dct import DCT2D
from cskeras.sampling.mixer import Mixer
from cskeras.sampling.spectral import merge_planes, split_planes
from cskeras.types import Config, Shape, Tensor

# The range that training covers. A lower ratio is decoded in a window, which raises it to this.
TRAINING_LOG_RATIOS = math.log(0.05), math.log(0.7)
# The upper half of the unmixed measurements, the short sums and the long sums.
NOISE_BAND_EDGES = (7 / 32, 7 / 16, 13 / 16, 1)
MAX_CACHED_WEIGHTS = 1 << 22  # a larger plane's frequency weights are recomputed, to save memory


@keras.saving.register_keras_serializable("cskeras")
class Unrolled(UnrolledBase):
    """Learned stages, each followed by the exact projection x + Φᵀ(y − Φx).

    One gray network decodes the luma and two chroma planes of a color image. A plane below a ratio
    of 6% has no fine detail to recover, and is decoded at a lower resolution.

    Args:
        ratio: Measurements per value, from 0.005 to 1.
        width: Feature channels.
        depth: The number of stages.
        train_all_ratios: Give each training image a random ratio, whatever `ratio` is.
        blocks: The residual blocks of each stage; see `layers.Refinement`.
        normalize_intensity: Rescale a dark or low-contrast image to ordinary contrast for the
            stages. The presets have it on.
        attenuate_noise: Fade to the linear estimate if the measurements are mostly noise. The
            presets have it on.
        **kwargs: See `CSModel`.

    Raises:
        ValueError: If an argument is out of range.

    Example:
        >>> model = Unrolled(0.25, width=4, depth=1)
        >>> model.reconstruct(model.measure(np.ones((9, 7)))).shape
        (9, 7)
    """

    sampling: SpectralSampling
    tile_size = 1
    condition_count, update_channels = 2, 1

    def __init__(
        self,
        ratio: float = 0.10,
        width: int = 32,
        depth: int = 13,
        train_all_ratios: bool = True,
        name: str = "unrolled",
        blocks: str = "c",
        normalize_intensity: bool = False,
        attenuate_noise: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(
            SpectralSampling(ratio), width, depth, blocks, normalize_intensity, name=name, **kwargs
        )
        self.train_all_ratios = train_all_ratios
        self.attenuate_noise = attenuate_noise

    def decode(self, values: Tensor, training: bool = False, size: Shape | None = None) -> Tensor:
        """Decode a batch of measurements, differentiably if they are tensors.

        Args:
            values: Measurements (N, m).
            training: Unused.
            size: The images' shape, (H, W) or (H, W, C), which m does not determine.

        Returns:
            Unclipped images (N, H, W, C).

        Raises:
            ValueError: If `size` is missing, or does not give m measurements.
        """
        count = values.shape[-1]
        if size is None or (
            all(isinstance(n, int) for n in (count, *size))
            and self.sampling.get_values_shape(size) != (count,)
        ):
            raise ValueError(
                f"`size` must be the (H, W) or (H, W, C) of an image that has {count} measurements "
                f"at ratio {self.sampling.ratio}; got {size}."
            )
        height, width, channels = (*size, 1)[:3]
        # Of a constant image's measurements, only the first is not zero.
        xp = get_array_namespace(values)
        dc_value = xp.sqrt(xp.array([height * width * channels], "float32"))
        white_values = xp.concatenate([dc_value, xp.sum(0 * values[:, 1:], axis=0)])
        if self.normalize_intensity:
            values, _, denormalize = normalize_contrast(values, white_values)
        values, planes = values - MEAN * white_values, []
        del white_values
        for mixer, part in self.sampling.split_values(values, size):
            weight = compute_detail_weight(part, NOISE_BAND_EDGES) if self.attenuate_noise else None
            planes.append(self._decode_plane(mixer, part, channels, weight))
        images = merge_planes(planes)
        del planes  # lowers the peak memory
        images += MEAN
        return denormalize(images) if self.normalize_intensity else images

    def autoencode(self, images: Tensor, training: bool) -> Tensor:
        batch_size, height, width, channels = ops.shape(images)
        if not (training and self.train_all_ratios):
            return self.decode(self.sampling(images), training, (height, width, channels))
        shape = (batch_size * channels, 1)
        ratios = ops.exp(keras.random.uniform(shape, *TRAINING_LOG_RATIOS, "float32", self.seeds))
        counts = ops.cast(ops.ceil(ratios * ops.cast(height * width, "float32")), "int32")
        mixer = Mixer((height, width), counts, (height, width), ops)
        planes = ops.concatenate(list(split_planes(images - MEAN)))
        planes = self._decode_plane(mixer, mixer.forward(mixer.dct.forward(planes)), channels)
        planes = ops.reshape(planes, (channels, -1, height, width))
        return MEAN + merge_planes(ops.unstack(planes, channels))

    def _decode_plane(
        self, mixer: Mixer, values: Tensor, channels: int, detail_weight: Tensor = None
    ) -> Tensor:
        """Decode planes (N, H, W) of images from which mid-gray was subtracted."""
        if values.shape[-1] == 0:
            return mixer.dct.inverse(mixer.adjoint(values))
        # The stages expect a gray image. Luma and downscaled planes have larger values.
        gain = (channels * mixer.downscale_factor) ** 0.5
        state = _SpectralState(mixer, values / gain)
        self.solve(state)
        spectra = gain * state.spectra
        del state  # lowers the peak memory
        if detail_weight is not None:
            spectra = spectra + (1 - detail_weight[:, None, None]) * (
                mixer.adjoint(values) - spectra
            )
        return mixer.dct.inverse(spectra)

    def get_config(self) -> Config:
        return super().get_config() | {
            "ratio": self.sampling.ratio,
            "train_all_ratios": self.train_all_ratios,
            "attenuate_noise": self.attenuate_noise,
        }


class _SpectralState:
    """A `SolverState` in the DCT domain. Φ's rows are orthonormal, so Φᵀ projects exactly."""

    def __init__(self, mixer: Mixer, values: Tensor) -> None:
        xp = get_array_namespace(values)
        self.mixer, self.values, self.dct = mixer, values, DCT2D(mixer.window, xp)
        self.conditions = xp.stack(compute_ratio_conditions(mixer.ratios), axis=1)
        get_weights = partial(compute_frequency_weights, mixer.window, mixer.ratios)
        is_large = xp is np and math.prod(mixer.window) > MAX_CACHED_WEIGHTS
        self.get_frequency_weights = get_weights if is_large else cache(get_weights)
        self.spectra = mixer.adjoint(values)
        self.correction = 0 * self.spectra

    def get_stage_inputs(self) -> tuple[Tensor, Tensor]:
        inverse = self.dct.inverse
        return inverse(self.get_frequency_weights() * self.spectra), inverse(self.correction)

    def apply_update(self, residual_update: Tensor) -> None:
        del self.correction  # lowers the peak memory
        self.spectra += self.dct.forward(residual_update[..., 0])
        self.correction = self.mixer.adjoint(self.values - self.mixer.forward(self.spectra))
        self.spectra += self.correction
