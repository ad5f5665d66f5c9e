import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from hypothesis import given, settings
from hypothesis import strategies as st
from support import FIXTURES, corrupt_bytes, json_values

from cskeras import SDA, CSformer, Measurements, zoo
from cskeras.zoo import cards, shared_trunk

STORED = FIXTURES / "format-1"
MANIFEST = json.loads((STORED / "preset" / "preset.json").read_text())
fuzzing = settings(derandomize=True, deadline=None, database=None, max_examples=150)


def copy_preset(directory, **changes):
    shutil.copytree(STORED / "preset", directory, dirs_exist_ok=True)
    (directory / "preset.json").write_text(json.dumps(MANIFEST | changes))
    return directory


def test_format_1_still_opens():
    model, y = zoo.load(STORED / "preset"), Measurements.load(STORED / "measurements.npz")
    decoded = np.load(STORED / "restored.npy")[..., None]  # the network's own output
    expected = model.sampling.project(decoded, y.values).clip(0, 1)[..., 0]
    np.testing.assert_allclose(model.reconstruct(y), expected, atol=1e-4)


def test_seeded_patterns_never_change():
    stored = Measurements.load(STORED / "measurements.npz")
    assert SDA(**MANIFEST["config"]).sampling.compute_fingerprint() == stored.fingerprint


def test_unknown_preset_error_lists_the_shipped_names():
    with pytest.raises(ValueError, match=r"Unknown preset 'csformer-r11'.*csformer-r10"):
        zoo.load("csformer-r11")


def test_another_ratio_is_rejected_where_the_weights_depend_on_it():
    with pytest.raises(ValueError, match=r"for the ratio 0\.25 alone"):
        zoo.load(STORED / "preset", ratio=0.9)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"format_version": 2}, "upgrade cskeras"),
        ({"architecture": "os.system"}, "unknown"),
        ({"weights": {"../../weights.safetensors": ""}}, "outside its directory"),
        ({"weights": {"../other/weights.safetensors": ""}}, "outside its directory"),
        ({"weights": {"../trunk.safetensors": ""}}, "trunk.safetensors are missing"),
        ({"weights": {"weights.safetensors": "0"}}, "checksum"),
        ({"config": {"patch_size": 20000}}, "pixels wide"),
        ({"architecture": "csformer", "config": {"width": 10**6}}, "`width` must be"),
    ],
)
def test_invalid_preset_is_rejected_with_its_cause(tmp_path, changes, cause):
    with pytest.raises(ValueError, match=cause):
        zoo.load(copy_preset(tmp_path, **changes))


def test_saving_replaces_a_preset_and_nothing_else(tmp_path):
    model = SDA(patch_size=2)
    zoo.save(model, tmp_path / "p")
    zoo.save(model, tmp_path / "p", float16=True)
    assert (
        zoo.load(tmp_path / "p").sampling.compute_fingerprint()
        == model.sampling.compute_fingerprint()
    )
    (tmp_path / "p" / "notes.txt").write_text("mine")
    with pytest.raises(FileExistsError):
        zoo.save(model, tmp_path / "p")
    assert [path.name for path in tmp_path.iterdir()] == ["p"]


def test_new_directory_with_a_file_suffix_is_rejected(tmp_path):
    model = SDA(patch_size=2)
    with pytest.raises(ValueError, match=r"expected a preset directory; got the suffix \.keras"):
        zoo.save(model, tmp_path / "model.keras")
    assert not list(tmp_path.iterdir())
    zoo.save(model, f"{tmp_path}/model.v2/")
    assert zoo.describe(tmp_path / "model.v2").architecture == "sda"


def test_shared_trunk_file_omits_weights_that_differ(tmp_path):
    first, second = (CSformer(ratio, width=8, depth=1) for ratio in (0.1, 0.25))
    second.stages[0].set_weights(first.stages[0].get_weights())
    shared_trunk.save({first: [], second: []}, tmp_path, float16=False)
    trunk = safetensors.numpy.load_file(tmp_path / "csformer-trunk-r10.safetensors")
    assert "stage0/cnn/conv0/kernel" in trunk and "projection1/kernel" not in trunk
    np.testing.assert_equal(zoo.load(tmp_path / "csformer-r25").get_weights(), second.get_weights())


def test_card_totals_the_training_runs():
    def make_run(steps, optimizer, **recipe):
        recipe |= {"optimizer": optimizer, "learning_rate": 1, "schedule": "cosine", "loss": "mse"}
        recipe |= {"batch_size": 10, "cropping": {"size": 100}}
        return {"recipe": recipe, "steps": steps, "minutes": 45, "hardware": "CPU", "data": "Birds"}

    runs = [make_run(100, "adam", teacher="mine"), make_run(900, "soap"), make_run(50, "muon")]
    card = cards.render("name", replace(zoo.describe(STORED / "preset"), training=runs))
    assert "1,050 steps, 105 megapixels, 2.25 hours" in card
    assert "largest of 3 runs: soap" in card and "muon" not in card
    assert "from mine" in card and card.count("Birds") == 1


@fuzzing
@given(corrupt=corrupt_bytes((STORED / "preset" / "weights.safetensors").read_bytes()))
def test_corrupt_weights_never_load(tmp_path_factory, corrupt):
    weights = copy_preset(tmp_path_factory.getbasetemp() / "fuzzed") / "weights.safetensors"
    if weights.read_bytes() != corrupt:
        weights.write_bytes(corrupt)
        with pytest.raises(ValueError, match="checksum"):
            zoo.load(weights.parent)


@fuzzing
@given(key=st.sampled_from([*MANIFEST, *MANIFEST["config"]]), value=json_values)
def test_fuzzed_manifest_raises_or_keeps_the_patterns(tmp_path_factory, key, value):
    changes = {key: value} if key in MANIFEST else {"config": MANIFEST["config"] | {key: value}}
    try:
        model = zoo.load(copy_preset(tmp_path_factory.getbasetemp() / "fuzzed", **changes))
    except ValueError as error:
        assert "fuzzed" in str(error)
    else:
        assert (
            model.sampling.compute_fingerprint()
            == Measurements.load(STORED / "measurements.npz").fingerprint
        )


def test_name_of_both_a_shipped_and_a_local_preset_is_ambiguous(tmp_path, monkeypatch):
    shipped_directory = zoo.locate("sda-r4")
    monkeypatch.chdir(tmp_path)
    zoo.save(SDA(patch_size=2), "sda-r4")
    with pytest.raises(ValueError, match=r"ambiguous.*'\./sda-r4'.*'shipped:sda-r4'"):
        zoo.load("sda-r4")
    assert zoo.locate("shipped:sda-r4") == shipped_directory
    for path in ("./sda-r4", Path("sda-r4")):
        model = zoo.load(path)
        assert (model.tile_size, model.preset) == (2, "./sda-r4")
    monkeypatch.chdir(shipped_directory.parent)
    assert zoo.locate("sda-r4") == shipped_directory


def test_option_that_changes_the_decoder_drops_the_preset_name(tmp_path):
    zoo.save(CSformer(width=8, depth=1), tmp_path)
    assert zoo.load(tmp_path, projected=False, learn_sampling=True).preset == str(tmp_path)
    assert zoo.load(tmp_path, projected=True).preset is None
