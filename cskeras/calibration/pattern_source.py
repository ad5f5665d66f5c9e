"""The sampling for a pattern file, a directory of images or a built-in pattern family."""

import math
import warnings
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from cskeras.calibration.frames import FrameGrouping
from cskeras.io import array_files, array_layouts, pattern_files
from cskeras.sampling import BlockSampling, GridSampling, block, hadamard
from cskeras.types import Array, Size

FAMILIES = ("gaussian", "binary", "fourier", *hadamard.ORDERS)
DEFAULT_RATIO, DEFAULT_BLOCK_SIZE = 0.1, 32
MAX_P_VALUE = 1e-4


@dataclass(frozen=True)
class PatternSource:
    """A description of the user's patterns, which may leave their number to the measurements.

    Attributes:
        name: One of `FAMILIES`, or a path.
        variable: The array to read from a file that has several.
        block_size: B, if the user stated it.
        order: How each block was flattened, if the user stated it.
        frequencies: A file of (m, 2) Fourier frequencies or Hadamard sequencies.
        grouping: How the device displayed the patterns.
        pattern_counts: The values of m that the measurements allow; one for a family.
    """

    name: str
    variable: str | None = None
    block_size: int | None = None
    order: array_layouts.Order | None = None
    frequencies: str | None = None
    grouping: FrameGrouping = field(default_factory=FrameGrouping)
    pattern_counts: Collection[int] = ()

    def __post_init__(self) -> None:
        if self.block_size is not None and self.block_size < 1:
            raise ValueError(f"--block-size must be positive; got {self.block_size}.")
        if self.name not in FAMILIES and not Path(self.name).exists():
            raise FileNotFoundError(
                f"No such file: {self.name}. The built-in patterns are {', '.join(FAMILIES)}."
            )
        if self.frequencies and self.name not in ("fourier", "sequency"):
            raise ValueError(
                f"--frequencies is for --patterns fourier or sequency; got {self.name}."
            )
        if self.frequencies and not self.block_size:
            raise ValueError("--frequencies are in cycles per block, so they need --block-size.")

    @property
    def has_fixed_count(self) -> bool:
        """Whether a file determines the number of patterns, as opposed to a ratio."""
        return self.name not in FAMILIES or self.frequencies is not None

    def load_sampling(self, ratio: float | None = None) -> GridSampling:
        """Read the patterns, or build the family at `ratio`, or else for `pattern_counts`."""
        if self.name not in FAMILIES:
            patterns = self._read_patterns()  # its first axis is known to index the patterns
            return BlockSampling.from_patterns(patterns.reshape(*patterns.shape[:3], -1))
        side = self.block_size or DEFAULT_BLOCK_SIZE
        name: Any = self.name
        if self.frequencies:
            frequencies = array_files.read_array(self.frequencies, option="a file of its own")
            build = BlockSampling.fourier if name == "fourier" else BlockSampling.hadamard
            return build(None, side, frequencies)
        if ratio is None:
            ratio = min(1, min(self.pattern_counts, default=DEFAULT_RATIO * side**2) / side**2)
        if name == "binary":
            return BlockSampling.binary(ratio, side, signed=bool(self.grouping.differential))
        if name in hadamard.ORDERS:
            return BlockSampling.hadamard(ratio, side, name)
        return getattr(BlockSampling, name)(ratio, side)

    def fit_measurements(self, raw: Array, size: Size | None, has_ratio: bool) -> Self:
        """Return a source with the `pattern_counts` that one image's raw measurements allow.

        Args:
            raw: The raw measurements, as their file stores them.
            size: The image's size, if the user stated it.
            has_ratio: Whether the user stated the ratio.

        Raises:
            ValueError: If no axis of `raw`, or more than one, could index a family's patterns.
        """
        if self.name == "raster" and not self.grouping.differential and raw.ndim == 2:
            # With --size alone, blocks have the default side, unless the array is the whole image.
            side = self.block_size or (
                len(raw) if size in (None, raw.shape) else DEFAULT_BLOCK_SIZE
            )
            if array_layouts.is_coefficient_grid(raw.shape, side, size):
                return replace(self, block_size=side, pattern_counts=(side**2,))
        if self.grouping.differential and raw.ndim == 2 and 2 in raw.shape and not size:
            raw = raw.ravel()  # a column or a row for each sign
        lengths = array_layouts.list_pattern_counts(raw.shape)
        counts = {length: self.grouping.count_patterns(length) for length in lengths}
        if self.has_fixed_count or has_ratio:
            return replace(self, pattern_counts=tuple(counts.values()))

        side = self.block_size or DEFAULT_BLOCK_SIZE
        block_count = size and math.prod(math.ceil(length / side) for length in size)
        if block_count:
            lengths = [n for n in lengths if n * block_count == raw.size] or lengths
        if raw.ndim == 2 and len(lengths) > 1:  # color channels, or a list that lacks its --size
            lengths = lengths[-1:]
        max_count = side**2 + 4 * (self.name == "fourier")  # it includes 4 sines that are 0
        lengths = [length for length in lengths if 0 < counts[length] <= max_count]
        if not lengths:
            group_size = len(self.grouping.weights)
            raise ValueError(
                f"Blocks of side {side} have at most {self.grouping.count_frames(max_count):,} raw "
                f"measurements{f', in groups of {group_size}' * (group_size > 1)}; got the shape "
                f"{raw.shape}. Check --block-size and --differential"
                + ", --phase-steps and --frequencies" * (self.name == "fourier")
                + "."
            )
        if len(lengths) > 1:
            matches = [length for length in lengths if self._correlates_with_white(raw, length)]
            if len(matches) != 1:
                raise ValueError(
                    f"Raw measurements of shape {raw.shape} are ambiguous: the first or the last "
                    "axis could index the patterns. Give the image's --size, or the --ratio."
                )
            lengths = matches
        return replace(self, pattern_counts=(counts[lengths[0]],))

    def _correlates_with_white(self, raw: Array, length: int) -> bool:
        """Images are non-negative, so the mean block's measurements resemble a white block's."""
        from scipy.stats import pearsonr  # slow to import

        blocks = raw if length == raw.shape[-1] else np.moveaxis(raw, 0, -1)
        with warnings.catch_warnings(action="ignore"):  # constant input gives NaN
            mean = np.nanmean(blocks.reshape(-1, length), axis=0, dtype="float64")
            mean = self.grouping.combine(mean)
            sampling = replace(self, pattern_counts=(len(mean),)).load_sampling()
            white = sampling.measure(np.ones((*sampling.block_shape, 1), "float32")).ravel()
            is_finite = np.isfinite(mean)
            if len(white) != len(mean) or is_finite.sum() < 3:
                return False
            return bool(pearsonr(white[is_finite], mean[is_finite]).pvalue < MAX_P_VALUE)

    def _read_patterns(self) -> Array:
        frame_counts = [self.grouping.count_frames(count) for count in self.pattern_counts]
        if Path(self.name).is_dir():
            limits = block.MAX_PATTERNS, block.MAX_BLOCK_SIZE**2
            patterns = pattern_files.read_images(self.name, *limits)
            patterns = patterns.swapaxes(1, 2) if self.order == "F" else patterns
        else:
            patterns = array_layouts.reshape_patterns(
                array_files.read_array(self.name, self.variable, "--patterns-name"),
                self.order,
                array_layouts.get_default_order(self.name),
                self.block_size,
                (*self.pattern_counts, *frame_counts),
            )
        if not self.grouping.differential or patterns.min() < 0:
            return patterns
        if len(patterns) in frame_counts:  # both frames of each pair
            return np.moveaxis(self.grouping.combine(np.moveaxis(patterns, 0, -1)), -1, 0)
        return 2.0 * patterns - patterns.max()  # each was followed by its complement
