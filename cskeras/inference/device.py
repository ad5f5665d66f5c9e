"""Reconstruction as one compiled call, with one transfer to the device and one from it."""

from collections import Counter
from collections.abc import Hashable

import keras
import numpy as np

from cskeras import hardware
from cskeras.backend import BACKEND
from cskeras.inference.compilation import CompilationCache
from cskeras.types import Array, Config, Size, Tensor

# XLA takes seconds to compile a shape. So beyond the first few shapes, only those that recur are
# compiled, and a directory of mixed sizes goes through the tiles, which compile once.
MAX_IMMEDIATE_SHAPES, MIN_RECURRENCES = 4, 8


class DeviceRestorer:
    """Runs a model's `make_restore_function` on whole batches.

    Args:
        model: A `CSModel`.
        cache: The cache of its compiled functions.
    """

    def __init__(self, model: keras.Model, cache: CompilationCache) -> None:
        self._model, self._cache = model, cache
        self._call_counts: Counter[Hashable] = Counter()
        self._compiled_keys: set[Hashable] = set()
        self._oversized_keys: set[Hashable] = set()

    def restore(self, values: Array, size: Size, options: Config) -> Array | None:
        """Return what `restore_batch` does, or None if the batch must be decoded in tiles."""
        model, is_forced = self._model, self._model.restore_on_device
        if not (hardware.list_accelerators() if is_forced is None else is_forced):
            return None
        if np.isnan(values).any():  # which measurements are missing determines the operator
            return None
        given = {name: value for name, value in options.items() if value is not None}
        traced = {name: given.pop(name) for name in model.traced_options if name in given}
        batch_size = 1 << (len(values) - 1).bit_length() if BACKEND.uses_xla else len(values)
        # The function may embed constants that depend on Φ.
        key = batch_size, size, *traced, repr(given), model.sampling.compute_fingerprint()
        if key in self._oversized_keys or not (is_forced or self._should_compile(key)):
            return None

        def restore_tensors(batch: Tensor, *scalars: Tensor) -> Tensor:
            function = model.make_restore_function(size)
            return function(batch, **given, **dict(zip(traced, scalars, strict=True)))

        batch = np.resize(values, (batch_size, *values.shape[1:])).astype("float32", copy=False)
        scalars = [np.array(value, "float32") for value in traced.values()]
        try:
            images = self._cache.run(key, restore_tensors, batch, *scalars)
        except Exception as error:
            if not BACKEND.is_out_of_memory(error):
                raise
            self._oversized_keys.add(key)
            return None
        return np.require(images[: len(values)], requirements="W")

    def _should_compile(self, key: Hashable) -> bool:
        if not BACKEND.uses_xla:
            return True
        self._call_counts[key] += 1
        has_capacity = len(self._compiled_keys) < MAX_IMMEDIATE_SHAPES
        if has_capacity or self._call_counts[key] >= MIN_RECURRENCES:
            self._compiled_keys.add(key)
        return key in self._compiled_keys
