"""Training CSformers of several ratios on one trunk."""

from collections.abc import Sequence

import keras
from keras import ops

from cskeras.backend import to_numpy
from cskeras.layers.tiles import merge_tiles, split_tiles
from cskeras.models import CSformer
from cskeras.models.autoencoder import Autoencoder
from cskeras.models.csformer.model import HEAD_WEIGHTS, PATCH
from cskeras.types import Array, Tensor


class MultiRatioCSformer(Autoencoder):
    """Split each training batch among several CSformers' heads, and run the first one's trunk.

    Outside training it computes the same as the first model.

    Args:
        part_models: The model for each equal part of a batch. A model may be repeated.
    """

    def __init__(self, part_models: Sequence[CSformer]) -> None:
        primary = part_models[0]
        super().__init__(primary.sampling, dtype=primary.dtype_policy, name="family")
        self.primary_model = primary
        # In a closure, or Keras would track every model's unused trunk.
        self.get_part_models = lambda: part_models
        self.heads = [[m.sampling, m.initial, m.projection[0]] for m in self.get_models()[1:]]
        self.built = True

    def get_models(self) -> list[CSformer]:
        """Return each model once. All but the first have stale trunks until `share_trunk`."""
        return list(dict.fromkeys(self.get_part_models()))

    def autoencode(self, images: Tensor, training: bool) -> Tensor:
        if not training:
            return self.primary_model.autoencode(images, training)
        models = self.get_part_models()
        parts = ops.split(split_tiles(images, PATCH), len(models))
        values = [model.sampling(part) for model, part in zip(models, parts, strict=True)]
        heads = [model.head(part) for model, part in zip(models, values, strict=True)]
        linear, features = map(ops.concatenate, zip(*heads, strict=True))
        decoded = self.primary_model.trunk(
            linear, features, not self.primary_model.frozen_statistics
        )
        tails = zip(models, ops.split(decoded, len(models)), values, strict=True)
        patches = ops.concatenate([model.tail(*inputs) for model, *inputs in tails])
        _, height, width, _ = ops.shape(images)
        return merge_tiles(patches, height // PATCH, width // PATCH)

    def named_weights(self) -> dict[str, keras.Variable]:
        """Return the first model's weights and the other models' head weights."""
        return self.primary_model.named_weights() | {
            f"{model.sampling.ratio}/{name}": weight
            for model in self.get_models()[1:]
            for name, weight in model.named_weights().items()
            if name.startswith(HEAD_WEIGHTS)
        }

    def share_trunk(self) -> None:
        """Copy the first model's trunk weights to the other models."""
        for model in self.get_models()[1:]:
            _copy_trunk(self.primary_model, model)


def derive_model(model: CSformer, ratio: float, crops: Array, trained: bool = True) -> CSformer:
    """Return a CSformer for `ratio`, with the trunk of `model` and a head fitted to `crops`.

    If the trunk is `trained`, the new head is initialized to approximate the old head's features.
    """
    derived = type(model).from_config(model.get_config() | {"ratio": ratio})
    derived.adapt(crops)
    _copy_trunk(model, derived)
    if not trained:
        return derived
    # Estimates the old measurements from the new ones.
    overlap = derived.sampling.read_matrix() @ model.sampling.read_matrix().T
    overlap *= to_numpy(model.input_scale) / to_numpy(derived.input_scale)[:, None]
    kernel, bias = model.projection[0].get_weights()
    derived.projection[0].set_weights([overlap @ kernel, bias])
    return derived


def _copy_trunk(source: CSformer, target: CSformer) -> None:
    source_weights = source.named_weights()
    for name, weight in target.named_weights().items():
        if not name.startswith(HEAD_WEIGHTS):
            weight.assign(to_numpy(source_weights[name]))
