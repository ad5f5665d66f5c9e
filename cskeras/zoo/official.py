"""Loading the checkpoints published by CSformer's authors."""

import pickle
import re
from typing import Any

import numpy as np

from cskeras.io.errors import wrap_read_errors
from cskeras.models import CSformer
from cskeras.models.csformer.model import BLOCK, CORRECTION_GAIN, HEADS, PROJECTION_WIDTHS
from cskeras.types import Array, PathLike

# The authors' training script stores `best_psnr` and `best_ssim` as NumPy scalars. NumPy 1 pickled
# their constructor under another module name.
_NUMPY_SCALAR = np.float64().__reduce__()[0]
_NUMPY_SCALAR_GLOBALS: list[Any] = [
    _NUMPY_SCALAR,
    (_NUMPY_SCALAR, "numpy.core.multiarray.scalar"),
    np.dtype,
    *(type(np.dtype(name)) for name in ("float16", "float32", "float64", "int32", "int64")),
]
_AFFINE = {"kernel": "weight", "bias": "bias"}
_NORM = {
    "gamma": "weight",
    "beta": "bias",
    "moving_mean": "running_mean",
    "moving_variance": "running_var",
}


def from_official(path: PathLike) -> CSformer:
    """Load one of the authors' .pth files, inferring its ratio. Needs PyTorch, on any backend.

    Only tensors and plain values are unpickled, so the file can't run code.

    Args:
        path: The checkpoint file.

    Returns:
        The model, with its sampling and batch statistics frozen.

    Raises:
        ImportError: If PyTorch is not installed.
        ValueError: If the file is corrupt, unsafe, or not a CSformer checkpoint.
    """
    try:
        import torch
    except ImportError:
        raise ImportError("Reading a .pth file needs PyTorch: pip install torch") from None

    with wrap_read_errors(path, "a CSformer checkpoint"):
        try:
            with torch.serialization.safe_globals(_NUMPY_SCALAR_GLOBALS):
                checkpoint = torch.load(path, map_location="cpu", weights_only=True)
        except pickle.UnpicklingError:
            raise ValueError("it is corrupt, or holds objects that are unsafe to load") from None
        state = checkpoint.get("avg_gen_state_dict") or checkpoint["gen_state_dict"]
        source = {name.removeprefix("module."): t.float().numpy() for name, t in state.items()}
        model = CSformer(
            ratio=len(source["Phi"]) / BLOCK**2,
            width=len(source["gs.dec1.conv.1.bias"]),
            depth=sum(bool(re.match(r"td\.blocks_1\..*qkv\.weight", name)) for name in source),
            learn_sampling=False,
            orthonormal=False,
            frozen_statistics=True,
        )
        model.assign_weights(_convert_weights(source, model))
    return model


def _convert_weights(source: dict[str, Array], model: CSformer) -> dict[str, Array]:
    layers = _map_layer_names(model.depth)
    target = {
        "sampling/phi": source["Phi"],
        "initial/kernel": (source["PhiT"].T - source["Phi"]) / CORRECTION_GAIN,
        "input_scale": np.ones(len(source["Phi"])),
    }
    for name, weight in model.named_weights().items():
        layer, _, kind = name.rpartition("/")
        if name in target:
            continue
        if kind == "position":
            target[name] = source[layers[layer]].reshape(weight.shape)
        elif kind == "bias_table":
            target[name] = source[f"{layers[layer]}.relative_position_bias_table"]
        else:
            array = source[f"{layers[layer]}.{(_AFFINE | _NORM)[kind]}"]
            if kind == "kernel":  # (out, in, ...) -> (... · in, out)
                array = np.moveaxis(array, (0, 1), (-1, -2)).reshape(-1, len(array))
            target[name] = array / CORRECTION_GAIN if layer == "to_pixels" else array
    return target


def _map_layer_names(depth: int) -> dict[str, str]:
    """Return the checkpoint's name for each layer name of `CSformer`."""
    names = {"smooth": "td.to_rgb.1", "to_pixels": "td.to_rgb.3"}
    names |= {f"projection{i}": f"iniconv.{2 * i}" for i in range(len(PROJECTION_WIDTHS) + 1)}
    for index in range(len(HEADS)):
        stage, number = f"stage{index}", index + 1
        names[f"{stage}/narrow"] = f"gs.upsample_{index}.conv.0"
        names[f"{stage}/transformer"] = f"td.pos_embed_{number}"
        for target, position in {"conv0": 1, "norm0": 2, "conv1": 5, "norm1": 6}.items():
            names[f"{stage}/cnn/{target}"] = f"gs.dec{number}.conv.{position}"
        for layer in range(depth):
            target, block = f"{stage}/transformer/layer{layer}", f"td.blocks_{number}.block.{layer}"
            names |= {
                f"{target}/attention_norm": f"{block}.norm1.norm",
                f"{target}/attention": f"{block}.attn",
                f"{target}/attention/qkv": f"{block}.attn.qkv",
                f"{target}/attention/out": f"{block}.attn.proj",
                f"{target}/mlp_norm": f"{block}.norm2.norm",
                f"{target}/expand": f"{block}.mlp.fc1",
                f"{target}/reduce": f"{block}.mlp.fc2",
            }
    return names
