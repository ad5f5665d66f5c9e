"""Checks that a subclassed or patched model is rebuilt with the same outputs."""

from typing import TYPE_CHECKING

import keras
import numpy as np

from cskeras.backend import BACKEND
from cskeras.models.weights import build_model, read_weights
from cskeras.types import Array, Config, Size

if TYPE_CHECKING:
    from cskeras.models.base import CSModel


def check_config(model: "CSModel", model_class: "type[CSModel]", config: Config) -> None:
    """Raise `ValueError` unless `model_class`, `config` and the named weights rebuild `model`."""
    if not model.is_customized():
        return
    try:
        rebuilt = build_model(model_class, config, read_weights(model), {})
    except ValueError as error:
        raise ValueError(
            f"{type(model).__name__}.get_config() does not rebuild this model: {error} Return "
            "every constructor argument from `get_config`."
        ) from error
    _check_outputs(model, rebuilt)


def check_keras_round_trip(model: "CSModel") -> None:
    """Raise `ValueError` if a .keras file would load as a model with other outputs."""
    # On several hosts, creating a variable is a collective operation.
    if not model.is_customized() or BACKEND.get_host_count() > 1:
        return
    name = keras.saving.get_registered_name(type(model))
    try:
        rebuilt = (keras.saving.get_registered_object(name) or model).from_config(
            model.get_config()
        )
        rebuilt.set_weights(model.get_weights())
    except ValueError:
        return  # `load_model` will fail as well, and `load_weights` can still read the file
    _check_outputs(model, rebuilt)


def reconstruct_probe(model: "CSModel", size: Size = (64, 64)) -> tuple[Array, Array]:
    """Return the measurement values and reconstruction (H, W, C) of a fixed random image."""
    shape = (*size, model.sampling.channels or 1)
    measurements = model.measure(np.random.default_rng(0).uniform(0.25, 0.75, shape))
    return measurements.values, model.reconstruct(measurements)


def _check_outputs(model: "CSModel", rebuilt: "CSModel") -> None:
    rebuilt.allow_bfloat16 = model.allow_bfloat16
    for expected, actual in zip(reconstruct_probe(model), reconstruct_probe(rebuilt), strict=True):
        if expected.shape != actual.shape or not np.allclose(actual, expected, atol=1e-5):
            raise ValueError(
                f"{type(model).__name__}.get_config() rebuilds a model with other outputs than "
                "this one. Return every constructor argument from `get_config`, make any patch to "
                "a layer in a subclass, and give each subclass its own name. `save_weights` stores "
                "the weights alone."
            )
