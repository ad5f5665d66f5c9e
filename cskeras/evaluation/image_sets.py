"""Expanding the `test_images` argument to named images in named sets."""

import os
import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from cskeras.data import benchmarks
from cskeras.io import image_files


def list_images(test_images: Any) -> tuple[list[tuple[str, str, Any]], list[str]]:
    """Return each image's (set, name, path or array), and messages about skipped files."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        listing = list(_walk_images(test_images, None))
    return listing, [str(each.message) for each in caught if each.category is UserWarning]


def materialize(test_images: Any) -> Any:
    """Return `test_images` with its iterators as lists, so that it can be read repeatedly."""
    if isinstance(test_images, Mapping):
        return {name: materialize(members) for name, members in test_images.items()}
    return list(test_images) if isinstance(test_images, Iterator) else test_images


def _walk_images(source: Any, set_name: str | None) -> Iterator[tuple[str, str, Any]]:
    if isinstance(source, Mapping):
        for name, members in source.items():
            yield from _walk_images(members, str(name))
        return
    is_batch = len(getattr(source, "shape", ())) == 4
    members = source if is_batch or isinstance(source, list | tuple | Iterator) else [source]
    for index, member in enumerate(members):
        if not isinstance(member, str | os.PathLike):
            yield set_name or "images", str(index), member
            continue
        path = Path(member)
        is_benchmark = str(path) in benchmarks.BASE_URLS and not os.path.lexists(path)
        if is_benchmark or path.is_dir():
            directory = benchmarks.benchmark(str(path)) if is_benchmark else path
            for file in image_files.find_images(directory):
                yield set_name or str(path), file.relative_to(directory).as_posix(), file
        else:
            yield set_name or "images", str(member), path
