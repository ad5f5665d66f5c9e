import importlib.util
import sys
import warnings
from types import SimpleNamespace as Mock

import keras
import pytest

from cskeras import SDA, hardware
from cskeras.backend import startup


def mock_backend(monkeypatch, backend, name=None, capability=None, torch_device="cuda"):
    """Replaces the backend's device queries with those of a machine with one accelerator."""
    gpus = [{"device_name": name, "compute_capability": capability}] if name else []
    device = Mock(platform="gpu" if name else "cpu", device_kind=name)
    if capability:
        device.compute_capability = "{}.{}".format(*capability)
    config = Mock(
        get_visible_devices=lambda kind: gpus,
        list_physical_devices=lambda kind: gpus,
        experimental=Mock(get_device_details=dict),
    )
    cuda = Mock(
        is_available=lambda: bool(name),
        get_device_name=lambda device: name,
        get_device_capability=lambda device: capability,
    )
    library = Mock(config=config, devices=lambda: [device], cuda=cuda)
    library.distribute = Mock(MirroredStrategy=object)
    module = load_backend_module(monkeypatch, backend, library)
    module.keras = Mock(ops=Mock(zeros=lambda shape: Mock(device=Mock(type=torch_device))))
    monkeypatch.setattr(hardware, "BACKEND", module.BACKEND)


def load_backend_module(monkeypatch, backend, library):
    """Execute a private copy of the backend's module against the mock `library`."""
    spec = importlib.util.find_spec(f"cskeras.backend.{backend}")
    module = importlib.util.module_from_spec(spec)
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, backend, library)
        spec.loader.exec_module(module)
    return module


@pytest.mark.parametrize("backend", ["tensorflow", "jax", "torch"])
@pytest.mark.parametrize(
    ("name", "capability", "policy"),
    [
        ("Tesla T4", (7, 5), "mixed_float16"),
        ("NVIDIA A10G", (8, 6), "mixed_bfloat16"),
        ("NVIDIA GeForce RTX 5090", (12, 0), "mixed_bfloat16"),
    ],
)
def test_policy_follows_compute_capability(backend, name, capability, policy, monkeypatch):
    mock_backend(monkeypatch, backend, name, capability)
    assert (hardware.list_accelerators(), hardware.get_fastest_policy()) == ([name], policy)


def test_tpu_trains_in_bfloat16(monkeypatch):
    mock_backend(monkeypatch, "jax", "TPU v5 lite")
    assert hardware.get_fastest_policy() == "mixed_bfloat16"


@pytest.mark.parametrize(("device", "expected"), [("mps", ["MPS"]), ("xpu", ["XPU"]), ("cpu", [])])
def test_torch_accelerator_is_the_device_that_keras_chose(device, expected, monkeypatch):
    mock_backend(monkeypatch, "torch", "NVIDIA L4", (8, 9), torch_device=device)
    assert hardware.list_accelerators() == expected


@pytest.mark.parametrize(
    ("backend", "advice"), [("tensorflow", "and-cuda"), ("torch", "CUDA build")]
)
def test_only_an_unusable_gpu_warns(backend, advice, monkeypatch, tmp_path):
    def record_warnings(gpu_name):
        mock_backend(monkeypatch, backend, gpu_name)
        with warnings.catch_warnings(record=True, action="always") as records:
            hardware.warn_if_gpu_is_unusable.__wrapped__()
        return "".join(str(record.message) for record in records)

    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(hardware, "NVIDIA_DRIVER_FILES", [tmp_path / "nvidiactl"])
    assert not record_warnings(None)
    (tmp_path / "nvidiactl").touch()
    assert advice in record_warnings(None)
    assert not record_warnings("Tesla T4")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert not record_warnings(None)


def test_building_a_model_checks_the_gpu():
    hardware.warn_if_gpu_is_unusable.cache_clear()
    SDA(patch_size=4)
    assert hardware.warn_if_gpu_is_unusable.cache_info().currsize == 1


@pytest.mark.parametrize(("backend", "expected"), [("jax", [([], "GPU")]), ("tensorflow", [])])
def test_tensorflow_leaves_the_gpu_to_another_backend(backend, expected, monkeypatch):
    calls = []
    config = Mock(set_visible_devices=lambda *arguments: calls.append(arguments))
    monkeypatch.setitem(sys.modules, "tensorflow", Mock(config=config))
    monkeypatch.setattr(keras.backend, "backend", lambda: backend)
    startup.import_tensorflow()
    assert calls == expected
