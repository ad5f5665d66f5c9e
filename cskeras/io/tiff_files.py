"""Decoding TIFF files, which tifffile returns as stored, to displayed pixels."""

import logging
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from logging.handlers import BufferingHandler
from typing import BinaryIO

import numpy as np
import tifffile
from PIL import Image
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC

from cskeras.io import pixels
from cskeras.io.limits import check_frame_count, check_shape
from cskeras.types import Array, Config

SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
COLOR_SAMPLE_COUNTS: dict[int, int] = {
    PHOTOMETRIC.MINISWHITE: 1,
    PHOTOMETRIC.MINISBLACK: 1,
    PHOTOMETRIC.PALETTE: 1,
    PHOTOMETRIC.RGB: 3,
    PHOTOMETRIC.YCBCR: 3,
    PHOTOMETRIC.SEPARATED: 4,
}
JPEG_COMPRESSIONS = (COMPRESSION.JPEG, COMPRESSION.OJPEG)  # their decoder converts YCbCr to RGB


def decode_tiff(stream: BinaryIO) -> Array:
    """Decode the one full-resolution image of a TIFF file.

    Args:
        stream: The open file.

    Returns:
        Upright gray (H, W) or RGB (H, W, 3) pixels, composited on white.

    Raises:
        ValueError: If it is corrupt, has several pages or bands, or has an unsupported pixel type.
    """
    # The metadata of these formats may describe other files, which aren't part of this image.
    flags: Config = dict.fromkeys(("is_ome", "is_mmstack", "is_ndtiff"), False)
    with _capture_errors() as errors, tifffile.TiffFile(stream, **flags) as file:
        page = _select_page(file)
        color_count = _get_color_sample_count(page)
        errors.clear()  # a corrupt metadata tag doesn't affect the pixels
        samples = page.asarray(squeeze=False, maxworkers=1)
        if errors:
            raise ValueError(f"it is corrupt or truncated: {errors[0].getMessage()}")
        # The axes are (separate samples, depth, height, width, interleaved samples).
        samples = np.moveaxis(samples[:, 0], 0, -1)
        samples = samples.reshape(*samples.shape[:2], -1)
        if samples.dtype == bool:
            samples = samples.astype("uint8")
        color = _convert_color(page, samples[..., :color_count])
        if samples.shape[2] > color_count and page.extrasamples[:1] != (EXTRASAMPLE.UNSPECIFIED,):
            alpha = _scale_samples(page, samples[..., color_count, None])
            premultiplied = page.extrasamples[:1] == (EXTRASAMPLE.ASSOCALPHA,)
            color = pixels.composite_on_white(color, alpha, premultiplied)
        color = pixels.apply_orientation(color, page.tags.valueof("Orientation", 1))
    return pixels.collapse_gray(color) if color_count == 1 else color


@contextmanager
def _capture_errors() -> Iterator[list[logging.LogRecord]]:
    """Collect this thread's errors: tifffile logs corrupt data, and replaces it with zeros."""
    handler, thread = BufferingHandler(capacity=sys.maxsize), threading.get_ident()
    handler.setLevel(logging.ERROR)
    handler.addFilter(lambda _: threading.get_ident() == thread)
    tifffile.logger().addHandler(handler)
    try:
        yield handler.buffer
    finally:
        tifffile.logger().removeHandler(handler)


def _select_page(file: tifffile.TiffFile) -> tifffile.TiffPage:
    all_pages = (page.aspage() for page in file.pages)
    pages = list(islice((page for page in all_pages if not (page.is_reduced or page.is_mask)), 2))
    if not pages:
        raise ValueError("it has no full-resolution page: it is truncated, or a raw camera file")
    check_frame_count(len(pages))
    page = pages[0]
    check_shape((page.imagelength, page.imagewidth))
    # ImageJ and MetaMorph may store a whole stack under one page.
    check_frame_count(page.imagedepth * (file.series[0].size // page.size))
    return page


def _get_color_sample_count(page: tifffile.TiffPage) -> int:
    if page.photometric not in COLOR_SAMPLE_COUNTS:
        name = getattr(page.photometric, "name", page.photometric)
        raise ValueError(f"expected gray, palette, RGB, YCbCr or CMYK pixels; got {name}")
    if str(page.dtype) not in ("bool", "uint8", "uint16", "float16", "float32", "float64"):
        raise ValueError(
            f"expected uint8, uint16 or float samples; got {page.dtype}, which has no white level"
        )
    color_count = COLOR_SAMPLE_COUNTS[page.photometric]
    has_alpha = page.extrasamples in ((EXTRASAMPLE.ASSOCALPHA,), (EXTRASAMPLE.UNASSALPHA,))
    if color_count == 1 and page.samplesperpixel > 1 + has_alpha:
        raise ValueError(
            f"it has {page.samplesperpixel} gray bands; save it as RGB, or each band as a file"
        )
    return color_count


def _scale_samples(page: tifffile.TiffPage, samples: Array) -> Array:
    if samples.dtype.kind == "f":
        return samples
    white_level = 2**page.bitspersample - 1
    # Cameras state a sensor's depth in MaxSampleValue. Other writers store the image's maximum
    # there, or a constant 255.
    stated = int(np.max(page.tags.valueof("MaxSampleValue", white_level)))
    if (stated + 1).bit_count() == 1 and max(samples.max(), 255) <= stated < white_level:
        white_level = stated
    return pixels.expand_range(samples, white_level)


def _convert_color(page: tifffile.TiffPage, samples: Array) -> Array:
    if page.photometric == PHOTOMETRIC.PALETTE:
        colormap = np.asarray(page.colormap).T
        colormap = colormap >> 8 if colormap.max() > 255 else colormap  # some writers store 8 bits
        return colormap.astype("uint8")[samples[..., 0]]
    samples = _scale_samples(page, samples)
    white_level = pixels.get_white_level(samples)
    if page.photometric == PHOTOMETRIC.MINISWHITE:
        return white_level - samples
    if page.photometric == PHOTOMETRIC.SEPARATED:
        reflectance = 1 - np.divide(samples, white_level, dtype="float32")
        rgb = reflectance[..., :3] * reflectance[..., 3:]
        return pixels.quantize(rgb, 8 * samples.itemsize) if samples.dtype.kind == "u" else rgb
    if page.photometric == PHOTOMETRIC.YCBCR and page.compression not in JPEG_COMPRESSIONS:
        if samples.dtype != "uint8":
            raise ValueError(f"expected uint8 samples for YCbCr; got {samples.dtype}")
        size = page.imagewidth, page.imagelength
        return np.asarray(Image.frombytes("YCbCr", size, samples.tobytes()).convert("RGB"))
    return samples
