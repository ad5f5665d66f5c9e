import runpy
import zipfile

import numpy as np
import pytest
from support import SHARED, needs_shared

from cskeras import zoo

torch = pytest.importorskip("torch", reason="reading .pth files needs PyTorch")


def make_state_dict(**options):
    return runpy.run_path(SHARED / "reference" / "synthetic_checkpoint.py")["state_dict"](**options)


@needs_shared
def test_outputs_match_the_authors_network(tmp_path):
    states = {
        "avg_gen_state_dict": make_state_dict(),
        "gen_state_dict": make_state_dict(seed=1),
        "epoch": 3,
    }
    torch.save(states, tmp_path / "c.pth")
    model, golden = zoo.from_official(tmp_path / "c.pth"), np.load(SHARED / "reference/golden.npz")

    predicted = model.predict(golden["image"][None, ..., None] / 255, verbose=0)[0, ..., 0]
    np.testing.assert_allclose(2 * predicted - 1, golden["output"], atol=1e-4)
    y = model.measure(golden["image"])
    signed = 2 * y.values - model.sampling.patterns().sum(axis=(1, 2))
    np.testing.assert_allclose(signed, golden["measurements"], atol=1e-4)


@needs_shared
def test_ratio_is_inferred(tmp_path):
    torch.save({"gen_state_dict": make_state_dict(rows=11)}, tmp_path / "c.pth")
    assert zoo.from_official(tmp_path / "c.pth").sampling.count == 11


def test_checkpoint_cannot_run_code(tmp_path):
    class Trap:
        def __reduce__(self):
            return (tmp_path / "ran").touch, ()

    torch.save({"gen_state_dict": Trap()}, tmp_path / "c.pth")
    with pytest.raises(ValueError, match="unsafe"):
        zoo.from_official(tmp_path / "c.pth")
    assert not (tmp_path / "ran").exists()


def test_checkpoint_of_another_network_is_rejected(tmp_path):
    torch.save({"weight": torch.zeros(1)}, tmp_path / "c.pth")
    with pytest.raises(ValueError, match=r"c\.pth.*lacks 'gen_state_dict'"):
        zoo.from_official(tmp_path / "c.pth")


@pytest.mark.parametrize("module", [b"numpy.core.multiarray", b"numpy._core.multiarray"])
def test_numpy_scalars_in_a_checkpoint_are_unpickled(module, tmp_path):
    path = tmp_path / "c.pth"
    scores = {"best_psnr": np.float64(30.5), "best_ssim": np.float32(0.9)}
    state = {"gen_state_dict": make_state_dict(rows=11)} if SHARED.is_dir() else {}
    torch.save(scores | state, path)
    with zipfile.ZipFile(path) as archive:
        entries = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in entries.items():
            archive.writestr(name, content.replace(b"numpy._core.multiarray", module))
    if state:
        assert zoo.from_official(path).sampling.count == 11
    else:
        with pytest.raises(ValueError, match="lacks 'gen_state_dict'"):
            zoo.from_official(path)
