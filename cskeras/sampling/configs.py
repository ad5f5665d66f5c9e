"""Conversion between a block sampling and its entry in a model's config."""

from cskeras.sampling.block import BlockSampling
from cskeras.sampling.fourier import FourierSampling
from cskeras.sampling.grid import GridSampling
from cskeras.sampling.hadamard import HadamardSampling
from cskeras.types import Config

# The keys are stored in presets and .keras files.
KINDS: dict[str, type[GridSampling]] = {
    "block": BlockSampling,
    "hadamard": HadamardSampling,
    "fourier": FourierSampling,
}


def to_config(sampling: GridSampling) -> Config:
    """Return the config of `sampling`. Its weights are saved with the model's."""
    (kind,) = (name for name, cls in KINDS.items() if type(sampling) is cls)
    settings = sampling.get_config().items()
    return {"kind": kind} | {k: v for k, v in settings if k not in ("name", "dtype", "trainable")}


def build_frozen_sampling(sampling: GridSampling | Config) -> GridSampling:
    """Return a frozen copy of `sampling`, or build one from the result of `to_config`."""
    if isinstance(sampling, dict):
        settings = dict(sampling)
        if (kind := settings.pop("kind", None)) not in KINDS:
            raise ValueError(f"A sampling's kind is one of {tuple(KINDS)}; got {kind!r}.")
        return KINDS[kind](**settings, trainable=False)
    if type(sampling) in (HadamardSampling, FourierSampling):
        return build_frozen_sampling(to_config(sampling))
    if not isinstance(sampling, GridSampling) or not sampling.linear:
        raise ValueError(
            "sampling must be linear and by blocks, such as BlockSampling.from_patterns(patterns); "
            f"got {type(sampling).__name__}."
        )
    return BlockSampling.from_patterns(
        sampling.patterns().reshape(-1, *sampling.block_shape, sampling.channels)
    )
