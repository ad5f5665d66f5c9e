"""CSformers that share a trunk, and their teacher."""

import shutil
from dataclasses import replace

import numpy as np
import pytest
from support import make_crops, perturb_weights, run_forward

from cskeras import CSformer, zoo
from cskeras.backend import BACKEND
from cskeras.cli import main
from cskeras.training import RECIPES, train
from cskeras.training.multi_ratio import MultiRatioCSformer, derive_model
from cskeras.training.pairs import generate_pairs, load_teachers
from cskeras.training.tasks import MultiRatioTask, Task
from cskeras.zoo import shared_trunk

SMALL = replace(RECIPES["csformer-family"], ratios=(0.1, 0.25), batch_size=2, minutes=None, steps=2)


@pytest.fixture(scope="module")
def models():
    first = CSformer(0.1, 8, 1, learn_sampling=False, projected=True, frozen_statistics=True)
    return perturb_weights(first), derive_model(first, 0.25, make_crops(64, 64))


@pytest.fixture
def directory(models, tmp_path):
    shared_trunk.save({student: [] for student in models}, tmp_path / "family", float16=False)
    return tmp_path / "family"


def test_each_batch_part_matches_its_model(models):
    part_models, batch = (models[0], models[1], models[0]), make_crops(3, 64)
    combined = MultiRatioCSformer(part_models)
    outputs = BACKEND.compile_inference(lambda x: combined(x, training=True), combined.weights)(
        batch
    )
    for index, student in enumerate(models):
        np.testing.assert_allclose(outputs[index], run_forward(student, batch)[index], atol=1e-4)
    assert len(combined.trainable_weights) == len(models[0].trainable_weights) + 3


def test_new_heads_start_as_identity_projections():
    recipe = replace(SMALL, model={"width": 64, "depth": 1})
    combined = MultiRatioTask(recipe, None).prepare(recipe.model, make_crops(8, 96))
    for student in combined.get_models():
        kernel, _ = student.projection[0].get_weights()
        np.testing.assert_allclose(abs(kernel), np.eye(*kernel.shape), atol=1e-3)


def test_start_checksums_cover_every_head(directory):
    assert len(MultiRatioTask(SMALL, directory / "csformer-r10").list_start_checksums()) == 2
    assert len(Task(SMALL, directory / "csformer-r10").list_start_checksums()) == 1


def test_a_projected_model_gives_what_reconstruct_does(models):
    model, batch = models[1], make_crops(1, 64)
    restored = model.reconstruct(model.measure(batch[0]))
    np.testing.assert_allclose(run_forward(model, batch)[0].clip(0, 1), restored, atol=1e-4)
    with pytest.raises(ValueError, match="orthonormal"):
        CSformer(0.1, 8, 1, orthonormal=False, projected=True)


def test_presets_share_a_trunk_file_and_report_its_absence(models, directory, tmp_path):
    loaded = zoo.load(directory / "csformer-r25")
    for actual, expected in zip(loaded.get_weights(), models[1].get_weights(), strict=True):
        np.testing.assert_array_equal(actual, expected)
    assert shared_trunk.find_presets_by_ratio(directory / "csformer-r10").keys() == {0.1, 0.25}
    shutil.copytree(directory / "csformer-r25", tmp_path / "alone")
    with pytest.raises(ValueError, match=r"csformer-trunk-r10.safetensors are missing"):
        zoo.load(tmp_path / "alone")


def test_a_family_replaces_nothing_but_a_family(models, directory, small_preset, tmp_path):
    shared_trunk.save({models[0]: []}, directory, float16=True)
    shutil.copytree(small_preset, tmp_path / "others" / "csformer-r10")
    (directory / "csformer-r10" / "notes.txt").touch()
    for target in (directory, small_preset, tmp_path / "others", small_preset / "README.md"):
        with pytest.raises(FileExistsError, match="Won't replace"):
            shared_trunk.save({models[0]: []}, target, float16=True)


def test_targets_follow_each_batch_parts_teacher(models):
    images = make_crops(4, 96)
    recipe = replace(SMALL, noisy_share=0)
    inputs, targets = next(generate_pairs(images, recipe, 0, load_teachers("unrolled-any", models)))
    for crop, target, student in zip(inputs, targets, models, strict=True):
        teacher = zoo.load("unrolled-any", sampling=student.sampling)
        restored = teacher.reconstruct(teacher.measure(crop), noise=0)
        assert np.std(target - restored) < 0.25 * np.std(crop - restored)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"batch_size": 3}, "multiple of 2"),
        ({"model": {"width": 8, "depth": 1}}, "fixed patterns"),
        ({"model": {"ratio": 0.1}}, "no 'ratio'"),
        ({"model": {"width": 8, "depth": 1, "binary": True}}, "real-valued"),
    ],
)
def test_invalid_recipes_are_rejected(changes, cause, image_directory, tmp_path):
    with pytest.raises(ValueError, match=cause):
        train(replace(SMALL, closed_form_start=False, **changes), image_directory, tmp_path / "p")


def test_train_keeps_existing_presets_of_other_ratios(directory, image_directory):
    with pytest.raises(FileExistsError, match="--overwrite"):
        train(replace(SMALL, ratios=(0.5, 0.04)), image_directory, directory)
    assert shared_trunk.find_presets_by_ratio(directory / "csformer-r10").keys() == {0.1, 0.25}


@pytest.mark.slow
def test_fine_tuning_keeps_patterns_and_adds_a_ratio(directory, image_directory, tmp_path):
    command = (
        f"train csformer-family --data {image_directory} --start {directory}/csformer-r10 --steps 2"
    )
    assert not main(f"{command} --ratios 0.25 0.1 0.5 --batch-size 3 -o {tmp_path}/on".split())
    before, after = (
        shared_trunk.find_presets_by_ratio(f / "csformer-r10") for f in (directory, tmp_path / "on")
    )
    assert after.keys() == {0.1, 0.25, 0.5}
    for ratio, preset in before.items():
        old, new = zoo.load(preset), zoo.load(after[ratio])
        assert new.sampling.compute_fingerprint() == old.sampling.compute_fingerprint()
        for name in ("projection0", "smooth"):
            kernels = (model.get_layer(name).get_weights()[0] for model in (old, new))
            assert 0 < abs(np.subtract(*kernels)).max() < 0.01
