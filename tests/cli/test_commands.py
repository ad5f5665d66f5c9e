import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from support import GREY, PHOTO, ROOT, run_python

from cskeras import SDA, images, zoo
from cskeras.backend import BACKEND
from cskeras.cli import main
from cskeras.io import image_files


def test_demo_in_a_new_process_prints_only_its_report(tmp_path, monkeypatch):
    monkeypatch.delenv("TF_CPP_MIN_LOG_LEVEL", raising=False)  # importing TensorFlow here set it
    lines = run_python("-m", "cskeras", "demo", cwd=tmp_path).splitlines()
    assert [line.split()[0] for line in lines] == [
        "Model",
        "Ratio",
        "PSNR",
        "SSIM",
        "Time",
        "Saved",
    ]
    assert Image.open(tmp_path / "cskeras-demo.png").width > 1000


@pytest.mark.slow
@pytest.mark.skipif(not BACKEND.uses_xla, reason="nothing is compiled")
def test_only_a_command_process_has_a_cache_and_survives_its_corruption(
    run, small_preset, monkeypatch
):
    def reconstruct_in_process():
        run_python("-m", "cskeras", "reconstruct", "y.npz", "-o", "out.npy", "--overwrite")
        return list(Path("my cache").glob("compiled/*/*"))

    monkeypatch.setenv("CSKERAS_CACHE", "my cache")
    zoo.load(small_preset).measure(GREY[100:120, 200:220]).save("y.npz")
    run("reconstruct", "y.npz", "-o", "expected.npy")
    assert not Path("my cache").exists()
    files = reconstruct_in_process()
    assert files
    for path in files:
        path.write_bytes(path.read_bytes()[:100])
    reconstruct_in_process()
    np.testing.assert_allclose(np.load("out.npy"), np.load("expected.npy"), atol=1e-6)


@pytest.mark.slow
@pytest.mark.skipif(BACKEND.name != "torch", reason="runs once, where nothing is compiled")
def test_benchmark_reports_every_figure_and_fails_on_a_wrong_known_output(run, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    shutil.copytree(zoo.locate("sda-r4"), "changed")
    known = dict(np.load("changed/known.npz"))
    np.savez("changed/known.npz", **known | {"restored": known["restored"] + 0.1})
    row = run("benchmark", "--presets", "sda-r4", "--backends", "torch").splitlines()[-1]
    error, *speeds = (float(cell.replace(",", "")) for cell in row.split("|")[4:-1])
    assert error < 0.02 and len(speeds) == 3 and min(speeds) > 0
    command = "benchmark --presets changed --backends torch --jobs inference"
    printed = run(*command.split(), status=1)
    assert "changed differs from its known output on torch" in printed


def test_a_batch_of_files_survives_one_that_cannot_be_decoded(run, small_preset, monkeypatch):
    def record_batch(self, values, size):
        batch_sizes.append(len(values))
        return restore_batch(self, values, size)

    batch_sizes, restore_batch, model = [], SDA.restore_batch, zoo.load(small_preset)
    Path("y").mkdir()
    batch = model.measure_batch(GREY[100:124, 200:208].reshape(3, 8, 8))
    for index, measured in enumerate(batch):
        measured.save(f"y/{index}.npz")
    expected = [images.as_uint8(model.reconstruct(measured)) for measured in batch]
    monkeypatch.setattr(SDA, "restore_batch", record_batch)
    run("reconstruct", "y", "-o", "first")
    assert batch_sizes == [3]
    replace(batch[1], fingerprint="0" * 64).save("y/1.npz")
    assert "1.npz" in run("reconstruct", "y", "-o", "second", status=1)
    for name in ("first/0", "first/1", "first/2", "second/0", "second/2"):
        np.testing.assert_allclose(Image.open(f"{name}.png"), expected[int(name[-1])], atol=1)
    assert not Path("second/1.png").exists()


def test_no_command_shows_the_help(run):
    assert "reconstruct" in run()


def test_missing_backend_error_has_the_install_command():
    without_jax = "import sys; sys.modules['jax'] = None; import cskeras"
    with pytest.raises(AssertionError, match="isn't installed: pip install jax"):
        run_python("-c", without_jax, backend="jax")


def test_list_shows_every_preset(run):
    printed = run("list")
    assert "at 1%" not in printed.partition("unrolled")[2]
    assert all(name in printed for name in zoo.names())


def test_name_of_both_a_shipped_and_a_local_preset_is_rejected(run, small_preset):
    Image.fromarray(GREY[:9, :9]).save("a.png")
    run("measure", "a.png", "-o", "y.npz", "--model", "sda-r25")
    shutil.copytree(small_preset, "sda-r25")
    assert "sda-r25" in run("list")
    for command in "measure a.png -o out.npz --model sda-r25", "reconstruct y.npz -o out.png":
        (line,) = run(*command.split(), status=1).splitlines()
        assert "'./sda-r25'" in line and "'shipped:sda-r25'" in line
    run("reconstruct", "y.npz", "-o", "out.png", "--model", "shipped:sda-r25")
    run("measure", "a.png", "-o", "out.npz", "--model", "./sda-r25")


def test_reconstruct_learns_the_preset_and_ratio_from_the_file(run):
    Image.fromarray(PHOTO[:41, :50]).save("a.png")
    run("measure", "a.png", "-o", "a.npz", "--model", "unrolled-tiny", "--ratio", 0.07)
    run("reconstruct", "a.npz", "-o", "b.png")
    model = zoo.load("unrolled-tiny", ratio=0.07)
    expected = images.as_uint8(model.reconstruct(model.measure("a.png")))
    np.testing.assert_array_equal(Image.open("b.png"), expected)


def test_bit_depth_is_preserved(run, small_preset):
    image_files.write_image("a.png", GREY[:20, :20] / 255, bits=16)
    run("measure", "a.png", "-o", "a.npz", "--model", small_preset)
    run("reconstruct", "a.npz", "-o", "b.tif")
    assert images.checked("b.tif").dtype == "uint16"
    assert "16-bit" in run("reconstruct", "a.npz", "-o", "b.jpg", status=1)


def test_a_keras_file_is_opened_only_when_asked_for(run, image_directory):
    SDA(patch_size=2).save("mine.keras")
    run("measure", image_directory / "0.png", "-o", "y.npz", "--model", "mine.keras")
    original = Path("mine.keras").read_bytes()
    command = "measure photos/0.png --model mine.keras -o mine.keras --overwrite"
    assert ".npz" in run(*command.split(), status=1)
    assert Path("mine.keras").read_bytes() == original
    assert "--model" in run("reconstruct", "y.npz", "-o", "b.png", status=1)
    run("reconstruct", "y.npz", "-o", "b.png", "--model", "mine.keras")


def test_directory_job_continues_after_failures_and_has_unique_outputs(
    run, image_directory, small_preset, tmp_path
):
    (image_directory / "deeper").mkdir()
    for name in ("0.JPG", "deeper/0.png"):
        Image.fromarray(GREY[:9, :9]).save(image_directory / name)
    (image_directory / "broken.png").write_text("?")
    (image_directory / ".DS_Store").write_text("?")
    message = run("measure", image_directory, "-o", "y", "--model", small_preset, status=1)
    assert "broken.png" in message and "1 of 11" in message
    run("reconstruct", "y", "-o", "out")
    assert len(list((tmp_path / "out").rglob("*.png"))) == 10


def test_directory_job_reads_every_supported_format_and_names_the_rest(run, small_preset, capsys):
    Path("in").mkdir()
    for name in ("a.png", "b.avif", "c.jfif", "d.ppm"):
        Image.fromarray(PHOTO[:16, :16]).save(f"in/{name}")
    Path("in/e.heic").touch()
    assert main(["measure", "in", "-o", "out", "--model", str(small_preset)]) == 0
    assert "cskeras: Skipped unsupported files in in: e.heic.\n" in capsys.readouterr().err
    assert sorted(path.stem for path in Path("out").iterdir()) == ["a", "b", "c", "d"]


def test_evaluate_prints_and_saves(run, image_directory, small_preset, tmp_path):
    printed = run("evaluate", "photos", "--model", small_preset, "-o", "r.json")
    saved = json.loads((tmp_path / "r.json").read_text())
    assert len(saved["scores"]) == 8
    assert f"{saved['weighted_average']['psnr']:.2f}" in printed


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("measure missing.png -o out.npz --model sda-r25", "No such file: missing.png"),
        ("measure a.png -o out.npz --model nope", "Unknown preset"),
        ("measure a.png -o a.png --model sda-r25", "expected the suffix .npz"),
        ("measure a.png -o nowhere/out.npz --model sda-r25", "no directory"),
        ("reconstruct a.png -o out.png", "Can't read a.png as measurements"),
        ("reconstruct y.npz -o out.png --model sda-r25", "different sampling"),
        ("reconstruct y.npz -o out.txt", "expected the suffix .png"),
        ("reconstruct y.npz -o out.png --stride 32", "--stride is for CSformer"),
        ("evaluate a.png -o out.txt", "for a report"),
        ("evaluate a.png --model sda-r25 --protocol csformer-paper", "needs a CSformer"),
        ("demo y.npz --model sda-r25", "as an image"),
        ("train sda-fast --data nowhere", "No such directory"),
        ("train sda-fast --data . --steps 0", "`steps` must be positive"),
    ],
)
def test_bad_input_gets_one_line_and_leaves_nothing(run, small_preset, tmp_path, arguments, cause):
    Image.fromarray(GREY[:20, :20]).save("a.png")
    zoo.load(small_preset).measure("a.png").save("y.npz")
    (line,) = run(*arguments.split(), status=1).splitlines()
    assert cause in line
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a.png", "y.npz"]
