"""The names that presets store weights under, and building a model from named weights."""

import re
import warnings
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import keras

from cskeras.backend import to_numpy
from cskeras.backend.compat import list_sublayers
from cskeras.types import Array, Config

if TYPE_CHECKING:
    from cskeras.models.base import CSModel


def name_weights(model: "CSModel") -> dict[str, keras.Variable]:
    """Name each weight by the chain of sublayers from `model` to it; the sampling is "sampling"."""
    names: dict[int, str] = {}
    for name, weight in (*_walk_weights(model.sampling, "sampling/"), *_walk_weights(model, "")):
        names.setdefault(id(weight), name)
    weights: dict[str, keras.Variable] = {}
    for weight in model.weights:
        if weights.setdefault(name := names[id(weight)], weight) is not weight:
            raise ValueError(
                f"{type(model).__name__} has two weights named {name!r}. Pass a distinct `name` "
                "to each of a layer's weights and sublayers."
            )
    return weights


def read_weights(model: "CSModel") -> dict[str, Array]:
    """Return the values of `model.named_weights()`."""
    return {name: to_numpy(weight) for name, weight in model.named_weights().items()}


def assign_by_name(
    model: "CSModel", arrays: Mapping[str, Array], skip_mismatch: bool = False
) -> None:
    """Set the weights. A mismatch is a `ValueError`, or with `skip_mismatch` a warning."""
    weights = model.named_weights()
    # Release 0.1.0 named weights by `path`, which gave "" to all that were built in a constructor.
    stored_names = {f"/{w.path}".partition(f"/{model.name}/")[2]: n for n, w in weights.items()}
    arrays = {n if n in weights else stored_names.get(n, n): a for n, a in arrays.items()}
    errors = {}
    for name, weight in weights.items():
        if name not in arrays:
            errors[name] = f"Weight {name!r} is missing: it was not saved with the others."
        elif (shape := arrays[name].shape) != (expected := tuple(weight.shape)):
            errors[name] = f"Weight {name!r}: expected shape {expected}, got {shape}."
    unused_names = sorted(arrays.keys() - weights.keys())
    messages = [
        *errors.values(),
        *(f"Weight {n!r} does not exist in this model." for n in unused_names),
    ]
    if messages and not skip_mismatch:
        raise ValueError(messages[0])
    for name in weights.keys() - errors.keys():
        weights[name].assign(arrays[name].astype(weights[name].dtype, copy=False))
    if messages:
        model.skipped_weights = tuple(errors)
        warnings.warn(
            f"{type(model).__name__} loaded {len(weights) - len(errors)} of its {len(weights)} "
            "weights."
            + _format_names(
                "New, left at their initial values", (n for n in errors if n not in arrays)
            )
            + _format_names(
                "Of another shape, left at their initial values", (n for n in errors if n in arrays)
            )
            + _format_names("In the preset but unused", unused_names),
            skip_file_prefixes=(str(Path(__file__).parents[1]),),
        )


def build_model[Model: "CSModel"](
    model_class: type[Model],
    config: Config,
    arrays: Mapping[str, Array],
    changes: Config,
    on_mismatch: Literal["raise", "expand", "skip"] = "raise",
) -> Model:
    """Build a model from a config and named weights, with some constructor arguments changed.

    Args:
        model_class: The class to build.
        config: The result of `get_config`.
        arrays: The weights, by the names of `named_weights`.
        changes: Arguments that override `config`.
        on_mismatch: With "expand", new weights keep their initial values and `expand_weights`
            enlarges the others. With "skip", only the weights that fit are loaded.

    Returns:
        The model.

    Raises:
        ValueError: If `config` or `arrays` do not fit the class and `changes`.
    """
    if "sampling" in changes and not model_class.supports_any_patterns:
        raise ValueError("it has its own patterns, and decodes no others")
    is_new_ratio = changes.get("ratio") not in (None, config.get("ratio"))
    if is_new_ratio and not model_class.supports_any_ratio and on_mismatch != "skip":
        raise ValueError(
            f"its weights are for the ratio {config.get('ratio')} alone; got {changes['ratio']}. "
            "The unrolled presets take any ratio."
        )
    has_new_patterns = model_class.supports_any_patterns and ("sampling" in changes or is_new_ratio)
    model = model_class.from_config(
        config | ({"sampling": None} if has_new_patterns else {}) | changes
    )
    arrays = dict(arrays)
    if has_new_patterns:
        arrays = {n: a for n, a in arrays.items() if not n.startswith("sampling/")}
        arrays |= {n: a for n, a in read_weights(model).items() if n.startswith("sampling/")}
    if on_mismatch == "expand":
        arrays = read_weights(model) | model.expand_weights(arrays)
    assign_by_name(model, arrays, skip_mismatch=on_mismatch == "skip")
    return model


def _walk_weights(layer: keras.Layer, prefix: str) -> Iterator[tuple[str, keras.Variable]]:
    """Yield (name, weight) from the sublayers first, so a weight's first name is its full one."""
    for name, sublayer in _assign_stable_names(list_sublayers(layer)):
        yield from _walk_weights(sublayer, f"{prefix}{name}/")
    for name, weight in _assign_stable_names(layer.weights):
        yield prefix + name, weight


def _assign_stable_names(siblings: Iterable[Any]) -> Iterator[tuple[str, Any]]:
    """Replace Keras' default names, whose counter is global ("dense_17"), as in "dense.0"."""
    counts: Counter[str] = Counter()
    for item in siblings:
        stem = re.sub(r"_\d+$", "", item.name)
        # Presets store "components", an explicit name that equals the default one.
        if stem.replace("_", "") == type(item).__name__.lower().replace("_", "") != "components":
            yield f"{stem}.{counts[stem]}", item
            counts[stem] += 1
        else:
            yield item.name, item


def _format_names(heading: str, names: Iterable[str]) -> str:
    """Return a section of the report, with names that differ only in a layer's index merged."""
    counts = Counter(re.sub(r"\b(stage|layer)\d+/", r"\1*/", name) for name in names)
    lines = [f"\n  {pattern} ({count})" for pattern, count in counts.items()]
    return f"\n{heading}:{''.join(lines)}" if lines else ""
