"""Error handling for file parsers."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from cskeras.types import PathLike


@contextmanager
def wrap_read_errors(path: PathLike, kind: str) -> Iterator[None]:
    """Convert whatever a parser raises on a corrupt file to a `ValueError` that names the file."""
    if not Path(path).exists():
        raise FileNotFoundError(f"No such file: {path}")
    try:
        yield
    except (PermissionError, IsADirectoryError, MemoryError):
        raise
    except Exception as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error)
        raise ValueError(f"Can't read {path} as {kind}: {cause}") from error


def check_version(found: object, supported: int) -> None:
    """Raise `ValueError` unless the format version `found` in a file is the `supported` one."""
    if found != supported:
        raise ValueError(
            f"its format version is {found!r}, and this cskeras reads {supported}; upgrade cskeras"
        )
