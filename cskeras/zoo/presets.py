"""Finding, loading and saving presets."""

import hashlib
import json
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from cskeras.backend import to_numpy
from cskeras.io.atomic import atomic_write
from cskeras.io.errors import wrap_read_errors
from cskeras.io.paths import check_directory_name
from cskeras.models import ARCHITECTURES, CSModel
from cskeras.models.serialization import check_config
from cskeras.models.weights import build_model
from cskeras.types import Array, Config, PathLike
from cskeras.zoo import cards
from cskeras.zoo.architectures import get_architecture, get_architecture_name
from cskeras.zoo.manifest import FILE_NAME, Manifest

WEIGHTS_FILE = "weights.safetensors"
# A wheel carries the presets inside the package; a checkout has them at its top level.
_PACKAGED = Path(__file__).with_name("shipped")
SHIPPED = _PACKAGED if _PACKAGED.is_dir() else Path(__file__).parents[2] / "zoo"
SHIPPED_PREFIX = "shipped:"
# These say how a model runs or trains, not what it computes.
_RUNTIME_SETTINGS = ("name", "dtype", "frozen_statistics", "learn_sampling", "trainable")
# A model that is loaded with other values of these still has the preset's decoder.
_PRESET_OPTIONS = (
    *_RUNTIME_SETTINGS,
    "ratio",
    "sampling",
    "train_all_ratios",
    "train_all_patterns",
)


def names() -> list[str]:
    """List the shipped presets.

    Example:
        >>> "csformer-r10" in names()
        True
    """
    unsorted = (manifest.parent.name for manifest in SHIPPED.glob(f"*/{FILE_NAME}"))
    return sorted(unsorted, key=lambda name: re.sub(r"\d+", lambda n: n[0].zfill(3), name))


def locate(preset: PathLike) -> Path:
    """Find a preset's directory.

    Args:
        preset: One of `names()`, optionally after "shipped:", or the path of a preset directory.

    Returns:
        The directory that holds its preset.json.

    Raises:
        ValueError: If `preset` is unknown, or names both a shipped and a local preset.
    """
    is_local = (Path(preset) / FILE_NAME).is_file()
    if isinstance(preset, str) and (name := preset.removeprefix(SHIPPED_PREFIX)) in names():
        if is_local and not Path(preset).samefile(SHIPPED / name):
            raise ValueError(
                f"The preset name {preset!r} is ambiguous. Use './{preset}' for the directory "
                f"{Path(preset).resolve()}, or '{SHIPPED_PREFIX}{name}' for the shipped preset."
            )
        return SHIPPED / name
    if is_local:
        return Path(preset)
    raise ValueError(
        f"Unknown preset {str(preset)!r}: it is not one of {', '.join(names())}, nor a directory "
        f"with a {FILE_NAME}."
    )


def describe(preset: PathLike) -> Manifest:
    """Read a preset's configuration, training records and scores, without its weights.

    Args:
        preset: A name or directory; see `locate`.

    Returns:
        The contents of its preset.json.

    Raises:
        ValueError: If `preset` is unknown, ambiguous or corrupt.

    Example:
        >>> describe("csformer-r10").config["ratio"]
        0.1
    """
    return Manifest.read(locate(preset))


def load(preset: PathLike, **options: Any) -> CSModel:
    """Load a preset, with its sampling and batch statistics frozen. Nothing is downloaded.

    Args:
        preset: One of `names()`, or a directory written by `save`. See `locate`.
        **options: Constructor arguments that leave the weights' shapes alone, such as `dtype`,
            `ratio` for an Unrolled preset, or `sampling` for `unrolled-any`.

    Returns:
        The model. Its `preset` names the preset for as long as its decoder is the stored one.

    Raises:
        ValueError: If `preset` is unknown, ambiguous or corrupt, or does not fit `options`.

    Example:
        >>> load("unrolled-tiny", ratio=0.07).sampling.ratio
        0.07
    """
    return load_as(CSModel, preset, False, options)


def load_as[Model: CSModel](
    requested_class: type[Model], preset: PathLike, skip_mismatch: bool, options: Config
) -> Model:
    """Implement `CSModel.from_preset`."""
    directory = locate(preset)
    manifest = Manifest.read(directory)
    with wrap_read_errors(directory, "a preset"):
        stored_class = get_architecture(manifest.architecture)
        arrays = _read_weights(directory, manifest)
        config = manifest.config | {"frozen_statistics": True}
    model_class = stored_class if issubclass(stored_class, requested_class) else requested_class
    try:
        if not _share_architecture(model_class, stored_class):
            config = {"frozen_statistics": True}
            if not skip_mismatch:
                raise ValueError(f"it holds a {stored_class.__name__}")
        model = build_model(
            model_class, config, arrays, options, "skip" if skip_mismatch else "raise"
        )
    except ValueError as error:
        context = f" with that {', '.join(options)}" * bool(options)
        if requested_class is not CSModel and not skip_mismatch:
            context += f" as a {model_class.__name__} without skip_mismatch=True"
        raise ValueError(f"Can't load the preset {preset}{context}: {error}") from error
    model.sampling.trainable = bool(options.get("learn_sampling"))
    has_stored_decoder = model_class is stored_class and not model.skipped_weights
    if has_stored_decoder and all(
        k in _PRESET_OPTIONS or config.get(k) == options[k] for k in options
    ):
        # `Path` drops a leading "./", which is what distinguishes it from a shipped name.
        is_shadowed = isinstance(preset, os.PathLike) and str(preset) in names()
        model.preset = f"./{preset}" if is_shadowed else str(preset)
    return model


def _read_weights(directory: Path, manifest: Manifest) -> dict[str, Array]:
    arrays: dict[str, Array] = {}
    for name, checksum in manifest.weights.items():
        if not (directory / name).is_file():
            raise ValueError(f"its weights {name} are missing")
        content = (directory / name).read_bytes()
        if hashlib.sha256(content).hexdigest() != checksum:
            raise ValueError(f"{name} is corrupt: it does not match its checksum")
        arrays |= safetensors.numpy.load(content)
    return arrays


def _share_architecture(model_class: type, stored_class: type) -> bool:
    """Return whether `model_class` inherits the constructor arguments of `stored_class`."""
    bases = (base for base in ARCHITECTURES.values() if issubclass(stored_class, base))
    return issubclass(model_class, (stored_class, *bases))


def save(
    model: CSModel, path: PathLike, *, float16: bool = False, training: Sequence[Config] = ()
) -> None:
    """Write a preset directory that `load` opens. It replaces a preset, but nothing else.

    Args:
        model: The model.
        path: The directory.
        float16: Halve the size by rounding the decoder's matrices. The sampling stays float32.
        training: Records of the runs that made the weights, for the model card.

    Raises:
        ValueError: If the preset would not load as this model, a weight is not finite, or
            `path` is new and has a file suffix.
        FileExistsError: If `path` holds something other than a preset.

    Example:
        >>> save(cskeras.SDA(patch_size=2), "my-preset")
        >>> load("my-preset").preset
        'my-preset'
    """
    check_target(path)
    files = {WEIGHTS_FILE: get_stored_weights(model, float16)}
    Path(path).resolve().parent.mkdir(parents=True, exist_ok=True)
    with atomic_write(path) as directory:
        write(directory, model, files, training)


def write(
    directory: Path,
    model: CSModel,
    files: Mapping[str, dict[str, Array]],
    training: Sequence[Config],
) -> None:
    """Create a preset directory, with the weights split among `files`."""
    architecture = get_architecture_name(type(model))
    config = {k: v for k, v in model.get_config().items() if k not in _RUNTIME_SETTINGS}
    runtime_settings = {"frozen_statistics": True, "dtype": model.dtype_policy.name}
    check_config(
        model, get_architecture(architecture), json.loads(json.dumps(config)) | runtime_settings
    )
    directory.mkdir(parents=True)
    checksums = {}
    for name, arrays in files.items():
        content = safetensors.numpy.save(arrays)
        (directory / name).write_bytes(content)
        checksums[name] = hashlib.sha256(content).hexdigest()
    manifest = Manifest(
        architecture,
        config,
        checksums,
        sum(array.size for arrays in files.values() for array in arrays.values()),
        list(training),
    )
    manifest.write(directory)
    cards.write_card(directory, manifest)


def get_stored_weights(model: CSModel, float16: bool) -> dict[str, Array]:
    """Return the arrays that `save` writes."""
    arrays = {}
    for name, weight in model.named_weights().items():
        is_rounded = float16 and weight.trainable and weight.ndim > 1 and "sampling/" not in name
        arrays[name] = np.array(to_numpy(weight), "float16" if is_rounded else "float32", order="C")
        if not np.isfinite(arrays[name]).all():
            raise ValueError(f"Can't save the model: its weight {name} isn't finite.")
    return arrays


def check_target(path: PathLike) -> None:
    """Reject a `path` that names a file format, or holds anything other than a preset."""
    target = Path(path)
    if not target.exists():
        check_directory_name(path, "a preset directory")
        return
    entries = (
        {entry.name for entry in target.iterdir()} - {".DS_Store"} if target.is_dir() else None
    )
    if entries not in (
        set(),
        {FILE_NAME, WEIGHTS_FILE},
        {FILE_NAME, WEIGHTS_FILE, cards.FILE_NAME},
    ):
        raise FileExistsError(f"Won't replace {path}: it holds something other than a preset.")
