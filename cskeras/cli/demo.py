"""`cskeras demo`."""

import argparse
import time
from pathlib import Path

import skimage.data

from cskeras import images, metrics
from cskeras.backend import BACKEND
from cskeras.cli import common
from cskeras.data.intensity import describe_low_range, expand_bit_depth
from cskeras.io.paths import check_suffix

DEMO_PRESET = "unrolled-tiny"  # it has the shortest compilation time


def register(commands: common.Commands) -> None:
    parser = common.add_command(commands, "demo", demo)
    parser.add_argument("image", nargs="?", type=Path, help="by default a scikit-image sample")
    common.add_output_options(
        parser, "a .png file (%(default)s)", type=Path, default="cskeras-demo.png"
    )
    common.add_model_option(parser, DEMO_PRESET)


def demo(arguments: argparse.Namespace) -> None:
    """Measure an image, reconstruct it, and save a comparison."""
    from cskeras import plots  # Matplotlib would slow the start of every other command

    check_suffix(arguments.output, (".png",), "the comparison")
    if not common.select_outputs(arguments, [arguments.output], filter(None, [arguments.image])):
        return
    model = common.load_model_from_arguments(arguments)
    if arguments.image is not None:
        original, depth_note = expand_bit_depth(images.checked(arguments.image))
        for note in filter(None, (depth_note, describe_low_range(original))):
            common.print_error(f"{arguments.image}: {note}")
    elif model.sampling.channels == 3:
        original = skimage.data.astronaut()[:256, 96:352]
    else:
        original = skimage.data.camera()[48:304, 128:384]

    started = time.perf_counter()
    measured = model.measure(original)
    restored = model.reconstruct(measured)
    seconds = time.perf_counter() - started
    plots.save(
        plots.comparison(original, model.linear_estimate(measured), restored), arguments.output
    )

    common.print_message(f"Model  {model.preset} on {BACKEND.name}")
    common.print_message(
        f"Ratio  {measured.ratio:.2%} ({measured.values.size:,} of {original.size:,} values)"
    )
    common.print_message(f"PSNR   {metrics.psnr(original, restored):.2f} dB")
    common.print_message(f"SSIM   {metrics.ssim(original, restored):.4f}")
    common.print_message(f"Time   {seconds:.2f} s, including compilation")
    common.print_message(f"Saved  {arguments.output}")
