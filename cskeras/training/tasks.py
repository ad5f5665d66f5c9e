"""The two kinds of training run, behind one interface: one preset, or several on one trunk."""

from collections.abc import Sequence
from functools import cache, partial
from pathlib import Path

import numpy as np

from cskeras import zoo
from cskeras.data import Cropping
from cskeras.models import ARCHITECTURES, CSformer, CSModel, Unrolled, UnrolledAny
from cskeras.models.autoencoder import Autoencoder
from cskeras.training.multi_ratio import MultiRatioCSformer, derive_model
from cskeras.training.recipes import Recipe
from cskeras.types import Array, Config, Images, PathLike
from cskeras.zoo import presets, shared_trunk

MAX_ADAPT_IMAGES, ADAPT_CROP_COUNT, ADAPT_CROP_SIZE = 1024, 2048, 64


class Task:
    """Prepare one model for `fit`, and save it as a preset.

    Args:
        recipe: The hyperparameters.
        start: The preset to fine-tune, or None for a new model.

    Attributes:
        part_models: After `prepare`, the model that trains on each equal part of a batch.
        histories: After `prepare`, each model to save and the records of its earlier runs.
    """

    def __init__(self, recipe: Recipe, start: PathLike | None) -> None:
        self.recipe = recipe
        self.start = start
        self.part_models: Sequence[CSModel] = []
        self.histories: dict[CSModel, list[Config]] = {}

    def check_output(self, output: PathLike) -> None:
        """Raise `FileExistsError` if `output` holds anything that `save` would not write."""
        presets.check_target(output)

    def list_start_checksums(self) -> list[dict[str, str]]:
        """Return the checksums of every stored weight file that the run starts from."""
        return [] if self.start is None else [zoo.describe(self.start).weights]

    def prepare(self, config: Config, images: Images) -> Autoencoder:
        """Return the model to fit, given its constructor arguments and the training images."""
        model, history = self._initialize_model(config, images)
        self.part_models, self.histories = [model], {model: history}
        return model

    def finalize_models(self) -> list[CSModel]:
        """Return the models to save, each with its trained weights."""
        return list(self.histories)

    def save(self, output: PathLike, float16: bool) -> Path:
        """Write `output`, and return the directory of the first preset."""
        ((model, history),) = self.histories.items()
        zoo.save(model, output, float16=float16, training=history)
        return Path(output)

    def _initialize_model(self, config: Config, images: Images) -> tuple[CSModel, list[Config]]:
        if self.start is not None:
            return self._load_preset(self.start, config)
        # Normalization needs linear measurements, which the SDA's nonlinear encoder lacks.
        is_linear = config.get("sensing") != "nonlinear"
        defaults = self.recipe.new_model | ({} if is_linear else {"normalize_intensity": False})
        model = ARCHITECTURES[self.recipe.architecture].from_config(defaults | config)
        if self.recipe.closed_form_start:
            model.adapt(_sample_crops(images, colour=model.sampling.channels == 3))
        return model, []

    def _load_preset(self, preset: PathLike, config: Config) -> tuple[CSModel, list[Config]]:
        model, expected_class = zoo.load(preset), ARCHITECTURES[self.recipe.architecture]
        if isinstance(model, Unrolled) and expected_class is UnrolledAny:
            model = UnrolledAny.from_unrolled(model)
        if not isinstance(model, expected_class):
            raise ValueError(
                f"`start` must be a preset of {expected_class.__name__} for this recipe; got "
                f"{preset}, a preset of {type(model).__name__}."
            )
        return model.copy(**config), zoo.describe(preset).training


class MultiRatioTask(Task):
    """Prepare a CSformer for each of `recipe.ratios`, and save presets that share a trunk."""

    def check_output(self, output: PathLike) -> None:
        shared_trunk.check_target(output)

    def list_start_checksums(self) -> list[dict[str, str]]:
        return [zoo.describe(path).weights for path in sorted(self._find_presets().values())]

    def prepare(self, config: Config, images: Images) -> MultiRatioCSformer:
        is_trained = self.start is not None
        first_ratio = {} if is_trained else {"ratio": self.recipe.ratios[0]}
        source, source_history = self._initialize_model(config | first_ratio, images)
        if not isinstance(source, CSformer) or source.components is not None:
            raise ValueError("`ratios` needs learned real-valued patterns, not binary or given.")

        get_crops = cache(partial(_sample_crops, images, colour=False))
        stored, models = self._find_presets(), {}
        for ratio in dict.fromkeys(self.recipe.ratios):
            model: CSModel
            if ratio == source.sampling.ratio:
                model, history = source, source_history
            elif ratio in stored:
                model, history = self._load_preset(stored[ratio], config)
            else:
                model = derive_model(source, ratio, get_crops(), is_trained)
                history = [
                    {key: value for key, value in run.items() if key != "validation_psnr"}
                    for run in source_history
                ]
            models[ratio], self.histories[model] = model, history
        self.part_models = [models[ratio] for ratio in self.recipe.ratios]
        self._combined_model = MultiRatioCSformer(self.part_models)
        return self._combined_model

    def finalize_models(self) -> list[CSModel]:
        self._combined_model.share_trunk()
        return super().finalize_models()

    def save(self, output: PathLike, float16: bool) -> Path:
        shared_trunk.save(self.histories, output, float16)
        return Path(output, shared_trunk.get_directory_name(self.recipe.ratios[0]))

    def _find_presets(self) -> dict[float, Path]:
        return {} if self.start is None else shared_trunk.find_presets_by_ratio(self.start)


def _sample_crops(images: Images, colour: bool) -> Array:
    """Return crops of evenly spaced images, for `adapt`. Each image is decoded once."""
    cropping, image_count = Cropping(ADAPT_CROP_SIZE, colour), min(len(images), MAX_ADAPT_IMAGES)
    seed_groups = np.array_split(np.arange(ADAPT_CROP_COUNT), image_count)
    return np.concatenate(
        [
            cropping.make_batch([images[index * len(images) // image_count]] * len(seeds), seeds)
            for index, seeds in enumerate(seed_groups)
        ]
    )
