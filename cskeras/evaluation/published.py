"""Scores quoted from papers.

published.csv has the CSformer paper's Table I (arXiv:2112.15299), and the Set11 results that the
authors of PCNet, ProxUnroll and IDM publish. The true ratios of CSformer's own rows follow from the
image sizes and its protocol (see `sliding`); the others are the ratios that their sources state.
"""

import csv
from dataclasses import dataclass
from pathlib import Path

RATIOS = (0.01, 0.04, 0.10, 0.25, 0.50)
CSFORMER_PAPER = "CSformer, 4× the measurements"


@dataclass(frozen=True)
class Result:
    """A method's mean scores on one set at one nominal `ratio`."""

    method: str
    set: str
    ratio: float
    true_ratio: float
    psnr: float
    ssim: float | None
    quoted: bool = False


def load_published_results() -> list[Result]:
    """Return every quoted result."""
    with Path(__file__).with_suffix(".csv").open(encoding="utf-8", newline="") as file:
        _, *rows = csv.reader(file)
    return [
        Result(method, name, float(ratio), float(true), float(psnr), float(ssim or 0) or None, True)
        for method, name, ratio, true, psnr, ssim in rows
    ]
