"""Several methods' scores: one table, in every output format, and two figures."""

import json
from dataclasses import asdict, astuple, dataclass, fields
from itertools import groupby
from pathlib import Path
from statistics import fmean

from matplotlib.figure import Figure
from rich.console import Group

from cskeras import plots
from cskeras.evaluation import tables
from cskeras.evaluation.published import Result
from cskeras.evaluation.report import Report
from cskeras.types import Array, PathLike

SUFFIXES = (".json", ".csv", ".md", ".tex")


@dataclass(frozen=True, repr=False, eq=False)
class Comparison:
    """The result of `compare`, which has an example. `print` shows it as a table.

    Attributes:
        results: The mean scores of each method, ratio and set; quoted ones last.
        reports: The per-image scores, by method and nominal ratio.
        title: The protocol, the color convention and the options.
        notes: Messages about excluded files, unusual images and quoted rows.
        example_original: The image that `plot_crops` shows.
        example_reconstructions: Its true ratio and reconstruction, by method and nominal ratio.
    """

    results: list[Result]
    reports: dict[tuple[str, float], Report]
    title: str
    notes: list[str]
    example_original: Array
    example_reconstructions: dict[tuple[str, float], tuple[float, Array]]

    def to_json(self) -> str:
        """Return the title, the notes and `results` as JSON. An infinite PSNR is null."""
        results = list(map(asdict, self.results))
        content = {"title": self.title, "notes": self.notes, "results": results}
        return json.dumps(tables.replace_infinity(content), indent=2) + "\n"

    def to_csv(self) -> str:
        """Return CSV with a row for each of `results`."""
        header = [*(field.name for field in fields(Result)), "settings"]
        return tables.format_csv(header, [(*astuple(each), self.title) for each in self.results])

    def to_markdown(self) -> str:
        """Return the table and the notes as Markdown."""
        return self._make_table().to_markdown()

    def to_latex(self) -> str:
        """Return a `tabular` for the booktabs package, with the title and notes as comments."""
        return self._make_table().to_latex()

    def save(self, path: PathLike) -> None:
        """Write the table, replacing any existing file.

        Args:
            path: A .json, .csv, .md or .tex file. The suffix selects the format.

        Raises:
            ValueError: If the suffix is none of those.
        """
        formatters = self.to_json, self.to_csv, self.to_markdown, self.to_latex
        tables.save_text(path, dict(zip(SUFFIXES, formatters, strict=True)), "a comparison")

    def plot_psnr(self) -> Figure:
        """Return a figure of PSNR against the true ratio, with a panel for each set."""
        curves: dict[str, dict[str, list[tuple[float, float]]]] = {}
        labels = self._get_set_labels()
        for result in self.results:
            points = curves.setdefault(labels[result.set], {}).setdefault(_get_label(result), [])
            points.append((result.true_ratio, result.psnr))
        quoted = {_get_label(result) for result in self.results if result.quoted}
        return plots.plot_psnr_curves(curves, dashed=quoted)

    def plot_crops(self, box: tuple[int, int, int] | None = None) -> Figure:
        """Return a figure of zoomed crops of the example image, with a row for each ratio.

        Args:
            box: The crop's (top, left, side) in pixels. By default, the most detailed region.

        Raises:
            ValueError: If `box` is not inside the image.
        """
        rows: dict[float, dict[str, tuple[float, Array]]] = {}
        for method, ratio in sorted(self.example_reconstructions, key=lambda key: key[1]):
            rows.setdefault(ratio, {})[method] = self.example_reconstructions[method, ratio]
        return plots.plot_zoomed_crops(self.example_original, list(rows.values()), box)

    def __rich__(self) -> Group:
        return self._make_table().__rich__()

    def __repr__(self) -> str:
        return str(self._make_table())

    def _get_set_labels(self) -> dict[str, str]:
        """Label each set by its directory's name, unless two directories have the same one."""
        labels = {result.set: Path(result.set).name or result.set for result in self.results}
        is_unique = len(set(labels.values())) == len(labels)
        return {
            name: label if is_unique and Path(name).is_dir() else name
            for name, label in labels.items()
        }

    def _make_table(self) -> tables.Table:
        labels = self._get_set_labels()
        set_names, names = list(labels), labels.values()
        rows: dict[tuple[float, bool, str], dict[str, Result]] = {}
        for result in sorted(self.results, key=lambda result: result.ratio):
            rows.setdefault((result.ratio, result.quoted, result.method), {})[result.set] = result
        sections = [
            [_format_row(row, set_names) for _, row in section]
            for _, section in groupby(rows.items(), key=lambda item: item[0][0])
        ]
        header = ["Method", "Ratio", "True ratio", *names, *["Average"] * (len(names) > 1)]
        return tables.Table(f"PSNR (dB) / SSIM: {self.title}", header, sections, self.notes)


def _format_row(row: dict[str, Result], set_names: list[str]) -> list[str]:
    results = list(row.values())
    cells = [_format_scores([row[name]]) if name in row else "" for name in set_names]
    if len(set_names) > 1:
        cells.append(_format_scores(results) if all(cells) else "")
    true_ratio = fmean(result.true_ratio for result in results)
    return [_get_label(results[0]), _format_ratio(results[0].ratio), f"{true_ratio:.2%}", *cells]


def _format_scores(results: list[Result]) -> str:
    ssims = [result.ssim for result in results if result.ssim is not None]
    psnr = f"{fmean(result.psnr for result in results):.2f}"
    return f"{psnr} / {fmean(ssims):.4f}" if len(ssims) == len(results) else psnr


def _get_label(result: Result) -> str:
    return result.method + " (quoted)" * result.quoted


def _format_ratio(ratio: float) -> str:
    return f"{100 * ratio:.4g}%"
