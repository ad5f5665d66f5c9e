"""Scores the shipped presets, and rewrites their cards, known outputs and docs/scores.md.

Usage: python benchmarks/score_zoo.py [PRESET ...] --sets Set11 BSD68 ... --birds CUB_200_2011

Each set is a directory, named by its last part. Presets that aren't named keep their stored scores.
"""

import argparse
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import scores_page
import skimage.data
from scores_page import AVERAGES, make_score_key

import cskeras
from cskeras import zoo
from cskeras.data.sources import list_cub200_files
from cskeras.evaluation.published import RATIOS
from cskeras.types import Array, Config
from cskeras.zoo.cards import write_card

BIRDS = "CUB-200 test birds"


@dataclass
class EqualChannels:
    """Measures red, green and blue as three gray images: the baseline for luma and chroma."""

    model: cskeras.CSModel

    def measure(self, image: Array) -> SimpleNamespace:
        parts = [self.model.measure(plane) for plane in np.moveaxis(np.atleast_3d(image), 2, 0)]
        return SimpleNamespace(parts=parts, values=[y.values for y in parts])

    def reconstruct(self, measured: SimpleNamespace) -> Array:
        return np.dstack([self.model.reconstruct(y) for y in measured.parts]).squeeze()


def score_preset(
    name: str, sets: list[Path], birds: Path, papers_protocol: bool
) -> dict[str, Config]:
    """Score the birds for an SDA, else each set at each ratio, and variants on one set."""
    model = zoo.load(name)
    if isinstance(model, cskeras.SDA):
        paths = list_cub200_files(birds, "test").paths
        return _get_set_scores(cskeras.evaluate(model, {BIRDS: paths}, colour="rgb", crop=256))

    scores: dict[str, Config] = {}
    for ratio in RATIOS if model.supports_any_ratio else [model.sampling.ratio]:
        codec = zoo.load(name, ratio=ratio) if model.supports_any_ratio else model
        report = cskeras.evaluate(
            codec, {make_score_key(directory.name, ratio): directory for directory in sets}
        )
        scores |= _get_set_scores(report)
        averages = zip(AVERAGES, (report.direct_average, report.weighted_average), strict=True)
        scores |= {
            make_score_key(test, ratio): _make_entry(report, mean) for test, mean in averages
        }
    first, last = sets[0], sets[-1]
    if isinstance(model, cskeras.CSformer):
        scores |= _get_set_scores(
            cskeras.evaluate(model, {f"{first.name}, stride 32": first}, stride=32)
        )
        if papers_protocol:
            test = f"{first.name}, the paper's protocol"
            scores |= _get_set_scores(
                cskeras.evaluate(model, {test: first}, protocol="csformer-paper")
            )
    if isinstance(model, cskeras.Unrolled):
        codecs: Config = {"in RGB": model, "in RGB, equal channels": EqualChannels(model)}
        for description, codec in codecs.items():
            scores |= _get_set_scores(
                cskeras.evaluate(codec, {f"{last.name} {description}": last}, colour="rgb")
            )
    return scores


def record_known_output(name: str) -> None:
    """Store the preset's output, which the tests compare on every backend."""
    model = zoo.load(name)
    model.allow_bfloat16 = False
    is_color = model.sampling.channels != 1
    image = (
        skimage.data.astronaut()[90:127, 190:260]
        if is_color
        else skimage.data.camera()[100:137, 200:270]
    )
    y = model.measure(image)
    known: Config = {"values": y.values, "restored": model.reconstruct(y)}
    np.savez(zoo.locate(name) / "known.npz", image=image, fingerprint=y.fingerprint, **known)


def _get_set_scores(report: cskeras.Report) -> dict[str, Config]:
    if report.failures:
        raise SystemExit("\n".join(report.failures))
    return {test: _make_entry(report, mean) for test, mean in report.sets.items()}


def _make_entry(report: cskeras.Report, mean: cskeras.evaluation.Average) -> Config:
    return {key: round(value, 5) for key, value in asdict(mean).items()} | {"colour": report.colour}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sets", nargs="+", type=Path, required=True)
    parser.add_argument("--birds", type=Path, required=True)
    parser.add_argument("--papers-protocol", action="store_true", help="about 50 times the work")
    parser.add_argument("presets", nargs="*", default=zoo.names())
    arguments = parser.parse_args()
    for name in arguments.presets:
        scores = score_preset(name, arguments.sets, arguments.birds, arguments.papers_protocol)
        manifest = replace(zoo.describe(name), scores=scores)
        manifest.write(zoo.locate(name))
        write_card(zoo.locate(name), manifest)
        record_known_output(name)
        print("Scored", name, flush=True)
    scores_page.write_page()


if __name__ == "__main__":
    main()
