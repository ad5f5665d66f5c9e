"""CSformer presets that share a trunk: sibling directories, and the trunk's file beside them."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from cskeras.io.atomic import atomic_write
from cskeras.io.paths import check_directory_name
from cskeras.models import CSModel
from cskeras.models.csformer.model import HEAD_WEIGHTS
from cskeras.types import Config, PathLike
from cskeras.zoo import presets
from cskeras.zoo.manifest import FILE_NAME, Manifest

TRUNK_FILES = "csformer-trunk-r*.safetensors"


def get_directory_name(ratio: float) -> str:
    """Return the name of the preset for `ratio`."""
    return f"csformer-r{100 * ratio:g}"


def save(runs: Mapping[CSModel, Sequence[Config]], path: PathLike, float16: bool) -> None:
    """Write a preset for each model and its training records. Equal trunk weights are shared."""
    check_target(path)
    Path(path).resolve().parent.mkdir(parents=True, exist_ok=True)
    weights = [presets.get_stored_weights(model, float16) for model in runs]
    trunk = {
        name: array
        for name, array in weights[0].items()
        if not name.startswith(HEAD_WEIGHTS)
        and all(name in other and np.array_equal(array, other[name]) for other in weights)
    }
    # Named for the first ratio, so that one directory can hold several trunks.
    trunk_file = "../" + TRUNK_FILES.replace("*", f"{100 * next(iter(runs)).sampling.ratio:g}")
    with atomic_write(path) as directory:
        for (model, training), arrays in zip(runs.items(), weights, strict=True):
            head = {name: array for name, array in arrays.items() if name not in trunk}
            files = {presets.WEIGHTS_FILE: head, trunk_file: trunk}
            presets.write(
                directory / get_directory_name(model.sampling.ratio), model, files, training
            )


def find_presets_by_ratio(preset: PathLike) -> dict[float, Path]:
    """Return the directories of a CSformer preset and of those that share its trunk."""
    directory = presets.locate(preset)
    manifest = Manifest.read(directory)
    directories = {}
    for checksum in (value for name, value in manifest.weights.items() if name.startswith("../")):
        for file in directory.resolve().parent.glob(f"csformer-r*/{FILE_NAME}"):
            sibling = Manifest.read(file.parent)
            if checksum in sibling.weights.values():
                directories[sibling.config["ratio"]] = file.parent
    return directories | {manifest.config["ratio"]: directory}


def check_target(path: PathLike) -> None:
    """Reject a `path` at which `save` would replace anything but its own earlier output."""
    if Path(path).is_file():
        raise FileExistsError(f"Won't replace {path}: it is a file.")
    check_directory_name(path, "a directory of presets")
    trunk_files = [file.name for file in Path(path).glob(TRUNK_FILES)]
    for entry in Path(path).glob("*"):
        if entry.match("csformer-r*") and len(trunk_files) == 1:
            presets.check_target(entry)
        elif entry.name not in (*trunk_files[:1], ".DS_Store"):
            raise FileExistsError(
                f"Won't replace {path}: it holds something other than presets that share a trunk."
            )
