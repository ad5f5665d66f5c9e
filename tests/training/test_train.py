import csv
import shutil
import sys
import time
from dataclasses import replace

import keras
import numpy as np
import pytest
from safetensors import safe_open
from support import MODEL_VARIANTS, make_crops, run_python, tensorflow_only

from cskeras import BlockSampling, hardware, zoo
from cskeras.backend import BACKEND
from cskeras.backend.base import Accelerator
from cskeras.cli import main
from cskeras.data import Cropping
from cskeras.data.synthetic import ImagesWithTargets
from cskeras.training import RECIPES, train
from cskeras.training.callbacks import Schedule, _list_state_variables
from cskeras.training.run import select_steps_per_execution
from cskeras.training.schedule import RecipeSchedule
from cskeras.training.tasks import Task

SMALL = replace(
    RECIPES["sda-fast"],
    model={"patch_size": 4},
    cropping=Cropping(16, colour=True),
    batch_size=4,
    minutes=None,
    steps=60,
    steps_per_epoch=20,
)
SMALL_ADAM = replace(SMALL, optimizer="adam", new_model={})  # compiles several times faster


def load_weight_vector(preset):
    return np.concatenate([weight.ravel() for weight in zoo.load(preset).get_weights()])


def test_schedules():
    fast = replace(SMALL, learning_rate=1.0, steps=1000, minutes=10)
    rates = [fast.compute_learning_rate(step, 0) for step in (0, 29, 300, 650, 1000)]
    assert rates == pytest.approx([1 / 30, 1, 1, 0.5, 0])
    assert fast.compute_learning_rate(100, seconds=390) == pytest.approx(0.5)
    paper = RECIPES["csformer-paper"]
    assert [paper.compute_learning_rate(step, 0) for step in (0, 50_000)] == pytest.approx(
        [2e-4, 1e-6]
    )


@pytest.mark.parametrize("kind", ["constant", "cosine", "trapezoid"])
def test_the_optimizer_computes_the_recipes_learning_rates(kind):
    recipe = replace(SMALL_ADAM, schedule=kind, steps=100)
    rates = RecipeSchedule(recipe)
    Schedule(rates).on_train_batch_begin(0)
    for step in (0, 40, 99):
        rates.optimizer.iterations.assign(step)
        expected = recipe.compute_learning_rate(step, 0)
        assert float(rates.optimizer.learning_rate) == pytest.approx(expected, rel=1e-3)


def test_a_time_budget_reaches_the_compiled_schedule():
    class Clock(keras.callbacks.Callback):
        def on_train_batch_begin(self, batch, logs=None):
            schedule.seconds = 12.0 * batch

    recipe = replace(SMALL_ADAM, learning_rate=0.1, warmup_steps=0, steps=None, minutes=1)
    schedule = Schedule(RecipeSchedule(recipe))
    model = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1, None, False, "zeros")])
    model.compile(schedule.rates.optimizer, "mae")
    model.fit(np.ones((5, 1)), np.full((5, 1), 9.0), 1, callbacks=[Clock(), schedule], verbose=0)
    # Under a constant gradient, each of Adam's steps equals the learning rate.
    expected = sum(recipe.compute_learning_rate(step, 12.0 * step) for step in range(5))
    assert model.get_weights()[0].item() == pytest.approx(expected, rel=1e-3)


def test_an_accelerator_gets_larger_batches_except_in_a_papers_recipe(monkeypatch):
    monkeypatch.setattr(hardware, "list_accelerators", lambda: ["GPU"] * 2)
    assert RECIPES["unrolled-fast"].batch_size == 192
    assert RECIPES["csformer-paper"].batch_size == 10


def test_several_steps_to_an_execution_give_the_same_weights(
    image_directory, tmp_path, monkeypatch
):
    recipe = replace(SMALL_ADAM, steps=15, steps_per_epoch=10, mixed_precision=False)
    train(recipe, image_directory, tmp_path / "single", verbose=False)
    monkeypatch.setattr(hardware, "list_accelerators", lambda: ["GPU"])
    assert select_steps_per_execution(recipe) == 5
    train(recipe, image_directory, tmp_path / "p", verbose=False)
    assert zoo.describe(tmp_path / "p").training[0]["steps"] == 15
    np.testing.assert_allclose(
        load_weight_vector(tmp_path / "p"), load_weight_vector(tmp_path / "single"), atol=1e-4
    )


def test_a_tenth_of_the_any_recipes_images_are_generated():
    images = ImagesWithTargets([np.zeros((8, 8))] * 18, RECIPES["unrolled-any"].synthetic_fraction)
    assert [images[index].std() > 0 for index in range(len(images))] == [False] * 18 + [True] * 2
    assert not np.array_equal(images[18], images[19])


@pytest.mark.parametrize(
    ("name", "config", "expected"),
    [
        ("sda-fast", {"patch_size": 4}, True),
        ("sda-fast", {"sampling": BlockSampling.binary(0.25, 4)}, True),
        ("sda-fast", {"patch_size": 4, "sensing": "nonlinear"}, False),
        ("sda-fast", {"patch_size": 4, "normalize_intensity": False}, False),
        ("sda-paper", {"patch_size": 4}, False),
        ("unrolled-fast", {"width": 2, "depth": 1}, True),
        ("unrolled-any", {"width": 2, "depth": 1}, True),
    ],
)
def test_recipes_normalize_the_intensity_of_new_models(name, config, expected):
    task = Task(replace(RECIPES[name], closed_form_start=False), start=None)
    assert task.prepare(config, []).normalize_intensity is expected


def test_muon_applies_no_weight_decay():
    variables = [keras.Variable(np.ones(shape, "float32")) for shape in ((2,), (2, 2))]
    replace(SMALL, learning_rate=1.0).make_optimizer().apply([0 * v for v in variables], variables)
    assert all((variable.numpy() == 1).all() for variable in variables)


@tensorflow_only
def test_runs_share_one_mirrored_strategy(monkeypatch):
    import tensorflow as tf

    monkeypatch.setattr(BACKEND, "list_accelerators", lambda: [Accelerator("GPU", 0)] * 2)
    with BACKEND.distribution_scope():
        first = tf.distribute.get_strategy()
    with BACKEND.distribution_scope():
        assert tf.distribute.get_strategy() is first
    assert isinstance(first, tf.distribute.MirroredStrategy)


def test_missing_tensorboard_is_reported_before_training(image_directory, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorboard", None)
    with pytest.raises(ImportError, match="pip install tensorboard"):
        train(SMALL, image_directory, tmp_path / "p", tensorboard=True)
    assert not (tmp_path / "p.run").exists()


@pytest.mark.parametrize(
    ("output", "message"), [("model.keras", "suffix .keras"), ("file/preset", "no directory")]
)
def test_invalid_output_is_rejected_before_training(output, message, tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises((ValueError, OSError), match=message):
        train(SMALL, [], tmp_path / output)
    assert [path.name for path in tmp_path.iterdir()] == ["file"]


def test_checkpoint_stores_the_basis_of_a_binary_model_first():
    model = MODEL_VARIANTS["sda-binary"]()
    model.compile("sgd", "mse")
    assert _list_state_variables(model)[0] is model.named_weights()["components/basis"]


def test_an_earlier_log_is_not_replaced(image_directory, tmp_path):
    log = tmp_path / "p.run" / "log.csv"
    log.parent.mkdir()
    log.write_text("epoch,loss")
    with pytest.raises(FileExistsError, match=r"log\.csv.*--overwrite"):
        train(SMALL, image_directory, tmp_path / "p")
    assert log.read_text() == "epoch,loss"


def test_a_preset_saved_during_a_run_needs_overwrite(
    image_directory, small_preset, tmp_path, monkeypatch
):
    output, expected = tmp_path / "p", load_weight_vector(small_preset)
    monkeypatch.setattr(
        Schedule, "on_train_end", lambda *_, **__: shutil.copytree(small_preset, output)
    )
    for _ in ("first run", "resumed run"):
        with pytest.raises(FileExistsError, match="--overwrite"):
            train(SMALL_ADAM, image_directory, output, verbose=False)
        np.testing.assert_array_equal(load_weight_vector(output), expected)
    train(SMALL_ADAM, image_directory, output, overwrite=True, verbose=False)
    assert zoo.describe(output).training[0]["steps"] == SMALL_ADAM.steps


def test_a_run_interrupted_after_its_first_log_row_resumes(image_directory, tmp_path, monkeypatch):
    def interrupt(self, epoch, logs=None):
        if epoch == 1:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Schedule, "on_epoch_begin", interrupt)
        train(SMALL_ADAM, image_directory, tmp_path / "p", verbose=False)
    train(SMALL_ADAM, image_directory, tmp_path / "p", verbose=False)
    with (tmp_path / "p.run" / "log.csv").open() as log:
        assert [float(row["step"]) for row in csv.DictReader(log)] == [20, 40, 60]


def test_arrays_become_a_preset_with_logs_and_a_card(tmp_path, capsys):
    # Without normalization, the initial error is large enough for 60 steps to reduce it.
    recipe = replace(SMALL, new_model={})
    model = train(
        recipe, make_crops(20, 64, colour=True), tmp_path / "p", data_note="An astronaut."
    )
    assert f"Training on {hardware.describe()}" in capsys.readouterr().out
    with (tmp_path / "p.run" / "log.csv").open() as log:
        rows = list(csv.DictReader(log))
    assert [float(row["step"]) for row in rows] == [20, 40, 60]
    (run,) = zoo.describe(model.preset).training
    assert run["validation_psnr"] == pytest.approx(float(rows[-1]["val_psnr"]), abs=0.011)
    assert float(rows[-1]["val_psnr"]) > float(rows[0]["val_psnr"])
    assert "An astronaut." in (tmp_path / "p" / "README.md").read_text("utf-8")
    with pytest.raises(FileExistsError, match="finished preset"):
        train(SMALL, make_crops(20, 64, colour=True), tmp_path / "p")


def test_fine_tuning_under_a_time_budget_keeps_the_patterns(
    image_directory, small_preset, tmp_path
):
    recipe = replace(SMALL, model={}, steps=None, minutes=0.005)
    model = train(recipe, image_directory, tmp_path / "p", start=small_preset, verbose=False)
    assert not model.normalize_intensity  # as in the preset, despite `recipe.new_model`
    assert (
        model.sampling.compute_fingerprint()
        == zoo.load(small_preset).sampling.compute_fingerprint()
    )
    assert not np.allclose(
        load_weight_vector(tmp_path / "p"), load_weight_vector(small_preset), atol=1e-3
    )


def test_a_non_finite_loss_stops_the_run_and_keeps_a_good_checkpoint(image_directory, tmp_path):
    with pytest.raises(FloatingPointError, match="learning rate"):
        train(
            replace(SMALL_ADAM, learning_rate=1e30),
            image_directory,
            tmp_path / "p",
            checkpoint_seconds=0,
        )
    assert not (tmp_path / "p").exists()
    with safe_open(tmp_path / "p.run" / "checkpoint.safetensors", "numpy") as saved:
        assert all(np.isfinite(saved.get_tensor(name)).all() for name in saved.keys())  # noqa: SIM118
    with pytest.raises(ValueError, match="other settings"):
        train(SMALL_ADAM, image_directory, tmp_path / "p")


@pytest.mark.slow
def test_an_interrupted_run_keeps_its_random_ratios(image_directory, tmp_path, monkeypatch):
    recipe = replace(
        SMALL, architecture="unrolled", model={"width": 2, "depth": 1}, steps=6, new_model={}
    )
    train(recipe, image_directory, tmp_path / "whole")

    def interrupt(self, batch, logs=None, original=Schedule.on_train_batch_begin):
        if self.step == 3:
            raise KeyboardInterrupt
        original(self, batch, logs)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Schedule, "on_train_batch_begin", interrupt)
        train(recipe, image_directory, tmp_path / "p", checkpoint_seconds=0)
    # Like one of 0.1.0, the checkpoint lacks these fields, and resumes the run that it started.
    recipe = replace(recipe, new_model={"normalize_intensity": True}, synthetic_fraction=0.5)
    assert not train(recipe, image_directory, tmp_path / "p").normalize_intensity
    np.testing.assert_allclose(
        load_weight_vector(tmp_path / "p"), load_weight_vector(tmp_path / "whole"), atol=1e-6
    )


@pytest.mark.slow
def test_a_killed_run_resumes_exactly(image_directory, tmp_path):
    """On JAX and PyTorch the killed run also shows that training needs no TensorFlow."""
    options = "--steps 150 --batch-size 2 --set patch_size=4"
    command = f"train sda-fast --data {image_directory} {options}".split()
    killed = ["-m", "cskeras", *command, "-o", tmp_path / "p", "--checkpoint-seconds", 0]
    checkpoint = tmp_path / "p.run" / "checkpoint.safetensors"
    process = run_python(*killed, wait=False)
    while not checkpoint.exists():
        assert process.poll() is None, process.stdout.read()
        time.sleep(0.01)
    time.sleep(0.1)
    process.kill()
    process.communicate()
    with safe_open(checkpoint, "numpy") as saved:
        assert 0 < int(saved.metadata()["step"]) < 150

    run_python(*killed[:-2])
    assert not main([*command, "-o", str(tmp_path / "whole")])
    np.testing.assert_allclose(
        load_weight_vector(tmp_path / "p"), load_weight_vector(tmp_path / "whole"), atol=1e-3
    )
    assert not checkpoint.exists()


@pytest.mark.slow
@pytest.mark.parametrize("recipe", ["csformer-paper", "sda-paper"])
def test_the_papers_recipes_run(recipe, image_directory, tmp_path):
    small = "--set width=8 --depth 1" if recipe == "csformer-paper" else "--set deblock=true"
    command = (
        f"train {recipe} --data {image_directory} -o {tmp_path}/p --steps 2 --batch-size 1 {small}"
    )
    assert not main([*command.split(), "--tensorboard"])
    assert zoo.describe(tmp_path / "p").training[0]["steps"] == 2
    assert list((tmp_path / "p.run").rglob("events.out.*"))
