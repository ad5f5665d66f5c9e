"""Reading one array from a NumPy, MATLAB or text file. Nothing is unpickled."""

import math
import zipfile
from pathlib import Path

import numpy as np

from cskeras.io import mat_files, text_tables
from cskeras.io.errors import wrap_read_errors
from cskeras.io.limits import MAX_PIXELS
from cskeras.types import Array, PathLike, Size

BINARY_SUFFIXES = (".npy", ".npz", ".mat")
SUFFIXES = (*BINARY_SUFFIXES, *text_tables.SUFFIXES)
MAX_VALUES = 3 * MAX_PIXELS
MAX_ITEM_BYTES = 16


def read_array(path: PathLike, name: str | None = None, option: str = "name=") -> Array:
    """Read a numeric array. Scalars, strings, structs and objects beside it are ignored.

    Args:
        path: An .npy, .npz or .mat file, or a text table.
        name: The variable to read, if the file has several arrays.
        option: How the caller's user supplies `name`, for the error message.

    Returns:
        The array, which is memory-mapped for an .npy file.

    Raises:
        ValueError: If the file is corrupt, or `name` doesn't identify one numeric array.
    """
    suffix = Path(path).suffix.lower()
    with wrap_read_errors(path, "an array"):
        if suffix == ".npy":
            return np.lib.format.open_memmap(path, "r")
        if suffix == ".npz":
            return _read_npz(path, name, option)
        if suffix == ".mat":
            return mat_files.read_variable(path, lambda found: _select_array(found, name, option))
        if suffix in text_tables.SUFFIXES:
            return text_tables.read_table(path).to_array()
        raise ValueError(f"expected the suffix {', '.join(SUFFIXES)}; got {suffix or 'none'}")


def read_signal(
    path: PathLike, name: str | None, option: str, column: str | None, is_stack: bool
) -> Array:
    """Like `read_array`, but apply `Table.select_signal` to a text file."""
    if Path(path).suffix.lower() not in text_tables.SUFFIXES:
        return read_array(path, name, option)
    with wrap_read_errors(path, "an array"):
        return text_tables.read_table(path).select_signal(column, allow_several=is_stack)


def read_member(archive: zipfile.ZipFile, name: str, max_bytes: int) -> Array:
    """Read one array of an .npz file, checking its declared size before allocating memory."""
    shape, dtype = _read_header(archive, name)
    if math.prod(shape) * dtype.itemsize > max_bytes:
        raise ValueError(f"its '{name}' array declares the shape {shape}, which is too large")
    with archive.open(f"{name}.npy") as member:
        return np.lib.format.read_array(member, allow_pickle=False)


def _read_header(archive: zipfile.ZipFile, name: str) -> tuple[Size, np.dtype]:
    if f"{name}.npy" not in archive.namelist():
        raise KeyError(name)
    with archive.open(f"{name}.npy") as member:
        np.lib.format.read_magic(member)
        shape, _, dtype = np.lib.format.read_array_header_1_0(member)
    return shape, dtype


def _read_npz(path: PathLike, name: str | None, option: str) -> Array:
    with zipfile.ZipFile(path) as archive:
        keys = [key.removesuffix(".npy") for key in archive.namelist() if key.endswith(".npy")]
        name = _select_array({key: _read_header(archive, key) for key in keys}, name, option)
        return read_member(archive, name, MAX_VALUES * MAX_ITEM_BYTES)


def _select_array(headers: dict[str, tuple[Size, np.dtype]], name: str | None, option: str) -> str:
    shapes = {key: shape for key, (shape, dtype) in headers.items() if dtype.kind in "biufc"}
    candidates = [key for key, shape in shapes.items() if math.prod(shape) > 1]
    if name is None and len(candidates) == 1:
        name = candidates[0]
    if name is None or name not in shapes:
        missing = "it has no numeric array" + f" named {name!r}" * (name is not None)
        listing = ", ".join(f"{key} {shapes[key]}" for key in candidates)
        if not candidates:
            raise ValueError(f"{missing}; its variables are {list(headers)}")
        raise ValueError(
            f"{missing}; " * (name is not None) + f"it has {listing}; select one with {option}"
        )
    if math.prod(shapes[name]) > MAX_VALUES:
        raise ValueError(
            f"its '{name}' array declares the shape {shapes[name]}, which is too large"
        )
    return name
