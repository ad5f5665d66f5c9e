"""Atomic replacement of files and directories."""

import os
import shutil
import stat
import tempfile
import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from cskeras.types import PathLike


@contextmanager
def atomic_write(path: PathLike) -> Iterator[Path]:
    """Yield a temporary path with the same name, then move what was written there to `path`.

    The caller creates a file or a directory at the temporary path. A directory replaces an
    existing one entirely. A symlink is followed, and a replaced path keeps its mode and owner.

    Args:
        path: The destination.

    Raises:
        OSError: If `check_writable` rejects `path`, or it exists with the other file type.
    """
    check_writable(path)
    target = Path(path).resolve()
    staging = Path(tempfile.mkdtemp(prefix=f"{_get_staging_prefix(target)}-", dir=target.parent))
    try:
        temporary = staging / "new" / (Path(path).name if Path(path).is_symlink() else target.name)
        temporary.parent.mkdir()
        yield temporary
        for file in filter(Path.is_file, (temporary, *temporary.rglob("*"))):
            with file.open("rb+") as written:
                os.fsync(written.fileno())
        if target.exists():
            check_file_type(path, is_directory=temporary.is_dir())
            _copy_permissions(target, temporary)
        if target.is_dir():
            target.rename(staging / "old")
        temporary.replace(target)
    finally:
        _remove_staging_directory(staging, target)


def check_writable(path: PathLike, create_parents: bool = False) -> None:
    """Check that `atomic_write` can create or replace `path`.

    Args:
        path: The destination.
        create_parents: Whether the caller will create missing parent directories.

    Raises:
        OSError: If the parent directory is missing or read-only, or if `path` is read-only,
            contains a read-only file or the working directory, or is a FIFO, socket or device.
    """
    target = Path(path).resolve()
    if target.is_symlink():
        raise OSError(f"Can't write {path}: it is a symlink loop.")
    if target.exists() and not (target.is_file() or target.is_dir()):
        raise OSError(f"Can't write {path}: expected a regular file, got a FIFO, socket or device.")
    if target.is_dir() and Path.cwd().is_relative_to(target):
        raise IsADirectoryError(f"Can't replace {path}: it is, or contains, the working directory.")
    parent = next(filter(Path.exists, target.parents)) if create_parents else target.parent
    if not parent.is_dir():
        raise FileNotFoundError(f"Can't write {path}: there is no directory {parent}.")
    if not os.access(parent, os.W_OK):
        raise PermissionError(f"Can't write {path}: the directory {parent} is read-only.")
    for entry in filter(Path.exists, (target, *target.rglob("*"))):
        # A rename ignores the mode of the file that it replaces, and so does `access` for root.
        if not (os.access(entry, os.W_OK) and entry.stat().st_mode & 0o222):
            name = "it" if entry == target else entry
            raise PermissionError(f"Can't write {path}: {name} is read-only.")


def check_file_type(path: PathLike, is_directory: bool) -> None:
    """Raise `OSError` if `path` is a file where a directory is to be written, or the reverse."""
    if is_directory and Path(path).is_file():
        raise NotADirectoryError(f"Can't write {path}: expected a directory, got a file.")
    if not is_directory and Path(path).is_dir():
        raise IsADirectoryError(f"Can't write {path}: expected a file, got a directory.")


def remove_partial_files(paths: Iterable[PathLike]) -> None:
    """Remove the staging directories that killed processes left while writing `paths`."""
    targets_by_parent: dict[Path, dict[str, Path]] = defaultdict(dict)
    for target in (Path(path).resolve() for path in paths):
        targets_by_parent[target.parent][_get_staging_prefix(target)] = target
    for parent, targets in targets_by_parent.items():
        for staging in parent.glob(".partial-*-*"):
            if (prefix := staging.name.rpartition("-")[0]) in targets:
                _remove_staging_directory(staging, targets[prefix])


def _get_staging_prefix(target: Path) -> str:
    # A hash, because the name itself may already have the maximum length.
    return f".partial-{zlib.crc32(os.fsencode(target.name)):08x}"


def _remove_staging_directory(staging: Path, target: Path) -> None:
    if (staging / "old").exists() and not target.exists():  # interrupted between the two renames
        (staging / "old").rename(target)
    shutil.rmtree(staging)


def _copy_permissions(source: Path, target: Path) -> None:
    status = source.stat()
    if hasattr(os, "chown"):
        for user, group in (-1, status.st_gid), (status.st_uid, -1):
            with suppress(OSError):  # only root may set another owner
                os.chown(target, user, group)
    if target.stat().st_mode != status.st_mode:
        target.chmod(stat.S_IMODE(status.st_mode))
