"""preset.json: everything about a preset but its weights."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Self

from cskeras.io.atomic import atomic_write
from cskeras.io.errors import check_version, wrap_read_errors
from cskeras.types import Config

FORMAT_VERSION = 1
FILE_NAME = "preset.json"


@dataclass(frozen=True)
class Manifest:
    """A preset's architecture, weight files, training records and scores.

    Attributes:
        architecture: A key of `cskeras.models.ARCHITECTURES`, or a subclass's name in Keras.
        config: Arguments for its constructor.
        weights: The SHA-256 of each safetensors file, by its name in the preset's directory. A file
            that presets share is in the parent directory, as ../NAME.
        parameters: The total size of the weights.
        training: One record for each training run, oldest first.
        scores: PSNR, SSIM and true ratio by test set.
    """

    architecture: str
    config: Config
    weights: dict[str, str]
    parameters: int
    training: list[Config] = field(default_factory=list)
    scores: dict[str, Config] = field(default_factory=dict)

    @classmethod
    def read(cls, directory: Path) -> Self:
        with wrap_read_errors(directory / FILE_NAME, "a preset"):
            fields = json.loads((directory / FILE_NAME).read_bytes())
            check_version(fields.pop("format_version"), FORMAT_VERSION)
            manifest = cls(**fields)
            names = (name.removeprefix("../") for name in manifest.weights)
            if any(Path(name).name != name for name in names):
                raise ValueError("it names weights outside its directory")
            return manifest

    def write(self, directory: Path) -> None:
        fields = {"format_version": FORMAT_VERSION} | asdict(self)
        with atomic_write(directory / FILE_NAME) as temporary_path:
            temporary_path.write_text(json.dumps(fields, indent=2) + "\n", "utf-8")
