"""Image sources, and their division into splits."""

import hashlib
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Literal

from cskeras import images
from cskeras.data.packed import Packed
from cskeras.io import image_files
from cskeras.io.errors import wrap_read_errors
from cskeras.types import Array, Images, PathLike

Split = Literal["train", "validation", "test", "all"]
CubProtocol = Literal["official", "article"]

VALIDATION_FRACTION = 0.05
PAPER_SPLITS = {"train": slice(600), "validation": slice(600, 800), "test": slice(800, 1000)}


class Subset:
    """The images of `source` at `indices`."""

    def __init__(self, source: Images, indices: Sequence[int]) -> None:
        self.source = source
        self.indices = indices

    def __len__(self) -> int:
        return len(self.indices)

    def __getitem__(self, index: int) -> Array:
        return self.source[self.indices[index]]


class Files:
    """Image files, decoded on access."""

    def __init__(self, paths: Sequence[Path]) -> None:
        self.paths = paths

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> Array:
        return images.checked(self.paths[index])

    def compute_digest(self) -> str:
        """Return a hash that changes when a file is added, removed or rewritten."""
        state = [(str(p.resolve()), p.stat().st_size, p.stat().st_mtime_ns) for p in self.paths]
        return hashlib.sha256(repr(state).encode()).hexdigest()


def open_images(path: PathLike, split: Split = "train") -> Images:
    """Open one split of a packed file, a CUB-200 archive, or any other image directory.

    Args:
        path: The file or directory.
        split: "train", "validation", "all" for a directory, or "test" for CUB-200.

    Returns:
        A sequence of images, each read on access.

    Raises:
        ValueError: If `split` is unknown or empty.

    Example:
        >>> len(open_images("images", "all"))
        8
    """
    return Packed(path, split) if Path(path).is_file() else open_files(path, split)


def open_files(path: PathLike, split: Split) -> Files:
    """Return one split of a CUB-200 archive, or of any other image directory."""
    if _find_cub200_root(Path(path)):
        return list_cub200_files(path, split)
    return list_directory_files(path, split)


def list_directory_files(path: PathLike, split: Split) -> Files:
    """Return the images below a directory: 95% are "train", the rest "validation"; or "all"."""
    names = [file.relative_to(path).as_posix() for file in image_files.find_images(path)]
    return _make_files(Path(path), select_split(names, split), split)


def list_coco_files(path: PathLike, split: Split) -> Files:
    """Return one split of a COCO image directory, or of the parent of those directories."""
    root = Path(path)
    training = [root / name for name in ("unlabeled2017", "train2017") if (root / name).is_dir()]
    if not training:
        return list_directory_files(root, split)
    if split == "test":
        return list_directory_files(root / "val2017", "all")
    return list_directory_files(training[0], split)


def list_cub200_files(path: PathLike, split: Split, protocol: CubProtocol = "official") -> Files:
    """Return one split of CUB-200, given the CUB_200_2011 directory or its parent."""
    root = _find_cub200_root(Path(path))
    if root is None:
        raise FileNotFoundError(f"{path} is not CUB-200-2011: it has no train_test_split.txt.")
    names, is_training = (_read_index(root / f) for f in ("images.txt", "train_test_split.txt"))
    official = {name: is_training.get(key) == "1" for key, name in names.items()}
    return _make_files(root / "images", select_cub200_split(official, split, protocol), split)


def select_cub200_split(
    is_training: dict[str, bool], split: Split, protocol: CubProtocol
) -> list[str]:
    """Return the file names in a split, given whether each is in the official training set."""
    if protocol == "article":
        sampled = _sort_by_hash(is_training)[:1000]
        if len(sampled) < 1000:
            raise ValueError(f"protocol='article' needs 1,000 images; got {len(sampled)}.")
        if split != "all" and split not in PAPER_SPLITS:
            raise ValueError(f"`split` must be train, validation, test or all; got {split!r}.")
        return sampled if split == "all" else sampled[PAPER_SPLITS[split]]
    if protocol != "official":
        raise ValueError(f'`protocol` must be "official" or "article"; got {protocol!r}.')
    if split == "all":
        return list(is_training)
    if split == "test":
        return [name for name, in_training in is_training.items() if not in_training]
    return select_split([name for name, in_training in is_training.items() if in_training], split)


def select_split[Item](names: Sequence[Item], split: Split) -> list[Item]:
    """Split by a hash of the names alone, so no seed or listing order can mix the splits."""
    if split not in ("train", "validation", "all"):
        raise ValueError(f"`split` must be train, validation or all; got {split!r}.")
    validation_count = max(1, round(VALIDATION_FRACTION * len(names))) if len(names) > 1 else 0
    parts = {
        "train": slice(validation_count, None),
        "validation": slice(validation_count),
        "all": slice(None),
    }
    return _sort_by_hash(names)[parts[split]]


def _sort_by_hash[Item](names: Iterable[Item]) -> list[Item]:
    return sorted(names, key=lambda name: hashlib.sha256(ascii(name).encode()).digest())


def _make_files(root: Path, names: list[str], split: Split) -> Files:
    if not names:
        raise ValueError(f"{root} has too few images for a {split} split.")
    return Files([root / name for name in names])


def _find_cub200_root(path: Path) -> Path | None:
    candidates = (path, path / "CUB_200_2011")
    return next((root for root in candidates if (root / "train_test_split.txt").is_file()), None)


def _read_index(path: Path) -> dict[str, str]:
    with wrap_read_errors(path, "a CUB-200 index"):
        lines = filter(None, map(str.strip, path.read_text("utf-8-sig").splitlines()))
        return dict(line.split(maxsplit=1) for line in lines)
