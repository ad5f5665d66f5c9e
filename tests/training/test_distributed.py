import shutil
import socket
from pathlib import Path

import keras
import numpy as np
import pytest
from support import run_python, wait_for_process

from cskeras import zoo

WORKER = Path(__file__).with_name("distributed_worker.py")


def find_free_ports():
    with socket.create_server(("127.0.0.1", 0)) as a, socket.create_server(("127.0.0.1", 0)) as b:
        return a.getsockname()[1], b.getsockname()[1]


@pytest.mark.slow
@pytest.mark.skipif(keras.backend.backend() == "torch", reason="PyTorch trains on one device")
def test_two_devices_and_two_hosts_match_one_device(image_directory, tmp_path):
    def start_worker(*arguments):
        # An empty PYTHONPATH keeps TensorFlow importable, for tf.data.
        return run_python(WORKER, *arguments, wait=False, cwd=tmp_path, PYTHONPATH="")

    # Nine images leave eight for training, so that every batch divides between two devices.
    shutil.copy(image_directory / "0.png", image_directory / "8.png")
    ports = find_free_ports()
    workers = [start_worker("single", "single"), start_worker("devices", "devices")]
    workers += [start_worker("hosts", f"host{rank}", rank, *ports) for rank in (0, 1)]
    try:
        for worker in workers:
            wait_for_process(worker)
    finally:
        for worker in workers:
            worker.kill()

    for name in ("devices", "host0", "host1"):
        actual, expected = np.load(tmp_path / f"{name}.npy"), np.load(tmp_path / "single.npy")
        np.testing.assert_allclose(actual, expected, atol=1e-5, err_msg=name)
    one, two = (
        zoo.load(tmp_path / f"{name}-preset").get_weights() for name in ("single", "devices")
    )
    for actual, expected in zip(two, one, strict=True):
        np.testing.assert_allclose(actual, expected, rtol=2e-3, atol=2e-5)
