"""Functions of a model, compiled for arrays."""

import threading
from collections.abc import Callable, Hashable

import keras

from cskeras.backend import BACKEND
from cskeras.inference.snapshot import LayerSnapshot
from cskeras.layers.inference import inference_scope
from cskeras.types import Array, Tensor

MAX_CACHED_FUNCTIONS = 16


class CompilationCache:
    """Compile functions of a model on first use, and again after its layers or config change.

    Args:
        model: A `CSModel`.
    """

    def __init__(self, model: keras.Model) -> None:
        self._model = model
        self._lock = threading.Lock()  # threads that start together compile only once
        self._state: object = None
        self._snapshot: LayerSnapshot
        self._functions: dict[Hashable, Callable[..., Array]] = {}

    def run(self, key: Hashable, function: Callable[..., Tensor], *inputs: Array) -> Array:
        """Run `function` on `inputs`. It is compiled unless one with this `key` already is."""
        model = self._model
        state = config, _ = model.get_inference_config(), model.get_graph_constants()

        def run_in_scope(*tensors: Tensor) -> Tensor:
            with inference_scope(config):
                return function(*tensors)

        with self._lock:
            if state != self._state or not self._snapshot.is_current():
                self._functions.clear()
            if (compiled := self._functions.get(key)) is None:
                compiled = BACKEND.compile_inference(run_in_scope, LayerSnapshot([model]).variables)
                outputs = compiled(*inputs)
                # Taken after tracing, which may set attributes.
                self._state, self._snapshot = state, LayerSnapshot([model])
                if len(self._functions) == MAX_CACHED_FUNCTIONS:
                    del self._functions[next(iter(self._functions))]
                self._functions[key] = compiled
                return outputs
        return compiled(*inputs)
