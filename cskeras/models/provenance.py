"""Whether a model is still the preset that was loaded."""

import hashlib

import keras

from cskeras.backend import BACKEND, to_numpy
from cskeras.inference.snapshot import LayerSnapshot


class PresetRecord:
    """A preset's name, valid while the model's weights and layers stay as they are now.

    Args:
        name: The preset's name or path.
        model: The model that was loaded from it.
    """

    def __init__(self, name: str, model: keras.Model) -> None:
        self._name: str | None = name
        self._snapshot = LayerSnapshot([model])
        self._weights = model.weights
        self._get_version = BACKEND.watch_variables(self._weights)
        self._version = self._get_version()
        self._digest = self._hash_weights()

    def get_name(self) -> str | None:
        """Return the name, or None if the model has changed. Hashes only after a write."""
        if self._name is not None and (version := self._get_version()) != self._version:
            if self._hash_weights() != self._digest:
                self._name = None
            self._version = version
        return self._name if self._snapshot.is_current() else None

    def _hash_weights(self) -> bytes:
        digest = hashlib.sha256()
        for weight in self._weights:
            digest.update(to_numpy(weight).tobytes())
        return digest.digest()
