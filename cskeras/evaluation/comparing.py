"""Scoring several models at several ratios."""

import inspect
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np

from cskeras import zoo
from cskeras.evaluation.comparison import Comparison
from cskeras.evaluation.image_sets import list_images, materialize
from cskeras.evaluation.published import Result, load_published_results
from cskeras.evaluation.report import Report, Score
from cskeras.evaluation.scoring import Codec, evaluate, get_default_color
from cskeras.models import CSModel
from cskeras.sampling import BlockSampling
from cskeras.types import Array, Config

QUOTED_NOTE = (
    "Quoted rows come from papers. The true ratio of CSformer's own row follows from its protocol; "
    "the others are as stated, without any padding."
)


def compare(
    models: Mapping[str, Any],
    test_images: Any,
    *,
    ratios: Sequence[float] = (),
    published: bool = False,
    example: str | None = None,
    **options: Any,
) -> Comparison:
    """Score several models on the same images, under the same conventions.

    Args:
        models: For each method's name, a model, a preset's name, a list of those at different
            ratios, or a function from a ratio to a model. See `evaluate` for what a model needs.
        test_images: As for `evaluate`.
        ratios: Score each function, and each model that supports any ratio, at each of these. A
            model with a fixed ratio or with given patterns is scored once, at its own ratio.
        published: Add the papers' results for the sets named Set11, BSD68, Urban100, Set5 and
            Set14, at the ratios scored, marked as quoted.
        example: The name, such as "Monarch.tif", of the image that `plot_crops` shows. By default
            it is the first.
        **options: As for `evaluate`. `colour` is "rgb" by default only if every model is a color
            model. An option of `reconstruct` goes to the models that declare it.

    Returns:
        The scores, which print as one table and save as CSV, JSON, Markdown or LaTeX.

    Raises:
        ValueError: If an argument is invalid, a method has two models at one ratio, or
            `published` is set and no paper scores these images in this way.

    Example:
        >>> linear = lambda ratio: cskeras.baselines.Linear(cskeras.SpectralSampling(ratio))
        >>> comparison = compare({"Linear": linear}, "images", ratios=[0.1, 0.25])
        >>> [result.ratio for result in comparison.results]
        [0.1, 0.25]
    """
    if not isinstance(models, Mapping) or not models:
        raise ValueError(f"`models` must map at least one name to a model; got {models!r}.")
    ratios = list(dict.fromkeys(np.atleast_1d(ratios).tolist()))
    runs = [
        (str(method), ratio, model)
        for method, entry in models.items()
        for ratio, model in _expand_models(method, entry, ratios)
    ]
    colors = {get_default_color(model) for *_, model in runs}
    options["colour"] = options.get("colour") or ("rgb" if colors == {"rgb"} else "luma-16-235")
    run_options = [_select_options(model, options) for *_, model in runs]
    if unused := options.keys() - set().union(*run_options):
        raise ValueError(f"No model in `models` has the option {min(unused)!r}.")
    test_images = materialize(test_images)
    listing, _ = list_images(test_images)
    if example is not None and example not in (names := [name for _, name, _ in listing]):
        raise ValueError(f"`example` must be an image's name, as in {names[:3]}; got {example!r}.")
    set_names = list(dict.fromkeys(set_name for set_name, _, _ in listing))
    quoted = _select_published(set_names, options) if published else []

    reports: dict[tuple[str, float], Report] = {}
    originals, reconstructions = [], {}
    for (method, ratio, model), model_options in zip(runs, run_options, strict=True):
        report, original, reconstruction = _score_model(model, test_images, example, model_options)
        key = method, round(report.ratio, 4) if ratio is None else ratio
        if key in reports:
            raise ValueError(f"`models[{method!r}]` has two models at the ratio {key[1]}.")
        reports[key], reconstructions[key] = report, reconstruction
        originals.append(original)

    results = list(_average_scores(reports))
    quoted = [result for result in quoted if result.ratio in {ratio for _, ratio in reports}]
    notes = [note for report in reports.values() for note in report.list_messages()]
    if published:
        notes.append(QUOTED_NOTE if quoted else "No published result has any of these ratios.")
    settings = {name: value for each in reports.values() for name, value in each.options.items()}
    title = replace(report, options=settings).describe_settings()
    notes = list(dict.fromkeys(notes))
    return Comparison(results + quoted, reports, title, notes, originals[0], reconstructions)


def _average_scores(reports: dict[tuple[str, float], Report]) -> Iterator[Result]:
    """Yield each set's means. An image with an infinite PSNR is in no method's mean PSNR."""
    is_finite = np.isfinite([[s.psnr for s in each.scores] for each in reports.values()]).all(0)
    for (method, ratio), report in reports.items():
        common = replace(report, scores=list(compress(report.scores, is_finite))).sets
        for set_name, mean in report.sets.items():
            psnr = common.get(set_name, mean).psnr
            yield Result(method, set_name, ratio, mean.ratio, psnr, mean.ssim)


def _expand_models(
    method: str, entry: Any, ratios: list[float]
) -> Iterator[tuple[float | None, Codec]]:
    """Yield each model that an entry of `models` describes, with its nominal ratio if known."""
    if isinstance(entry, str | os.PathLike):
        entry = zoo.load(entry)
    if isinstance(entry, list | tuple) and entry:
        for member in entry:
            yield from _expand_models(method, member, [])
    elif ratios and can_change_ratio(entry):
        for ratio in ratios:
            yield ratio, entry if ratio == entry.sampling.ratio else entry.copy(ratio=ratio)
    elif hasattr(entry, "reconstruct"):
        yield getattr(getattr(entry, "sampling", None), "ratio", None), entry
    elif callable(entry) and ratios:
        yield from ((ratio, entry(ratio)) for ratio in ratios)
    else:
        raise ValueError(
            f"`models[{method!r}]` must be a model, a preset's name, a list of those, or, with "
            f"`ratios`, a function of the ratio; got {entry!r}."
        )


def can_change_ratio(model: Any) -> bool:
    """Return whether `model.copy(ratio=...)` works, and would not discard given patterns."""
    if not (isinstance(model, CSModel) and model.supports_any_ratio):
        return False
    if not model.supports_any_patterns:
        return True
    default_sampling = BlockSampling.gaussian(min(1, model.sampling.ratio))
    return model.sampling.compute_fingerprint() == default_sampling.compute_fingerprint()


def _select_options(model: Codec, options: Config) -> Config:
    if not isinstance(model, CSModel):
        return options
    accepted = {*inspect.signature(evaluate).parameters, *model.reconstruct_options}
    return {name: value for name, value in options.items() if name in accepted}


def _select_published(set_names: list[str], options: Config) -> list[Result]:
    for name in ("crop", "noise", "quantise"):
        if np.all(options.get(name)):
            raise ValueError(f"`published` needs results without `{name}`; got {options[name]}.")
    results = load_published_results()
    # The papers score color images on 16-235 luma.
    is_luma = options["colour"] == "luma-16-235"
    known = {result.set for result in results} if is_luma else {"Set11", "BSD68"}
    if not (matches := [name for name in set_names if Path(name).name in known]):
        raise ValueError(
            f"With colour={options['colour']!r}, `published` needs a set named one of "
            f"{sorted(known)}; got {set_names}."
        )
    return [
        replace(result, set=name)
        for result in results
        for name in matches
        if result.set == Path(name).name
    ]


def _score_model(
    model: Codec, test_images: Any, example: str | None, options: Config
) -> tuple[Report, Array, tuple[float, Array]]:
    """Return the report, and the example image, and its true ratio and reconstruction."""
    examples: list[tuple[Array, tuple[float, Array]]] = []

    def keep_example(score: Score, original: Array, restored: Array) -> None:
        if not examples and example in (None, score.name):
            examples.append((original, (score.ratio, np.array(restored).reshape(original.shape))))
        if callback := options.get("callback"):
            callback(score, original, restored)

    arguments: Config = options | {"callback": keep_example}
    report = evaluate(model, test_images, **arguments)
    if not examples:
        raise ValueError(f"`example` must be a readable image; got {example!r}.")
    return report, *examples[0]
