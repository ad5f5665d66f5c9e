"""The tables and figures of docs/scores.md, from the scores that the presets store."""

from dataclasses import dataclass, replace

import numpy as np
import pages
import skimage.data
from matplotlib.figure import Figure

import cskeras
from cskeras import plots, zoo
from cskeras.evaluation.published import CSFORMER_PAPER, RATIOS, load_published_results
from cskeras.io.text import format_markdown_table
from cskeras.types import Config

SHARED_RATIO = 0.10
AVERAGES = ("Direct average", "Weighted average")
COLUMNS = ("Set11", "BSD68", "Urban100", "Set5", "Set14", *AVERAGES)
QUOTED_PSNR = {(r.method, r.set, r.ratio): r.psnr for r in load_published_results()}


@dataclass(frozen=True)
class Method:
    name: str
    sampling: str
    gigaflops: float | None  # for 256×256
    psnr: tuple[float | None, ...]  # on Set11, at each of RATIOS


METHODS = [
    Method(name, sampling, gigaflops, tuple(QUOTED_PSNR.get((name, "Set11", r)) for r in RATIOS))
    for name, sampling, gigaflops in (
        ("CSNet+", "Blocks", None),
        ("OPINE-Net+", "Blocks", 70),
        ("CSformer, as others list it", "Blocks", 42),
        (CSFORMER_PAPER, "Blocks", 2800),
        ("OCTUF+", "Blocks", None),
        ("CPP-Net", "Blocks", 330),
        ("PCNet", "Whole image", 50),
        ("ProxUnroll", "Whole image", 240),
        ("IDM", "Whole image", None),
    )
]


def make_score_key(test: str, ratio: float) -> str:
    """Return the key of a set's score at a nominal ratio."""
    return f"{test} at {ratio:.0%}"


def write_page() -> None:
    scores = {name: zoo.describe(name).scores for name in zoo.names()}
    gray = [
        name for name in scores if any(make_score_key("Set11", r) in scores[name] for r in RATIOS)
    ]
    # The CSformers, which have one ratio each, make one row and one curve.
    csformers = [name for name in gray if zoo.describe(name).architecture == "csformer"]
    csformer_scores = {test: score for name in csformers for test, score in scores[name].items()}
    measured_methods = [_make_method(name, scores[name]) for name in gray if name not in csformers]
    shown = ["csformer-r10", *(method.name for method in measured_methods)]
    measured_methods.insert(
        0, replace(_make_method(shown[0], csformer_scores), name="csformer-r1 to -r50")
    )
    pages.write_table("scores.md", _make_comparison_table(measured_methods), "comparison")
    pages.write_table("scores.md", make_paper_table(csformer_scores), "paper")
    pages.write_table("scores.md", _make_sets_table(scores), "sets")
    pages.write_table("scores.md", _make_others_table(scores), "others")
    plots.save(_plot_charts(measured_methods), pages.DOCS / "charts.png")
    plots.save(_plot_gallery(shown), pages.DOCS / "gallery.png")


def _make_method(name: str, scores: Config) -> Method:
    psnr = tuple(scores.get(make_score_key("Set11", ratio), {}).get("psnr") for ratio in RATIOS)
    model = zoo.load(name)
    sampling = "Whole image" if isinstance(model, cskeras.Unrolled) else "Blocks"
    sampling = "Random blocks" if model.supports_any_patterns else sampling
    return Method(name, sampling, round(model.flops(256**2) / 1e9, 1), psnr)


def _get_shared_ratio_psnr(method: Method) -> float | None:
    return method.psnr[RATIOS.index(SHARED_RATIO)]


def _make_comparison_table(measured_methods: list[Method]) -> str:
    rows = [
        [m.name, source, m.sampling, f"{m.gigaflops:,g}" if m.gigaflops else ""]
        + [f"{psnr:.2f}" if psnr else "" for psnr in m.psnr]
        for source, methods in (("Measured", measured_methods), ("Quoted", METHODS))
        for m in methods
    ]
    return format_markdown_table(
        ["Method", "", "Sampling", "GFLOP", *(f"{r:.0%}" for r in RATIOS)], rows
    )


def make_paper_table(scores: Config) -> str:
    """Set the CSformers' stored `scores` beside the paper's Table I, with the differences."""
    set_names = [name for name in COLUMNS if name not in AVERAGES]
    published = [r for r in load_published_results() if r.method == CSFORMER_PAPER]
    rows = []
    for ratio in RATIOS:
        entries = [scores[make_score_key(name, ratio)] for name in set_names]
        measured = np.array([(entry["ratio"], entry["psnr"]) for entry in entries])
        results = {result.set: result for result in published if result.ratio == ratio}
        quoted = np.array([(results[name].true_ratio, results[name].psnr) for name in set_names])
        for source, values in ("Measured", measured), ("Quoted", quoted):
            true_ratio, mean = values.mean(axis=0)
            cells = (f"{psnr:.2f}" for psnr in (*values[:, 1], mean))
            rows.append([f"{ratio:.0%}", source, f"{true_ratio:.2%}", *cells])
        gaps = measured[:, 1] - quoted[:, 1]
        rows.append(
            [f"{ratio:.0%}", "Difference", "", *(f"{g:+.2f}" for g in (*gaps, gaps.mean()))]
        )
    return format_markdown_table(["Ratio", "", "True ratio", *set_names, AVERAGES[0]], rows)


def _make_sets_table(scores: dict[str, Config]) -> str:
    known = {test for each in scores.values() for test in each}
    columns = [test for test in COLUMNS if make_score_key(test, SHARED_RATIO) in known]
    rows = [
        [name, f"{ratio:.0%}", f"{each[make_score_key(AVERAGES[1], ratio)]['ratio']:.2%}"]
        + [_format_score(each.get(make_score_key(test, ratio))) for test in columns]
        for name, each in scores.items()
        for ratio in RATIOS
        if make_score_key(AVERAGES[1], ratio) in each
    ]
    return format_markdown_table(["Preset", "Ratio", "True ratio", *columns], rows)


def _make_others_table(scores: dict[str, Config]) -> str:
    shown = {make_score_key(test, ratio) for test in COLUMNS for ratio in RATIOS}
    rows = [
        [name, test, f"{score['ratio']:.2%}", _format_score(score)]
        for name, each in scores.items()
        for test, score in each.items()
        if test not in shown
    ]
    return format_markdown_table(["Preset", "Test", "True ratio", "PSNR / SSIM"], rows)


def _format_score(score: Config | None) -> str:
    return f"{score['psnr']:.2f} / {score['ssim']:.4f}" if score else ""


def _plot_charts(measured_methods: list[Method]) -> Figure:
    figure = Figure(figsize=(12, 5), layout="constrained")
    by_ratio, by_compute = figure.subplots(1, 2)
    percentages = 100 * np.array(RATIOS)
    quoted = [method for method in METHODS if method.gigaflops]
    for method in measured_methods + quoted:
        style = "o-" if method in measured_methods else "x:"
        psnr = np.array(method.psnr, float)
        known = ~np.isnan(psnr)
        name = method.name + " (quoted)" * (method in quoted)
        (line,) = by_ratio.semilogx(percentages[known], psnr[known], style, label=name)
        if score := _get_shared_ratio_psnr(method):
            by_compute.semilogx(method.gigaflops, score, style, color=line.get_color())
            position = (method.gigaflops or 0, score)
            by_compute.annotate(
                method.name, position, (0, 6), textcoords="offset points", ha="center"
            )
    by_ratio.set_xticks(percentages, [f"{ratio:.0%}" for ratio in RATIOS])
    by_ratio.set(xlabel="Ratio", ylabel="PSNR on Set11 (dB)")
    by_ratio.legend(loc="upper left", fontsize="small")
    by_compute.margins(y=0.1)
    by_compute.set(xlabel="GFLOP for 256×256", ylabel="PSNR on Set11 at 10% (dB)", xlim=(3, 2e4))
    return figure


def _plot_gallery(names: list[str]) -> Figure:
    original = skimage.data.camera()[48:304, 128:384]
    models = {name: zoo.load(name) for name in names}
    results = {name: model.reconstruct(model.measure(original)) for name, model in models.items()}
    return plots.side_by_side(original, results)
