"""Finding, reading and writing image files.

tifffile reads TIFF, and netpbmfile PGM and PPM. Pillow reads the other formats, except for the
pixels of a 16-bit PNG: it would reduce color to 8 bits, so libpng decodes those.
"""

import io
import threading
import warnings
from pathlib import Path
from typing import BinaryIO

import imagecodecs
import netpbmfile
import numpy as np
import tifffile
from PIL import ExifTags, Image, ImageFile, UnidentifiedImageError

from cskeras.io import pixels, tiff_files
from cskeras.io.atomic import atomic_write
from cskeras.io.errors import wrap_read_errors
from cskeras.io.limits import MAX_PIXELS, check_frame_count, check_shape
from cskeras.io.paths import check_suffix, find_files
from cskeras.types import Array, Config, PathLike, Size

SUFFIXES_16_BIT = (".png", ".tif", ".tiff")
OUTPUT_SUFFIXES = (*SUFFIXES_16_BIT, ".jpg", ".jpeg", ".bmp", ".webp")
INPUT_SUFFIXES = (*OUTPUT_SUFFIXES, ".jfif", ".jpe", ".gif", ".avif", ".pgm", ".ppm", ".pnm")
PILLOW_FORMATS = ("PNG", "JPEG", "BMP", "GIF", "WEBP", "AVIF")
PILLOW_SAVE_OPTIONS: dict[str, Config] = {
    ".jpg": {"quality": 95},
    ".jpeg": {"quality": 95},
    ".webp": {"lossless": True},
}
MAX_SIDES = {".jpg": 65500, ".jpeg": 65500, ".webp": 16383}
NETPBM_SIGNATURES = (b"P2", b"P3", b"P5", b"P6")
HEIC_BRANDS = (b"heic", b"heix", b"hevc")
PNG_BIT_DEPTH_OFFSET = 24
_WARNING_FILTERS_LOCK = threading.Lock()  # `catch_warnings` isn't thread-safe


def find_images(directory: PathLike) -> list[Path]:
    """List the image files below `directory`; see `paths.find_files`."""
    return find_files(directory, INPUT_SUFFIXES)


def read_image(path: PathLike) -> Array:
    """Decode an image file, whose format is identified by its content.

    Args:
        path: The file.

    Returns:
        Gray (H, W) or RGB (H, W, 3) pixels as uint8, uint16 or floats. They are upright,
        composited on white, and scaled from the range that the file states to the dtype's.

    Raises:
        FileNotFoundError: If the file is missing.
        ValueError: If it is corrupt, unsupported or too large, or has several frames.
    """
    with wrap_read_errors(path, "an image"), Path(path).open("rb") as file:
        stream = file if file.seekable() else io.BytesIO(file.read())
        prefix = stream.read(32)
        stream.seek(0)
        if prefix.startswith(tiff_files.SIGNATURES):
            image = tiff_files.decode_tiff(stream)
        elif prefix.startswith(NETPBM_SIGNATURES):
            image = _decode_netpbm(stream)
        else:
            image = _decode_with_pillow(stream, prefix)
    return np.ascontiguousarray(image)


def convert_pillow_image(image: Image.Image) -> Array:
    """Convert a PIL image to an upright gray (H, W) or RGB (H, W, 3) array, composited on white.

    Raises:
        ValueError: If it is too large, or has several frames.
    """
    _check_pillow_header(image)
    if image.mode.startswith(("I", "F")):
        array = np.asarray(image)
        if image.format == "PPM" and image.mode == "I":  # Pillow scales maxval to 65535
            array = array.astype("uint16")
    else:
        # A palette, WebP and AVIF store gray as three equal channels.
        is_gray = image.mode in ("1", "L", "LA")
        may_be_gray = is_gray or image.mode in ("P", "PA") or image.format in ("WEBP", "AVIF")
        mode = ("L" if is_gray else "RGB") + "A" * image.has_transparency_data
        array = _remove_alpha(np.asarray(image if image.mode == mode else image.convert(mode)))
        array = pixels.collapse_gray(array) if may_be_gray else array
    return pixels.apply_orientation(array, _get_orientation(image))


def write_image(path: PathLike, image: Array, bits: int = 8) -> None:
    """Save an image in the format that the suffix names.

    Args:
        path: The file to write.
        image: (H, W), (H, W, 1) or (H, W, 3) floats in [0, 1].
        bits: 8, or 16 for PNG and TIFF.

    Raises:
        ValueError: If `check_output_format` rejects the suffix.
    """
    check_output_format(path, bits, image.shape)
    suffix = Path(path).suffix.lower()
    samples = pixels.quantize(image[..., 0] if image.shape[2:] == (1,) else image, bits)
    with atomic_write(path) as temporary:
        if suffix == ".png":
            temporary.write_bytes(imagecodecs.png_encode(np.ascontiguousarray(samples), level=1))
        elif suffix in (".tif", ".tiff"):
            write_tiff(temporary, samples, has_color=samples.ndim == 3)
        else:
            Image.fromarray(samples).save(temporary, **PILLOW_SAVE_OPTIONS.get(suffix, {}))


def write_tiff(file: Path | BinaryIO, samples: Array, has_color: bool) -> None:
    """Write `samples` unchanged, with a page for each index of a leading stack axis."""
    photometric = "rgb" if has_color else "minisblack"
    tifffile.imwrite(file, samples, photometric=photometric, compression="lzw")


def check_output_format(path: PathLike, bits: int = 8, shape: Size = (1, 1)) -> None:
    """Raise `ValueError` unless the suffix names a format that can store `bits` and `shape`."""
    suffixes = SUFFIXES_16_BIT if bits == 16 else OUTPUT_SUFFIXES
    check_suffix(path, suffixes, "a 16-bit image" if bits == 16 else "an image")
    max_side = MAX_SIDES.get(Path(path).suffix.lower())
    if max_side and max(shape) > max_side:
        raise ValueError(
            f"Can't write {path}: its format stores at most {max_side:,} pixels per side; got the "
            f"shape {shape}."
        )


def _decode_netpbm(stream: BinaryIO) -> Array:
    with netpbmfile.NetpbmFile(stream) as file:
        check_shape((file.height, file.width))
        check_frame_count(file.frames)
        if file.magicnumber in ("P5", "P6") and file.header.endswith("\r"):
            raise ValueError(
                "its header ends in CR LF, which shifts the data; write it in binary mode"
            )
        samples = file.asarray()
        return pixels.expand_range(samples.astype(samples.dtype.name), file.maxval)


def _decode_with_pillow(stream: BinaryIO, prefix: bytes) -> Array:
    image = _open_with_pillow(stream, prefix)
    if image.format != "PNG":
        return convert_pillow_image(image)
    _check_pillow_header(image)
    image.verify()  # decoding skips the chunks' checksums
    image = _open_with_pillow(stream, prefix)
    if prefix[PNG_BIT_DEPTH_OFFSET] < 16:
        return convert_pillow_image(image)
    orientation = _get_orientation(image)
    stream.seek(0)
    array = _remove_alpha(imagecodecs.png_decode(stream.read()))
    return pixels.apply_orientation(array[..., 0] if array.shape[2] == 1 else array, orientation)


def _open_with_pillow(stream: BinaryIO, prefix: bytes) -> ImageFile.ImageFile:
    if prefix[8:12] in HEIC_BRANDS:
        raise ValueError("HEIC is not supported; export it as JPEG, PNG or TIFF")
    # Pillow warns from 89 megapixels, which is within `MAX_PIXELS`.
    category = Image.DecompressionBombWarning
    try:
        with _WARNING_FILTERS_LOCK, warnings.catch_warnings(action="ignore", category=category):
            return Image.open(stream, formats=PILLOW_FORMATS)
    except UnidentifiedImageError:
        raise ValueError(
            "its header is not that of a PNG, JPEG, TIFF, BMP, WebP, GIF, AVIF, PGM or PPM file"
        ) from None
    except Image.DecompressionBombError:
        raise ValueError(f"it is over the limit of {MAX_PIXELS // 10**6} megapixels") from None


def _check_pillow_header(image: Image.Image) -> None:
    check_shape((image.height, image.width))
    if image.format != "MPO":  # a camera's JPEG, whose other frames are previews or gain maps
        check_frame_count(getattr(image, "n_frames", 1))


def _get_orientation(image: Image.Image) -> int:
    return image.getexif().get(ExifTags.Base.Orientation, 1)


def _remove_alpha(samples: Array) -> Array:
    samples = np.atleast_3d(samples)
    if samples.shape[2] in (1, 3):
        return samples
    return pixels.composite_on_white(samples[..., :-1], samples[..., -1:])
