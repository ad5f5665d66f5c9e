"""The check that raw measurements have the layout that the user stated."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from typing import cast

import numpy as np

from cskeras.calibration.layout_scores import SpectrumFit, compute_border_steps, estimate_blocks
from cskeras.estimation.linear import impute_measurements, is_gray_block_sampling
from cskeras.estimation.prior import MEAN
from cskeras.sampling import FourierSampling, GridSampling, HadamardSampling, Sampling
from cskeras.sampling.fourier import compute_circular_frequencies
from cskeras.sampling.hadamard import ORDERS
from cskeras.sampling.structured import StructuredSampling
from cskeras.types import Array

PAIRING_OPTIONS = {
    None: "no --differential (differential=None)",
    "interleaved": '--differential interleaved (differential="interleaved")',
    "split": '--differential split (differential="split")',
    "phase-steps": "--phase-steps 4",
}
# An alternative must lead by MIN_LEAD + LEAD_PER_ROOT·√n nats, for n values.
MIN_LEAD, LEAD_PER_ROOT = 4, 0.35
MIN_Z_SCORE = 4
# Few measurements give little evidence, so the required z-score is only rank / RANK_PER_Z_SCORE.
RANK_PER_Z_SCORE, MAX_REQUIRED_Z_SCORE, MIN_RANK = 40, 5, 32
MAX_FINALISTS, MAX_SCORED_PIXELS = 6, 1 << 16
# Mean over root mean square magnitude: 0.80 for Gaussian noise, far less for a shuffled spectrum.
MIN_NOISE_FLATNESS = 0.72
# Noise stays below this many median magnitudes, and fewer outliers than this are tolerated.
NOISE_MARGIN, MIN_EXCESS_COUNT = 8, 3
# A transposition must shrink the steps at b borders by a factor of exp(x + y/b).
BORDER_MARGINS, MIN_BORDER_STEP = (0.1, 1.6), 0.02


@dataclass(frozen=True)
class _Layout:
    """One interpretation of the raw values."""

    sampling: GridSampling
    pairing: str | None
    offset: float
    values: Array
    fit: SpectrumFit
    sum_log_likelihood: float


def check_layout(
    sampling: Sampling, values: Array, differential: str | None = None, offset: float = 0
) -> None:
    """Raise an error if raw measurements were evidently taken with another layout.

    The stated layout is scored against other orders, pairings, signs and flattenings. A mirrored
    or transposed image is as plausible as the original, so it passes. So does any sampling other
    than linear gray block patterns.

    Args:
        sampling: The stated patterns.
        values: (..., rows, columns, n) in the order of acquisition, less the offset and with a
            positive gain. NaN is left out, and leading axes are averaged.
        differential: "interleaved" or "split" if `values` holds pairs, or "phase-steps" for
            four Fourier phase steps. Then n = 2m.
        offset: The mean offset that was subtracted from `values`.

    Raises:
        ValueError: If another layout fits far better, or none fits. It names the option to change.

    Example:
        >>> sampling = cskeras.BlockSampling.hadamard(0.25, 32)
        >>> check_layout(sampling, sampling.measure(np.tri(32, dtype="float32")[..., None]))
    """
    if not is_gray_block_sampling(sampling):
        return
    grid = _average_valid(np.asarray(values, "float64").reshape(-1, *values.shape[-3:]))
    peak = np.nanmax(abs(grid), initial=0)
    if peak and (
        problem := _find_problem(
            cast(GridSampling, sampling), grid / peak, differential, offset / peak
        )
    ):
        raise ValueError(f"{problem} To decode them anyway, give --no-check (check=False).")


def _find_problem(
    sampling: GridSampling, grid: Array, pairing: str | None, offset: float
) -> str | None:
    blocks = grid.reshape(-1, grid.shape[-1])
    blocks = blocks[~np.isnan(blocks).all(axis=1)]
    max_count = max(1, MAX_SCORED_PIXELS // math.prod(sampling.block_shape))
    blocks = blocks[np.linspace(0, len(blocks) - 1, min(len(blocks), max_count)).astype(int)]
    stated = _score_layout(sampling, blocks, pairing)
    if stated is None or stated.fit.rank < 3:
        return None
    # Pairs of light levels have a large mean. Without this test, the Walsh coefficients of a scene
    # that fills half of the block would pass for pairs, because they cancel in twos.
    may_be_paired = pairing or abs(np.nanmean(blocks) + offset) > np.nanstd(blocks)
    pairings = [name for name in PAIRING_OPTIONS if may_be_paired or name is None]
    alternatives = _list_alternatives(sampling, pairing, pairings)
    scored = (_score_layout(s, blocks, p) for s, p in alternatives)
    finalists = sorted(
        filter(None, scored), key=lambda a: -a.fit.log_likelihood - a.sum_log_likelihood
    )
    best = max([stated, *finalists[:MAX_FINALISTS]], key=_get_score)
    lead = _get_score(best) - _get_score(stated)
    min_lead = MIN_LEAD + LEAD_PER_ROOT * np.isfinite(blocks).sum() ** 0.5
    if lead > min_lead and _is_plausible(best):
        changes = [PAIRING_OPTIONS[best.pairing]] * (best.pairing != pairing)
        if (order := getattr(best.sampling, "order", None)) != getattr(sampling, "order", None):
            changes.append(f'--patterns {order} (order="{order}")')
        return (
            f"The measurements fit another layout far better than the stated one: give "
            f"{' and '.join(changes)}."
        )
    if not _is_plausible(stated):
        return (
            "The measurements fit neither these patterns nor any other layout that was tried. "
            "Check the patterns and their order, --differential, --offset, --drift and --column, "
            "and that no measurement was skipped."
        )
    if stated.offset**2 > np.nanmean(stated.values**2):
        return (
            "The measurements share a constant that exceeds the signal, as from ambient light or "
            'from patterns shown as 0 and 1: give --offset auto (offset="auto"), or its value.'
        )
    brightness, z_score, _ = _fit_uniform_scene(stated, centered=False)
    if z_score < -MIN_Z_SCORE / 2:
        return (
            "The measurements give a negative image, as when the negative pattern of each pair "
            "comes first: reverse the sign of the gain, as with --gain auto-negative "
            '(gain="auto-negative").'
        )
    if isinstance(sampling, StructuredSampling) and _exceeds_total_light(stated):
        return (
            "Several measurements far exceed that of the constant pattern, which no scene gives. "
            "They may be of another basis, such as wavelets: give its patterns as a file. If only "
            "the constant pattern's measurement is wrong, replace it with NaN."
        )
    if brightness > 0 and len(blocks) > 1:
        differences = _split_pairs(grid, pairing)[0] - stated.offset
        return _find_transposition(sampling, differences * (MEAN / brightness))
    return None


def _list_alternatives(
    sampling: GridSampling, pairing: str | None, pairings: list[str | None]
) -> Iterator[tuple[GridSampling, str | None]]:
    """Yield the other (patterns, pairing) that account for the same number of raw values."""
    value_count = sampling.count * (2 if pairing else 1)
    list_samplings = cache(lambda count: _list_samplings(sampling, count))
    for candidate in pairings:
        count, remainder = divmod(value_count, 2 if candidate else 1)
        is_fourier = isinstance(sampling, FourierSampling) and count % 2 == 0
        if not remainder and (candidate != "phase-steps" or is_fourier):
            pairs = ((patterns, candidate) for patterns in list_samplings(count))
            yield from (pair for pair in pairs if pair != (sampling, pairing))


def _list_samplings(sampling: GridSampling, count: int) -> list[GridSampling]:
    """Return the samplings of `count` patterns in the family of `sampling`."""
    samplings = [sampling] * (count == sampling.count)
    if isinstance(sampling, HadamardSampling) and count <= (area := sampling.block_size**2):
        orders = [order for order in ORDERS if not samplings or order != sampling.order]
        samplings += [HadamardSampling(count / area, sampling.block_size, o) for o in orders]
    elif isinstance(sampling, FourierSampling) and not samplings:
        circular = compute_circular_frequencies(sampling.block_size)
        is_circular = np.array_equal(sampling.frequencies, circular[: sampling.count // 2])
        if is_circular and count % 2 == 0 and count <= 2 * len(circular):
            samplings.append(FourierSampling(None, sampling.block_size, circular[: count // 2]))
    return samplings


def _split_pairs(values: Array, pairing: str | None) -> tuple[Array, Array | None]:
    """Return the differences and sums of pairs, scaled so that the transform is orthonormal."""
    if pairing is None:
        return values, None
    if pairing == "phase-steps":  # cos, −sin, −cos, sin
        values = values[..., np.arange(values.shape[-1]).reshape(-1, 4)[:, [0, 2, 3, 1]].ravel()]
    first, second = (
        np.split(values, 2, -1) if pairing == "split" else (values[..., ::2], values[..., 1::2])
    )
    return (first - second) / 2**0.5, (first + second) / 2**0.5


def _score_layout(sampling: GridSampling, blocks: Array, pairing: str | None) -> _Layout | None:
    """Fit one interpretation of `blocks` (blocks, n); None if it leaves too few valid values."""
    values, sums = _split_pairs(blocks, pairing)
    if (valid := values[~np.isnan(values)]).size < 3:
        return None
    offset = sum_log_likelihood = 0.0
    if isinstance(sampling, StructuredSampling):
        # These patterns have zero mean, so a common constant is an offset.
        clipped = valid.clip(*np.percentile(valid, [10, 90]))
        if abs(clipped.mean()) > 2 * MIN_Z_SCORE * clipped.std() / valid.size**0.5:
            offset = clipped.mean()
    if sums is not None:
        # Each pair adds up to the same light, apart from noise and a slow drift.
        valid_sums = (row[~np.isnan(row)] for row in sums)
        residuals = [
            (row - np.median(row), np.diff(row, prepend=row[0])) for row in valid_sums if row.size
        ]
        scale = min(abs(np.concatenate(parts)).mean() for parts in zip(*residuals, strict=True))
        sum_log_likelihood = -sums.size * np.log(scale + 1e-9)
    values = values - offset
    return _Layout(
        sampling, pairing, offset, values, SpectrumFit(sampling, values), sum_log_likelihood
    )


def _get_score(layout: _Layout) -> float:
    return layout.fit.score + layout.sum_log_likelihood


def _is_plausible(layout: _Layout) -> bool:
    """Return whether the values look like an image, or like a uniform scene plus noise."""
    fit = layout.fit
    required = min(MAX_REQUIRED_Z_SCORE, fit.rank / RANK_PER_Z_SCORE)
    if fit.rank < MIN_RANK or fit.decay + max(fit.sparsity, 0) > required:
        return True
    _, z_score, flatness = _fit_uniform_scene(layout, centered=True)
    return abs(z_score) > MIN_Z_SCORE and flatness > MIN_NOISE_FLATNESS


def _exceeds_total_light(layout: _Layout) -> bool:
    """Return whether values exceed the constant pattern's, which bounds patterns in [−1, 1]."""
    magnitudes, white = abs(_average_valid(layout.values)), _measure_white_block(layout.sampling)
    totals = magnitudes[(white > 0.5) & ~np.isnan(magnitudes)]
    if not totals.size:
        return False
    limit = 2 * totals.max() + NOISE_MARGIN * np.nanmedian(magnitudes)
    return int((magnitudes > limit).sum()) >= MIN_EXCESS_COUNT


def _measure_white_block(sampling: GridSampling) -> Array:
    return sampling.measure(np.ones((*sampling.block_shape, 1), "float32"))[0, 0]


def _fit_uniform_scene(layout: _Layout, centered: bool) -> tuple[float, float, float]:
    """Regress the mean block's values on those of a white block.

    Returns:
        The brightness, its z-score, and the residual's mean over root mean square magnitude.
    """
    values = _average_valid(layout.values)
    white = _measure_white_block(layout.sampling)
    scale = np.linalg.norm(white)
    values, white = values[~np.isnan(values)], white[~np.isnan(values)].astype("float64")
    if centered:
        values, white = values - values.mean(), white - white.mean()
    if (norm := np.linalg.norm(white)) <= 1e-3 * scale:  # the mean was not measured
        return 0, 0, 0
    brightness = white @ values / norm**2
    residuals = abs(values - brightness * white) + 1e-5 * abs(values).max() + 1e-30
    deviation = np.sqrt(np.mean(residuals**2))
    return brightness, brightness * norm / deviation, residuals.mean() / deviation


def _find_transposition(sampling: GridSampling, grid: Array) -> str | None:
    """Compare the borders between blocks with transposed patterns and reordered blocks."""
    rows, columns, count = grid.shape
    grids = [
        grid,
        grid.reshape(columns, rows, count).swapaxes(0, 1),
        grid.swapaxes(0, 1).reshape(grid.shape),
    ]
    span = max(2, math.isqrt(4 * MAX_SCORED_PIXELS // math.prod(sampling.block_shape)))
    window = tuple(slice(start := max(0, (n - span) // 2), start + span) for n in (rows, columns))
    if any(np.isnan(candidate[window]).all() for candidate in grids):
        return None
    estimates = [
        estimate_blocks(sampling, impute_measurements(sampling, g[window].astype("float32")))
        for g in grids
    ]
    if len(set(sampling.block_shape)) == 1:
        estimates += [blocks.swapaxes(2, 3) for blocks in estimates]
    steps = np.array([compute_border_steps(blocks) for blocks in estimates])
    costs = np.log(steps.mean(axis=1) + MIN_BORDER_STEP)
    if costs[0] - costs.min() <= BORDER_MARGINS[0] + BORDER_MARGINS[1] / steps.shape[1]:
        return None
    return (
        "The blocks join far better if the patterns, or the list of blocks, are flattened along "
        "the other axis: exchange --row-major and --column-major, or transpose each pattern or the "
        "grid of blocks."
    )


def _average_valid(values: Array) -> Array:
    """Return the mean over the first axis without NaN, or NaN where there is no number."""
    return np.ma.masked_invalid(values).mean(axis=0).filled(np.nan)
