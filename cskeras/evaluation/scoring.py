"""Scoring one model on sets of images."""

import math
import time
import warnings
import zlib
from collections.abc import Callable, Iterator, Sequence
from itertools import product
from pathlib import Path
from typing import Any, Literal, NamedTuple, Protocol, get_args

import numpy as np
from rich.console import Console
from rich.progress import track
from skimage.color import rgb2ycbcr

from cskeras import hardware, images, metrics
from cskeras.data import Cropping
from cskeras.data.intensity import describe_low_range, expand_bit_depth
from cskeras.evaluation.image_sets import list_images
from cskeras.evaluation.report import Report, Score
from cskeras.evaluation.sliding import reconstruct_with_remeasurement
from cskeras.io.prefetch import prefetch_batches
from cskeras.models import CSformer, CSModel
from cskeras.types import Array, Config

ColorConvention = Literal["rgb", "luma-16-235", "luma-0-255"]
TestProtocol = Literal["once", "csformer-paper"]


class Codec(Protocol):
    """What `evaluate` needs. `measure` returns an array, or an object with `values`."""

    def measure(self, image: Array, /) -> Any: ...

    def reconstruct(self, measurements: Any, /) -> Array: ...


class _Sample(NamedTuple):
    """A ground-truth `image`, and the `sensor` options to measure it with."""

    set_label: str
    name: str
    image: Array
    sensor: Config


def evaluate(
    model: Codec,
    test_images: Any,
    *,
    colour: ColorConvention | None = None,
    protocol: TestProtocol = "once",
    crop: int | None = None,
    noise: float | Sequence[float] = 0,
    quantise: int | Sequence[int | None] | None = None,
    bit_depth: int | None = None,
    progress: bool = False,
    callback: Callable[[Score, Array, Array], object] | None = None,
    **options: Any,
) -> Report:
    """Measure and reconstruct each image, and score the result.

    A file that can't be read is listed in `Report.failures`, with a warning, and the rest are
    scored. If none can be read, that is an error.

    Args:
        model: A `CSModel`, or any object with `measure` and `reconstruct`.
        test_images: A directory, file or image; a list of them; or a mapping from the names of sets
            to any of those. Each directory is a set, unless a mapping names it. "Set11",
            "BSD68", "Urban100", "Set5" and "Set14" are downloaded if no such path exists.
        colour: What is measured and scored of a color image. By default "rgb" for a color
            model, else "luma-16-235", as in the CSformer paper. "luma-0-255", which most other
            papers use, scores about 1.3 dB lower. Gray images are taken as they are.
        protocol: "once" takes each measurement once. "csformer-paper" measures again every 8
            pixels, at nearly four times the ratio.
        crop: Score only the central square of this side, upscaling a smaller image first.
        noise: Add noise of this standard deviation to the measurements, the same in every run.
            The decoder is not given the level. With several, each set is scored at each.
        quantise: Round the measurements to this many bits; likewise one or several.
        bit_depth: The significant bits of uint16 images, whose white is 2**bit_depth - 1. By
            default, the smallest of 8, 10, 12, 14 and 16 that holds each image's values.
        progress: Show a progress bar.
        callback: Called with each image's score, ground truth and reconstruction.
        **options: Passed to `reconstruct`, such as CSformer's `stride`.

    Returns:
        The scores. Each of `Report.notes` is also issued as a warning.

    Raises:
        ValueError: If an option is invalid, or no image can be read.
        ConnectionError: If a benchmark set can't be downloaded.

    Example:
        >>> image = np.tile(np.arange(0, 256, 8, dtype="uint8"), (32, 1))
        >>> evaluate(cskeras.SDA(0.25, patch_size=4, channels=1), image).ratio
        0.25
    """
    colour = colour or get_default_color(model)
    for name, value, kind in (
        ("colour", colour, ColorConvention),
        ("protocol", protocol, TestProtocol),
    ):
        if value not in get_args(kind):
            raise ValueError(f"`{name}` must be one of {get_args(kind)}; got {value!r}.")
    if bit_depth is not None and bit_depth not in range(1, 17):
        raise ValueError(f"`bit_depth` must be from 1 to 16; got {bit_depth!r}.")
    sensor_options = list(_list_sensor_options(noise, quantise))
    has_no_options = colour != "rgb" and not options and sensor_options == [{}]
    if protocol != "once" and not (isinstance(model, CSformer) and has_no_options):
        raise ValueError(
            "protocol='csformer-paper' needs a CSformer, luma, and no noise or options; got "
            f"{type(model).__name__}, {colour} and {sensor_options[-1] | options}."
        )

    scores, failures = [], []
    sources, notes = list_images(test_images)

    def load_samples() -> Iterator[_Sample]:
        for set_name, name, source in sources:
            try:
                image, depth_note = expand_bit_depth(images.checked(source), bit_depth)
                original = _convert_image(image, colour, crop)
            except (OSError, ValueError) as error:
                if len(sources) == 1 or not isinstance(source, Path):
                    raise
                failures.append(str(error) if str(source) in str(error) else f"{source}: {error}")
                continue
            image_notes = filter(None, (depth_note, describe_low_range(image)))
            notes.extend(f"{name} in {set_name}: {note}" for note in image_notes)
            for sensor in sensor_options:
                label = ", ".join([set_name, *(f"{k} {value:g}" for k, value in sensor.items())])
                yield _Sample(label, name, original, sensor)

    results = _score_samples(model, load_samples(), protocol, options)
    console = Console(stderr=True)
    total = len(sources) * len(sensor_options)
    for score, original, restored in track(
        results, "Scoring", total, disable=not progress, transient=True, console=console
    ):
        scores.append(score)
        if callback is not None:
            callback(score, original, restored)

    if not scores:
        raise ValueError("\n".join(["There are no images to score.", *failures]))
    if failures:
        warnings.warn("\n".join(["Excluded from the scores:", *failures]), stacklevel=2)
    notes += [
        f"{score.name} in {score.set}: reconstructed exactly; means exclude its infinite PSNR."
        for score in scores
        if score.psnr == math.inf
    ]
    if notes:
        warnings.warn("\n".join(["Notes on the scores:", *notes]), stacklevel=2)
    label = getattr(model, "preset", None) or type(model).__name__
    settings = {"crop": crop, **({"bit_depth": bit_depth} if bit_depth else {}), **options}
    return Report(label, colour, protocol, settings, scores, failures, notes)


def get_default_color(model: Codec) -> ColorConvention:
    """Return "rgb" for a model whose patterns are in color, otherwise "luma-16-235"."""
    channels = getattr(getattr(model, "sampling", None), "channels", 1)
    return "rgb" if channels == 3 else "luma-16-235"


def _score_samples(
    model: Codec, samples: Iterator[_Sample], protocol: TestProtocol, options: Config
) -> Iterator[tuple[Score, Array, Array]]:
    """Yield each sample's score, image and reconstruction. A batch shares its time by size."""
    is_batched = getattr(model.reconstruct, "__func__", None) is CSModel.reconstruct
    max_size = hardware.get_batch_pixel_count() if is_batched else 0
    for batch in prefetch_batches(samples, lambda sample: sample.image.size, max_size):
        start_time = time.perf_counter()
        if isinstance(model, CSformer) and protocol == "csformer-paper":
            results = [reconstruct_with_remeasurement(model, sample.image) for sample in batch]
        else:
            results = _measure_and_reconstruct(model, batch, options)
        seconds_per_value = (time.perf_counter() - start_time) / sum(s.image.size for s in batch)
        for (label, name, image, _), (restored, ratio) in zip(batch, results, strict=True):
            quality = metrics.psnr(image, restored), metrics.ssim(image, restored)
            score = Score(label, name, *quality, ratio, seconds_per_value * image.size)
            yield score, image, restored


def _measure_and_reconstruct(
    model: Any, batch: list[_Sample], options: Config
) -> list[tuple[Array, float]]:
    """Return the reconstruction and the true ratio of each sample."""
    measured, ratios = [], []
    for _, _, image, sensor in batch:
        seed = {"seed": zlib.crc32(image.tobytes())} if sensor else {}
        measured.append(model.measure(image.copy(), **sensor, **seed))
        ratios.append(np.size(getattr(measured[-1], "values", measured[-1])) / image.size)
    if len(batch) == 1:
        return [(model.reconstruct(measured[0], **options), ratios[0])]
    return list(zip(model.reconstruct_batch(measured, **options), ratios, strict=True))


def _list_sensor_options(noise: Any, quantise: Any) -> Iterator[Config]:
    """Yield the arguments of `measure` for each combination of a noise level and a bit count."""
    for level, bits in product(np.atleast_1d(noise).tolist(), np.atleast_1d(quantise).tolist()):
        yield ({"noise": level} if level else {}) | ({} if bits is None else {"quantise": bits})


def _convert_image(image: Array, colour: ColorConvention, crop: int | None) -> Array:
    """Return the ground truth: float32 (H, W) or (H, W, 3), quantized to 8 bits."""
    is_color = image.shape[2:] == (3,)
    if crop is not None:
        image = Cropping(crop, is_color, "none")(image)
    if not is_color:
        image = image.reshape(image.shape[:2])
    elif colour == "luma-16-235":
        image = np.rint(rgb2ycbcr(images.as_uint8(image))[..., 0]).astype("uint8")
    elif colour == "luma-0-255":
        image = images.compute_luma(image)
    return images.as_float(images.as_uint8(image))
