"""Figures for the demo, the notebooks and the docs. None needs a display."""

from collections.abc import Collection, Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.backend_bases import FigureCanvasBase
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter
from scipy.ndimage import uniform_filter

from cskeras import images, metrics
from cskeras.io.atomic import atomic_write
from cskeras.io.paths import check_suffix
from cskeras.io.text import escape_control_characters
from cskeras.types import Array, PathLike

PANEL_INCHES = 3.2
MAX_ERROR = 0.25
MARKERS = "osD^vPX"  # 7 markers and 10 colors give 70 distinct curves
MAX_PLOT_COLUMNS, MIN_ZOOM_SIDE = 3, 32
MAX_PANEL_SIZE = 2048  # pixels; Matplotlib would need gigabytes to downscale a photograph


def comparison(original: Array, linear: Array, restored: Array) -> Figure:
    """Plot an image, its linear estimate, its reconstruction and the absolute error.

    Args:
        original: The ground truth.
        linear: The result of `linear_estimate`.
        restored: The result of `reconstruct`.

    Returns:
        A Matplotlib figure.

    Example:
        >>> figure = comparison(np.eye(8), np.zeros((8, 8)), np.eye(8))
    """
    figure, (panels,) = _make_grid(1, 4, original)
    _draw_image(panels[0], original, "Original")
    _draw_image(panels[1], linear, f"Linear estimate, {metrics.psnr(original, linear):.2f} dB")
    _draw_image(panels[2], restored, f"Result, {metrics.psnr(original, restored):.2f} dB")
    error = np.atleast_3d(
        np.abs(_subsample(restored) - images.as_float(_subsample(original)))
    ).mean(axis=2)
    error_map = panels[3].imshow(error, cmap="magma", vmin=0, vmax=MAX_ERROR)
    panels[3].set_title("Absolute error")
    figure.colorbar(error_map, ax=panels[3], shrink=0.8)
    return figure


def gallery(originals: Sequence[Array], results: Mapping[str, Sequence[Array]]) -> Figure:
    """Plot a row of images, and below it a row of reconstructions for each method, with PSNRs.

    Args:
        originals: The ground truths.
        results: For each method's name, a reconstruction of each of `originals`.

    Returns:
        A Matplotlib figure.

    Example:
        >>> figure = gallery([np.eye(8)], {"zeros": [np.zeros((8, 8))]})
    """
    figure, rows = _make_grid(1 + len(results), len(originals), originals[0])
    for panel, original in zip(rows[0], originals, strict=True):
        _draw_image(panel, original, "Original")
    for panels, (name, row) in zip(rows[1:], results.items(), strict=True):
        for panel, original, result in zip(panels, originals, row, strict=True):
            _draw_image(panel, result, f"{name}, {metrics.psnr(original, result):.2f} dB")
    return figure


def side_by_side(original: Array, results: Mapping[str, Array]) -> Figure:
    """Plot an image and its reconstructions in one row, with PSNRs.

    Args:
        original: The ground truth.
        results: The reconstruction for each method's name.

    Returns:
        A Matplotlib figure.

    Example:
        >>> figure = side_by_side(np.eye(8), {"zeros": np.zeros((8, 8))})
    """
    figure, (panels,) = _make_grid(1, 1 + len(results), original)
    _draw_image(panels[0], original, "Original")
    for panel, (name, result) in zip(panels[1:], results.items(), strict=True):
        _draw_image(panel, result, f"{name}, {metrics.psnr(original, result):.2f} dB")
    return figure


def mosaic(tiles: Sequence[Array] | Array, title: str = "", columns: int = 13) -> Figure:
    """Plot small signed images, such as patterns or feature maps, each normalized to its peak.

    Args:
        tiles: N arrays (H, W) or (H, W, 3).
        title: The figure's title.
        columns: Tiles in a row.

    Returns:
        A Matplotlib figure.

    Example:
        >>> figure = mosaic([np.eye(8), -np.eye(8)], columns=2)
    """
    rows = -(-len(tiles) // columns)
    figure = Figure(figsize=(columns * 0.9, rows * 0.9 + 0.4), layout="constrained")
    figure.suptitle(title, parse_math=False)
    for index, tile in enumerate(tiles, 1):
        panel = figure.add_subplot(rows, columns, index)
        panel.imshow(0.5 + tile / (2 * np.abs(tile).max() or 1), cmap="gray", vmin=0, vmax=1)
        panel.set_axis_off()
    return figure


def plot_psnr_curves(
    curves: Mapping[str, Mapping[str, Sequence[tuple[float, float]]]], dashed: Collection[str] = ()
) -> Figure:
    """Plot PSNR against the ratio, with a panel for each set and a curve for each method.

    Args:
        curves: The (ratio, PSNR) points, by set and then by method.
        dashed: The methods to draw with dashed lines and hollow markers.

    Returns:
        A Matplotlib figure.

    Example:
        >>> figure = plot_psnr_curves({"Set11": {"Mine": [(0.1, 29.0), (0.25, 33.0)]}})
    """
    columns = min(len(curves), MAX_PLOT_COLUMNS)
    rows = -(-len(curves) // columns)
    methods = list(dict.fromkeys(method for each in curves.values() for method in each))
    height = max(4.2 * rows, 0.23 * len(methods))  # the legend must fit
    figure = Figure(figsize=(4.6 * columns + 3, height), layout="constrained")
    lines = {}
    for panel_number, (set_name, set_curves) in enumerate(curves.items(), 1):
        panel = figure.add_subplot(rows, columns, panel_number, xscale="log")
        for method, points in set_curves.items():
            index = methods.index(method)
            (lines[method],) = panel.plot(
                *zip(*sorted(points), strict=True),
                color=f"C{index}",
                marker=MARKERS[index % len(MARKERS)],
                linestyle="--" if method in dashed else "-",
                linewidth=0.8 if method in dashed else 1.8,
                fillstyle="none" if method in dashed else "full",
            )
        low, high = panel.get_xlim()
        panel.set(xlim=(min(low, high / 2), max(high, low * 2)))  # wide enough for a tick
        panel.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        panel.xaxis.set_major_formatter(FuncFormatter(lambda ratio, _: f"{100 * ratio:g}%"))
        panel.xaxis.set_minor_formatter(NullFormatter())
        panel.set(xlabel="True ratio", ylabel="PSNR (dB)")
        panel.set_title(escape_control_characters(set_name), parse_math=False)
        panel.grid(alpha=0.3)
    legend = figure.legend(lines.values(), ["-"] * len(lines), loc="outside right upper")
    for text, method in zip(legend.get_texts(), lines, strict=True):
        # Set afterwards, since Matplotlib treats a label's leading `_` and its `$` as markup.
        text.set(text=escape_control_characters(method), parse_math=False)
    return figure


def plot_zoomed_crops(
    original: Array,
    rows: Sequence[Mapping[str, tuple[float, Array]]],
    box: tuple[int, int, int] | None = None,
) -> Figure:
    """Plot one region of an image and of its reconstructions, with the whole images' PSNRs.

    Args:
        original: The ground truth.
        rows: For each row of the figure, each method's ratio and reconstruction.
        box: The region's (top, left, side) in pixels. By default, the most detailed square of a
            quarter of the shorter side.

    Returns:
        A Matplotlib figure.

    Raises:
        ValueError: If `box` is not inside the image.

    Example:
        >>> figure = plot_zoomed_crops(np.eye(64), [{"zeros": (0.1, np.zeros((64, 64)))}])
    """
    top, left, side = box or _find_detailed_box(original)
    height, width = original.shape[:2]
    if not (side > 0 and 0 <= top <= height - side and 0 <= left <= width - side):
        raise ValueError(f"`box` must be inside the {height}×{width} image; got {box}.")
    region = np.s_[top : top + side, left : left + side]
    methods = list(dict.fromkeys(method for row in rows for method in row))
    figure, grid = _make_grid(len(rows), 2 + len(methods), original[region])
    figure.set_figheight(len(rows) * (PANEL_INCHES + 0.5))
    _draw_image(grid[0, 0], original, "Original")
    grid[0, 0].images[0].set_extent((0, width, height, 0))
    grid[0, 0].add_patch(Rectangle((left, top), side, side, fill=False, color="red", linewidth=1.5))
    for panels, row in zip(grid, rows, strict=True):
        _draw_image(panels[1], original[region], "Ground truth", "nearest")
        for method, (ratio, restored) in row.items():
            psnr = metrics.psnr(original, restored)
            title = f"{escape_control_characters(method)}\n{ratio:.1%}, {psnr:.2f} dB"
            _draw_image(panels[2 + methods.index(method)], restored[region], title, "nearest")
    return figure


def save(figure: Figure, path: PathLike) -> None:
    """Save `figure` in the format that the suffix names; raise `ValueError` if it names none."""
    check_format(path)
    with atomic_write(path) as temporary:
        figure.savefig(temporary, dpi=130)


def check_format(path: PathLike) -> None:
    """Raise `ValueError` unless the suffix of `path` names a format that Matplotlib writes."""
    suffixes = [f".{name}" for name in FigureCanvasBase.get_supported_filetypes()]
    check_suffix(path, suffixes, "a figure")


def _find_detailed_box(image: Array) -> tuple[int, int, int]:
    """Return (top, left, side) of the square with the largest mean absolute gradient."""
    luma = images.compute_luma(image)
    side = min(*luma.shape, max(MIN_ZOOM_SIDE, min(luma.shape) // 4))
    detail = sum(np.abs(np.diff(luma, axis=i, prepend=luma.take([0], i))) for i in (0, 1))
    rows, cols = (slice(side // 2, side // 2 + length - side + 1) for length in luma.shape)
    means = uniform_filter(detail, side)[rows, cols]
    top, left = np.unravel_index(means.argmax(), means.shape)
    return int(top), int(left), side


def _make_grid(rows: int, columns: int, example: Array) -> tuple[Figure, Array]:
    height = PANEL_INCHES * np.clip(example.shape[0] / example.shape[1], 0.4, 2) + 0.2
    figure = Figure(figsize=(columns * PANEL_INCHES, rows * height), layout="constrained")
    panels = figure.subplots(rows, columns, squeeze=False)
    for panel in panels.flat:
        panel.set_axis_off()
    return figure, panels


def _draw_image(panel: Axes, image: Array, title: str, interpolation: str | None = None) -> None:
    pixels = _subsample(image)
    pixels = images.as_float(pixels.clip(0, 1) if pixels.dtype.kind == "f" else pixels)
    panel.imshow(pixels, cmap="gray", vmin=0, vmax=1, interpolation=interpolation)
    panel.set_title(title, parse_math=False)


def _subsample(image: Array) -> Array:
    step = -(-max(image.shape[:2]) // MAX_PANEL_SIZE)
    return image[::step, ::step]
