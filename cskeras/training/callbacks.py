"""Keras callbacks for a training run: schedule, checkpoints, progress bar."""

import json
import math
import time
from dataclasses import asdict, replace
from pathlib import Path

import keras
import numpy as np
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TimeRemainingColumn
from safetensors import safe_open
from safetensors.numpy import save_file

from cskeras.backend import compat, to_numpy
from cskeras.io.atomic import atomic_write
from cskeras.io.errors import wrap_read_errors
from cskeras.training.recipes import Recipe
from cskeras.training.schedule import RecipeSchedule
from cskeras.types import Config

Logs = dict[str, float]

PROGRESS_TOLERANCE = 0.003  # relative; a smaller change is not worth a synchronization
CHECKPOINT_FILE = "checkpoint.safetensors"
# Omitted from a run's identity when unset, so that checkpoints that predate them still match.
NEWER_FIELDS: Config = {"new_model": {}, "synthetic_fraction": 0}


class Schedule(keras.callbacks.Callback):
    """Track the progress; stop at the budget or on a non-finite loss.

    Args:
        rates: The optimizer's schedule, whose `progress_per_step` this callback keeps current.
        steps_per_execution: The steps between two calls of this callback.

    Attributes:
        step: Finished steps, those before a resumption included.
        seconds: Time spent likewise. The first execution, which compiles, isn't counted.
    """

    def __init__(self, rates: RecipeSchedule, steps_per_execution: int = 1) -> None:
        super().__init__()
        self.rates, self.recipe = rates, rates.recipe
        self.steps_per_execution = steps_per_execution
        self.step = 0
        self.seconds = 0.0
        self._last_step_time: float | None = None
        self._progress_per_step = math.nan

    @property
    def progress(self) -> float:
        return self.recipe.compute_progress(self.step, self.seconds)

    @property
    def learning_rate(self) -> float:
        return self.recipe.compute_learning_rate(self.step, self.seconds)

    def on_train_batch_begin(self, batch: int, logs: Logs | None = None) -> None:
        expected = self.progress / self.step if self.step else self.recipe.compute_progress(1, 0)
        if not math.isclose(expected, self._progress_per_step, rel_tol=PROGRESS_TOLERANCE):
            # On JAX, reading `self.model` fetches the trainer's state, so that it sees the write.
            _ = self.model
            self.rates.progress_per_step.assign(expected)
            self._progress_per_step = expected

    def on_train_batch_end(self, batch: int, logs: Logs) -> None:
        if not math.isfinite(loss := float(logs["loss"])):
            raise FloatingPointError(
                f"Training stopped: the loss became {loss} by step "
                f"{self.step + self.steps_per_execution}, with a learning rate of "
                f"{self.learning_rate:.3g}. That is probably too high. Any earlier "
                "checkpoint is kept."
            )
        now = time.monotonic()
        self.seconds += now - (self._last_step_time or now)
        self._last_step_time = now
        self.step += self.steps_per_execution
        if self.progress >= 1:
            self.model.stop_training = True

    def on_epoch_end(self, epoch: int, logs: Logs) -> None:
        logs.update(step=self.step, minutes=self.seconds / 60)


class Checkpoint(keras.callbacks.Callback):
    """Keep the weights, optimizer and schedule in one file, which is replaced atomically.

    Args:
        directory: The directory of the file, created if absent.
        schedule: The run's schedule, listed before this callback.
        inputs: What the run starts from and trains on. With the recipe, it identifies the run.
        interval_seconds: Minimum time between two checkpoints.
    """

    def __init__(
        self, directory: Path, schedule: Schedule, inputs: str, interval_seconds: float
    ) -> None:
        super().__init__()
        directory.mkdir(parents=True, exist_ok=True)
        self.path = directory / CHECKPOINT_FILE
        self.schedule = schedule
        self.interval_seconds = interval_seconds
        settings = {k: v for k, v in asdict(schedule.recipe).items() if v or k not in NEWER_FIELDS}
        self._identity = json.dumps([settings, inputs], sort_keys=True)
        self._saved_at = time.monotonic()

    def restore(self, model: keras.Model) -> None:
        """Restore a compiled model and the schedule from the file, if it exists."""
        if not self.path.exists():
            return
        with wrap_read_errors(self.path, "a checkpoint"), safe_open(self.path, "numpy") as file:
            metadata = file.metadata()
            saved = [file.get_tensor(str(index)) for index in range(len(file.keys()))]
        variables = _list_state_variables(model)
        shapes_match = [tuple(v.shape) for v in variables] == [array.shape for array in saved]
        if metadata["run"] != self._identity or not shapes_match:
            raise ValueError(
                f"{self.path} belongs to an unfinished run with other settings, data or hardware. "
                "Repeat that run to resume it, or delete the file to start again."
            )
        for variable, array in zip(variables, saved, strict=True):
            variable.assign(array)
        self.schedule.step = int(metadata["step"])
        self.schedule.seconds = float(metadata["seconds"])

    def on_train_batch_end(self, batch: int, logs: Logs | None = None) -> None:
        if (
            time.monotonic() - self._saved_at >= self.interval_seconds
            or self.schedule.progress >= 1
        ):
            self._save()

    def on_epoch_end(self, epoch: int, logs: Logs | None = None) -> None:
        # A log without a checkpoint marks a finished run, so the checkpoint must come first.
        if not self.path.exists():
            self._save()

    def _save(self) -> None:
        arrays = {
            str(i): np.array(to_numpy(v), order="C")
            for i, v in enumerate(_list_state_variables(self.model))
        }
        # A step can make the weights diverge and still report the finite loss from before it.
        if not all(np.isfinite(array).all() for array in arrays.values()):
            raise FloatingPointError(
                f"Training stopped: the weights stopped being finite by step {self.schedule.step}. "
                "The learning rate is probably too high. Any earlier checkpoint is kept."
            )
        position = {"step": str(self.schedule.step), "seconds": str(self.schedule.seconds)}
        with atomic_write(self.path) as temporary_path:
            save_file(arrays, temporary_path, position | {"run": self._identity})
        self._saved_at = time.monotonic()


class ProgressBar(keras.callbacks.Callback):
    """One bar for the whole budget, and a line for each validation."""

    def __init__(self, schedule: Schedule, verbose: bool) -> None:
        super().__init__()
        self.schedule = schedule
        columns = BarColumn(), TaskProgressColumn(), TimeRemainingColumn()
        console = Console(quiet=not verbose)
        self.bar = Progress("{task.description}", *columns, console=console, disable=not verbose)
        self._task = self.bar.add_task("compiling", total=1)

    def on_train_batch_end(self, batch: int, logs: Logs) -> None:
        status = f"step {self.schedule.step}, loss {float(logs['loss']):.5f}"
        self.bar.update(self._task, description=status, completed=self.schedule.progress)

    def on_epoch_end(self, epoch: int, logs: Logs) -> None:
        self.bar.console.print(
            f"step {self.schedule.step}: {self.schedule.seconds / 60:.1f} min, "
            f"loss {logs['loss']:.5f}, validation PSNR {logs['val_psnr']:.2f} dB"
        )


def match_checkpoint(recipe: Recipe, directory: Path) -> Recipe:
    """Unset the `NEWER_FIELDS` of `recipe` that the checkpoint in `directory` lacks, if any."""
    if not (path := directory / CHECKPOINT_FILE).exists():
        return recipe
    with wrap_read_errors(path, "a checkpoint"), safe_open(path, "numpy") as file:
        settings = json.loads(file.metadata()["run"])[0]
    return replace(recipe, **{k: v for k, v in NEWER_FIELDS.items() if k not in settings})


def _list_state_variables(model: keras.Model) -> list[keras.Variable]:
    weights = model.named_weights()
    seeds = compat.list_seed_variables(model)
    # The order is the checkpoint's format, in which `components/basis` comes first.
    names = sorted(weights, key=lambda name: (name != "components/basis", name))
    return [weights[name] for name in names] + seeds + model.optimizer.variables
