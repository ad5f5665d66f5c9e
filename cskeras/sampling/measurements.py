"""Measurements of one image, and their file format."""

import json
import math
import zipfile
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from cskeras.io.array_files import read_member
from cskeras.io.atomic import atomic_write
from cskeras.io.errors import check_version, wrap_read_errors
from cskeras.io.limits import MAX_RATIO, check_shape
from cskeras.io.paths import check_suffix
from cskeras.types import Array, PathLike, Size

FORMAT_VERSION = 1
SUFFIXES = (".npz", "")
MAX_HEADER_BYTES = 1 << 16
MAX_BLOCK_SIZE = 512  # bounds the padding that a file's values may cover


@dataclass(frozen=True, eq=False)
class Measurements:
    """The measurements of one image, with the metadata needed to decode them.

    Attributes:
        values: y = Φx for the image x in [0, 1], as float32. Block samplings give (rows, cols, m),
            or (3, rows, cols, m) where a gray model measured a color image. Spectral sampling
            gives (m,). NaN marks a missing value.
        image_shape: (H, W), (H, W, 1) or (H, W, 3).
        fingerprint: The `compute_fingerprint()` of the sampling that took them.
        preset: The name or directory of the preset that took them, if one did.
        nominal_ratio: The ratio that the model was set to.
        bits: The depth to save the result in: 16 if the image was 16-bit or a float file, else 8.

    Raises:
        ValueError: If `values` is not real, or has infinity or only NaN, or if `image_shape` or
            `bits` is invalid.

    Example:
        >>> Measurements(np.zeros((1, 1, 16)), (8, 8), fingerprint="").ratio
        0.25
    """

    values: Array
    image_shape: tuple[int, ...]
    fingerprint: str
    preset: str | None = None
    nominal_ratio: float | None = None
    bits: int = 8

    def __post_init__(self) -> None:
        object.__setattr__(self, "image_shape", _convert_shape(self.image_shape))
        if self.bits not in (8, 16):
            raise ValueError(f"bits must be 8 or 16; got {self.bits!r}.")
        object.__setattr__(self, "bits", int(self.bits))
        if self.values.dtype.kind not in "fiu":
            raise ValueError(f"Measurements must be real numbers; got {self.values.dtype}.")
        object.__setattr__(self, "values", self.values.astype("float32", copy=False))
        if np.isinf(self.values).any() or (self.values.size and np.isnan(self.values).all()):
            raise ValueError("The measurements contain infinity, or are all NaN.")

    def __repr__(self) -> str:
        source = f", by {self.preset}" if self.preset else ""
        return f"<Measurements {self.values.shape} of {self.image_shape}: {self.ratio:.2%}{source}>"

    @property
    def ratio(self) -> float:
        """The number of measurements per image value, including those of padding."""
        return self.values.size / math.prod(self.image_shape)

    def save(self, path: PathLike) -> None:
        """Write a NumPy .npz file with the arrays `values` and `header` (JSON text).

        Args:
            path: The file to create or replace.

        Raises:
            ValueError: If `path` has a suffix other than .npz.
        """
        check_suffix(path, SUFFIXES, "measurements")
        header = {
            "format_version": FORMAT_VERSION,
            "image_shape": self.image_shape,
            "fingerprint": self.fingerprint,
            "preset": self.preset,
            "nominal_ratio": self.nominal_ratio,
            "bits": self.bits,
        }
        with atomic_write(path) as temporary, temporary.open("wb") as file:
            np.savez(file, values=self.values, header=json.dumps(header))

    @classmethod
    def load(cls, path: PathLike) -> Self:
        """Read a file written by `save`. Nothing in it is unpickled.

        Args:
            path: The file.

        Returns:
            The measurements.

        Raises:
            ValueError: If the file is corrupt, or has a newer format version.
        """
        with wrap_read_errors(path, "measurements"), zipfile.ZipFile(path) as archive:
            header = json.loads(read_member(archive, "header", MAX_HEADER_BYTES).item())
            check_version(header["format_version"], FORMAT_VERSION)
            shape = _convert_shape(header["image_shape"])
            preset = None if header["preset"] is None else str(header["preset"])
            max_value_count = (
                3 * MAX_RATIO * (shape[0] + MAX_BLOCK_SIZE) * (shape[1] + MAX_BLOCK_SIZE)
            )
            values = read_member(archive, "values", 4 * max_value_count)
            ratio = None if header["nominal_ratio"] is None else float(header["nominal_ratio"])
            return cls(values, shape, str(header["fingerprint"]), preset, ratio, header["bits"])

    @staticmethod
    def is_stored_in(path: PathLike) -> bool:
        """Return whether a file has the format of `save`, as opposed to raw measurements."""
        if not zipfile.is_zipfile(path):
            return False
        with wrap_read_errors(path, "measurements"), zipfile.ZipFile(path) as archive:
            return "header.npy" in archive.namelist()


def _convert_shape(lengths: Any) -> Size:
    """Validate an image shape, accepting NumPy's integers and the 8.0 that JSON may have for 8."""
    shape = tuple(int(length) if length % 1 == 0 else length for length in lengths)
    check_shape(shape)
    return shape
