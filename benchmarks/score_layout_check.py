"""Score the layout check and the single-block noise estimate on simulated cameras.

Usage: python benchmarks/score_layout_check.py {layout,noise} DIRECTORY... [--cases N] [--seed S]

Two thirds of the scenes are crops of the photographs in the directories, and the rest are binary
targets. `layout` checks each recording once as it was taken and once with one mistake. `noise`
compares unrolled-any's default with its result when the noise is stated.
"""

import argparse
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Any, cast

import numpy as np
from scenes import draw_scene

import cskeras
from cskeras import BlockSampling
from cskeras.calibration.layout_check import check_layout
from cskeras.estimation.linear import compute_linear_estimate, estimate_noise, get_operator
from cskeras.io.text import format_markdown_table
from cskeras.metrics import psnr
from cskeras.sampling import GridSampling
from cskeras.sampling.hadamard import ORDERS, Order
from cskeras.types import Array

DENSE_FAMILIES = ("gaussian", "binary")
FAMILIES = (*ORDERS, "fourier", "fourier", *DENSE_FAMILIES)
SIDES, RATIOS = (32, 64, 128, 256), (0.05, 0.1, 0.25, 0.5, 1.0)
NOISES = (0, 0.01, 0.02, 0.05, 0.1)  # in pixel units
PAIRINGS = (None, "interleaved", "split")
# Random patterns, and a fraction of the others, cover 32×32 blocks instead of the whole scene.
SMALL_BLOCK_SIZE, SMALL_BLOCK_FRACTION, MAX_DENSE_RATIO = 32, 0.15, 0.5
HARMFUL_LOSS, MAX_PSNR = 6, 60  # dB


@dataclass(frozen=True)
class Recording:
    """Raw values, and the layout that is stated for them."""

    sampling: GridSampling
    values: Array
    differential: str | None


@dataclass(frozen=True)
class Outcome:
    """The check's message for the right and the wrong layout of one case; empty if it passed."""

    side: int
    mistake: str
    loss: float
    right_message: str
    wrong_message: str
    names_the_fix: bool
    seconds: float


@lru_cache(maxsize=32)
def build_sampling(family: str, ratio: float, side: int) -> GridSampling:
    if family in DENSE_FAMILIES:
        return getattr(BlockSampling, family)(min(ratio, MAX_DENSE_RATIO), SMALL_BLOCK_SIZE)
    if family == "fourier":
        return BlockSampling.fourier(ratio, side)
    return BlockSampling.hadamard(ratio, side, cast(Order, family))


def record_scene(
    rng: np.random.Generator,
    sampling: GridSampling,
    scene: Array,
    noise: float,
    pairing: str | None,
) -> Recording:
    """Measure `scene`, as complementary pairs on a dark level if `pairing` is set."""
    values, deviation = sampling.measure(scene), noise * get_operator(sampling).scale
    if pairing:
        total = abs(values).max(axis=-1, keepdims=True) + rng.uniform(0, 1) * abs(values).max()
        halves = np.stack([total + values, total - values], -1 if pairing == "interleaved" else -2)
        values, deviation = halves.reshape(*values.shape[:2], -1) / 2, deviation / 2**0.5
    return Recording(
        sampling, values + deviation * rng.standard_normal(values.shape, "f4"), pairing
    )


def list_mistakes(family: str, right: Recording) -> Iterator[tuple[str, Recording, str]]:
    """Yield (kind, the recording with one mistake, text that names the fix)."""
    sampling, values, pairing = right.sampling, right.values, right.differential
    side, value_count = sampling.block_size, values.shape[-1]
    yield "sign", replace(right, values=-values), "auto-negative"
    # A shuffled order is not among the check's alternatives. It keeps the first pattern in place.
    order = np.r_[0, 1 + np.random.default_rng(0).permutation(sampling.count - 1)]
    if pairing == "split":
        order = np.r_[order, order + sampling.count]
    elif pairing:
        order = np.c_[2 * order, 2 * order + 1].ravel()
    yield "unknown order", replace(right, values=values[..., order]), "fit neither"
    for other in (name for name in ORDERS if family in ORDERS and name != family):
        stated = build_sampling(other, sampling.ratio, side)
        yield "order", replace(right, sampling=stated), f"--patterns {family}"
    for other_pairing in PAIRINGS:
        count = value_count / (2 if other_pairing else 1)
        is_valid = count % (2 if family == "fourier" else 1) == 0 and count <= side**2
        if other_pairing == pairing or not (is_valid or count == sampling.count):
            continue
        stated = sampling
        if count != sampling.count:
            if family in DENSE_FAMILIES or (family == "fourier" and count == side**2):
                continue
            stated = build_sampling(family, count / side**2, side)
        fix = f"--differential {pairing}" if pairing else "no --differential"
        yield "pairing", Recording(stated, values, other_pairing), fix
    if family not in DENSE_FAMILIES and not pairing:
        yield "0/1 patterns", replace(right, values=(values + values[..., :1]) / 2), "--offset auto"
    if len(values) > 1:
        transposed = BlockSampling.from_patterns(sampling.patterns().swapaxes(1, 2))
        yield "flattening", replace(right, sampling=transposed), "--column-major"


def compute_psnr(recording: Recording, scene: Array, noise: float) -> float:
    """Return the PSNR of the linear estimate under the stated layout."""
    values, sampling = recording.values, recording.sampling
    if recording.differential == "split":
        values = np.subtract(*np.split(values, 2, axis=-1))
    elif recording.differential:
        values = values[..., ::2] - values[..., 1::2]
    deviation = noise * get_operator(sampling).scale
    image = compute_linear_estimate(sampling, values.astype("float32"), scene.shape, deviation)
    return min(MAX_PSNR, psnr(scene, image.clip(0, 1)))


def run_check(recording: Recording) -> str:
    try:
        check_layout(recording.sampling, recording.values, recording.differential)
    except ValueError as error:
        return str(error)
    return ""


def simulate_layout_case(
    rng: np.random.Generator, photographs: Sequence[Any], sides: Sequence[int] = SIDES
) -> Outcome:
    family, side, ratio, noise, pairing = _draw_options(
        rng, FAMILIES, sides, RATIOS, NOISES, PAIRINGS
    )
    scene = draw_scene(rng, side, photographs)
    block_size = SMALL_BLOCK_SIZE if rng.random() < SMALL_BLOCK_FRACTION else side
    right = record_scene(rng, build_sampling(family, ratio, block_size), scene, noise, pairing)
    mistakes = list(list_mistakes(family, right))
    kind, wrong, fix = mistakes[rng.integers(len(mistakes))]
    loss = compute_psnr(right, scene, noise) - compute_psnr(wrong, scene, noise)
    start = time.process_time()
    right_message, seconds = run_check(right), time.process_time() - start
    wrong_message = run_check(wrong)
    return Outcome(side, kind, loss, right_message, wrong_message, fix in wrong_message, seconds)


def report_layouts(rng: np.random.Generator, photographs: Sequence[Any], case_count: int) -> None:
    outcomes = [simulate_layout_case(rng, photographs) for _ in range(case_count)]
    harmful = [outcome for outcome in outcomes if outcome.loss > HARMFUL_LOSS]
    groups = {
        kind: [o for o in harmful if o.mistake == kind]
        for kind in sorted({o.mistake for o in harmful})
    }
    rows = []
    for kind, group in (groups | {"all": harmful}).items():
        counts = np.sum([(1, bool(o.wrong_message), o.names_the_fix) for o in group], axis=0)
        rows.append([kind, *map(str, counts)])
    header = ["Mistake", f"Over {HARMFUL_LOSS} dB", "Stopped", "Fix named"]
    print(format_markdown_table(header, rows))
    print(f"Right layouts stopped: {sum(bool(o.right_message) for o in outcomes)} of {case_count}")
    for side in sorted({outcome.side for outcome in outcomes}):
        seconds = [outcome.seconds for outcome in outcomes if outcome.side == side]
        print(f"{side}×{side}: median {np.median(seconds):.2f} CPU s, at most {max(seconds):.2f} s")


def report_noise(rng: np.random.Generator, photographs: Sequence[Any], case_count: int) -> None:
    model, results = cast(cskeras.UnrolledAny, cskeras.zoo.load("unrolled-any")), defaultdict(list)
    for _ in range(case_count):
        family, side, ratio, noise = _draw_options(rng, FAMILIES, SIDES[:3], RATIOS[1:], NOISES)
        sampling = build_sampling(family, ratio, side)
        scene = draw_scene(rng, sampling.block_size, photographs)
        values = record_scene(rng, sampling, scene, noise, None).values
        decoder, scale = model.copy(sampling=sampling), get_operator(sampling).scale
        default, stated = (
            min(MAX_PSNR, psnr(scene, decoder.restore(values, scene.shape, noise=given).clip(0, 1)))
            for given in (None, noise * scale)
        )
        results[noise].append((default, stated - default, estimate_noise(sampling, values) / scale))
    rows = []
    for noise, group in sorted(results.items()):
        scores, losses, estimates = np.transpose(group)
        figures = scores.mean(), losses.mean(), np.percentile(losses, 90)
        rows.append(
            [
                str(noise),
                str(len(group)),
                f"{np.median(estimates):.4f}",
                *(f"{x:.2f}" for x in figures),
            ]
        )
    header = ["Noise", "Cases", "Median estimate", "Default PSNR", "Mean loss", "90th percentile"]
    print(format_markdown_table(header, rows))


def _draw_options(rng: np.random.Generator, *choices: Sequence[Any]) -> list[Any]:
    return [options[int(rng.integers(len(options)))] for options in choices]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("subject", choices=["layout", "noise"])
    parser.add_argument("directories", type=Path, nargs="+")
    parser.add_argument("--cases", type=int, default=600)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    photographs = sorted(
        path for directory in arguments.directories for path in directory.iterdir()
    )
    report = report_layouts if arguments.subject == "layout" else report_noise
    report(np.random.default_rng(arguments.seed), photographs, arguments.cases)


if __name__ == "__main__":
    main()
