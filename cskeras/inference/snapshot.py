"""Detecting that a layer was patched or replaced."""

import inspect
import operator
from collections.abc import Callable, Iterable, Mapping
from functools import cache, partial
from typing import Any

import keras

from cskeras.backend.compat import STRUCTURE_ATTRIBUTES, TRAINER_ATTRIBUTES

IGNORED_ATTRIBUTES = TRAINER_ATTRIBUTES | {
    "name",
    "allow_bfloat16",
    "frozen_statistics",
    "restore_on_device",
}


class LayerSnapshot:
    """The identities of the methods, public attributes and sublayers of some layers.

    Weight values are not part of it. `is_current` takes under a millisecond for CSformer.

    Args:
        roots: The layers to watch, with all of their sublayers.

    Attributes:
        roots: The same layers, as a list.
        variables: Every variable found, including those of sublayers that Keras does not track.
    """

    def __init__(self, roots: Iterable[keras.Layer]) -> None:
        self.roots = list(roots)
        self.variables: list[keras.Variable] = []
        self._visited_ids: set[int] = set()
        self._getters: list[Callable[[Any], Any]] = []
        self._keys: list[Any] = []
        self._values: list[Any] = []
        self._lists: list[tuple[list[Any], tuple[Any, ...]]] = []
        self._visit(tuple(self.roots))

    def is_current(self) -> bool:
        """Return whether every watched name still refers to the same object."""
        values = map(operator.call, self._getters, self._keys)
        return all(map(operator.is_, values, self._values)) and all(
            len(current) == len(items) and all(map(operator.is_, current, items))
            for current, items in self._lists
        )

    def _visit(self, value: Any) -> None:
        is_node = isinstance(value, keras.Layer | keras.Variable | list | tuple | Mapping)
        if not is_node or id(value) in self._visited_ids:
            return
        self._visited_ids.add(id(value))
        if isinstance(value, keras.Variable):
            self.variables.append(value)
        elif isinstance(value, keras.Layer):
            layer_class: type = type(value)
            method_names = _list_method_names(layer_class)
            if id(layer_class) not in self._visited_ids:
                self._visited_ids.add(id(layer_class))
                self._watch(partial(getattr, layer_class), method_names)
            # An instance attribute with a method's name is a patch, so its absence is watched.
            names = [name for name, item in vars(value).items() if _is_watched(name, item)]
            self._watch(vars(value).get, [*names, *method_names])
        elif isinstance(value, Mapping):
            self._watch(value.get, [key for key in value if key not in IGNORED_ATTRIBUTES])
        else:
            if isinstance(value, list):
                self._lists.append((value, tuple(value)))
            for item in value:
                self._visit(item)

    def _watch(self, getter: Callable[[Any], Any], keys: Iterable[Any]) -> None:
        for key in keys:
            self._getters.append(getter)
            self._keys.append(key)
            self._values.append(value := getter(key))
            self._visit(value)


def _is_watched(name: str, value: Any) -> bool:
    is_state = not name.startswith("_") or callable(value) or name in STRUCTURE_ATTRIBUTES
    return is_state and name not in IGNORED_ATTRIBUTES


@cache
def _list_method_names(layer_class: type) -> list[str]:
    """List `call`, and the methods that `layer_class` has from outside Keras and its backend."""
    return ["call"] + [
        name
        for base in layer_class.__mro__
        if base not in keras.Model.__mro__ and not base.__module__.startswith("keras.")
        for name, value in vars(base).items()
        if inspect.isfunction(value) and inspect.isfunction(getattr(layer_class, name, None))
    ]
