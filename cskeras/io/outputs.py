"""Choosing a job's output paths, and checking them before any work starts."""

import os
import unicodedata
from collections.abc import Collection, Iterable, Sequence
from itertools import count
from pathlib import Path
from typing import Literal

from cskeras.io.atomic import check_file_type, check_writable, remove_partial_files
from cskeras.io.paths import find_files
from cskeras.types import PathLike

type IfExists = Literal["error", "overwrite", "skip"]


def list_inputs(
    paths: Iterable[Path], suffixes: Sequence[str], excluded: Iterable[Path] = ()
) -> dict[Path, Path]:
    """Expand files and directories to input files.

    Args:
        paths: Files, and directories to search.
        suffixes: The suffixes to search for.
        excluded: Files to omit from the search results, such as a patterns file.

    Returns:
        For each input file, its path relative to the directory searched, or else its name.
    """
    excluded_ids = _get_file_ids(excluded)
    inputs = {}
    for path in paths:
        if not path.is_dir():
            inputs[path] = Path(path.name)
            continue
        for file in find_files(path, suffixes):
            if not excluded_ids & _get_file_ids([file]):
                inputs[file] = file.relative_to(path)
    return inputs


def map_output_paths(inputs: dict[Path, Path], directory: Path, suffix: str) -> dict[Path, Path]:
    """Mirror input files in an output directory.

    Inputs that would share an output get `-2`, `-3` and so on. The result depends only on
    `inputs`, never on what `directory` contains, so a repeated job has the same outputs.

    Args:
        inputs: The result of `list_inputs`.
        directory: The output directory.
        suffix: The outputs' suffix.

    Returns:
        The input file for each output file.
    """
    defaults = {source: (directory / name).with_suffix(suffix) for source, name in inputs.items()}
    reserved = {_normalize_path(path) for path in defaults.values()}
    jobs, assigned = {}, set()
    for source, target in defaults.items():
        if _normalize_path(target) in assigned:
            stem = target.stem
            for index in count(2):
                target = target.with_stem(f"{stem}-{index}")
                if _normalize_path(target) not in reserved:
                    break
        reserved.add(_normalize_path(target))
        assigned.add(_normalize_path(target))
        jobs[target] = source
    return jobs


def select_outputs(
    outputs: Collection[Path],
    inputs: Iterable[Path],
    if_exists: IfExists,
    *,
    is_directory: bool = False,
    create_parents: bool = False,
) -> list[Path]:
    """Check all outputs of a job, and remove the partial files of its interrupted runs.

    Args:
        outputs: The paths that the job writes.
        inputs: The files that it reads. They are never replaced.
        if_exists: What to do about an output that exists. An empty directory doesn't count.
        is_directory: Whether each output is a directory.
        create_parents: Whether the job creates missing parent directories.

    Returns:
        The outputs to write: all but the skipped ones.

    Raises:
        ValueError: If an output is, or contains, an input, or if two outputs are the same file.
        OSError: If an output exists and `if_exists` is "error", or if it can't be written.
    """
    remove_partial_files(outputs)
    input_ids = _get_file_ids(inputs)
    existing: list[Path] = []
    selected: dict[Path, Path] = {}
    for output in outputs:
        check_file_type(output, is_directory)
        contents = list(output.rglob("*")) if output.is_dir() else [output]
        if any(map(os.path.lexists, contents)):
            if if_exists == "skip":
                continue
            existing.append(output)
        if input_ids & _get_file_ids(contents):
            raise ValueError(f"Won't overwrite the input {output}. Choose another output.")
        check_writable(output, create_parents)
        if (other := selected.setdefault(output.resolve(), output)) != output:
            raise ValueError(f"The outputs {other} and {output} are links to the same file.")
    if existing and if_exists == "error":
        others = f" and {len(existing) - 1:,} other outputs" * (len(existing) > 1)
        raise FileExistsError(
            f"Won't replace the existing {existing[0]}{others}. Pass --overwrite to replace, or "
            "--skip-existing to keep, what exists."
        )
    return list(selected.values())


def check_directory_contents(directory: PathLike, expected_globs: Sequence[str]) -> None:
    """Check that replacing a directory would delete only the kind of output that replaces it.

    Args:
        directory: An output directory, which may not exist.
        expected_globs: Patterns that match every path in such an output.

    Raises:
        FileExistsError: If a path in `directory` matches none.
    """
    for path in sorted(Path(directory).rglob("*")):
        relative = path.relative_to(directory)
        if path.name != ".DS_Store" and not any(map(relative.full_match, expected_globs)):
            raise FileExistsError(f"Won't replace {directory}: that would delete {path}.")


def _get_file_ids(paths: Iterable[Path]) -> set[tuple[int, int]]:
    """Return (device, inode) pairs, which identify files across links and letter case."""
    statuses = (path.stat() for path in paths if path.exists())
    return {(status.st_dev, status.st_ino) for status in statuses}


def _normalize_path(path: Path) -> str:
    """Return a key under which names are equal if macOS or Windows treats them as one file."""
    return unicodedata.normalize("NFC", str(path)).casefold()
