"""The architectures."""

from cskeras.models.base import CSModel
from cskeras.models.csformer.model import CSformer
from cskeras.models.sda import SDA
from cskeras.models.unrolled import Unrolled, UnrolledAny

# The keys are stored in presets and recipes.
ARCHITECTURES: dict[str, type[CSModel]] = {
    "csformer": CSformer,
    "sda": SDA,
    "unrolled": Unrolled,
    "unrolled-any": UnrolledAny,
}

__all__ = ["ARCHITECTURES", "SDA", "CSModel", "CSformer", "Unrolled", "UnrolledAny"]
