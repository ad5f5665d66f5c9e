"""Many decoded images in one memory-mapped file.

The file is the images' uint8 pixels end to end, a JSON footer, and the footer's length in 8 bytes.
"""

import json
import math
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from cskeras import images
from cskeras.data.intensity import load_full_range
from cskeras.io.atomic import atomic_write
from cskeras.io.errors import check_version, wrap_read_errors
from cskeras.io.paths import check_suffix
from cskeras.types import Array, Config, Images, PathLike

FORMAT_VERSION = 1
LENGTH_BYTES = 8
SUFFIXES = (".pack", "")


def pack(
    splits: Mapping[str, Images],
    path: PathLike,
    *,
    grey: bool = False,
    origin: str = "",
    overwrite: bool = False,
) -> None:
    """Write images to a packed file, one at a time.

    Args:
        splits: The images of each split, such as "train" and "validation".
        path: The file to write, with the suffix .pack or none.
        grey: Keep only the luma, a third of the size.
        origin: Identifies where the images came from, so that a stale cache can be detected.
        overwrite: Replace an existing file at `path`.

    Raises:
        FileExistsError: If `path` exists and `overwrite` is False.
        ValueError: If `path` has another suffix.

    Example:
        >>> pack({"train": [np.zeros((20, 30, 3), "uint8")]}, "images.pack", grey=True)
        >>> Packed("images.pack", "train")[0].shape
        (20, 30)
    """
    check_suffix(path, SUFFIXES, "packed images")
    if Path(path).exists() and not overwrite:
        raise FileExistsError(f"{path} already exists. Pass overwrite=True to replace it.")
    write_packed(splits, path, grey, origin)


def write_packed(splits: Mapping[str, Images], path: PathLike, grey: bool, origin: str) -> None:
    """Write a packed file, without the checks that `pack` makes on `path`."""
    entries: dict[str, list[tuple[int, ...]]] = {}
    with atomic_write(path) as temporary_path, temporary_path.open("wb") as file:
        for split, source in splits.items():
            entries[split] = []
            for index in range(len(source)):
                image = load_full_range(source[index])
                pixels = images.as_uint8(images.compute_luma(image) if grey else image)
                entries[split].append((file.tell(), *pixels.shape))
                file.write(pixels.tobytes())
        footer = {"format_version": FORMAT_VERSION, "origin": origin, "splits": entries}
        length = file.write(json.dumps(footer).encode())
        file.write(length.to_bytes(LENGTH_BYTES, "little"))


def read_footer(path: PathLike) -> Config:
    """Return a packed file's `origin` and `splits`, without mapping the file into memory."""
    with wrap_read_errors(path, "packed images"), Path(path).open("rb") as file:
        end = file.seek(max(0, Path(path).stat().st_size - LENGTH_BYTES))
        length = int.from_bytes(file.read(), "little")
        if length > end:
            raise ValueError("it is truncated, or was not written by `cskeras pack`")
        file.seek(end - length)
        footer = json.loads(file.read(length))
        check_version(footer["format_version"], FORMAT_VERSION)
        return {"origin": footer["origin"], "splits": footer["splits"]}


class Packed:
    """One split of a packed file, as a sequence of uint8 images. Pixels are read on demand.

    Args:
        path: A file written by `pack`, which has an example.
        split: The name of a split in the file.

    Raises:
        ValueError: If the file is corrupt or lacks `split`.
    """

    def __init__(self, path: PathLike, split: str = "train") -> None:
        splits = read_footer(path)["splits"]
        if split not in splits:
            raise ValueError(f"`split` must be one of {tuple(splits)} for {path}; got {split!r}.")
        self._entries = splits[split]
        self._bytes = np.memmap(Path(path), "uint8", "r").view(np.ndarray)

    def __len__(self) -> int:
        return len(self._entries)

    def __getitem__(self, index: int) -> Array:
        start, *shape = self._entries[index]
        return self._bytes[start : start + math.prod(shape)].reshape(shape)
