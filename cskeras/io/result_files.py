"""Writing a reconstruction, or a stack of them, as an image file or as unclipped floats."""

from pathlib import Path

import numpy as np
import scipy.io
from skimage.util import montage

from cskeras.io import image_files, pixels
from cskeras.io.atomic import atomic_write
from cskeras.io.paths import check_suffix
from cskeras.types import Array, PathLike, Size

ARRAY_SUFFIXES, TIFF_SUFFIXES = (".npy", ".mat"), (".tif", ".tiff")
# For each value of --bits: what the file contains, and its suffixes, with the default first.
FORMATS = {
    None: ("an image", (*image_files.OUTPUT_SUFFIXES, *ARRAY_SUFFIXES)),
    8: ("an 8-bit image", image_files.OUTPUT_SUFFIXES),
    16: ("a 16-bit image", image_files.SUFFIXES_16_BIT),
    32: ("a float image", (*TIFF_SUFFIXES, *ARRAY_SUFFIXES)),
}


def check_format(path: PathLike, bits: int, shape: Size) -> None:
    """Raise `ValueError` unless `write_result` can store an image of this depth and shape."""
    content, suffixes = FORMATS[bits]
    if Path(path).suffix.lower() not in ARRAY_SUFFIXES:
        check_suffix(path, suffixes, content)
        image_files.check_output_format(path, shape=shape)


def write_result(path: PathLike, result: Array, bits: int, is_stack: bool) -> None:
    """Save a reconstruction in the format that the suffix names.

    An .npy file, a .mat file (as the variable `image`) and a 32-bit TIFF have unclipped float32.
    A stack keeps its first axis in those, and has a page for each image in any TIFF. The other
    formats get one image, with the stack tiled in row-major order.

    Args:
        path: The file to write.
        result: (H, W), (H, W, 1) or (H, W, 3), after an axis of length N if `is_stack`.
        bits: 8, 16 or 32, for an image format.
        is_stack: Whether the first axis indexes images.
    """
    suffix, has_color = Path(path).suffix.lower(), result.shape[2 + is_stack :] == (3,)
    if suffix not in (*ARRAY_SUFFIXES, *TIFF_SUFFIXES):
        if is_stack:
            result = (
                montage(result, (0, 0, 0), channel_axis=-1) if has_color else montage(result, 0)
            )
        image_files.write_image(path, result, bits)
        return
    with atomic_write(path) as temporary, temporary.open("wb") as file:
        if suffix == ".npy":
            np.save(file, result)
        elif suffix == ".mat":
            scipy.io.savemat(file, {"image": result})
        else:
            samples = result if bits == 32 else pixels.quantize(result, bits)
            samples = samples if has_color else samples.reshape(result.shape[: 2 + is_stack])
            image_files.write_tiff(file, samples, has_color)
