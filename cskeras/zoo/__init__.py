"""Trained models: the shipped presets, your own, and the CSformer authors' checkpoints."""

from cskeras.zoo.official import from_official
from cskeras.zoo.presets import describe, load, locate, names, save

__all__ = ["describe", "from_official", "load", "locate", "names", "save"]
