"""The names that presets store model classes under."""

import keras

from cskeras.models import ARCHITECTURES, CSModel

_BUILT_IN_ARCHITECTURES = dict(ARCHITECTURES)


def get_architecture(name: str) -> type[CSModel]:
    """Return the class for a key of `ARCHITECTURES` or a name that is registered with Keras."""
    model_class = ARCHITECTURES.get(name) or keras.saving.get_registered_object(name)
    if not (isinstance(model_class, type) and issubclass(model_class, CSModel)):
        raise ValueError(
            f"the architecture {name!r} is unknown: expected one of {', '.join(ARCHITECTURES)}, or "
            "a CSModel subclass that this program has defined or imported"
        )
    return model_class


def get_architecture_name(model_class: type[CSModel]) -> str:
    """Return the name to store. A built-in key that was reassigned to a subclass is not used."""
    names = {value: key for key, value in (ARCHITECTURES | _BUILT_IN_ARCHITECTURES).items()}
    return names.get(model_class) or keras.saving.get_registered_name(model_class)
