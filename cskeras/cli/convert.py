"""`cskeras measure` and `cskeras reconstruct`."""

import argparse
from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache
from itertools import groupby
from pathlib import Path
from typing import NamedTuple, get_args

from cskeras.calibration.frames import Differential
from cskeras.calibration.pattern_source import PatternSource
from cskeras.calibration.sensor import CalibrationOptions
from cskeras.cli import batch, common, patterns
from cskeras.io import array_files, array_layouts, image_files, result_files, text_tables
from cskeras.models import CSModel
from cskeras.models.reconstruction import Reconstructor, format_calibration
from cskeras.sampling import Measurements, measurements
from cskeras.types import Array
from cskeras.zoo import model_files

type ModelLoader = Callable[[str, float | None, PatternSource | None], CSModel]

RAW_OPTIONS = ("gain", "offset", "drift", "size", "differential", "phase_steps", "stack_axis")


class _Result(NamedTuple):
    """An image or a stack of them, the `bits` to write it with, and the `summary` to print."""

    pixels: Array
    bits: int
    is_stack: bool
    summary: str


def register(commands: common.Commands) -> None:
    parser = common.add_command(commands, "measure", measure)
    parser.add_argument(
        "inputs", nargs="+", type=Path, metavar="IMAGE", help="files or directories"
    )
    common.add_output_options(parser, "an .npz file, or a directory", required=True)
    common.add_model_option(parser)
    parser.add_argument(
        "--photons", type=float, help="add Poisson noise, for this count from a white pixel"
    )
    parser.add_argument("--noise", type=float, default=0, help="add noise of this deviation")
    parser.add_argument("--quantise", type=int, metavar="BITS", help="round the values to this")
    parser.add_argument("--seed", type=int, help="makes the noise repeatable")

    parser = common.add_command(commands, "reconstruct", reconstruct)
    parser.add_argument("inputs", nargs="+", type=Path, metavar="FILE", help="files or directories")
    common.add_output_options(parser, "an image, .npy or .mat file, or a directory", required=True)
    common.add_model_option(parser, "the one that the file names")
    parser.add_argument(
        "--bits",
        type=int,
        choices=(8, 16, 32),
        help="depth (that of the original); 32 is an unclipped float TIFF",
    )
    parser.add_argument(
        "--format", choices=("png", "tif", "npy", "mat"), help="of the files in a directory (png)"
    )
    parser.add_argument(
        "--noise", type=float, help="each value's standard deviation, for unrolled-any (estimated)"
    )
    common.add_stride_option(parser)
    raw = parser.add_argument_group("raw measurements, which are gain·drift·Φx + offset")
    raw.add_argument("--gain", type=_parse_number_or_text, help="a number, auto or auto-negative")
    raw.add_argument(
        "--offset", type=_parse_number_or_text, help="a number, auto, or a file of dark values"
    )
    raw.add_argument(
        "--drift", choices=("auto", "none"), help="of the source (from the sums of pairs, if any)"
    )
    raw.add_argument(
        "--differential",
        choices=get_args(Differential),
        help="subtract pairs of frames: + − + −, or all + and then all −",
    )
    raw.add_argument(
        "--phase-steps", type=int, metavar="N", help="each frequency has frames cos(θ + 2πk/N)"
    )
    raw.add_argument("--stack-axis", type=int, metavar="AXIS", help="indexes bands or video frames")
    raw.add_argument("--readings-name", metavar="NAME", help="their variable, if there are several")
    raw.add_argument("--column", metavar="NAME_OR_INDEX", help="of a text file, counting from 0")
    raw.add_argument(
        "--no-check",
        dest="check",
        action="store_false",
        help="decode them even if they don't fit the patterns",
    )
    common.add_size_option(raw, "the image's, if not that of the whole blocks")


def measure(arguments: argparse.Namespace) -> int:
    """Take compressive measurements of images."""
    jobs = batch.plan_jobs(
        arguments, image_files.INPUT_SUFFIXES, measurements.SUFFIXES, "measurements"
    )
    if not jobs:
        return 0
    model = common.load_model_from_arguments(arguments)

    def read(source: Path) -> Measurements:
        options = arguments.noise, arguments.quantise, arguments.seed, arguments.photons
        return model.measure(source, *options)

    def write(target: Path, measured: Measurements) -> None:
        measured.save(target)
        common.print_message(
            f"{target}: {measured.values.size:,} measurements, ratio {measured.ratio:.2%}"
        )

    return batch.run_jobs(
        arguments, jobs, "Measuring", read, lambda jobs: [job.content for job in jobs], write
    )


def reconstruct(arguments: argparse.Namespace) -> int:
    """Reconstruct images from measurement files, or from a sensor's raw measurements."""

    @lru_cache(maxsize=4)
    def load_model(name: str, ratio: float | None, source: PatternSource | None) -> CSModel:
        return model_files.load_model(name, ratio, source.load_sampling(ratio) if source else None)

    def read(source: Path) -> Measurements | None:
        is_raw = accepts_raw and not Measurements.is_stored_in(source)
        return None if is_raw else _read_stored(source, arguments)

    def convert(jobs: list[batch.Job]) -> list[_Result]:
        if any(job.content is None for job in jobs):
            return [_convert_raw(job.source, arguments, load_model) for job in jobs]
        return _convert_stored(jobs, arguments, load_model)

    def write(target: Path, result: _Result) -> None:
        result_files.write_result(target, result.pixels, result.bits, result.is_stack)
        common.print_message(f"{target}: {result.summary}")

    accepts_raw = arguments.patterns or arguments.model
    content, suffixes = result_files.FORMATS[arguments.bits]
    if arguments.format:
        if f".{arguments.format}" not in suffixes:
            raise ValueError(f"--format {arguments.format} can't store --bits {arguments.bits}.")
        content, suffixes = f"--format {arguments.format}", (f".{arguments.format}",)
    input_suffixes = _select_raw_suffixes(arguments) if accepts_raw else (".npz",)
    jobs = batch.plan_jobs(arguments, input_suffixes, suffixes, content)
    return batch.run_jobs(arguments, jobs, "Reconstructing", read, convert, write)


def _select_raw_suffixes(arguments: argparse.Namespace) -> tuple[str, ...]:
    """Return the suffixes to search for. Text files beside array files are taken to be notes."""
    auxiliary = {path.resolve() for path in common.list_auxiliary_inputs(arguments)}
    has_arrays = any(
        path.suffix.lower() in array_files.BINARY_SUFFIXES and path.resolve() not in auxiliary
        for directory in arguments.inputs
        for path in directory.rglob("*")
    )
    if arguments.column is not None:
        return text_tables.SUFFIXES
    return array_files.BINARY_SUFFIXES if has_arrays else array_files.SUFFIXES


def _read_stored(source: Path, arguments: argparse.Namespace) -> Measurements:
    if source.suffix.lower() in array_files.SUFFIXES and not Measurements.is_stored_in(source):
        array_files.read_array(source, arguments.readings_name, "--readings-name")
        raise ValueError(
            "These are raw measurements: give what took them with --patterns or --model."
        )
    measured = Measurements.load(source)
    if given := [name for name in RAW_OPTIONS if getattr(arguments, name) is not None]:
        raise ValueError(
            f"--{given[0].replace('_', '-')} is for raw measurements; cskeras' own measurements "
            "are never rescaled."
        )
    return measured


def _convert_stored(
    jobs: list[batch.Job], arguments: argparse.Namespace, load_model: ModelLoader
) -> list[_Result]:
    results = []
    for model, group in groupby(
        jobs, lambda job: _select_model(job.content, arguments, load_model)
    ):
        group_jobs = list(group)
        depths = [arguments.bits or job.content.bits for job in group_jobs]
        for job, bits in zip(group_jobs, depths, strict=True):
            result_files.check_format(job.target, bits, job.content.image_shape)
        options = common.get_decoder_options(model, stride=arguments.stride, noise=arguments.noise)
        images = model.reconstruct_batch([job.content for job in group_jobs], clip=False, **options)
        for image, bits in zip(images, depths, strict=True):
            summary = f"{image.shape[1]}×{image.shape[0]}, by {model.preset}"
            results.append(_Result(image, bits, False, summary))
    return results


def _select_model(
    measured: Measurements, arguments: argparse.Namespace, load_model: ModelLoader
) -> CSModel:
    name, ratio = arguments.model, measured.nominal_ratio
    if pattern_source := patterns.parse_source(arguments):
        name = name or common.ANY_PRESET
        pattern_source = replace(pattern_source, pattern_counts=measured.values.shape[-1:])
    else:
        # A file may name a preset, which is plain data; any other kind of model needs --model.
        if not name and (not (name := measured.preset) or model_files.is_model_file(name)):
            raise ValueError("It doesn't name a preset; give the model that took it with --model.")
        if arguments.ratio is None and not model_files.supports_any_ratio(name):
            ratio = None
    return load_model(name, ratio, pattern_source)


def _convert_raw(source: Path, arguments: argparse.Namespace, load_model: ModelLoader) -> _Result:
    is_stack, size = arguments.stack_axis is not None, arguments.size and (*arguments.size,)

    def read_values(path: Path, name: str | None, option: str) -> Array:
        return array_files.read_signal(path, name, option, arguments.column, is_stack)

    raw, offset = read_values(source, arguments.readings_name, "--readings-name"), arguments.offset
    if arguments.column is not None and source.suffix.lower() not in text_tables.SUFFIXES:
        raise ValueError("--column is for text files; an array file takes --readings-name.")
    if isinstance(offset, str) and offset != "auto":
        offset = read_values(Path(offset), None, "a file of its own")
    calibration_options = CalibrationOptions(
        arguments.gain,
        offset,
        arguments.drift,
        size,
        arguments.differential,
        arguments.phase_steps,
        arguments.stack_axis,
        arguments.check,
        arguments.order or array_layouts.get_default_order(source),
    )
    if pattern_source := patterns.parse_source(arguments):
        first = array_layouts.move_stack_axis(raw, arguments.stack_axis)[0]
        pattern_source = replace(pattern_source, grouping=calibration_options.grouping)
        pattern_source = pattern_source.fit_measurements(first, size, arguments.ratio is not None)
    model = load_model(arguments.model or common.ANY_PRESET, arguments.ratio, pattern_source)
    options = common.get_decoder_options(model, stride=arguments.stride, noise=arguments.noise)
    reconstructor = Reconstructor(model)
    result, calibration = reconstructor.reconstruct_raw(raw, calibration_options, **options)
    calibration = reconstructor.estimate_noises(calibration, calibration_options)

    height, width, *_ = calibration.image_shape
    used = ", ".join(f"{name} {value}" for name, value in format_calibration(calibration).items())
    count = f"{len(result):,} images of " * is_stack
    summary = f"{count}{width}×{height}, by {model.preset}, with {used}"
    return _Result(result, arguments.bits or 8, is_stack, summary)


def _parse_number_or_text(text: str) -> float | str:
    try:
        return float(text)
    except ValueError:
        return text
