"""Runs the `py` block of docs/comparing.md, with one layer in each stage and one training step."""

import re
import shutil
from pathlib import Path

import pytest
from support import ROOT, tensorflow_only

from cskeras.backend import to_numpy


@pytest.mark.slow
@tensorflow_only
def test_script_fine_tunes_and_compares_a_modified_csformer(image_directory, tmp_path, monkeypatch):
    page = (ROOT / "docs" / "comparing.md").read_text("utf-8")
    (script,) = re.findall(r"^```py\n(.*?)^```", page, re.M | re.S)
    assert len(script.splitlines()) < 40
    for full_size, small in ("mismatch=True", "mismatch=True, depth=1"), ("epochs=5", "epochs=1"):
        assert full_size in script
        script = script.replace(full_size, small)
    monkeypatch.chdir(tmp_path)
    Path("Set11").mkdir()
    shutil.copy(image_directory / "0.png", "Set11")

    namespace = {"__name__": "manual_script"}
    exec(script, namespace)

    weights = namespace["model"].named_weights()
    gates = [weight for name, weight in weights.items() if "gate" in name]
    assert gates and all(to_numpy(gate).any() for gate in gates)
    table = Path("table.tex").read_text("utf-8")
    for name in ("Gated CSformer", "csformer-r10", "unrolled-base", "Total variation"):
        assert f"\n{name} & 10\\% & " in table
    assert all(Path(name).read_bytes().startswith(b"%PDF") for name in ("psnr.pdf", "crops.pdf"))
