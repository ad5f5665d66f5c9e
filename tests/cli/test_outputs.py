"""No command replaces a file unless it is told to, and none replaces an input."""

import os
import shutil
from pathlib import Path

import pytest
from PIL import Image
from support import GREY, tensorflow_only

from cskeras import training, zoo
from cskeras.cli import common
from cskeras.io.atomic import atomic_write

pytestmark = pytest.mark.portable

COMMANDS = {
    "measure a.png --model small": "out.npz",
    "reconstruct y.npz --model small": "out.png",
    "demo a.png --model small": "out.png",
    "evaluate a.png --model small": "out.json",
    "patterns --model small": "out.npy",
    "pack photos": "out.pack",
    "export --model small": "out.onnx",
}
DIRECTORY_COMMANDS = {
    "patterns --model small": "out/patterns.json",
    "export --model small": "out/saved_model.pb",
    "train sda-fast --data photos": "out/preset.json",
    "measure photos --model small": "out/7.npz",
}


@pytest.fixture(autouse=True)
def inputs(run, image_directory, small_preset):
    shutil.copytree(small_preset, "small")
    Image.fromarray(GREY[:20, :20]).save("a.png")
    zoo.load("small").measure("a.png").save("y.npz")


def read_tree():
    return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}


@pytest.mark.parametrize(("command", "existing"), [*COMMANDS.items(), *DIRECTORY_COMMANDS.items()])
def test_existing_output_is_rejected_before_any_work(run, monkeypatch, command, existing):
    Path(existing).parent.mkdir(exist_ok=True)
    Path(existing).write_text("original")
    expected = read_tree()
    monkeypatch.delattr(common, "load_model")
    assert "--overwrite" in run(*command.split(), "-o", Path(existing).parts[0], status=1)
    assert read_tree() == expected


@pytest.mark.parametrize(("command", "existing"), [*COMMANDS.items(), *DIRECTORY_COMMANDS.items()])
def test_skip_existing_keeps_the_output(run, command, existing):
    Path(existing).parent.mkdir(exist_ok=True)
    Path(existing).write_text("original")
    assert "skipped" in run(*command.split(), "-o", Path(existing).parts[0], "--skip-existing")
    assert Path(existing).read_text() == "original"


@pytest.mark.parametrize("command", [command for command in COMMANDS if "export" not in command])
def test_overwrite_replaces_only_a_writable_file(run, command):
    output = Path(COMMANDS[command])
    output.write_text("original")
    output.chmod(0o444)
    assert "read-only" in run(*command.split(), "-o", output, "--overwrite", status=1)
    output.chmod(0o644)
    run(*command.split(), "-o", output, "--overwrite")
    assert output.stat().st_size > 100


@pytest.mark.parametrize(
    "command",
    [
        "patterns --model small",
        pytest.param("export --model small --size 8 8", marks=[tensorflow_only, pytest.mark.slow]),
    ],
)
def test_overwrite_replaces_a_directory_only_of_the_same_kind(run, command):
    run(*command.split(), "-o", "out")
    run(*command.split(), "-o", "out", "--overwrite")
    shutil.copy("a.png", "out/2024-photo.png")
    expected = read_tree()
    assert "2024-photo.png" in run(*command.split(), "-o", "out", "--overwrite", status=1)
    assert read_tree() == expected


@pytest.mark.parametrize(
    "command",
    [
        "demo a.png -o a.png",
        "demo a.png -o link.png",
        "measure a.png --patterns y.npz -o y.npz",
        "evaluate a.png --model small -o small/preset.json",
        "train sda-fast --data photos --start small -o small",
    ],
)
def test_overwrite_never_replaces_an_input(run, command):
    os.link("a.png", "link.png")
    expected = read_tree()
    assert "overwrite the input" in run(*command.split(), "--overwrite", status=1)
    assert read_tree() == expected


@pytest.mark.parametrize("measurement_directory", ["measured", "photos"])
def test_reconstruct_keeps_the_original_images(run, measurement_directory):
    run("measure", "photos", "-o", measurement_directory, "--model", "small")
    expected = read_tree()
    assert "--overwrite" in run("reconstruct", measurement_directory, "-o", "photos", status=1)
    assert read_tree() == expected


def test_skip_existing_finishes_an_interrupted_job(run):
    run("measure", "photos", "-o", "m", "--model", "small")
    run("reconstruct", "m", "-o", "m")
    expected = read_tree()
    for name in ("m/6.png", "m/7.png"):
        Path(name).unlink()
    writer = atomic_write("m/6.png")  # entered and never exited, as in a killed process
    temporary = writer.__enter__()
    temporary.write_text("truncated")
    assert run("reconstruct", "m", "-o", "m", "--skip-existing").count("skipped") == 6
    assert read_tree() == expected
    temporary.parent.mkdir(parents=True)  # for the writer's own cleanup


@pytest.mark.parametrize(
    "command",
    [*COMMANDS, "measure photos --model small", "train sda-fast --data photos"],
)
def test_suffix_of_another_format_is_rejected(run, command):
    expected = read_tree()
    assert "Can't write out.xyz: expected" in run(*command.split(), "-o", "out.xyz", status=1)
    assert read_tree() == expected


def test_default_train_output_is_never_a_shipped_name(run, monkeypatch):
    names = []

    def record_output(recipe, data, output, **options):
        names.append(str(output))
        raise KeyboardInterrupt

    monkeypatch.setattr(training, "train", record_output)
    for recipe in training.RECIPES:
        run("train", recipe, "--data", "photos", status=130)
    assert {"sda-fast", "unrolled-any-trained"} <= set(names)
    assert not set(names) & set(zoo.names())
