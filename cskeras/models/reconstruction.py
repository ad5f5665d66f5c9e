"""The steps around a model's sampling and decoder: calibration, color channels and batching."""

import math
import os
import warnings
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, fields, replace
from itertools import batched
from typing import TYPE_CHECKING, Any

import numpy as np

from cskeras import hardware, images
from cskeras.backend.cpu import warm_up_allocator
from cskeras.calibration import gain, simulation
from cskeras.calibration.sensor import AUTO_GAINS, Calibration, CalibrationOptions, calibrate
from cskeras.estimation.linear import compute_linear_estimate, estimate_noise, impute_measurements
from cskeras.sampling import Measurements
from cskeras.sampling.grid import check_noise
from cskeras.types import Array, Config, Size

if TYPE_CHECKING:
    from cskeras.models.base import CSModel

CALIBRATION_OPTIONS = tuple(field.name for field in fields(CalibrationOptions))
MAX_GAIN_UPDATES = 2
MAX_VALUE = 1e15  # its square must fit in float32


def measure_images(
    model: "CSModel",
    inputs: Iterable[Any],
    noise: float,
    quantise: int | None,
    seed: int | None,
    photons: float | None,
) -> list[Measurements]:
    """Measure each image, with independent noise from one generator."""
    sampling, rng = model.sampling, np.random.default_rng(seed)
    origin = sampling.compute_fingerprint(), model.preset, sampling.ratio

    def measure_plane(plane: Array) -> Array:
        if photons is None:
            return sampling.measure(plane)
        return simulation.measure_photon_counts(sampling, plane, photons, rng)

    def measure_image(image: Any) -> Measurements:
        pixels = images.checked(image)
        from_file = isinstance(image, str | os.PathLike)
        bits = 16 if pixels.dtype.name == "uint16" or (from_file and pixels.itemsize > 1) else 8
        channels = np.atleast_3d(images.as_float(pixels))
        size, by_channel = sampling.get_layout(channels.shape)
        if by_channel:
            values = np.stack([measure_plane(plane) for plane in np.split(channels, 3, axis=2)])
        else:
            values = measure_plane(np.broadcast_to(channels, size))
        values = simulation.simulate_readout(values, noise, quantise, rng)
        return Measurements(values, pixels.shape, *origin, bits)

    return list(map(measure_image, inputs))


@dataclass(frozen=True)
class Reconstructor:
    """Converts measurements to images with a model's network, or with the linear estimate."""

    model: "CSModel"
    is_linear: bool = False

    @property
    def decoder_options(self) -> tuple[str, ...]:
        """The names of the options that the decoder accepts."""
        if self.is_linear:
            return self.model.sampling.linear_estimate_options
        return self.model.reconstruct_options

    def reconstruct(self, measurements: Any, clip: bool = True, **options: Any) -> Array:
        """Implement `CSModel.reconstruct`."""
        self._check_options(options, CALIBRATION_OPTIONS)
        given = {name: options.pop(name) for name in CALIBRATION_OPTIONS if name in options}
        if isinstance(measurements, Measurements):
            if names := [name for name in given.keys() - {"check"} if given[name] is not None]:
                raise ValueError(
                    f"{min(names)} is for raw measurements; Measurements are never rescaled."
                )
            return self.reconstruct_batch([measurements], clip, **options)[0]
        calibration_options = CalibrationOptions(**given)
        result, calibration = self.reconstruct_raw(measurements, calibration_options, **options)
        for name, value in format_calibration(calibration).items():
            if isinstance(option := given.get(name), str) and option.startswith("auto"):
                warnings.warn(f'{name}="{option}" chose {name}={value}.', stacklevel=3)
        return result.clip(0, 1, out=result) if clip else result

    def reconstruct_batch(
        self, batch: Iterable[Measurements], clip: bool = True, **options: Any
    ) -> list[Array]:
        """Implement `CSModel.reconstruct_batch`."""
        self._check_options(options)
        batch, fingerprint = list(batch), self.model.sampling.compute_fingerprint()
        for measurements in batch:
            self._check_measurements(measurements, fingerprint)
        results = self._decode([(item.values, item.image_shape) for item in batch], options)
        return [result.clip(0, 1, out=result) if clip else result for result in results]

    def reconstruct_raw(
        self, raw: Any, calibration_options: CalibrationOptions, **options: Any
    ) -> tuple[Array, Calibration]:
        """Return the unclipped image or stack, and the calibration that was used."""
        calibration = calibrate(self.model.sampling, raw, calibration_options)
        if "noise" not in self.decoder_options:
            calibration = replace(calibration, noises=None)
        elif options.get("noise") is not None:
            check_noise(options["noise"])
            noises = np.full(len(calibration.values), options["noise"])
            calibration = replace(calibration, noises=noises)
        noise_gain = calibration_options.grouping.noise_gain
        stack = self._decode_stack(calibration, noise_gain, options)
        # The linear estimate blurs a small source, so the network's peak can be much higher.
        for _ in range(MAX_GAIN_UPDATES * (calibration_options.gain in AUTO_GAINS)):
            if gain.is_saturated(stack):
                factor = stack.max() / gain.AUTO_HIGHLIGHT
                calibration = replace(calibration, gain=gain.round_gain(calibration.gain * factor))
                stack = self._decode_stack(calibration, noise_gain, options)
        return stack[0] if calibration_options.stack_axis is None else stack, calibration

    def estimate_noises(self, calibration: Calibration, options: CalibrationOptions) -> Calibration:
        """Return `calibration` with the noise that the decoder estimates, if it has none."""
        if calibration.noises is not None or "noise" not in self.decoder_options:
            return calibration
        planes = calibration.values.reshape(-1, *calibration.values.shape[-3:]) / calibration.gain
        noises = [estimate_noise(self.model.sampling, plane.astype("float32")) for plane in planes]
        scale = abs(calibration.gain) / options.grouping.noise_gain
        return replace(calibration, noises=scale * np.array(noises))

    def _decode_stack(self, calibration: Calibration, noise_gain: float, options: Config) -> Array:
        if (peak := np.nanmax(abs(calibration.values)) / abs(calibration.gain)) > MAX_VALUE:
            raise ValueError(f"gain={calibration.gain:g} is too small: it gives Φx = {peak:.3g}.")
        values = (calibration.values / calibration.gain).astype("float32")
        items = [(item, calibration.image_shape) for item in values]
        if (noises := calibration.noises) is None:
            return np.stack(self._decode(items, options))
        # A batch has one noise level, so images are grouped by half octaves of it.
        levels = np.floor(2 * np.log2((noises.max() + 1e-30) / (noises + 1e-30)))
        stack = np.empty((len(values), *calibration.image_shape), "float32")
        for indices in (np.flatnonzero(levels == level) for level in np.unique(levels)):
            noise = float(noises[indices].mean()) * noise_gain / abs(calibration.gain)
            stack[indices] = self._decode([items[i] for i in indices], options | {"noise": noise})
        return stack

    def _decode(self, items: Sequence[tuple[Array, Size]], options: Config) -> list[Array]:
        """Decode (values, image shape) pairs, with the planes of equal size in batches."""
        warm_up_allocator()
        sampling = self.model.sampling
        planes_by_size: dict[Size, list[tuple[int, Array]]] = defaultdict(list)
        for index, (values, shape) in enumerate(items):
            size, by_channel = sampling.get_layout(shape)
            planes_by_size[size] += [(index, y) for y in (values if by_channel else [values])]
        outputs: list[list[Array]] = [[] for _ in items]
        for size, planes in planes_by_size.items():
            batch_size = max(1, hardware.get_batch_pixel_count() // (size[0] * size[1]))
            for batch in batched(planes, batch_size, strict=False):
                decoded = self._decode_planes([values for _, values in batch], size, options)
                for (index, _), plane in zip(batch, decoded, strict=True):
                    outputs[index].append(plane)
        return [_merge_planes(outputs.pop(0), shape) for _, shape in items]

    def _decode_planes(self, planes: list[Array], size: Size, options: Config) -> Iterable[Array]:
        model = self.model
        if self.is_linear:
            return [compute_linear_estimate(model.sampling, y, size, **options) for y in planes]
        if not model.supports_missing_measurements:
            planes = [impute_measurements(model.sampling, values) for values in planes]
        batch = planes[0][None] if len(planes) == 1 else np.stack(planes)  # one needs no copy
        return model.dispatch_restore(batch, size, **options)

    def _check_options(self, options: Config, extra_names: Sequence[str] = ()) -> None:
        accepted = (*self.decoder_options, *extra_names, "clip")
        if unknown := options.keys() - accepted:
            method_name = "linear_estimate" if self.is_linear else "reconstruct"
            raise ValueError(
                f"{type(self.model).__name__}.{method_name} has no option {min(unknown)!r}; "
                f"its options are {', '.join(accepted)}."
            )
        if options.get("noise") is not None:
            check_noise(options["noise"])

    def _check_measurements(self, measurements: Measurements, fingerprint: str) -> None:
        model = self.model
        if not isinstance(measurements, Measurements):
            raise ValueError(
                f"A batch must contain Measurements; got {type(measurements).__name__}. For raw "
                "measurements, use reconstruct(raw, stack_axis=0)."
            )
        if measurements.fingerprint != fingerprint:
            hint = " Give it those, with sampling= or --patterns." * model.supports_any_patterns
            raise ValueError(
                f"These measurements were taken by {measurements.preset or 'another model'} at "
                f"ratio {measurements.nominal_ratio}, with a different sampling from that of "
                f"{model.preset or 'this model'} at ratio {model.sampling.ratio}. Only a model "
                f"with the same patterns can reconstruct them.{hint}"
            )
        model.sampling.check_values(measurements.values, measurements.image_shape)


def format_calibration(calibration: Calibration) -> dict[str, str]:
    """Return the gain, offset, drift and noise as text; values that vary become a range."""

    def format_range(values: Array) -> str:
        return " to ".join(dict.fromkeys(f"{v:.4g}" for v in (values.min(), values.max())))

    return {
        "gain": f"{calibration.gain:g}",
        "offset": format_range(calibration.offsets),
        "drift": f"{calibration.drift:.1%}",
    } | ({} if calibration.noises is None else {"noise": format_range(calibration.noises)})


def _merge_planes(planes: list[Array], shape: Size) -> Array:
    image = planes[0] if len(planes) == 1 else np.dstack(planes)
    if math.prod(shape) < image.size:  # a color model's result for a gray image
        image = image.mean(axis=2)
    if not np.isfinite(image).all():
        raise ValueError("The result is not finite: the measurements or weights are too large.")
    return image.reshape(shape)
