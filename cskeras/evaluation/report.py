"""One model's scores, their averages, and their output formats."""

import json
import math
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from statistics import fmean
from typing import Self

from rich.console import Group

from cskeras.evaluation import tables
from cskeras.types import Config, PathLike

SUFFIXES = (".json", ".csv", ".md")
HEADER = ["Set", "Image", "PSNR (dB)", "SSIM", "True ratio"]


@dataclass(frozen=True)
class Score:
    """One image's result.

    `ratio` is measurements taken per value. `seconds` includes compiling; images that are decoded
    together share their time by size.
    """

    set: str
    name: str
    psnr: float
    ssim: float
    ratio: float
    seconds: float


@dataclass(frozen=True)
class Average:
    """Means of per-image scores. An infinite PSNR is excluded, unless every PSNR is infinite."""

    psnr: float
    ssim: float
    ratio: float

    @classmethod
    def from_scores(cls, scores: "Iterable[Score | Average]") -> Self:
        psnrs, ssims, ratios = zip(*((s.psnr, s.ssim, s.ratio) for s in scores), strict=True)
        finite_psnrs = list(filter(math.isfinite, psnrs))
        return cls(fmean(finite_psnrs or psnrs), fmean(ssims), fmean(ratios))


@dataclass(frozen=True)
class Report:
    """The result of `evaluate`. `print` shows it as a table.

    Attributes:
        model: The preset's or the class's name.
        colour: The convention for color images.
        protocol: "once" or "csformer-paper".
        options: The crop, and the options given to `reconstruct`.
        scores: One for each image.
        failures: A message for each file that couldn't be read.
        notes: Messages about skipped files, and about images whose range affects their scores.
    """

    model: str
    colour: str
    protocol: str
    options: Config
    scores: list[Score]
    failures: list[str]
    notes: list[str] = field(default_factory=list)

    @property
    def psnr(self) -> float:
        return self.weighted_average.psnr

    @property
    def ssim(self) -> float:
        return self.weighted_average.ssim

    @property
    def ratio(self) -> float:
        return self.weighted_average.ratio

    @property
    def sets(self) -> dict[str, Average]:
        """Return the means of each set."""
        names = dict.fromkeys(score.set for score in self.scores)
        return {
            name: Average.from_scores(s for s in self.scores if s.set == name) for name in names
        }

    @property
    def direct_average(self) -> Average:
        """Return the mean over sets, each counting equally."""
        return Average.from_scores(self.sets.values())

    @property
    def weighted_average(self) -> Average:
        """Return the mean over sets weighted by their sizes, which is the mean over all images."""
        return Average.from_scores(self.scores)

    def to_json(self) -> str:
        """Return the whole report as JSON. The infinite PSNR of a perfect image is null."""
        summary = {
            "sets": {name: asdict(mean) for name, mean in self.sets.items()},
            "direct_average": asdict(self.direct_average),
            "weighted_average": asdict(self.weighted_average),
        }
        return json.dumps(tables.replace_infinity(asdict(self) | summary), indent=2) + "\n"

    def to_csv(self) -> str:
        """Return CSV with a row for each image, then the means."""
        header = ["set", "image", "psnr", "ssim", "ratio", "model", "colour", "protocol"]
        method = (self.model, self.colour, self.protocol)
        rows = ((*names, s.psnr, s.ssim, s.ratio, *method) for *names, s in self._list_rows())
        return tables.format_csv(header, rows)

    def to_markdown(self) -> str:
        """Return the table and the notes as Markdown."""
        return self._make_table().to_markdown()

    def save(self, path: PathLike) -> None:
        """Write the report, replacing any existing file.

        Args:
            path: A .json, .csv or .md file. The suffix selects the format.

        Raises:
            ValueError: If the suffix is none of those.
        """
        formatters = self.to_json, self.to_csv, self.to_markdown
        tables.save_text(path, dict(zip(SUFFIXES, formatters, strict=True)), "a report")

    def list_messages(self) -> list[str]:
        """Return `failures` and `notes`, as they are shown below the table."""
        return [f"Excluded: {failure}" for failure in self.failures] + self.notes

    def describe_settings(self) -> str:
        """Return the protocol, the color convention and the options, as one line."""
        is_once = self.protocol == "once"
        protocol = "each measurement taken once" if is_once else "re-measured every 8 px"
        options = "".join(f", {name} {value}" for name, value in self.options.items() if value)
        return f"{protocol}, color as {self.colour}{options}"

    def __rich__(self) -> Group:
        return self._make_table().__rich__()

    def __str__(self) -> str:
        return str(self._make_table())

    def _list_rows(self) -> list[tuple[str, str, Score | Average]]:
        rows: list[tuple[str, str, Score | Average]] = [(s.set, s.name, s) for s in self.scores]
        rows += [(name, "mean", mean) for name, mean in self.sets.items()]
        if len(self.sets) > 1:
            rows.append(("all", "direct average", self.direct_average))
            rows.append(("all", "weighted average", self.weighted_average))
        return rows

    def _make_table(self) -> tables.Table:
        rows = [
            [set_name, name, f"{s.psnr:.2f}", f"{s.ssim:.4f}", f"{s.ratio:.2%}"]
            for set_name, name, s in self._list_rows()
        ]
        sections = [rows[: len(self.scores)], rows[len(self.scores) :]]
        title = f"{self.model}: {self.describe_settings()}"
        return tables.Table(title, HEADER, sections, self.list_messages(), label_count=2)
