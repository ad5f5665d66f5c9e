"""The Keras interface of a model: `call`, `fit`, `evaluate` and `predict` on image batches."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import keras
import numpy as np
from keras import ops

from cskeras import hardware
from cskeras.backend.compat import PatchedModel, is_validating_in_fit
from cskeras.layers.rematerialization import rematerialization_scope
from cskeras.models.input_validation import RangeValidator, is_image_batch
from cskeras.sampling import Sampling
from cskeras.types import Array, Shape, Tensor


class Autoencoder(PatchedModel):
    """A model that takes gray or color batches, with its input as the default target."""

    def __init__(self, sampling: Sampling, **kwargs: Any) -> None:
        # No autocast: under mixed precision the image must reach the sampling in float32.
        super().__init__(**kwargs | {"autocast": False})
        self.sampling = sampling
        self._traced_constants: dict[str, object] = {}
        hardware.warn_if_gpu_is_unusable()

    def call(self, batch: Tensor, training: bool = False) -> Tensor:
        _check_batch_shape(tuple(batch.shape))
        images = _to_unit_range(batch)
        batch_size, height, width, channels = ops.shape(images)
        if not isinstance(channels, int):
            # TensorFlow traces with an unknown channel count once it has seen 1 and 3.
            def make_branch(channel_count: int) -> Callable[[], Tensor]:
                shape = (batch_size, height, width, channel_count)
                # XLA compiles both branches, so each must be valid for either input.
                return lambda: self.call(
                    ops.broadcast_to(images[..., :channel_count], shape), training
                )

            return ops.cond(channels == 3, make_branch(3), make_branch(1))

        with rematerialization_scope(bool(training)):
            return self._adapt_channels(images, bool(training))

    def _adapt_channels(self, images: Tensor, training: bool) -> Tensor:
        """Run `autoencode` on a batch whose channel count may differ from the sampling's."""
        _, height, width, channels = ops.shape(images)
        sampling_channels = self.sampling.channels or channels
        if channels > sampling_channels:
            planes = ops.reshape(ops.transpose(images, (0, 3, 1, 2)), (-1, height, width, 1))
            restored = ops.reshape(self.autoencode(planes, training), (-1, 3, height, width))
            return ops.transpose(restored, (0, 2, 3, 1))
        if channels < sampling_channels:
            restored = self.autoencode(ops.repeat(images, 3, axis=-1), training)
            return ops.mean(restored, axis=-1, keepdims=True)
        return self.autoencode(images, training)

    def autoencode(self, images: Tensor, training: bool) -> Tensor:
        """Measure and decode a float32 batch that has the sampling's number of channels."""
        raise NotImplementedError

    def fit(
        self,
        x: Any = None,
        y: Any = None,
        batch_size: int | None = None,
        epochs: int = 1,
        verbose: int | str = "auto",
        callbacks: Any = None,
        validation_split: float = 0.0,
        validation_data: Any = None,
        *args: Any,
        check_range: bool = True,
        **kwargs: Any,
    ) -> keras.callbacks.History:
        """Train as in Keras. The images are their own target unless target images are given.

        Args:
            x: Images (N, H, W, C) or a dataset of such batches. Class labels are ignored.
            y: Target images, if `x` is an array.
            validation_data: As in Keras. Its first batch is checked before the first step.
            check_range: False admits floats outside [0, 1], such as inputs with added noise.
            **kwargs: As in Keras, like the remaining arguments.

        Returns:
            The Keras `History`.

        Raises:
            ValueError: If images are out of range. No step runs on the batch that holds them.
        """
        if hasattr(x, "element_spec"):
            kwargs.setdefault("shuffle", False)  # a tf.data pipeline shuffles itself
        with self._validation_scope() as validator:
            if check_range:
                x, y = _validate_inputs(validator, x, y)
                validation_data = validator.wrap_validation_data(validation_data)
            options = batch_size, epochs, verbose, callbacks, validation_split, validation_data
            return super().fit(x, y, *options, *args, **kwargs)

    def evaluate(self, x: Any = None, y: Any = None, *args: Any, **kwargs: Any) -> Any:
        """Evaluate as in Keras. For scores that compare with papers', see `cskeras.evaluate`."""
        with self._validation_scope() as validator:
            if not is_validating_in_fit(kwargs):  # `fit` has handled its validation data
                x, y = _validate_inputs(validator, x, y)
            return super().evaluate(x, y, *args, **kwargs)

    def predict(self, x: Any, *args: Any, **kwargs: Any) -> Array:
        """Measure and decode a batch (N, H, W, C), as in Keras."""
        with self._validation_scope() as validator:
            return super().predict(_validate_inputs(validator, x, None)[0], *args, **kwargs)

    def train_on_batch(self, x: Any, y: Any = None, *args: Any, **kwargs: Any) -> Any:
        """Run one step as in Keras, with the range check of `fit`."""
        return super().train_on_batch(*_validate_inputs(RangeValidator(), x, y), *args, **kwargs)

    @contextmanager
    def _validation_scope(self) -> Iterator[RangeValidator]:
        """Yield a validator. If reading a batch fails, the model keeps its current weights."""
        validator = RangeValidator()
        try:
            yield validator
        except Exception:
            self.restore_trainer_state()
            if validator.error is not None:
                raise validator.error from None  # `tf.data` has wrapped it in an `OpError`
            raise

    def compute_loss(
        self,
        x: Tensor = None,
        y: Tensor = None,
        y_pred: Tensor = None,
        sample_weight: Tensor = None,
        training: bool = True,
    ) -> Tensor:
        """Compute the loss against the input images, unless `y` holds target images."""
        target = _to_unit_range(y if is_image_batch(y) else x)
        return super().compute_loss(x, target, y_pred, sample_weight, training)

    def compute_metrics(
        self, x: Tensor, y: Tensor, y_pred: Tensor, sample_weight: Tensor = None
    ) -> dict[str, Tensor]:
        target = _to_unit_range(y if is_image_batch(y) else x)
        return super().compute_metrics(x, target, y_pred, sample_weight)

    def get_graph_constants(self) -> object:
        """Return what a trace of the model embeds as constants. A new value forces a new trace."""
        return None

    def make_train_function(self, force: bool = False) -> Any:
        return super().make_train_function(self._update_constants("train") or force)

    def make_test_function(self, force: bool = False) -> Any:
        return super().make_test_function(self._update_constants("test") or force)

    def make_predict_function(self, force: bool = False) -> Any:
        return super().make_predict_function(self._update_constants("predict") or force)

    def _update_constants(self, function_name: str) -> bool:
        """Record the constants of a Keras step function, and return whether they changed."""
        previous = self._traced_constants.get(function_name)
        self._traced_constants[function_name] = self.get_graph_constants()
        return self._traced_constants[function_name] != previous

    def get_example_batch(self) -> Tensor:
        return keras.KerasTensor((None, None, None, self.sampling.channels or 1))

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape


def _validate_inputs(validator: RangeValidator, x: Any, y: Any) -> tuple[Any, Any]:
    if isinstance(x, np.ndarray):
        _check_batch_shape(x.shape)
    return validator.wrap_data("x", x), validator.check_batch("y", y)


def _check_batch_shape(shape: Shape) -> None:
    if len(shape) != 4 or shape[-1] not in (1, 3, None):
        raise ValueError(
            f"Expected a batch (N, H, W, 1) or (N, H, W, 3); got {shape}. Gray images need a last "
            "axis, batch[..., None], and a single image needs a first, image[None]."
        )


def _to_unit_range(batch: Tensor) -> Tensor:
    dtype = keras.backend.standardize_dtype(batch.dtype)
    if dtype in ("uint8", "uint16"):
        return ops.cast(batch, "float32") / float(np.iinfo(dtype).max)
    if "float" not in dtype:
        raise ValueError(f"Images must be uint8, uint16, or floats in [0, 1]; got {dtype}.")
    return ops.cast(batch, "float32")
