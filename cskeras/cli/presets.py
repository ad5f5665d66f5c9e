"""`cskeras list`, `cskeras export` and `cskeras patterns`."""

import argparse
from dataclasses import fields
from pathlib import Path

from rich.console import Console
from rich.table import Table

import cskeras
from cskeras import zoo
from cskeras.cli import common, patterns
from cskeras.io import outputs, pattern_files
from cskeras.io.atomic import atomic_write
from cskeras.io.paths import check_directory_name
from cskeras.io.pattern_files import DeviceFormat
from cskeras.sampling import Sampling
from cskeras.zoo.model_files import supports_any_ratio

SAVED_MODEL_CONTENTS = (
    "saved_model.pb",
    "fingerprint.pb",
    "assets",
    "variables",
    "variables/variables.*",
)


def register(commands: common.Commands) -> None:
    common.add_command(commands, "list", list_presets)

    parser = common.add_command(commands, "export", export)
    common.add_model_option(parser)
    common.add_output_options(parser, "an .onnx file, or a SavedModel directory", required=True)
    common.add_size_option(parser, "(256 256)", (256, 256))

    parser = common.add_command(commands, "patterns", save_patterns)
    common.add_model_option(parser)
    common.add_output_options(parser, "an .npy file, or a directory for images", required=True)
    common.add_size_option(parser, "the image's, for patterns that cover all of it")
    device = parser.add_argument_group("frames for a device")
    device.add_argument(
        "--device-size",
        type=int,
        nargs=2,
        metavar=("HEIGHT", "WIDTH"),
        help="enlarge each pattern by an integer factor, and center it in a frame of this size",
    )
    device.add_argument(
        "--format", choices=pattern_files.FORMATS, default="png", help="bmp is 1-bit (%(default)s)"
    )
    device.add_argument("--dither", action="store_true", help="convert gray levels to 1 bit")
    device.add_argument(
        "--numbered", action="store_true", help="number the files in display order, without signs"
    )


def list_presets(arguments: argparse.Namespace) -> None:
    """Show the presets that ship with cskeras."""
    table = Table("Preset", "Ratio", "Weights", "PSNR")
    for name in zoo.names():
        preset = zoo.describe(f"shipped:{name}")
        ratio = "any" if supports_any_ratio(f"shipped:{name}") else f"{preset.config['ratio']:.0%}"
        tests = sorted(preset.scores, key=lambda test: not test.endswith("at 10%"))
        headline = [f"{preset.scores[test]['psnr']:.2f} dB on {test}" for test in tests[:1]]
        table.add_row(name, ratio, f"{preset.parameters / 1e6:.2f} M", *headline)
    Console().print(table)


def export(arguments: argparse.Namespace) -> None:
    """Write a model's decoder as ONNX or as a TensorFlow SavedModel."""
    output = Path(arguments.output)
    is_directory = output.suffix.lower() != ".onnx"
    if is_directory:
        check_directory_name(arguments.output, "an .onnx file or a SavedModel directory")
    if not common.select_outputs(arguments, [output], is_directory=is_directory):
        return
    outputs.check_directory_contents(output, SAVED_MODEL_CONTENTS)
    model, (height, width) = common.load_model_from_arguments(arguments), arguments.size
    with atomic_write(output) as temporary:  # `export` itself replaces no directory
        cskeras.export(model, f"{temporary}{'/' * is_directory}", (height, width))
    shape = ", ".join(map(str, model.sampling.get_values_shape((height, width))))
    channels = model.sampling.channels or 1
    common.print_message(f"{arguments.output}: (N, {shape}) -> (N, {height}, {width}, {channels})")


def save_patterns(arguments: argparse.Namespace) -> None:
    """Write a model's patterns as an array, or as images for a device."""
    output = Path(arguments.output)
    is_directory = not pattern_files.is_array_path(arguments.output)
    if not common.select_outputs(arguments, [output], is_directory=is_directory):
        return
    outputs.check_directory_contents(output, pattern_files.DIRECTORY_CONTENTS)
    sampling: Sampling | None = patterns.load_sampling(arguments, arguments.ratio)
    if sampling is None:
        sampling = common.load_model_from_arguments(arguments).sampling
    size = arguments.size and (*arguments.size,)
    device = {field.name: getattr(arguments, field.name) for field in fields(DeviceFormat)}
    with atomic_write(output) as temporary:  # `save_patterns` itself replaces no directory
        count = cskeras.save_patterns(sampling, f"{temporary}{'/' * is_directory}", size, **device)
    common.print_message(f"{arguments.output}: {count:,} patterns")
