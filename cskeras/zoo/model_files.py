"""Loading a model by the name of a preset or of a model file."""

from pathlib import Path

import keras

from cskeras import zoo
from cskeras.io.errors import wrap_read_errors
from cskeras.models import CSModel
from cskeras.sampling import GridSampling
from cskeras.types import Config
from cskeras.zoo.architectures import get_architecture


def is_model_file(name: str) -> bool:
    """Return whether `name` is a .keras or .pth file, as opposed to a preset."""
    return name.lower().endswith((".keras", ".pth"))


def supports_any_ratio(name: str) -> bool:
    """Return whether `load_model` may be given a ratio. A model file rejects it when loaded."""
    return (
        is_model_file(name) or get_architecture(zoo.describe(name).architecture).supports_any_ratio
    )


def load_model(name: str, ratio: float | None, sampling: GridSampling | None) -> CSModel:
    """Load a preset or a model file, with `sampling` if it is given, otherwise at `ratio`."""
    options: Config = {} if ratio is None else {"ratio": ratio}
    options = options if sampling is None else {"sampling": sampling}
    if not is_model_file(name):
        return zoo.load(name, **options)
    if Path(name).suffix.lower() == ".pth":
        model: CSModel = zoo.from_official(name)
    else:
        with wrap_read_errors(name, "a Keras model"):
            model = keras.saving.load_model(name, compile=False)
            if not isinstance(model, CSModel):
                raise ValueError("it is not a cskeras model")
    if sampling is not None or ratio not in (None, model.sampling.ratio):
        model = model.copy(**options)
    model.preset = name
    return model
