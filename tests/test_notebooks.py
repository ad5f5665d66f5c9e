import importlib.util
import json
import shutil
import sys
import tomllib
from pathlib import Path
from types import SimpleNamespace

import pytest
from PIL import Image
from support import PHOTO, ROOT, tensorflow_only

NOTEBOOKS = sorted(ROOT.glob("notebooks/*.ipynb"))
EXTRAS = {"1-quickstart": ["jax"], "2-sda-on-cub200": ["tfds"]}
# PyTorch compiles nothing, so it finishes the notebooks that train soonest.
TRAINING_NOTEBOOKS = ("2", "3", "6")


@pytest.mark.parametrize("backend", ["tensorflow", "torch"])
@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_first_cell_installs_an_uploaded_wheel_with_extras(path, backend, tmp_path, monkeypatch):
    def upload():
        Path("cskeras-1-py3-none-any (1).whl").touch()
        return {"cskeras-1-py3-none-any (1).whl": b""}

    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("KERAS_BACKEND", backend)
    colab = SimpleNamespace(files=SimpleNamespace(upload=upload))
    monkeypatch.setitem(sys.modules, "google.colab", colab)
    source = "".join(json.loads(path.read_text("utf-8"))["cells"][0]["source"])
    namespace = {}
    with monkeypatch.context() as patch:
        patch.setattr(importlib.util, "find_spec", lambda name: None)
        exec(source.replace("%pip install --quiet ", "requirement = f"), namespace)

    extras = EXTRAS.get(path.stem, []) + ["torch"] * (backend == "torch")
    wheel = Path("cskeras-1-py3-none-any.whl").resolve(strict=True)
    assert namespace["requirement"] == f"cskeras[{','.join(extras)}] @ {wheel.as_uri()}"
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    assert set(extras) <= project["optional-dependencies"].keys()


@pytest.mark.slow
@tensorflow_only
@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_notebook_runs_and_shows_a_figure(path, image_directory, tmp_path, monkeypatch):
    import nbclient
    import nbformat

    birds = tmp_path / "birds"
    (birds / "images").mkdir(parents=True)
    for n in range(3):
        Image.fromarray(PHOTO[30 * n :]).save(birds / "images" / f"{n}.jpg")
    (birds / "images.txt").write_text("".join(f"{n} {n}.jpg\n" for n in range(3)))
    (birds / "train_test_split.txt").write_text("".join(f"{n} {int(n < 2)}\n" for n in range(3)))
    (tmp_path / "Set11").mkdir()  # so that nothing is downloaded
    shutil.copy(image_directory / "0.png", tmp_path / "Set11")
    backend = "torch" if path.name.startswith(TRAINING_NOTEBOOKS) else "tensorflow"
    sizes = {"EPOCHS": 1, "STEPS": 1, "WIDTH": 8, "DEPTH": 1}
    for name, value in {
        "CUB200": birds,
        "COCO": image_directory,
        "KERAS_BACKEND": backend,
        **sizes,
    }.items():
        monkeypatch.setenv(name, str(value))

    notebook = nbformat.read(path, as_version=4)
    nbclient.NotebookClient(notebook, timeout=900).execute(cwd=tmp_path)
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert outputs[0]["text"] == f"Backend: {backend}\n"
    assert any("image/png" in output.get("data", {}) for output in outputs)
