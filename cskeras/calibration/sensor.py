"""Conversion of raw measurements, gain·drift·Φx + offset, to Φx."""

import math
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from cskeras.backend import to_array
from cskeras.calibration.frames import Differential, FrameGrouping
from cskeras.calibration.gain import select_gain
from cskeras.calibration.layout_check import check_layout
from cskeras.calibration.trends import estimate_trends
from cskeras.estimation.linear import is_gray_block_sampling
from cskeras.io import array_layouts
from cskeras.io.limits import check_shape
from cskeras.sampling import (
    BlockSampling,
    FourierSampling,
    GridSampling,
    HadamardSampling,
    Sampling,
)
from cskeras.types import Array, Size

AUTO_GAINS = {"auto": 1, "auto-negative": -1}


@dataclass(frozen=True, eq=False)
class CalibrationOptions:
    """The arguments of `CSModel.reconstruct` that describe raw measurements.

    Attributes:
        gain: A number; "auto", which puts the highlights just below white; or "auto-negative"
            for an inverted signal. None is 1, unless the image would be black or saturated.
        offset: The dark level: a number, an array that broadcasts to the measurements, or "auto".
        drift: "auto" fits the source's power as a polynomial in the pattern index. None does so
            only from the sums of complementary frames, and "none" never does.
        shape: The image's shape, if it isn't that of the whole blocks.
        differential: "interleaved" or "split", if each pattern is the difference of two frames.
        phase_steps: N, if each Fourier frequency has the frames (1 + cos(θ + 2πk/N))/2.
        stack_axis: The axis that indexes spectral bands or video frames, which share one gain.
        check: Whether to reject measurements that don't fit the patterns.
        order: How a list of blocks is ordered: "C" by rows, "F" by columns, or None if unknown.
    """

    gain: float | str | None = None
    offset: Any = None
    drift: Literal["auto", "none"] | None = None
    shape: Size | None = None
    differential: Differential | None = None
    phase_steps: int | None = None
    stack_axis: int | None = None
    check: bool = True
    order: array_layouts.Order | None = "C"

    def __post_init__(self) -> None:
        gain = 1 if self.gain is None else self.gain
        if not (gain in AUTO_GAINS if isinstance(gain, str) else 0 < abs(gain) < math.inf):
            raise ValueError(
                f'gain must be "auto", "auto-negative" or a number other than 0; got {gain!r}.'
            )
        if isinstance(self.offset, str) and self.offset != "auto":
            raise ValueError(f'offset must be "auto", a number or an array; got {self.offset!r}.')
        if self.drift not in (None, "auto", "none"):
            raise ValueError(f'drift must be "auto" or "none"; got {self.drift!r}.')

    @property
    def grouping(self) -> FrameGrouping:
        """The map from frames to patterns."""
        return FrameGrouping(self.differential, self.phase_steps)


@dataclass(frozen=True, eq=False)
class Calibration:
    """Calibrated measurements of N images, and the parameters that were removed from them.

    Attributes:
        values: gain·Φx for each image, (N, ...).
        image_shape: The shape of each image.
        gain: The given or selected gain.
        offsets: The given offset's values, or the estimated offset of each image plane.
        drift: The peak-to-peak variation of the source's power, as a fraction.
        noises: The noise of each image's raw measurements, if it is known.
    """

    values: Array
    image_shape: Size
    gain: float
    offsets: Array
    drift: float
    noises: Array | None


def calibrate(sampling: Sampling, raw: Any, options: CalibrationOptions) -> Calibration:
    """Reshape raw measurements, remove their offset and drift, check them, and select the gain.

    Args:
        sampling: The patterns that they were taken with.
        raw: An array in a layout of `array_layouts.reshape_measurements`; NaN is a missing value.
        options: What is known about them.

    Raises:
        ValueError: If the shape or the values don't fit the patterns or the options.
    """
    grouping, fit_offset = options.grouping, isinstance(options.offset, str)
    _check_sampling(sampling, options)
    offsets = _convert_to_float64(0 if fit_offset or options.offset is None else options.offset)
    if not np.isfinite(offsets).all():
        raise ValueError("The offset contains NaN or infinity.")
    frames = _reshape_stack(sampling, _convert_to_float64(raw), offsets, options)
    if np.isinf(frames).any():
        raise ValueError("The raw measurements contain infinity; mark a missing value with NaN.")
    shape = _infer_image_shape(sampling, frames.shape[1:], options)
    sampling.check_values(grouping.combine(frames[0]), shape)

    drift, noises = 0.0, None
    if isinstance(sampling, GridSampling):
        planes = frames.reshape(-1, *frames.shape[-3:])  # a view, which is corrected in place
        has_sums = len(grouping.weights) > 1 and _has_complementary_frames(sampling)
        corrections = [_correct_plane(sampling, plane, options, has_sums) for plane in planes]
        offsets = np.array([offset for offset, _ in corrections]) if fit_offset else offsets
        drift = max(drift for _, drift in corrections)
        estimates = [grouping.estimate_noise(item) for item in frames] if has_sums else [None]
        noises = None if None in estimates else np.array(estimates)

    values, gain = grouping.combine(frames), options.gain
    sign = AUTO_GAINS[gain] if isinstance(gain, str) else math.copysign(1, gain or 1)
    if options.check:
        # Four phase steps are two pairs, so they can be compared with the other pairings.
        pairing = "phase-steps" if options.phase_steps == 4 else options.differential
        check_layout(
            sampling, sign * (frames if pairing else values), pairing, sign * offsets.mean()
        )
    if gain is None or isinstance(gain, str):
        gain = sign * select_gain(sampling, sign * values, shape, is_auto=gain is not None)
    return Calibration(values, shape, gain, offsets, drift, noises)


def _check_sampling(sampling: Sampling, options: CalibrationOptions) -> None:
    for name in "offset", "drift":
        is_auto = isinstance(value := getattr(options, name), str) and value == "auto"
        if is_auto and not is_gray_block_sampling(sampling):
            raise ValueError(f'{name}="auto" needs linear gray block patterns.')
    if options.phase_steps and not isinstance(sampling, FourierSampling):
        raise ValueError(f"phase_steps needs Fourier patterns; got {type(sampling).__name__}.")
    is_unsigned = isinstance(sampling, BlockSampling) and sampling.read_matrix().min() >= 0
    if options.differential and is_unsigned:
        raise ValueError(
            "differential needs signed patterns; got non-negative ones. For patterns that "
            "alternate with their complements, use from_patterns(2 * patterns - 1)."
        )


def _has_complementary_frames(sampling: GridSampling) -> bool:
    """Return whether the frames of each pattern sum to a uniform image."""
    return not isinstance(sampling, BlockSampling) or not np.ptp(abs(sampling.read_matrix()))


def _convert_to_float64(data: Any) -> Array:
    array = to_array(data)
    if array.dtype.kind not in "fiu" or not array.size:
        raise ValueError(
            f"Raw measurements and their offset must be real numbers; got {array.dtype} of shape "
            f"{array.shape}."
        )
    return array.astype("float64")  # unsigned counts would wrap below the offset


def _reshape_stack(
    sampling: Sampling, raw: Array, offset: Array, options: CalibrationOptions
) -> Array:
    """Return `raw` − `offset` as (N, ..., frames), in the layout of `Measurements`."""

    def reshape_item(array: Array, is_measured: Array | None = None) -> Array:
        if not isinstance(sampling, GridSampling):
            return array.ravel()
        frame_count = options.grouping.count_frames(sampling.count)
        grid = options.shape and sampling.get_values_shape(options.shape)[:2]
        if is_measured is not None and array.shape == is_measured.shape:
            array = np.where(is_measured, array, np.nan).ravel()
            if np.isfinite(array[frame_count:]).any():
                raise ValueError(f"The grid has more than the sampling's {frame_count} patterns.")
            array = array[:frame_count]
        return array_layouts.reshape_measurements(array, frame_count, options.order, grid)

    items, is_measured = array_layouts.move_stack_axis(raw, options.stack_axis), None
    if (
        isinstance(sampling, HadamardSampling)
        and sampling.order == "raster"
        and not options.differential
        and array_layouts.is_coefficient_grid(items.shape[1:], sampling.block_size, options.shape)
    ):
        is_measured = array_layouts.find_measured_coefficients(items)
    reshaped = np.stack([reshape_item(item, is_measured) for item in items])
    is_per_frame = offset.ndim <= 2 and offset.size == max(offset.shape, default=1)
    if is_per_frame and offset.size in (1, reshaped.shape[-1]):
        return reshaped - offset.ravel()
    try:
        if array_layouts.is_broadcastable(offset.shape, raw.shape):
            items = array_layouts.move_stack_axis(raw - offset, options.stack_axis)
            return np.stack([reshape_item(item, is_measured) for item in items])
        return reshaped - np.broadcast_to(reshape_item(offset, is_measured), reshaped.shape)
    except ValueError:
        raise ValueError(
            f"An offset of shape {offset.shape} doesn't fit raw measurements of shape {raw.shape}."
        ) from None


def _infer_image_shape(sampling: Sampling, item_shape: Size, options: CalibrationOptions) -> Size:
    shape = options.shape and tuple(map(int, options.shape))
    if isinstance(sampling, GridSampling):
        count = options.grouping.count_frames(sampling.count)
        channel_axes = [()] if sampling.channels == 3 else [(), (3,)]
        if len(item_shape) < 3 or item_shape[:-3] not in channel_axes or item_shape[-1] != count:
            hint = " For pairs of frames, give differential= or --differential."
            raise ValueError(
                f"With {sampling.count} patterns, raw measurements have the shape (rows, cols, "
                f"{count}), or ({count},) for one block; got {item_shape}."
                + hint
                * (2 * count in item_shape)
            )
        shape = shape or tuple(map(int, np.multiply(sampling.block_shape, item_shape[-3:-1])))
        shape += (3,) * (len(shape) == 2 and (len(item_shape) == 4 or sampling.channels == 3))
    elif not shape:
        raise ValueError("Raw measurements of a whole image need its size: give shape= or --size.")
    elif not options.grouping.count_patterns(item_shape[-1]):
        raise ValueError(f"differential needs an even number of values; got {item_shape[-1]}.")
    check_shape(shape)
    return shape


def _correct_plane(
    sampling: GridSampling, frames: Array, options: CalibrationOptions, has_sums: bool
) -> tuple[float, float]:
    """Remove the estimated offset and drift from `frames` (rows, cols, n), in place.

    Returns:
        The offset, and the peak-to-peak drift.
    """
    grouping, fit_offset = options.grouping, isinstance(options.offset, str)
    if np.isnan(grouping.combine(frames)).all():
        raise ValueError("The raw measurements of an image are all NaN.")
    drift = grouping.estimate_drift(frames) if has_sums and options.drift != "none" else None
    if drift is not None:
        frames /= drift
    offset, fit_drift = 0.0, options.drift == "auto" and drift is None
    if fit_offset or fit_drift:
        offset, power = estimate_trends(sampling, grouping.combine(frames), fit_offset, fit_drift)
        indices = grouping.get_indices(frames.shape[-1])
        frames[..., indices] -= offset * np.linalg.pinv(grouping.weights).sum(axis=0)
        frames[..., indices] /= power.reshape(len(indices), -1).mean(axis=1, keepdims=True)
        drift = power if fit_drift else drift
    return offset, 0.0 if drift is None else float(np.ptp(drift))
