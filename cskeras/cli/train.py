"""`cskeras train` and `cskeras pack`."""

import argparse
import ast
from dataclasses import replace
from pathlib import Path

from cskeras import data, hardware, training, zoo
from cskeras.cli import common, patterns
from cskeras.data import packed
from cskeras.data.sources import Split
from cskeras.io.atomic import remove_partial_files
from cskeras.io.paths import check_directory_name, check_suffix
from cskeras.training.callbacks import CHECKPOINT_FILE
from cskeras.types import Config, Images
from cskeras.zoo import shared_trunk


def register(commands: common.Commands) -> None:
    parser = common.add_command(commands, "train", train)
    parser.add_argument("recipe", choices=training.RECIPES)
    parser.add_argument(
        "--data", required=True, help="a directory of images, CUB-200, or a packed file"
    )
    common.add_output_options(
        parser,
        "the preset directory (the recipe's name, plus -trained if a shipped preset has that name)",
    )
    parser.add_argument("--start", metavar="PRESET", help="fine-tune this preset")
    parser.add_argument("--minutes", type=float, help="time budget, instead of the recipe's budget")
    parser.add_argument("--steps", type=int, help="step budget, instead of the recipe's budget")
    parser.add_argument("--ratio", type=float, help="measurements per value, such as 0.25")
    parser.add_argument(
        "--ratios", type=float, nargs="+", metavar="RATIO", help="for CSformers that share a trunk"
    )
    parser.add_argument("--depth", type=int, help="layers or stages; expands the model of --start")
    parser.add_argument(
        "--set",
        action="append",
        default=[],
        type=_parse_setting,
        metavar="NAME=VALUE",
        help="any other argument of the model, such as variant=added or learn_sampling=True",
    )
    parser.add_argument("--optimizer", choices=("adam", "muon", "soap"))
    parser.add_argument("--teacher", metavar="PRESET", help='such as unrolled-any; "" for none')
    parser.add_argument("--learning-rate", type=float)
    parser.add_argument("--batch-size", type=int)
    parser.add_argument("--crop-size", type=int, help="side of the training crops, in pixels")
    parser.add_argument("--seed", type=int)
    parser.add_argument("--data-note", help="what the model card says of the data and their terms")
    parser.add_argument("--tensorboard", action="store_true", help="log there as well as to CSV")
    parser.add_argument(
        "--checkpoint-seconds",
        type=float,
        default=60,
        help="time between checkpoints (%(default)s)",
    )
    patterns.add_options(parser)

    parser = common.add_command(commands, "pack", pack)
    parser.add_argument("directory", help="a directory of images, or CUB-200")
    common.add_output_options(parser, "a .pack file", required=True, type=Path)
    parser.add_argument("--grey", action="store_true", help="keep only the luma")


def train(arguments: argparse.Namespace) -> None:
    """Train a preset. Repeat the command to resume a run that was killed."""
    default_name = arguments.recipe + "-trained" * (arguments.recipe in zoo.names())
    check_directory_name(arguments.output or default_name, "a preset directory")
    output = Path(arguments.output or default_name)
    inputs = [Path(arguments.data)]
    if not common.select_outputs(
        arguments, [output], inputs, is_directory=True, create_parents=True
    ):
        return
    remove_partial_files([Path(f"{output.resolve()}.run", CHECKPOINT_FILE)])
    hardware.keep_freed_memory()
    options = {name: value for name, value in vars(arguments).items() if value is not None}
    recipe = training.RECIPES[arguments.recipe]
    model = {name: options[name] for name in ("ratio", "depth") if name in options} | dict(
        arguments.set
    )
    changes: Config = {
        name: options[name]
        for name in ("optimizer", "learning_rate", "batch_size", "seed", "teacher")
        if name in options
    }
    if "ratios" in options:
        changes["ratios"] = tuple(arguments.ratios)
    if "crop_size" in options:
        changes["cropping"] = replace(recipe.cropping, size=arguments.crop_size)
    if "minutes" in options or "steps" in options:
        changes |= {"minutes": arguments.minutes, "steps": arguments.steps}
    recipe = replace(recipe, model=recipe.model | model, **changes)
    trained = training.train(
        recipe,
        arguments.data,
        arguments.output or default_name,  # as typed: `Path` drops a trailing slash
        start=arguments.start,
        sampling=patterns.load_sampling(arguments, arguments.ratio),
        overwrite=arguments.if_exists == "overwrite",
        data_note=arguments.data_note,
        tensorboard=arguments.tensorboard,
        checkpoint_seconds=arguments.checkpoint_seconds,
    )
    saved = (
        shared_trunk.find_presets_by_ratio(str(trained.preset)).values()
        if recipe.ratios
        else [output]
    )
    for preset in sorted(saved):
        score = zoo.describe(preset).training[-1]["validation_psnr"]
        common.print_message(f"Saved the preset {preset}: validation PSNR {score:.2f} dB")


def pack(arguments: argparse.Namespace) -> None:
    """Decode training images once, into one file that `train` reads quickly."""
    check_suffix(arguments.output, packed.SUFFIXES, "packed images")
    if not common.select_outputs(arguments, [arguments.output], [Path(arguments.directory)]):
        return
    names: tuple[Split, ...] = ("train", "validation")
    splits: dict[str, Images] = {
        name: data.open_images(arguments.directory, name) for name in names
    }
    data.pack(splits, arguments.output, grey=arguments.grey, overwrite=True)  # checked above
    counts = " and ".join(f"{len(images):,} {name}" for name, images in splits.items())
    common.print_message(
        f"{arguments.output}: {counts} images, {arguments.output.stat().st_size / 1e6:,.1f} MB"
    )


def _parse_setting(text: str) -> tuple[str, object]:
    name, _, value = text.partition("=")
    try:
        return name, ast.literal_eval(value.capitalize())  # so that true is True, not a string
    except (ValueError, SyntaxError):
        return name, value
