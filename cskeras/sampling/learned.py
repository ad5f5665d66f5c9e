"""Block samplings that learn binary patterns or a nonlinear encoder."""

import keras
import numpy as np
from keras import ops
from scipy.special import expit, logit

from cskeras.backend import to_numpy
from cskeras.sampling.block import BlockSampling
from cskeras.types import Array, Shape, Tensor


@keras.saving.register_keras_serializable("cskeras")
class BinaryBlockSampling(BlockSampling):
    """Patterns of ±1: the signs of real weights, trained by the straight-through estimator."""

    def get_matrix(self) -> Tensor:
        phi = ops.convert_to_tensor(self.phi)
        signs = 1 - 2 * ops.cast(phi < 0, phi.dtype)
        return signs + (phi - ops.stop_gradient(phi))

    def _to_patterns(self, weight: Array) -> Array:
        return np.where(weight < 0, np.float32(-1), 1)

    def _get_defining_arrays(self) -> list[Array]:
        return [self.read_matrix()]


@keras.saving.register_keras_serializable("cskeras")
class NonlinearBlockSampling(BlockSampling):
    """The SDA's learned encoder, y = sigmoid(GAIN·Φx + b): the one sampling that is not linear.

    `adjoint` and `pseudo_inverse` are those of Φ alone.
    """

    linear = False
    GAIN = 1 / 8  # keeps a block's mean, the largest measurement, from saturating the sigmoid

    def build(self, input_shape: Shape) -> None:
        super().build(input_shape)
        self.bias = self.add_weight((self.count,), "zeros", name="bias")

    def call(self, images: Tensor) -> Tensor:
        return ops.sigmoid(self.GAIN * super().call(images) + self.bias)

    def measure(self, image: Array) -> Array:
        return expit(self.GAIN * super().measure(image) + to_numpy(self.bias))

    def invert_activation(self, values: Array) -> Array:
        """Recover Φx from the encoder's `values`."""
        return (logit(values.clip(1e-6, 1 - 1e-6)) - to_numpy(self.bias)) / self.GAIN

    def project(self, image: Array, values: Array) -> Array:
        raise NotImplementedError("Only a linear sampling has an exact projection.")

    def _identity(self) -> str:
        return f"sigmoid {super()._identity()}"
