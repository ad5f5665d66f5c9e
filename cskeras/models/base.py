"""The API that every architecture shares."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, Self

import keras
import numpy as np
from keras import ops

from cskeras import hardware
from cskeras.inference.compilation import CompilationCache
from cskeras.inference.device import DeviceRestorer
from cskeras.inference.snapshot import LayerSnapshot
from cskeras.layers.inference import InferenceConfig
from cskeras.models import reconstruction, serialization
from cskeras.models.autoencoder import Autoencoder
from cskeras.models.provenance import PresetRecord
from cskeras.models.weights import assign_by_name, build_model, name_weights, read_weights
from cskeras.sampling import Measurements, Sampling
from cskeras.types import Array, Config, PathLike, Size, Tensor


class CSModel(Autoencoder):
    """A sampling and a decoder.

    `measure` and `reconstruct` handle one image of any size. Calling the model, as `fit` and
    `predict` do, runs both on a batch (N, H, W, C) in [0, 1], without clipping.

    An architecture implements `build`, `decode` and `get_config`, and builds in its constructor.
    Every subclass is registered with Keras, so it saves and loads without a decorator.

    Args:
        sampling: The operator that takes the measurements.
        frozen_statistics: Pass `training=False` to `decode` while training too, so that small or
            unusual batches do not change the batch statistics. Presets load with this on.
        **kwargs: See `keras.Model`.

    Attributes:
        tile_size: The side of the tiles that the decoder works in, in pixels.
        supports_any_ratio: Whether the same weights decode at another `ratio`.
        supports_any_patterns: Whether they decode another `sampling` too.
        supports_missing_measurements: Whether `restore` accepts NaN. Otherwise it is imputed.
        reconstruct_options: The keyword arguments of `restore` that `reconstruct` accepts.
        traced_options: Those of them that are passed to a compiled function as scalar tensors.
        restore_on_device: Whether `reconstruct` is one compiled call, without tiles. By default
            it is on an accelerator. Set it to True or False, on a model or on this class.
        allow_bfloat16: Whether `reconstruct` may run the network in bfloat16, where that is
            faster. Set it to False, on a model or on this class, for float32 everywhere.
        skipped_weights: The names of the weights that `from_preset` left at their initial values.

    Example:
        >>> model = CSModel.from_preset("unrolled-tiny", ratio=0.25)
        >>> model.measure(np.ones((8, 8))).values.shape
        (16,)
    """

    tile_size = 1
    supports_any_ratio = False
    supports_any_patterns = False
    supports_missing_measurements = False
    reconstruct_options: tuple[str, ...] = ()
    traced_options: tuple[str, ...] = ()
    restore_on_device: bool | None = None
    allow_bfloat16 = True
    skipped_weights: tuple[str, ...] = ()

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if not _is_built_in(cls):
            keras.saving.register_keras_serializable()(cls)

    def __init__(self, sampling: Sampling, frozen_statistics: bool = False, **kwargs: Any) -> None:
        super().__init__(sampling, **kwargs)
        self.frozen_statistics = frozen_statistics
        self._preset_record: PresetRecord | None = None
        self._initial_snapshot: LayerSnapshot | None = None
        self._compilation_cache = CompilationCache(self)
        self._device_restorer = DeviceRestorer(self, self._compilation_cache)

    @classmethod
    def from_preset(cls, preset: PathLike, *, skip_mismatch: bool = False, **options: Any) -> Self:
        """Build this class with a preset's configuration and weights, frozen as by `zoo.load`.

        Args:
            preset: A name or directory, as for `zoo.load`. A preset of a subclass of this class
                loads as that subclass.
            skip_mismatch: Load the weights that have the same name and shape, and list the others
                in a warning and in `skipped_weights`. A class of another architecture than the
                preset's needs this, and is built from `options` alone.
            **options: Constructor arguments that override the preset's.

        Returns:
            The model.

        Raises:
            ValueError: If `preset` is unknown or corrupt, or does not fit the class or `options`.

        Example:
            >>> class MySDA(cskeras.SDA): ...
            >>> type(MySDA.from_preset("sda-r4")).__name__
            'MySDA'
        """
        from cskeras.zoo.presets import load_as  # deferred, because the zoo imports the models

        return load_as(cls, preset, skip_mismatch, options)

    @property
    def preset(self) -> str | None:
        """The name or path given to `zoo.load`; None once a weight or a layer has changed."""
        return None if self._preset_record is None else self._preset_record.get_name()

    @preset.setter
    def preset(self, name: str | None) -> None:
        self._preset_record = None if name is None else PresetRecord(name, self)

    @property
    def decoding_dtype(self) -> str:
        """The network's dtype in `reconstruct`. Sampling and projection are always float32."""
        use_bfloat16 = self.allow_bfloat16 and hardware.supports_fast_bfloat16()
        return "bfloat16" if use_bfloat16 else "float32"

    def decode(self, values: Tensor, training: bool = False) -> Tensor:
        """Run the network, differentiably. Every other way to decode goes through this method.

        Args:
            values: A batch of measurement values, as `sampling(images)` returns them.
            training: As in Keras.

        Returns:
            Unclipped float32 images (N, H, W, C), padded to whole blocks or tiles. The built-in
            models also take `size=(H, W)` and return that size.
        """
        raise NotImplementedError

    def restore(self, values: Array, size: Size, *arguments: Any, **options: Any) -> Array:
        """Return one unclipped image of shape `size`, (H, W, C), as a writable array."""
        return self.restore_batch(values[None], size, *arguments, **options)[0]

    def restore_batch(self, values: Array, size: Size) -> Array:
        """Return N unclipped images of shape `size`, (N, H, W, C), as a writable array."""
        return np.stack([self.run_decoder(y[None])[0, : size[0], : size[1]] for y in values])

    def make_restore_function(self, size: Size) -> Callable[..., Tensor]:
        """Return `restore_batch` as a function of tensors, for accelerators and for `export`.

        The function takes the values and the `reconstruct_options`.
        """
        return lambda values: self.decode(values)[:, : size[0], : size[1]]

    def dispatch_restore(self, values: Array, size: Size, **options: Any) -> Array:
        """Restore a batch by the fastest method that a subclass has not made obsolete."""
        if self._find_override("make_restore_function", "restore_batch", "restore") == 0:
            images = self._device_restorer.restore(values, size, options)
            if images is not None:
                return images
        if self._find_override("restore_batch", "restore") == 0:
            return self.restore_batch(values, size, **options)
        return np.stack([self.restore(item, size, **options) for item in values])

    def _find_override(self, *method_names: str) -> int:
        """Return the index of the method that was overridden or patched last; ties go first."""
        namespaces = vars(self), *map(vars, type(self).__mro__)
        return next(i for each in namespaces for i, name in enumerate(method_names) if name in each)

    def flops(self, pixels: int) -> int:
        """Count the multiplications and additions of the matrix products, for `pixels` pixels."""
        raise NotImplementedError

    def adapt(self, batch: Array) -> None:
        """Initialize a new model as the best linear decoder for `batch`, if it has one to fit.

        Args:
            batch: Training images (N, H, W, sampling.channels): uint8, or floats in [0, 1].
        """

    def measure(
        self,
        image: Any,
        noise: float = 0,
        quantise: int | None = None,
        seed: int | None = None,
        photons: float | None = None,
    ) -> Measurements:
        """Measure one image.

        A gray model measures a color image channel by channel. A color model measures a gray
        image as three equal channels, which triples `ratio`.

        Args:
            image: A path, PIL image, array or tensor; (H, W), (H, W, 1) or (H, W, 3); uint8,
                uint16, or floats in [0, 1].
            noise: Add Gaussian noise of this standard deviation to each value.
            quantise: Then round the values to this many bits, over their own range.
            seed: Makes the noise repeatable.
            photons: First add Poisson noise, for this expected count from one white pixel under
                a pattern value of 1. Only for linear block patterns.

        Returns:
            y = Φx, with the metadata that `reconstruct` needs.

        Raises:
            ValueError: If the image or an option is invalid.

        Example:
            >>> cskeras.SDA(0.25, 4, channels=1).measure(np.ones((8, 12))).values.shape
            (2, 3, 4)
        """
        return self.measure_batch([image], noise, quantise, seed, photons)[0]

    def measure_batch(
        self,
        images: Iterable[Any],
        noise: float = 0,
        quantise: int | None = None,
        seed: int | None = None,
        photons: float | None = None,
    ) -> list[Measurements]:
        """Return `measure` of each of `images`, which may differ in size, with independent noise.

        The other arguments and the errors are those of `measure`.
        """
        return reconstruction.measure_images(self, images, noise, quantise, seed, photons)

    def reconstruct(self, measurements: Measurements | Any, **options: Any) -> Array:
        """Reconstruct one image, or a stack of them from raw measurements.

        Args:
            measurements: Taken with this model's sampling: `Measurements`, or a sensor's raw
                measurements, such as (rows, cols, m) or (m,). NaN marks a missing value.
            **options: `clip=False` keeps values outside [0, 1]. Raw measurements take `gain`,
                `offset`, `drift`, `shape`, `differential`, `phase_steps`, `stack_axis` and `check`
                (see `calibration.sensor.CalibrationOptions`); each "auto" reports its choice as
                a warning. The architecture adds its `reconstruct_options`: CSformer's `stride`,
                or UnrolledAny's `noise`, the standard deviation of each given value.

        Returns:
            float32 in [0, 1], in the shape that was measured. With `stack_axis`, (N, ...).

        Raises:
            ValueError: If an option is unknown, or the measurements don't fit the sampling.

        Example:
            >>> model = cskeras.SDA(0.25, 4, channels=1)
            >>> model.reconstruct(model.measure(np.ones((8, 12)))).shape
            (8, 12)
        """
        return reconstruction.Reconstructor(self).reconstruct(measurements, **options)

    def reconstruct_batch(self, batch: Iterable[Measurements], **options: Any) -> list[Array]:
        """Reconstruct several images; those of equal size are decoded together.

        Args:
            batch: `Measurements` of any sizes, taken with this model's sampling.
            **options: `clip`, and the architecture's `reconstruct_options`.

        Returns:
            What `reconstruct` returns for each, up to rounding, in the same order.

        Raises:
            ValueError: If an option is unknown, or an item doesn't fit the sampling.

        Example:
            >>> model = cskeras.SDA(0.25, 4, channels=1)
            >>> batch = model.measure_batch([np.ones((8, 12)), np.ones((4, 4, 3))])
            >>> [image.shape for image in model.reconstruct_batch(batch)]
            [(8, 12), (4, 4, 3)]
        """
        return reconstruction.Reconstructor(self).reconstruct_batch(batch, **options)

    def linear_estimate(self, measurements: Measurements | Any, **options: Any) -> Array:
        """Like `reconstruct`, with no network: the baseline that a decoder has to exceed."""
        reconstructor = reconstruction.Reconstructor(self, is_linear=True)
        return reconstructor.reconstruct(measurements, **options)

    def run_decoder(self, values: Array) -> Array:
        """Run `decode` on an array, compiled for each shape and again after a layer changes."""
        return self._compilation_cache.run("decode", self.decode, values)

    def get_inference_config(self) -> InferenceConfig:
        """Return the settings that `run_decoder` applies. By default, layers run as built."""
        return InferenceConfig()

    def autoencode(self, images: Tensor, training: bool) -> Tensor:
        _, height, width, _ = ops.shape(images)
        updates_statistics = training and not self.frozen_statistics
        return self.decode(self.sampling(images), updates_statistics)[:, :height, :width]

    def named_weights(self) -> dict[str, keras.Variable]:
        """Return every weight under the name that presets store it by, such as "stage0/bias".

        Raises:
            ValueError: If two weights have the same name.
        """
        return name_weights(self)

    def assign_weights(self, arrays: Mapping[str, Array]) -> None:
        """Set every weight from `arrays`, keyed by the names of `named_weights`.

        Raises:
            ValueError: If an array is missing, unexpected or of another shape. No weight changes.
        """
        assign_by_name(self, arrays)

    def expand_weights(self, arrays: dict[str, Array]) -> dict[str, Array]:
        """Pad a narrower model's weights to this one's shapes, preserving its function."""
        return arrays

    def copy(self, **changes: Any) -> Self:
        """Return a model with these weights and some constructor arguments changed.

        Args:
            **changes: Constructor arguments. A greater `depth`, or an unrolled model's greater
                `width`, adds zero-initialized parts, so the outputs stay the same.

        Raises:
            ValueError: If `changes` would drop or reshape weights, or `get_config` omits part of
                a subclassed or patched model.

        Example:
            >>> cskeras.Unrolled(width=4, depth=1).copy(depth=2).depth
            2
        """
        serialization.check_config(self, type(self), self.get_config())
        try:
            return build_model(type(self), self.get_config(), read_weights(self), changes, "expand")
        except ValueError as error:
            raise ValueError(f"Can't change the model's {', '.join(changes)}: {error}") from None

    def save(self, *args: Any, **kwargs: Any) -> Any:
        """Save as in Keras.

        Raises:
            ValueError: If the file would load as a model with other outputs.
        """
        serialization.check_keras_round_trip(self)
        return super().save(*args, **kwargs)

    def on_build_end(self) -> None:
        if self._initial_snapshot is None and _is_built_in(type(self)):
            self._initial_snapshot = LayerSnapshot([self])

    def is_customized(self) -> bool:
        """Return whether this is a user's subclass, or was patched after it was built."""
        return self._initial_snapshot is None or not self._initial_snapshot.is_current()

    def get_config(self) -> Config:
        return {
            "name": self.name,
            "dtype": self.dtype_policy.name,
            "frozen_statistics": self.frozen_statistics,
        } | ({} if self.trainable else {"trainable": False})

    @classmethod
    def from_config(cls, config: Config, custom_objects: Config | None = None) -> Self:
        try:
            model = cls(**{key: value for key, value in config.items() if key != "trainable"})
        except TypeError as error:
            raise ValueError(f"Can't build a {cls.__name__} from {config}: {error}") from error
        if not config.get("trainable", True):
            model.trainable = False  # unlike the constructor's argument, this reaches sublayers
        return model

    def get_build_config(self) -> None:
        """Return None, because the constructor builds: no weight depends on the image size."""


def _is_built_in(model_class: type) -> bool:
    return model_class.__module__.startswith("cskeras.")
