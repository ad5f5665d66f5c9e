"""`cskeras evaluate`."""

import argparse
import sys
import warnings
from functools import partial
from pathlib import Path
from typing import Any, get_args

from rich.console import Console

from cskeras import baselines, evaluation, plots
from cskeras.cli import common, patterns
from cskeras.data import benchmarks, sources
from cskeras.evaluation import comparison, report, tables
from cskeras.evaluation.comparing import can_change_ratio
from cskeras.evaluation.scoring import ColorConvention, TestProtocol
from cskeras.io.paths import check_suffix
from cskeras.models import CSModel
from cskeras.sampling import BlockSampling
from cskeras.types import Config
from cskeras.zoo.model_files import load_model

BASELINES = {"linear": baselines.Linear, "tv": baselines.TotalVariation}
BASELINE_RATIO = 0.1


def register(commands: common.Commands) -> None:
    parser = common.add_command(commands, "evaluate", evaluate)
    parser.add_argument(
        "inputs",
        nargs="+",
        type=Path,
        metavar="IMAGES",
        help=f"each directory is a set; {', '.join(benchmarks.BASE_URLS)} are downloaded if absent",
    )
    parser.add_argument(
        "--model",
        action="append",
        dest="models",
        metavar="MODEL",
        help=f"{common.MODEL_HELP}; or the baseline linear or tv. Repeat it to compare "
        f"({common.DEFAULT_PRESET}; {common.ANY_PRESET} with --patterns)",
    )
    parser.add_argument(
        "--ratio",
        type=float,
        action="append",
        dest="ratios",
        metavar="RATIO",
        help="such as 0.07, for the models that support any ratio. Repeat it to compare",
    )
    patterns.add_options(parser)
    common.add_output_options(parser, "also save as .json, .csv, .md or .tex", type=Path)
    parser.add_argument("--published", action="store_true", help="add the papers' results")
    parser.add_argument("--plot", type=Path, metavar="FILE", help="save PSNR against the ratio")
    parser.add_argument("--zoom", type=Path, metavar="FILE", help="save a figure of zoomed crops")
    parser.add_argument("--zoom-image", metavar="NAME", help="the image for --zoom (the first)")
    parser.add_argument(
        "--colour",
        choices=get_args(ColorConvention),
        help="how color images are scored (rgb for a color model, else luma-16-235)",
    )
    parser.add_argument(
        "--protocol",
        choices=get_args(TestProtocol),
        default="once",
        help="csformer-paper measures again every 8 pixels, at nearly 4× the ratio (%(default)s)",
    )
    parser.add_argument("--crop", type=int, metavar="SIDE", help="score only the central square")
    parser.add_argument(
        "--split", choices=("train", "validation", "test"), help="only this part of a data set"
    )
    parser.add_argument(
        "--noise", type=float, nargs="+", default=0, help="add noise of each of these deviations"
    )
    parser.add_argument(
        "--quantise", type=int, nargs="+", metavar="BITS", help="round the values to each of these"
    )
    parser.add_argument(
        "--bit-depth",
        type=int,
        metavar="BITS",
        help="significant bits of 16-bit files, such as 12 (inferred)",
    )
    common.add_stride_option(parser)


def evaluate(arguments: argparse.Namespace) -> int:
    """Score a model, or compare several: PSNR, SSIM and the true ratio."""
    default = common.DEFAULT_PRESET if arguments.patterns is None else common.ANY_PRESET
    names, ratios = list(dict.fromkeys(arguments.models or [default])), arguments.ratios or []
    arguments.ratio = ratios[0] if ratios else None  # `patterns` checks it against --patterns
    requested, outputs = _select_outputs(arguments, names)
    if requested and not outputs:
        return 0
    test_images: Any = arguments.inputs
    if arguments.split:
        test_images = {
            path: sources.open_files(path, arguments.split).paths for path in test_images
        }
    option_names = ("colour", "protocol", "crop", "bit_depth", "noise", "quantise")
    options: Config = {name: getattr(arguments, name) for name in option_names}
    options["progress"] = sys.stderr.isatty()
    is_comparison = (
        len(names) > 1
        or len(ratios) > 1
        or any((arguments.published, arguments.plot, arguments.zoom))
        or (arguments.output and arguments.output.suffix.lower() not in report.SUFFIXES)
    )
    result: evaluation.Comparison | evaluation.Report
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Excluded from|Notes on")  # the table lists them
        if is_comparison:
            result = _compare_models(arguments, names, ratios, test_images, options)
            failures = next(iter(result.reports.values())).failures
        else:
            model = _load_model(arguments, names[0], arguments.ratio)
            options |= common.get_decoder_options(model, stride=arguments.stride)
            result = evaluation.evaluate(model, test_images, **options)
            failures = result.failures
    Console(width=None if sys.stdout.isatty() else tables.MAX_TEXT_WIDTH).print(result)
    if arguments.output in outputs:
        result.save(arguments.output)
    if isinstance(result, evaluation.Comparison):
        for path, plot in (arguments.plot, result.plot_psnr), (arguments.zoom, result.plot_crops):
            if path in outputs:
                plots.save(plot(), path)
    if failures:
        common.print_error(f"{len(failures)} of the files could not be read.")
    return int(bool(failures))


def _select_outputs(
    arguments: argparse.Namespace, model_names: list[str]
) -> tuple[list[Path], list[Path]]:
    """Check the outputs, and return those that were requested and those to write."""
    if arguments.zoom_image and not arguments.zoom:
        raise ValueError("--zoom-image requires --zoom.")
    if arguments.output:
        check_suffix(arguments.output, comparison.SUFFIXES, "a report")
    figures = [path for path in (arguments.plot, arguments.zoom) if path]
    for path in figures:
        plots.check_format(path)
    if len(set(figures)) < len(figures):
        raise ValueError(f"--plot and --zoom must be different files; got {figures[0]} twice.")
    requested = [arguments.output, *figures] if arguments.output else figures
    inputs = [*arguments.inputs, *map(Path, model_names)]
    directories = [path.resolve() for path in arguments.inputs]
    # A figure must not replace a test image, nor a table a preset's file.
    inputs += [file for name in model_names for file in Path(name).glob("*")]
    inputs += [path for path in figures if any(map(path.resolve().is_relative_to, directories))]
    return requested, common.select_outputs(arguments, requested, inputs)


def _compare_models(
    arguments: argparse.Namespace,
    names: list[str],
    ratios: list[float],
    test_images: Any,
    options: Config,
) -> evaluation.Comparison:
    models = {
        name: partial(_load_model, arguments, name)
        if ratios and (arguments.patterns or _is_baseline(name))
        else _load_model(arguments, name, None)
        for name in names
    }
    fixed = [m for m in models.values() if isinstance(m, CSModel) and not can_change_ratio(m)]
    if len(fixed) == len(models) and (unused := set(ratios) - {m.sampling.ratio for m in fixed}):
        raise ValueError(
            f"--ratio {min(unused)} needs a model that supports it; got {', '.join(names)}."
        )
    options |= {"stride": arguments.stride} if arguments.stride else {}
    options |= {"published": arguments.published, "example": arguments.zoom_image}
    return evaluation.compare(models, test_images, ratios=ratios, **options)


def _load_model(arguments: argparse.Namespace, name: str, ratio: float | None) -> CSModel:
    sampling = patterns.load_sampling(arguments, ratio)
    if not _is_baseline(name):
        return load_model(name, ratio, sampling)
    if sampling is None:
        sampling = BlockSampling.gaussian(BASELINE_RATIO if ratio is None else ratio)
    return BASELINES[name](sampling)


def _is_baseline(name: str) -> bool:
    return name in BASELINES and not Path(name, "preset.json").exists()
