"""File suffixes and directory searches."""

import os
import warnings
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from cskeras.types import PathLike

MAX_LISTED_NAMES = 10  # per suffix; a dataset may have an annotation file for every image


def check_suffix(path: PathLike, suffixes: Sequence[str], content: str) -> None:
    """Check that the suffix of an output file names a format for its content.

    Args:
        path: The output file.
        suffixes: The accepted suffixes, in lower case. "" accepts a name without one.
        content: What the file will contain, such as "a report".

    Raises:
        ValueError: If the suffix is not in `suffixes`.
    """
    if (suffix := Path(path).suffix).lower() not in suffixes:
        expected = ", ".join(filter(None, suffixes))
        raise ValueError(
            f"Can't write {path}: expected the suffix {expected} for {content}; "
            f"got {suffix or 'none'}."
        )


def check_directory_name(path: PathLike, expected: str = "a directory") -> None:
    """Reject a name such as `y.mat` for a new output directory, since it implies a file format.

    An existing directory, a trailing slash and a numeric suffix (`ratio-0.1`) are accepted.

    Args:
        path: The output directory, as the user gave it.
        expected: The outputs that the caller supports, for the error message.

    Raises:
        ValueError: If the name has a file suffix.
    """
    suffix = Path(path).suffix
    if suffix[1:2].isalpha() and not is_directory_path(path):
        raise ValueError(
            f"Can't write {path}: expected {expected}; got the suffix {suffix}. To use it as a "
            "directory name, append a slash."
        )


def is_directory_path(path: PathLike) -> bool:
    """Return whether `path` is an existing directory or has a trailing separator."""
    return Path(path).is_dir() or os.fspath(path).endswith(("/", os.sep))


def find_files(directory: PathLike, suffixes: Sequence[str]) -> list[Path]:
    """List the files below a directory that have one of `suffixes`, and warn of the others.

    Hidden files and directories are ignored. Symlinks are followed.

    Args:
        directory: The root of the search.
        suffixes: The accepted suffixes, in lower case.

    Returns:
        The sorted paths.

    Raises:
        OSError: If `directory` is missing, or a subdirectory can't be listed.
        ValueError: If no file matches.
    """
    if not Path(directory).is_dir():
        raise FileNotFoundError(f"No such directory: {directory}")
    matches, skipped = [], defaultdict(list)
    for path in sorted(_walk_files(Path(directory), ())):
        # A broken symlink is kept so that it fails with its cause. Opening a FIFO would block.
        if path.suffix.lower() in suffixes and (path.is_file() or not path.exists()):
            matches.append(path)
        else:
            skipped[path.suffix.lower()].append(path.relative_to(directory).as_posix())
    groups = [
        ", ".join(names[:MAX_LISTED_NAMES])
        + f" and {len(names) - MAX_LISTED_NAMES:,} more" * (len(names) > MAX_LISTED_NAMES)
        for names in skipped.values()
    ]
    summary = f"Skipped unsupported files in {directory}: {'; '.join(groups)}." * bool(groups)
    if not matches:
        raise ValueError(f"{directory} has no {', '.join(suffixes)} files. {summary}".strip())
    if summary:
        warnings.warn(summary, stacklevel=2)
    return matches


def _walk_files(directory: Path, ancestors: tuple[Path, ...]) -> Iterator[Path]:
    ancestors = (*ancestors, directory.resolve())
    for path in directory.iterdir():
        if path.name.startswith("."):
            continue
        if not path.is_dir():
            yield path
        elif not any(ancestor.is_relative_to(path.resolve()) for ancestor in ancestors):
            yield from _walk_files(path, ancestors)  # a link to an ancestor would be a cycle
