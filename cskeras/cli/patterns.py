"""The options that name a user's own patterns."""

import argparse

from cskeras.calibration.pattern_source import DEFAULT_BLOCK_SIZE, FAMILIES, PatternSource
from cskeras.sampling import GridSampling


def add_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("your own patterns")
    group.add_argument(
        "--patterns",
        metavar="FILE",
        help="an .npy, .npz, .mat or text file, a directory of images, or a built-in family: "
        + ", ".join(FAMILIES),
    )
    group.add_argument(
        "--frequencies",
        metavar="FILE",
        help="rows of (cycles down, cycles across) for fourier, or of sign changes for sequency",
    )
    group.add_argument(
        "--patterns-name", metavar="NAME", help="their variable, if there are several"
    )
    group.add_argument(
        "--block-size",
        type=int,
        help=f"of a built-in family ({DEFAULT_BLOCK_SIZE}), or of a file whose shape is ambiguous",
    )
    order = group.add_mutually_exclusive_group()
    for option, value, meaning in (
        ("--column-major", "F", "blocks were flattened column by column, as in MATLAB"),
        ("--row-major", "C", "row by row, as in NumPy; assumed except in a .mat file"),
    ):
        order.add_argument(option, dest="order", action="store_const", const=value, help=meaning)


def parse_source(arguments: argparse.Namespace) -> PatternSource | None:
    """Return the patterns that the options of `add_options` describe, if any."""
    if arguments.patterns is None:
        if arguments.block_size is not None or arguments.frequencies:
            raise ValueError("--block-size and --frequencies require --patterns.")
        return None
    source = PatternSource(
        arguments.patterns,
        arguments.patterns_name,
        arguments.block_size,
        arguments.order,
        arguments.frequencies,
    )
    if source.has_fixed_count and arguments.ratio is not None:
        raise ValueError("A file of patterns or frequencies sets its own ratio; omit --ratio.")
    return source


def load_sampling(arguments: argparse.Namespace, ratio: float | None) -> GridSampling | None:
    """Return the sampling that `--patterns` names, if any; `ratio` is for a built-in family."""
    source = parse_source(arguments)
    return source.load_sampling(ratio) if source else None
