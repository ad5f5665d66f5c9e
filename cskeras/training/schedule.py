"""The learning rate as a function of the optimizer's step count, inside the training graph."""

import math
from types import ModuleType
from typing import TYPE_CHECKING

import keras
from keras import ops

from cskeras.types import Tensor

if TYPE_CHECKING:
    from cskeras.training.recipes import Recipe

CONSTANT_FRACTION = 0.3
MIN_COSINE_LEARNING_RATE = 1e-6


def compute_scheduled_rate(
    recipe: "Recipe", step: Tensor, progress: Tensor, xp: ModuleType
) -> Tensor:
    """Return the learning rate after `step` steps and the fraction `progress` of the budget."""
    rate = recipe.learning_rate
    if recipe.schedule == "cosine":
        amplitude = (rate - MIN_COSINE_LEARNING_RATE) / 2
        rate = MIN_COSINE_LEARNING_RATE + amplitude * (1 + xp.cos(math.pi * progress))
    elif recipe.schedule == "trapezoid":
        rate *= xp.minimum(1.0, (1 - progress) / (1 - CONSTANT_FRACTION))
    return rate * xp.minimum(1.0, (step + 1) / max(1, recipe.warmup_steps))


class RecipeSchedule(keras.optimizers.schedules.LearningRateSchedule):
    """A recipe's schedule.

    Attributes:
        optimizer: The recipe's optimizer, which follows this schedule.
        progress_per_step: The fraction of the budget that a step takes. Under a time budget,
            the `Schedule` callback updates it.
    """

    def __init__(self, recipe: "Recipe") -> None:
        self.recipe = recipe
        self.optimizer = recipe.make_optimizer(self)
        # A variable of the optimizer, or JAX would compile its value in. In a checkpoint it has
        # the index of a constant learning rate's variable.
        self.progress_per_step = self.optimizer.add_variable(
            (), dtype="float32", aggregation="only_first_replica", name="progress_per_step"
        )

    def __call__(self, step: Tensor) -> Tensor:
        step = ops.cast(step, "float32")
        progress = ops.minimum(1.0, step * self.progress_per_step)
        return compute_scheduled_rate(self.recipe, step, progress, ops)
