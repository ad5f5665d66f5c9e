"""Score unrolled-any by pattern family, ratio and noise, and rewrite docs/hardware.md's tables.

Usage: python benchmarks/score_patterns.py SET11 IMAGER

IMAGER is a directory with patterns.npy and one .npy of raw measurements for each scene.
"""

import argparse
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
import pages

import cskeras
from cskeras import BlockSampling, Measurements
from cskeras.baselines import Linear, TotalVariation
from cskeras.estimation.linear import get_operator
from cskeras.io.text import format_markdown_table
from cskeras.sampling import GridSampling
from cskeras.types import Array

UNSEEN_SEED = 2027
FAMILIES: dict[str, Callable[[float], GridSampling]] = {
    "Gaussian, 32×32": partial(BlockSampling.gaussian, seed=UNSEEN_SEED),
    "Binary 0/1, 32×32": partial(BlockSampling.binary, seed=UNSEEN_SEED),
    "Hadamard sequency, 32×32": BlockSampling.hadamard,
    "Hadamard cake-cutting, 256×256": partial(
        BlockSampling.hadamard, block_size=256, order="cake-cutting"
    ),
}
RATIOS, NOISES = (0.1, 0.25), (0, 0.05)
IMAGER_GAIN, HELD_OUT = 0.08, 11


@dataclass
class Decoder:
    measure: Callable[..., Measurements]
    reconstruct: Callable[[Measurements], Array]


def make_family_table(images: Path) -> str:
    rows = []
    for (family, make_sampling), ratio, level in product(FAMILIES.items(), RATIOS, NOISES):
        sampling = make_sampling(ratio)
        model = cskeras.zoo.load("unrolled-any", sampling=sampling)
        noise = level * get_operator(sampling).scale
        decoders: list[Callable[[Measurements], Array]] = [
            partial(Linear(sampling).reconstruct, noise=noise),
            partial(TotalVariation(sampling).reconstruct, noise=noise),
            model.reconstruct,
            partial(model.reconstruct, noise=noise),
        ]
        reports = (
            cskeras.evaluate(Decoder(model.measure, each), images, noise=noise) for each in decoders
        )
        rows.append([family, f"{ratio:.0%}", f"{level:g}", *(f"{r.psnr:.2f}" for r in reports)])
        print(*rows[-1], flush=True)
    header = ["Patterns", "Ratio", "Noise", "Linear", "Total variation", "Default", "Noise stated"]
    return format_markdown_table(header, rows)


def make_imager_table(directory: Path) -> str:
    patterns = np.load(directory / "patterns.npy")
    model = cskeras.zoo.load(
        "unrolled-any", sampling=BlockSampling.from_patterns(patterns[:-HELD_OUT])
    )
    held_out, rows = BlockSampling.from_patterns(patterns[-HELD_OUT:]), []
    for path in sorted(set(directory.glob("*.npy")) - {directory / "patterns.npy"}):
        inputs, targets = np.split(np.load(path), [-HELD_OUT], axis=-1)
        estimates = (
            f(inputs, gain=IMAGER_GAIN) for f in (model.linear_estimate, model.reconstruct)
        )
        errors = (held_out.measure(x[..., None]) - targets / IMAGER_GAIN for x in estimates)
        rows.append([path.stem, *(f"{np.sqrt(np.mean(error**2)):.4f}" for error in errors)])
        print(*rows[-1], flush=True)
    return format_markdown_table(["Scene", "Linear", "unrolled-any"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("images", type=Path)
    parser.add_argument("imager", type=Path)
    arguments = parser.parse_args()
    pages.write_table("hardware.md", make_imager_table(arguments.imager), "imager")
    pages.write_table("hardware.md", make_family_table(arguments.images))


if __name__ == "__main__":
    main()
