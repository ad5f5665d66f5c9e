"""The interface of all samplings."""

import hashlib
import math
from typing import Any

import keras
import numpy as np

from cskeras.backend import to_numpy
from cskeras.types import Array, Size


class Sampling(keras.Layer):
    """The operator y = Φx, always in float32.

    Calling the layer measures a batch of tensors differentiably, for training. The other methods
    take one NumPy image (H, W, channels) in [0, 1], or its values. They run on the host, so they
    need no compilation and avoid an accelerator's reduced precision.

    Attributes:
        ratio: Nominal measurements per value. `Measurements.ratio` has the actual figure.
        channels: 1 or 3, or None if it accepts either.
        linear: False only for the SDA's nonlinear encoder.
        linear_estimate_options: The keyword arguments of `linear_estimate`.
    """

    ratio: float
    channels: int | None
    linear = True
    linear_estimate_options: tuple[str, ...] = ()

    def __init__(self, name: str = "sampling", **kwargs: Any) -> None:
        super().__init__(name=name, **kwargs | {"dtype": "float32"})

    def get_values_shape(self, size: Size) -> tuple[int, ...]:
        """Return the shape of the result of `measure` for an image of `size`."""
        raise NotImplementedError

    def get_layout(self, image_shape: Size) -> tuple[Size, bool]:
        """Return the (H, W, C) that `measure` takes, and whether channels are measured apart."""
        height, width, *rest = image_shape
        native = self.channels or math.prod(rest)
        return (height, width, native), math.prod(rest) > native

    def check_values(self, values: Array, image_shape: Size) -> None:
        """Raise `ValueError` unless `values` has the shape for an image of `image_shape`."""
        size, by_channel = self.get_layout(image_shape)
        expected = (3,) * by_channel + self.get_values_shape(size)
        if values.shape != expected:
            raise ValueError(
                f"A {size[0]}×{size[1]} image has measurements of shape {expected}; "
                f"got {values.shape}."
            )

    def measure(self, image: Array) -> Array:
        """Return Φx."""
        raise NotImplementedError

    def adjoint(self, values: Array, size: Size) -> Array:
        """Return Φᵀy for an image of `size`."""
        raise NotImplementedError

    def pseudo_inverse(self, values: Array, size: Size) -> Array:
        """Return Φ⁺y, the minimum-norm image that has these measurements."""
        raise NotImplementedError

    def project(self, image: Array, values: Array) -> Array:
        """Return x + Φ⁺(y − Φx), the image nearest to `image` that has these measurements."""
        projected = self.pseudo_inverse(values - self.measure(image), image.shape)
        projected += image
        return projected

    def compute_fingerprint(self) -> str:
        """Return a SHA-256 that is equal for two samplings only if they have the same Φ."""
        digest = hashlib.sha256(self._identity().encode())
        for array in self._get_defining_arrays():
            digest.update(np.ascontiguousarray(array, "<f4").data)
        return digest.hexdigest()

    def _get_defining_arrays(self) -> list[Array]:
        return [to_numpy(weight) for weight in sorted(self.weights, key=lambda w: w.name)]

    def _identity(self) -> str:
        """Return what defines Φ besides the weights. Stored fingerprints depend on this text."""
        raise NotImplementedError
