"""Times the authors' PyTorch networks at 10%, with random weights, and prints a JSON line for each.

Usage: speed_peers.py CSFORMER OPINE_NET, with clones of github.com/Lineves7/CSformer and
github.com/jianzhangcs/OPINE-Net. This runs their code.
"""

import importlib
import json
import statistics
import sys
import time
from collections.abc import Iterable
from contextlib import redirect_stdout
from pathlib import Path
from types import ModuleType
from typing import Any

import torch

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
RUN_COUNT = 5


def build_csformer(directory: Path) -> torch.nn.Module:
    # The code predates PyTorch 2, and asks for a tensor's device in a way that only a GPU has.
    six = sys.modules["torch._six"] = ModuleType("torch._six")
    six.container_abcs = sys.modules[Iterable.__module__]  # type: ignore[attr-defined]
    torch.Tensor.get_device = lambda tensor: tensor.device
    sys.path.insert(0, str(directory))
    sys.argv[1:] = []
    options = importlib.import_module("cfg").parse_args()
    options.n_input = 26
    return importlib.import_module("models.CSformer").CSformer(options)


def build_opine_net(directory: Path) -> torch.nn.Module:
    source = (directory / "TEST_CS_OPINE_Net_plus.py").read_text()
    classes = source[source.index("class MySign") : source.index("model = OPINENetplus")]
    nn = torch.nn
    namespace: dict[str, Any] = {"torch": torch, "nn": nn, "F": nn.functional, "init": nn.init}
    exec(f"n_input, n_output = 109, 1089\n{classes}", namespace)
    return namespace["OPINENetplus"](9, 109)


@torch.no_grad()
def time_network(network: torch.nn.Module, side: int) -> float:
    """Return the median seconds of a pass, with the transfers to and from the device."""
    network, image, times = network.to(DEVICE).eval(), torch.rand(1, 1, side, side), []
    for _ in range(1 + RUN_COUNT):
        start_time = time.perf_counter()
        network(image.to(DEVICE))[0].cpu()
        times.append(time.perf_counter() - start_time)
    return statistics.median(times[1:])


if __name__ == "__main__":
    csformer_directory, opine_directory = map(Path, sys.argv[1:])
    with redirect_stdout(sys.stderr):
        csformer, opine_net = build_csformer(csformer_directory), build_opine_net(opine_directory)
    for name, network, side in (
        ("CSformer's authors", csformer, 256),
        ("OPINE-Net+", opine_net, 264),
    ):
        seconds = time_network(network, side)
        print(json.dumps({"name": name, "job": f"{side}x{side}", "seconds": seconds}))
