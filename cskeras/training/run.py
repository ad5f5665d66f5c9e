"""A training run, from a recipe and images to a preset directory: prepare, fit, save."""

import hashlib
import math
import os
import sys
from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace
from importlib.util import find_spec
from pathlib import Path

import keras
import numpy as np

from cskeras import hardware, zoo
from cskeras.backend import BACKEND
from cskeras.backend.base import MIN_ONEDNN_BATCH_SIZE
from cskeras.backend.startup import import_tensorflow, suppress_tensorflow_logs
from cskeras.data import Cropping, open_images
from cskeras.data.sources import Subset, select_split
from cskeras.io.atomic import check_writable
from cskeras.io.paths import check_directory_name
from cskeras.models import CSModel
from cskeras.models.autoencoder import Autoencoder
from cskeras.sampling import GridSampling
from cskeras.training.callbacks import (
    CHECKPOINT_FILE,
    Checkpoint,
    ProgressBar,
    Schedule,
    match_checkpoint,
)
from cskeras.training.objectives import psnr
from cskeras.training.pairs import generate_pairs, load_teachers
from cskeras.training.recipes import Recipe
from cskeras.training.schedule import RecipeSchedule
from cskeras.training.soap import Refresh
from cskeras.training.tasks import MultiRatioTask, Task
from cskeras.types import Array, Images, PathLike
from cskeras.zoo.presets import get_stored_weights

MAX_VALIDATION_IMAGES, MIN_VALIDATION_SIZE, VALIDATION_BATCH_SIZE = 64, 128, 4
MAX_FLOAT16_PSNR_LOSS = 0.01  # dB
MAX_STEPS_PER_EXECUTION = 10
LOG_FILE = "log.csv"


def train(
    recipe: Recipe,
    data: PathLike | Images,
    output: PathLike,
    *,
    start: PathLike | None = None,
    sampling: GridSampling | None = None,
    overwrite: bool = False,
    data_note: str | None = None,
    tensorboard: bool = False,
    checkpoint_seconds: float = 60,
    verbose: bool = True,
) -> CSModel:
    """Train a model with `model.fit` and save it as a preset.

    Logs and the checkpoint go to the directory `<output>.run`. The same call resumes a killed run.

    Args:
        recipe: The hyperparameters.
        data: An image directory, the CUB-200 archive, a packed file, or a sequence of arrays.
            5% are held out for validation.
        output: The preset directory to write; with `recipe.ratios`, a directory of presets.
        start: A preset to fine-tune. Its patterns stay fixed unless `recipe.model` has
            `learn_sampling`. With `recipe.ratios`, presets that share its trunk are fine-tuned too.
        sampling: Fixed patterns that replace the model's.
        overwrite: Replace an existing preset at `output`, and a finished run's log.
        data_note: What the model card says about the data and their terms.
        tensorboard: Log for TensorBoard as well as to CSV.
        checkpoint_seconds: Minimum time between two checkpoints.
        verbose: Print the device, a progress bar and each validation.

    Returns:
        The saved preset, loaded; with `recipe.ratios`, that of the first ratio.

    Raises:
        FileExistsError: If saving would replace a preset or log without `overwrite`, or any other
            file.
        FloatingPointError: If training diverges. The last finite checkpoint is kept.
        ImportError: If `tensorboard` is set and TensorBoard is not installed.
        OSError: If `output` can't be written.
        ValueError: If `output` has a file suffix, or the arguments conflict with each other or
            with an existing checkpoint.

    Example:
        >>> recipe = Recipe("sda", {"patch_size": 4}, cropping=Cropping(8), steps=1)
        >>> train(recipe, "images", "my-sda", verbose=False).sampling.ratio
        0.25
    """
    run_directory = Path(f"{Path(output).resolve()}.run")
    recipe = match_checkpoint(recipe, run_directory)
    if start is not None:
        recipe = replace(recipe, new_model={})
    task = (MultiRatioTask if recipe.ratios else Task)(recipe, start)
    _check_output(task, output, overwrite)
    _check_log(run_directory, overwrite)
    tensorboard_callbacks = [_make_tensorboard_callback(run_directory)] if tensorboard else []
    training_images, validation_images = _split_data(data)
    with suppress_tensorflow_logs():
        keras.utils.set_random_seed(recipe.seed)

    with BACKEND.distribution_scope() as replica_count:
        _check_distribution(recipe, replica_count)
        crops = _crop_validation_images(validation_images, recipe.cropping)
        policy = hardware.get_fastest_policy() if recipe.mixed_precision else "float32"
        config = recipe.model | {"dtype": policy}
        config |= {} if sampling is None else {"sampling": sampling}
        if verbose:
            print(f"Training on {hardware.describe()}, with {BACKEND.name}")
        model = task.prepare(config, training_images)
        teachers = load_teachers(recipe.teacher, task.part_models) if recipe.teacher else []
        schedule = Schedule(RecipeSchedule(recipe), select_steps_per_execution(recipe))
        compile_model(recipe, model, replica_count, schedule)
        model.optimizer.build(model.trainable_variables)
        if schedule.steps_per_execution > 1:
            model.build_loss_and_metrics((recipe.batch_size, *recipe.cropping.shape))

        crops_digest = hashlib.sha256(crops.data).hexdigest()
        inputs = f"{task.list_start_checksums()} {len(training_images)} {crops_digest}"
        inputs += "" if sampling is None else sampling.compute_fingerprint()
        checkpoint = Checkpoint(run_directory, schedule, inputs, checkpoint_seconds)
        checkpoint.restore(model)

        # JAX rejects a batch that the devices don't divide, and oneDNN is very slow on one image,
        # so pad with repeats.
        padding = -len(crops) % (replica_count * MIN_ONEDNN_BATCH_SIZE)
        crops = np.resize(crops, (len(crops) + padding, *crops.shape[1:]))
        batch_size = VALIDATION_BATCH_SIZE * replica_count
        pairs = generate_pairs(training_images, recipe, schedule.step, teachers)
        if schedule.progress < 1:
            _fit_model(model, pairs, crops, batch_size, checkpoint, tensorboard_callbacks, verbose)

        models = task.finalize_models()
        for uncompiled in (each for each in models if each is not model):
            compile_model(recipe, uncompiled, replica_count)
        float16, scores = _choose_precision(models, crops, batch_size)

    record = {
        "recipe": asdict(recipe),
        "data": data_note or f"{len(training_images):,} images.",
        "hardware": hardware.describe(),
        "backend": BACKEND.name,
        "precision": model.dtype_policy.name,
        "steps": schedule.step,
        "minutes": round(schedule.seconds / 60, 1),
    }
    for history, score in zip(task.histories.values(), scores, strict=True):
        history.append(record | {"validation_psnr": round(score, 3)})
    _check_output(task, output, overwrite)  # it may have been written during the run
    preset_directory = task.save(output, float16)
    checkpoint.path.unlink()
    return zoo.load(preset_directory)


def compile_model(
    recipe: Recipe, model: keras.Model, replica_count: int = 1, schedule: Schedule | None = None
) -> None:
    """Compile `model` with the optimizer and loss of `recipe`, with XLA where that is faster."""
    model.compile(
        schedule.rates.optimizer if schedule else recipe.make_optimizer(),
        recipe.make_loss(),
        metrics=[psnr],
        jit_compile=BACKEND.should_compile_training(recipe.batch_size, replica_count),
        steps_per_execution=schedule.steps_per_execution if schedule else 1,
    )


def select_steps_per_execution(recipe: Recipe) -> int:
    """Return the steps to run between callbacks, which divides both the epoch and the budget."""
    if not hardware.list_accelerators():
        return 1
    return math.gcd(MAX_STEPS_PER_EXECUTION, recipe.steps_per_epoch, recipe.steps or 0)


def _fit_model(
    model: Autoencoder,
    pairs: Iterator[tuple[Array, Array]],
    validation_crops: Array,
    validation_batch_size: int,
    checkpoint: Checkpoint,
    extra_callbacks: Sequence[keras.callbacks.Callback],
    verbose: bool,
) -> None:
    schedule, recipe = checkpoint.schedule, checkpoint.schedule.recipe
    display = ProgressBar(schedule, verbose)
    log = keras.callbacks.CSVLogger(checkpoint.path.with_name(LOG_FILE), append=schedule.step > 0)
    refresh = [Refresh(schedule.step)] if recipe.optimizer == "soap" else []
    with display.bar:
        model.fit(
            pairs,
            validation_data=(validation_crops, validation_crops),
            validation_batch_size=validation_batch_size,
            steps_per_epoch=recipe.steps_per_epoch,
            initial_epoch=schedule.step // recipe.steps_per_epoch,
            epochs=sys.maxsize,
            shuffle=False,
            callbacks=[schedule, *refresh, checkpoint, display, log, *extra_callbacks],
            verbose=0,
            check_range=False,  # `Cropping` checks the images; noise and teachers then exceed it
        )


def _check_output(task: Task, output: PathLike, overwrite: bool) -> None:
    check_directory_name(output, "a preset directory")
    check_writable(output, create_parents=True)
    task.check_output(output)
    if not overwrite and any(Path(output).glob("[!.]*")):
        raise FileExistsError(
            f"{output} is a finished preset. Choose another output, or replace it with "
            "--overwrite (overwrite=True)."
        )


def _check_log(run_directory: Path, overwrite: bool) -> None:
    log = run_directory / LOG_FILE
    is_resuming = (run_directory / CHECKPOINT_FILE).exists()
    if not (overwrite or is_resuming) and log.exists() and log.stat().st_size:
        raise FileExistsError(
            f"{log} is the log of an earlier run. Choose another output, or replace it with "
            "--overwrite (overwrite=True)."
        )


def _check_distribution(recipe: Recipe, replica_count: int) -> None:
    if BACKEND.get_host_count() > 1:
        raise ValueError(
            f"`train` runs on one host; got {BACKEND.get_host_count()}. Call `model.fit` instead."
        )
    ratio_count = len(recipe.ratios) or 1
    if recipe.batch_size % (replica_count * ratio_count):
        raise ValueError(
            f"`batch_size` must be a multiple of {replica_count * ratio_count} (devices: "
            f"{replica_count}, ratios: {ratio_count}); got {recipe.batch_size}."
        )


def _make_tensorboard_callback(run_directory: Path) -> keras.callbacks.TensorBoard:
    # Keras would import both only at the end of the first epoch.
    if find_spec("tensorboard") is None:
        raise ImportError("TensorBoard logs need the tensorboard extra: pip install tensorboard")
    import_tensorflow()
    return keras.callbacks.TensorBoard(run_directory)


def _split_data(data: PathLike | Images) -> tuple[Images, Images]:
    if isinstance(data, str | os.PathLike):
        return open_images(data, "train"), open_images(data, "validation")
    if len(data) < 2:
        raise ValueError(f"`data` must hold at least two images; got {len(data)}.")
    indices = range(len(data))
    training, validation = select_split(indices, "train"), select_split(indices, "validation")
    return Subset(data, training), Subset(data, validation)


def _crop_validation_images(images: Images, cropping: Cropping) -> Array:
    center = Cropping(max(MIN_VALIDATION_SIZE, cropping.size), cropping.colour, "none")
    indices = range(min(len(images), MAX_VALIDATION_IMAGES))
    return center.make_batch((images[index] for index in indices), indices)


def _choose_precision(
    models: Sequence[CSModel], crops: Array, batch_size: int
) -> tuple[bool, list[float]]:
    """Return whether to store float16 weights, and each model's validation PSNR as stored."""

    def compute_scores(model: CSModel) -> Iterator[float]:
        for weights in (
            get_stored_weights(model, float16=True),
            get_stored_weights(model, float16=False),
        ):
            model.assign_weights(weights)
            yield float(model.evaluate(crops, crops, batch_size, 0, return_dict=True)["psnr"])

    rounded, full = np.transpose([list(compute_scores(model)) for model in models])
    float16 = bool((full - rounded < MAX_FLOAT16_PSNR_LOSS).all())
    return float16, (rounded if float16 else full).tolist()
