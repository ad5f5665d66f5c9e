"""Patterns as an array file, or as a directory of images for a device."""

import json
import math
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np
from PIL import Image

from cskeras.io import image_files, pixels
from cskeras.io.errors import wrap_read_errors
from cskeras.io.limits import check_shape
from cskeras.io.paths import check_directory_name, find_files
from cskeras.types import Array, PathLike, Size

MANIFEST = "patterns.json"
FORMATS = ("png", "bmp")
DIRECTORY_CONTENTS = (
    MANIFEST,
    *(
        f"{'[0-9]' * width}{sign}.{suffix}"
        for width in range(4, 11)
        for sign in ("", "-plus", "-minus")
        for suffix in FORMATS
    ),
)


@dataclass(frozen=True)
class DeviceFormat:
    """The options of `cskeras.save_patterns` that describe a device's frames."""

    device_size: Size | None = None
    format: Literal["png", "bmp"] = "png"
    dither: bool = False
    numbered: bool = False


def is_array_path(path: PathLike) -> bool:
    """Return True for an .npy file and False for a directory; raise `ValueError` otherwise."""
    if Path(path).suffix.lower() == ".npy":
        return True
    check_directory_name(path, "an .npy file or a directory")
    return False


def write_array(path: Path, count: int, get_pattern: Callable[[int], Array]) -> None:
    """Write `count` patterns as a float32 .npy file, with one in memory at a time."""
    header = {"descr": "<f4", "fortran_order": False, "shape": (count, *get_pattern(0).shape)}
    with path.open("wb") as file:
        np.lib.format.write_array_header_1_0(file, header)
        for index in range(count):
            file.write(get_pattern(index).astype("<f4").tobytes())


def write_images(
    directory: Path,
    count: int,
    get_pattern: Callable[[int], Array],
    device: DeviceFormat,
    is_complementary: bool,
) -> None:
    """Create `directory` with one or two frames for each pattern p, and patterns.json.

    The frames of a signed pattern are its positive and negative parts, or (1 ± p)/2 if
    `is_complementary`. Either way, their difference is p.
    """
    shape = get_pattern(0).shape
    device_size = tuple(device.device_size or shape[:2])
    check_shape(device_size)
    scale = min(device_size[0] // shape[0], device_size[1] // shape[1])
    if len(device_size) != 2 or not scale:
        raise ValueError(f"device_size must be at least {shape[:2]}; got {device_size}.")
    if device.format not in FORMATS:
        raise ValueError(f"format must be one of {FORMATS}; got {device.format!r}.")
    white, min_magnitude, signed = 0.0, math.inf, is_complementary
    for values in map(get_pattern, range(count)):
        white = max(white, float(abs(values).max()))
        min_magnitude = float(abs(values).min(where=values != 0, initial=min_magnitude))
        signed |= bool(values.min() < 0)
    is_binary = min_magnitude == white and not is_complementary
    bits = 8 if len(shape) == 3 else 1 if is_binary or device.dither else 16
    if bits != 1 and (device.dither or device.format == "bmp"):
        cause = "have color" if bits == 8 else "have gray levels: give dither=True or --dither"
        raise ValueError(f"Can't write 1-bit frames, since the patterns {cause}.")
    top, left = ((device_size[axis] - scale * shape[axis]) // 2 for axis in (0, 1))

    def render_frame(intensity: Array) -> Array:
        levels = pixels.quantize(intensity, max(bits, 8)).repeat(scale, 0).repeat(scale, 1)
        return np.asarray(Image.fromarray(levels).convert("1")) if bits == 1 else levels

    def render_frames(values: Array) -> list[Array]:
        if is_complementary:  # inverting after dithering keeps the pair's sum exactly constant
            return [plus := render_frame((1 + values) / 2), ~plus]
        return [render_frame(sign * values) for sign in (1, -1)[: 1 + signed]]

    labels = ("-plus", "-minus") if signed else ("",)
    stem_count, labels = (count * len(labels), ("",)) if device.numbered else (count, labels)
    width = max(4, len(str(stem_count)))
    names = [f"{i:0{width}}{label}.{device.format}" for i in range(stem_count) for label in labels]
    frames = (frame for i in range(count) for frame in render_frames(get_pattern(i) / white))
    directory.mkdir()
    for name, frame in zip(names, frames, strict=True):
        canvas = np.zeros(device_size + shape[2:], frame.dtype)
        canvas[top : top + len(frame), left : left + frame.shape[1]] = frame
        Image.fromarray(canvas).save(directory / name)
    manifest = {"count": count, "signed": signed, "bits": bits, "white": white, "shape": shape}
    manifest |= {"scale": scale, "origin": (top, left), "display_order": names}
    (directory / MANIFEST).write_text(json.dumps(manifest, indent=2) + "\n", "utf-8")


def read_images(directory: PathLike, max_count: int, max_pixels: int) -> Array:
    """Read patterns from a directory of images, in the numeric order of their names.

    Args:
        directory: The images, with the patterns.json of `write_images` or without one.
        max_count: The limit on m.
        max_pixels: The limit on H·W. Larger images without a patterns.json are cropped to their
            illuminated area, and reduced by the integer factor that they were enlarged by.

    Returns:
        (m, H, W) float32 patterns, or (m, H, W, 3) for exported color patterns.

    Raises:
        ValueError: If the images differ in size, exceed a limit, or contradict patterns.json.
    """
    manifest_path = Path(directory, MANIFEST)
    paths = sorted(find_files(directory, (*image_files.INPUT_SUFFIXES, ".json")), key=_get_sort_key)
    paths = [path for path in paths if path.suffix.lower() != ".json"]
    if not 0 < len(paths) <= 2 * max_count:
        raise ValueError(
            f"{directory}: expected 1 to {2 * max_count:,} images; got {len(paths):,}."
        )
    first = image_files.read_image(paths[0])
    origin: Size = (0, 0)
    scale, shape, white, signed, has_color = 1, first.shape[:2], 1.0, False, False
    if manifest_path.exists():
        with wrap_read_errors(manifest_path, "a pattern manifest"):
            manifest = json.loads(manifest_path.read_bytes())
            origin = tuple(map(int, manifest.get("origin", origin)))
            scale, shape = int(manifest.get("scale", 1)), tuple(manifest.get("shape", shape))[:2]
            white, signed, has_color = float(manifest["white"]), manifest["signed"], first.ndim == 3
            if (expected := manifest["count"] * (1 + signed)) != len(paths):
                raise ValueError(f"it lists {expected} images, and the directory has {len(paths)}")
            check_shape(shape)
            _reduce_frame(first, origin, scale, shape)
    elif math.prod(shape) > max_pixels:
        origin, scale, shape = _find_pixel_grid(_read_frames(paths, False), shape)
    if math.prod(shape) > max_pixels:
        raise ValueError(f"{directory}: expected at most {max_pixels:,} pixels; got {shape}.")
    frames = np.stack(
        [_reduce_frame(f, origin, scale, shape) for f in _read_frames(paths, has_color)]
    )
    return white * (frames[::2] - frames[1::2] if signed else frames)


def _get_sort_key(path: Path) -> list[str | int]:
    """Return a key that sorts 2.png before 10.png, and 0-plus.png before 0-minus.png."""
    name = str(path).replace("-plus.", "-0.").replace("-minus.", "-1.")
    return [int(part) if i % 2 else part for i, part in enumerate(re.split(r"([0-9]+)", name))]


def _read_frames(paths: list[Path], has_color: bool) -> Iterator[Array]:
    size = None
    for path in paths:
        frame = image_files.read_image(path)
        frame = frame if has_color else pixels.collapse_gray(np.atleast_3d(frame))
        size = size or frame.shape[:2]
        if frame.shape != (expected := size + (3,) * has_color):
            raise ValueError(f"{path}: expected a pattern of shape {expected}; got {frame.shape}.")
        yield np.divide(frame, pixels.get_white_level(frame), dtype="float32")


def _find_pixel_grid(frames: Iterator[Array], size: Size) -> tuple[Size, int, Size]:
    """Return the origin, scale and shape of patterns that were enlarged onto a black canvas."""
    is_edge = [np.zeros(length + 1, bool) for length in size]
    for frame in frames:
        for axis in (0, 1):
            is_edge[axis] |= np.diff(frame, axis=axis, prepend=0, append=0).any(axis=1 - axis)
    edges = [np.flatnonzero(flags) for flags in is_edge]
    if not len(edges[0]):
        raise ValueError("The pattern images are all black.")
    scale = math.gcd(*np.diff(edges[0]), *np.diff(edges[1]))
    return (edges[0][0], edges[1][0]), scale, tuple(int(np.ptp(edge)) // scale for edge in edges)


def _reduce_frame(frame: Array, origin: Size, scale: int, shape: Size) -> Array:
    (top, left), (height, width) = origin, shape
    frame = frame[top : top + scale * height, left : left + scale * width]
    return frame.reshape(height, scale, width, scale, *frame.shape[2:]).mean(axis=(1, 3))
