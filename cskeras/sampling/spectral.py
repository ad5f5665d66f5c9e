"""Spectral sampling: the image's low DCT coefficients, and signed sums of higher ones."""

import math
from collections.abc import Iterable, Iterator
from functools import lru_cache
from types import ModuleType
from typing import Any

import keras
import numpy as np
from keras import ops

from cskeras.backend import exact_matmul, get_array_namespace
from cskeras.sampling import bands
from cskeras.sampling.base import Sampling
from cskeras.sampling.mixer import Mixer
from cskeras.types import Array, Config, Shape, Size, Tensor

MIN_RATIO = 0.005
WINDOW_RATIO = 0.06  # see `build_mixers`; above 0.14, a window would drop measured frequencies
# Orthonormal rows: luma, red minus blue, and green minus both.
OPPONENT_COLORS = np.array([[1, 1, 1], [1, 0, -1], [1, -2, 1]]) / np.sqrt([[3], [2], [6]])
OPPONENT_COLORS = OPPONENT_COLORS.astype("float32")

_get_host_mixer = lru_cache(maxsize=3)(Mixer)


@keras.saving.register_keras_serializable("cskeras")
class SpectralSampling(Sampling):
    """Measures the DCT of the whole image, gray or color: (N, H, W, C) -> (N, m).

    m is ratio·H·W·C rounded down, and the rows of Φ are orthonormal. Mixing frequencies lets
    detailed regions use the measurements that flat regions do not need. A color image splits m
    between its luma and chroma planes.

    Args:
        ratio: Measurements per value, from 0.005 to 1.

    Raises:
        ValueError: If `ratio` is out of range.

    Example:
        >>> SpectralSampling(0.25).measure(np.ones((8, 6, 1), "float32")).shape
        (12,)
    """

    channels = None

    def __init__(self, ratio: float, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        if not MIN_RATIO <= ratio <= 1:
            raise ValueError(f"ratio must be from {MIN_RATIO} to 1 (0.1 is 10%); got {ratio}.")
        self.ratio = ratio
        self.build((None, None, None, None))

    def build(self, input_shape: Shape) -> None:
        """Create no weights."""

    def call(self, images: Tensor) -> Tensor:
        xp = get_array_namespace(images)
        pairs = zip(self.build_mixers(xp.shape(images)[1:], xp), split_planes(images), strict=True)
        return xp.concatenate([m.forward(m.dct.forward(plane)) for m, plane in pairs], axis=1)

    def build_mixers(self, size: Shape, xp: ModuleType) -> list[Mixer]:
        """Return the mixer of each plane of an image of `size` (H, W, C).

        Each has a window of about 1 / `WINDOW_RATIO` coefficients per measurement, or the whole
        DCT. The inverse transform of a window is a downscaled plane.
        """
        height, width, channels = size
        ratios = np.divide(self._count_measurements(bands.RATIO_STEPS, channels), bands.RATIO_STEPS)
        mixers = []
        counts = self._count_measurements(height * width, channels)
        for ratio, count in zip(ratios, counts, strict=True):
            fraction = min(32, math.ceil(32 * math.sqrt(ratio / WINDOW_RATIO)))  # in 32nds
            window = tuple((length * fraction + 31) // 32 for length in (height, width))
            mixers.append(
                (_get_host_mixer if xp is np else Mixer)((height, width), count, window, xp)
            )
        return mixers

    def split_values(self, values: Tensor, size: Shape) -> Iterator[tuple[Mixer, Tensor]]:
        """Yield each plane's mixer with its part of `values` (N, m), for images of `size`."""
        start = 0
        for mixer in self.build_mixers((*size, 1)[:3], get_array_namespace(values)):
            yield mixer, values[:, start : start + mixer.count]
            start += mixer.count

    def get_values_shape(self, size: Size) -> tuple[int, ...]:
        return (sum(self._count_measurements(size[0] * size[1], math.prod(size[2:]))),)

    def measure(self, image: Array) -> Array:
        return self.call(image[None])[0]

    def adjoint(self, values: Tensor, size: Size) -> Tensor:
        if len(values.shape) == 1:
            return self.adjoint(values[None], size)[0]
        parts = self.split_values(values, size)
        return merge_planes([mixer.dct.inverse(mixer.adjoint(part)) for mixer, part in parts])

    def pseudo_inverse(self, values: Array, size: Size) -> Array:
        return self.adjoint(values, size)

    def patterns(self, size: Size, indices: Iterable[int]) -> Array:
        """Return the rows `indices` of Φ, each in the image shape `size`."""
        (count,) = self.get_values_shape(size)
        units = (np.eye(1, count, range(count)[index], "float32")[0] for index in indices)
        return np.stack([self.adjoint(unit, size).reshape(size) for unit in units])

    def _count_measurements(self, pixel_count: Tensor, channels: int) -> list[Tensor]:
        if isinstance(pixel_count, int):
            return list(map(int, bands.count_measurements(self.ratio, pixel_count, channels, np)))
        return bands.count_measurements(self.ratio, pixel_count, channels, ops)

    def _identity(self) -> str:
        layout = bands.MIXED_BANDS, bands.USABLE_SIXTEENTHS, bands.LUMA_SIXTEENTHS
        return f"spectral {round(self.ratio * bands.RATIO_STEPS)} {layout}"

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        batch_size, *size = input_shape
        return batch_size, None if None in size else self.get_values_shape(tuple(size))[0]

    def get_config(self) -> Config:
        return super().get_config() | {"ratio": self.ratio}


def split_planes(images: Tensor) -> Iterator[Tensor]:
    """Yield the gray plane (N, H, W) of `images`, or their luma and two chroma planes."""
    if images.shape[-1] == 1:
        yield images[..., 0]
    else:
        yield from (exact_matmul(images, row[:, None])[..., 0] for row in OPPONENT_COLORS)


def merge_planes(planes: list[Tensor]) -> Tensor:
    """Invert `split_planes`."""
    if len(planes) == 1:
        return planes[0][..., None]
    return exact_matmul(get_array_namespace(planes[0]).stack(planes, axis=-1), OPPONENT_COLORS)
