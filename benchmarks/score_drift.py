"""Score `unrolled-any` under a drifting source, and write the table into docs/hardware.md."""

import argparse
import warnings
from pathlib import Path

import numpy as np
import pages

from cskeras import BlockSampling, images, metrics, zoo
from cskeras.io.image_files import find_images
from cskeras.io.text import format_markdown_table

RATIO, DRIFT = 0.25, 0.02


def make_table(directory: Path) -> str:
    lumas = [images.compute_luma(path) for path in find_images(directory)]
    hadamard = BlockSampling.from_patterns(BlockSampling.hadamard(RATIO, 32).patterns() > 0)
    rows = []
    for name, sampling, side in (
        ("Random, 32×32", BlockSampling.binary(RATIO, 32), 128),
        ("Random, 32×32", BlockSampling.binary(RATIO, 32), 32),
        ("Random, 64×64", BlockSampling.binary(RATIO, 64), 64),
        ("Hadamard sequency, 32×32", hadamard, 32),
    ):
        model, scores = zoo.load("unrolled-any", sampling=sampling), []
        power = 1 + DRIFT * np.linspace(-0.5, 0.5, sampling.count)
        for luma in lumas:
            scene = luma[:256, :256].reshape(side, 256 // side, side, -1).mean(axis=(1, 3))
            values = model.measure(scene).values
            results = (
                model.reconstruct(raw, gain=1, drift=drift, check=False)
                for raw, drift in ((values, None), (power * values, None), (power * values, "auto"))
            )
            scores.append([metrics.psnr(scene, result) for result in results])
        rows.append([name, f"{side}×{side}", *(f"{psnr:.2f}" for psnr in np.mean(scores, axis=0))])
    header = ["0/1 patterns", "Image", "No drift", "Drift", "Drift, corrected by auto"]
    return format_markdown_table(header, rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("images", type=Path, help="Set11")
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # each estimated drift
        pages.write_table("hardware.md", make_table(parser.parse_args().images), "drift")
