"""Options and output that the commands share."""

import argparse
import sys
from collections.abc import Callable, Collection, Iterable
from pathlib import Path
from typing import Any

from cskeras.calibration.pattern_source import FAMILIES
from cskeras.cli import patterns
from cskeras.io import outputs
from cskeras.io.text import escape_control_characters
from cskeras.models import ARCHITECTURES, CSModel
from cskeras.types import Config, Size
from cskeras.zoo.model_files import load_model

type Commands = Any  # argparse keeps the class of `add_subparsers` private

DEFAULT_PRESET, ANY_PRESET = "csformer-r10", "unrolled-any"
MODEL_HELP = "a preset's name or directory, a .keras file, or the CSformer authors' .pth file"
USER_ERRORS = (ValueError, OSError, ImportError, FloatingPointError, MemoryError)


def add_command(
    commands: Commands, name: str, run: Callable[[argparse.Namespace], int | None]
) -> argparse.ArgumentParser:
    """Add a subcommand whose help is the docstring of `run`."""
    parser = commands.add_parser(name, help=run.__doc__, description=run.__doc__)
    parser.set_defaults(run=run)
    return parser


def add_model_option(parser: argparse.ArgumentParser, default: str = DEFAULT_PRESET) -> None:
    parser.set_defaults(default_model=default)
    parser.add_argument("--model", help=f"{MODEL_HELP} ({default}; {ANY_PRESET} with --patterns)")
    parser.add_argument(
        "--ratio", type=float, help="such as 0.07, for a preset that supports any ratio"
    )
    patterns.add_options(parser)


def add_output_options(parser: argparse.ArgumentParser, description: str, **options: Any) -> None:
    """Add `--output`, with these `add_argument` options, `--overwrite` and `--skip-existing`."""
    parser.add_argument("-o", "--output", help=description, **options)
    parser.set_defaults(if_exists="error")
    group = parser.add_mutually_exclusive_group()
    for flag, value, effect in (
        ("--overwrite", "overwrite", "replace outputs that exist"),
        ("--skip-existing", "skip", "keep outputs that exist, and write only the missing ones"),
    ):
        group.add_argument(flag, dest="if_exists", action="store_const", const=value, help=effect)


def add_size_option(parser: Any, description: str, default: Size | None = None) -> None:
    parser.add_argument(
        "--size", type=int, nargs=2, default=default, metavar=("HEIGHT", "WIDTH"), help=description
    )


def add_stride_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--stride",
        type=int,
        choices=(16, 32, 48, 64),
        help="pixels between CSformer's patches; below 64 they overlap, which is better and slower",
    )


def get_decoder_options(model: CSModel, **options: Any) -> Config:
    """Return the options that are not None; raise `ValueError` if `model` doesn't declare one."""
    given = {name: value for name, value in options.items() if value is not None}
    for name in given.keys() - model.reconstruct_options:
        names = [cls.__name__ for cls in ARCHITECTURES.values() if name in cls.reconstruct_options]
        raise ValueError(f"--{name} is for {', '.join(names)}, not for {type(model).__name__}.")
    return given


def load_model_from_arguments(arguments: argparse.Namespace) -> CSModel:
    """Load the model that the options of `add_model_option` name."""
    sampling = patterns.load_sampling(arguments, arguments.ratio)
    default = arguments.default_model if sampling is None else ANY_PRESET
    return load_model(arguments.model or default, arguments.ratio, sampling)


def list_auxiliary_inputs(arguments: argparse.Namespace) -> list[Path]:
    """Return the model, preset, patterns, frequencies and offset files that the options name."""
    paths = []
    for option in ("model", "start", "teacher", "patterns", "frequencies", "offset"):
        name = getattr(arguments, option, None)
        if name and isinstance(name, str) and name not in (*FAMILIES, "auto"):
            paths += [Path(name), *Path(name).glob("*")]
    return paths


def select_outputs(
    arguments: argparse.Namespace,
    paths: Collection[Path],
    inputs: Iterable[Path] = (),
    **options: bool,
) -> list[Path]:
    """Call `outputs.select_outputs` with the command's options, and report what is skipped."""
    all_inputs = [*inputs, *list_auxiliary_inputs(arguments)]
    selected = outputs.select_outputs(paths, all_inputs, arguments.if_exists, **options)
    for path in sorted(set(paths) - set(selected)):
        print_message(f"{path}: skipped, since it exists")
    return selected


def print_message(message: str) -> None:
    print(escape_control_characters(message))


def print_error(problem: object) -> None:
    for line in (str(problem) or type(problem).__name__).splitlines():
        print(f"cskeras: {escape_control_characters(line)}", file=sys.stderr)
