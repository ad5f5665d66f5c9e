"""Training hyperparameters, and the named recipes."""

import math
from collections import UserDict
from dataclasses import dataclass, field, replace
from typing import Literal

import keras
import numpy as np

from cskeras import hardware
from cskeras.data import Cropping
from cskeras.models import ARCHITECTURES
from cskeras.models.csformer.model import PATCH
from cskeras.training.objectives import root_mean_squared_error
from cskeras.training.schedule import RecipeSchedule, compute_scheduled_rate
from cskeras.training.soap import Soap
from cskeras.types import Config

ACCELERATOR_BATCH_FACTOR = 4
# Matrices that aren't hidden layers, which Muon's equal steps in all directions would harm.
MUON_EXCLUDED_WEIGHTS = ["sampling", "initial", "bias_table", "to_pixels", "condition"]
SOAP_EXCLUDED_WEIGHTS = ("sampling", "bias_table", "condition")


@dataclass(frozen=True)
class Recipe:
    """The hyperparameters of a training run. Modify one with `dataclasses.replace`.

    Attributes:
        architecture: A key of `cskeras.models.ARCHITECTURES`.
        model: Arguments for its constructor, or changes to the preset that the run fine-tunes.
        ratios: Train several CSformers on one trunk. Each entry takes an equal part of every
            batch, so a ratio that is listed twice trains twice as much. The first is validated.
        cropping: How images become training crops.
        batch_size: Crops in a step, over all devices.
        optimizer: "adam"; or "muon" or "soap" for matrices, with Adam at a third of the rate for
            the rest and the gradient's norm clipped at 1.
        learning_rate: The peak.
        schedule: "constant"; "cosine"; or "trapezoid", flat for 30% and then linear to zero.
        warmup_steps: Steps over which the rate first rises.
        loss: "mse", or "rmse": the mean over crops of each one's root mean squared error.
        noisy_share: The fraction of crops that the model measures with noise added, so that it
            learns not to turn noise into detail.
        teacher: "unrolled-any" or a preset like it. The targets are then mostly its reconstructions
            from the same measurements. For gray crops and fixed patterns.
        steps: Stop after this many steps.
        minutes: Stop after this long. The schedule follows whichever budget runs out first.
        steps_per_epoch: Steps between validations.
        closed_form_start: Fit a new model's sampling and linear decoder to the data first.
        mixed_precision: Compute in 16 bits where the hardware gains from it.
        seed: Determines the initial weights and the batches.
        new_model: Constructor arguments for a new model only; `model` overrides them. A fine-tuned
            preset keeps its own values, since its weights depend on them.
        synthetic_fraction: The fraction of crops that come from generated shapes, gratings and
            text instead of the training images.

    Raises:
        ValueError: If a field is out of range or conflicts with another.

    Example:
        >>> Recipe("sda", learning_rate=0.01, steps=1000).compute_learning_rate(step=100, seconds=0)
        0.01
    """

    architecture: str
    model: Config = field(default_factory=dict)
    ratios: tuple[float, ...] = ()
    cropping: Cropping = field(default_factory=Cropping)
    batch_size: int = 16
    optimizer: Literal["adam", "muon", "soap"] = "muon"
    learning_rate: float = 2.5e-3
    schedule: Literal["constant", "cosine", "trapezoid"] = "trapezoid"
    warmup_steps: int = 30
    loss: Literal["mse", "rmse"] = "rmse"
    noisy_share: float = 0
    teacher: str | None = None
    steps: int | None = None
    minutes: float | None = None
    steps_per_epoch: int = 250
    closed_form_start: bool = True
    mixed_precision: bool = True
    seed: int = 0
    new_model: Config = field(default_factory=dict)
    synthetic_fraction: float = 0

    def __post_init__(self) -> None:
        choices = {
            "architecture": tuple(ARCHITECTURES),
            "optimizer": ("adam", "muon", "soap"),
            "schedule": ("constant", "cosine", "trapezoid"),
            "loss": ("mse", "rmse"),
        }
        for name, allowed in choices.items():
            if getattr(self, name) not in allowed:
                raise ValueError(f"`{name}` must be one of {allowed}; got {getattr(self, name)!r}.")
        if self.ratios and (self.architecture != "csformer" or "ratio" in self.model):
            raise ValueError(
                "`ratios` needs architecture='csformer' and no 'ratio' in `model`; got "
                f"{self.architecture!r} and {self.model}."
            )
        if self.ratios and self.cropping.size % PATCH:
            raise ValueError(
                f"With `ratios`, `cropping.size` must be a multiple of {PATCH}; "
                f"got {self.cropping.size}."
            )
        if self.teacher and self.cropping.colour:
            raise ValueError("With a `teacher`, `cropping.colour` must be False; got True.")
        if not 0 <= self.synthetic_fraction < 1:
            raise ValueError(
                f"`synthetic_fraction` must be in [0, 1); got {self.synthetic_fraction}."
            )
        if self.steps is None and self.minutes is None:
            raise ValueError("A recipe needs `steps`, `minutes` or both; got neither.")
        for name in ("batch_size", "learning_rate", "steps", "minutes", "steps_per_epoch"):
            if (value := getattr(self, name)) is not None and not 0 < value < math.inf:
                raise ValueError(f"`{name}` must be positive; got {value}.")

    def compute_progress(self, step: int, seconds: float) -> float:
        """Return the fraction of the budget that is spent, from 0 to 1."""
        fractions = (step / (self.steps or math.inf), seconds / 60 / (self.minutes or math.inf))
        return min(1.0, max(fractions))

    def compute_learning_rate(self, step: int, seconds: float) -> float:
        """Return the learning rate for the step that follows `step` finished ones."""
        return float(compute_scheduled_rate(self, step, self.compute_progress(step, seconds), np))

    def make_optimizer(self, schedule: RecipeSchedule | None = None) -> keras.Optimizer:
        """Return a new optimizer that follows `schedule`, or else keeps the peak learning rate."""
        learning_rate = schedule or self.learning_rate
        if self.optimizer == "adam":
            return keras.optimizers.Adam(learning_rate)
        if self.optimizer == "soap":
            return Soap(learning_rate, SOAP_EXCLUDED_WEIGHTS, global_clipnorm=1.0)
        return keras.optimizers.Muon(
            learning_rate,
            adam_lr_ratio=1 / 3,
            adam_beta_2=0.99,
            epsilon=1e-10,
            weight_decay=None,
            adam_weight_decay=None,
            global_clipnorm=1.0,
            exclude_layers=MUON_EXCLUDED_WEIGHTS,
        )

    def make_loss(self) -> object:
        return root_mean_squared_error if self.loss == "rmse" else "mse"


class _Recipes(UserDict[str, Recipe]):
    """Named recipes. On lookup, an accelerator gets larger batches than a CPU, except a paper's."""

    def __getitem__(self, name: str) -> Recipe:
        recipe = super().__getitem__(name)
        if name.endswith("-paper") or not (device_count := len(hardware.list_accelerators())):
            return recipe
        return replace(
            recipe, batch_size=recipe.batch_size * ACCELERATOR_BATCH_FACTOR * device_count
        )


_PAPER_DEFAULTS = Recipe(
    "csformer",
    optimizer="adam",
    warmup_steps=0,
    loss="mse",
    steps=1,
    closed_form_start=False,
    mixed_precision=False,
)

_UNROLLED_DEFAULTS = Recipe(
    "unrolled",
    batch_size=4,
    optimizer="soap",
    minutes=30,
    steps_per_epoch=500,
    closed_form_start=False,
    new_model={"normalize_intensity": True},
)

RECIPES = _Recipes()
RECIPES.data = {
    "csformer-paper": replace(
        _PAPER_DEFAULTS,
        model={"orthonormal": False},
        batch_size=10,
        learning_rate=2e-4,
        schedule="cosine",
        steps=50_000,
    ),
    "sda-paper": replace(
        _PAPER_DEFAULTS,
        architecture="sda",
        model={"frozen_statistics": False},
        cropping=Cropping(256, colour=True, augmentation="article"),
        batch_size=32,
        learning_rate=1e-3,
        schedule="constant",
        steps=80 * 25,
        steps_per_epoch=25,
    ),
    # Patches are decoded independently, so many small crops are a more varied batch at no cost.
    "csformer-fast": Recipe(
        "csformer",
        cropping=Cropping(64),
        noisy_share=0.06,
        minutes=30,
        new_model={"normalize_intensity": True},
    ),
    "csformer-family": Recipe(
        "csformer",
        model={"projected": True, "learn_sampling": False},
        new_model={"normalize_intensity": True, "attenuate_noise": True},
        ratios=(0.1, 0.1, 0.1, 0.04, 0.04, 0.01),
        cropping=Cropping(64, augmentation="scaled"),
        batch_size=18,
        optimizer="soap",
        learning_rate=1e-3,
        noisy_share=0.06,
        teacher="unrolled-any",
        minutes=60,
    ),
    "unrolled-fast": replace(
        _UNROLLED_DEFAULTS,
        cropping=Cropping(64, augmentation="scaled"),
        batch_size=24,
        noisy_share=0.06,
        new_model={"normalize_intensity": True, "attenuate_noise": True},
    ),
    "unrolled-any": replace(
        _UNROLLED_DEFAULTS,
        architecture="unrolled-any",
        cropping=Cropping(augmentation="scaled"),
        synthetic_fraction=0.1,
    ),
    "sda-fast": Recipe(
        "sda",
        cropping=Cropping(64, colour=True),
        batch_size=72,
        learning_rate=8e-3,
        noisy_share=0.06,
        minutes=5,
        steps_per_epoch=1000,
        new_model={"normalize_intensity": True},
    ),
}
