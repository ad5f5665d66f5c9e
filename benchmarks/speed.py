"""Times the presets through every interface, and prints the table of docs/speed.md.

Run it while nothing else uses the cores. Each line of `RUNS` gets a new process on each of its
backends, so a peak is that of the job or of an earlier one in its line.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from speed_jobs import measure_matmul_rate

from cskeras import hardware
from cskeras.cli.benchmark import BACKENDS
from cskeras.io.text import format_markdown_table
from cskeras.types import Config

DEFAULT_BACKEND = BACKENDS[:1]
RUNS = [
    ("unrolled-tiny", BACKENDS, "256x256 device 321x481 1000x1000"),
    ("unrolled-base", BACKENDS, "256x256"),
    ("unrolled-any", BACKENDS, "256x256"),
    ("sda-r25", BACKENDS, "256x256"),
    ("csformer-r10", BACKENDS, "first 256x256"),
    ("csformer-r10", BACKENDS[:2], "cached"),
    ("unrolled-tiny", DEFAULT_BACKEND, "measure predict pipeline evaluate command"),
    ("unrolled-any", DEFAULT_BACKEND, "loop stack"),
    *[
        (preset, DEFAULT_BACKEND, "4000x6000")
        for preset in ("unrolled-tiny", "unrolled-base", "unrolled-any", "sda-r25", "csformer-r10")
    ],
]


def run_script(name: str, *arguments: str, **environment: str) -> Iterator[Config]:
    """Run a script of this directory, and yield the JSON lines that it prints."""
    command = [sys.executable, str(Path(__file__).with_name(name)), *arguments]
    output = subprocess.check_output(command, env=os.environ | environment, text=True)
    print(*arguments, environment.get("KERAS_BACKEND", ""), output, file=sys.stderr)  # progress
    yield from map(json.loads, output.splitlines())


def format_row(preset: str, job: str, results: dict[str, Config], rate: float) -> list[str]:
    milliseconds = (1000 * results[b]["seconds"] if b in results else None for b in BACKENDS)
    first = next(iter(results.values()))
    return [
        preset,
        job,
        *("" if t is None else f"{t:,.0f}" if t > 10 else f"{t:.1f}" for t in milliseconds),
        f"{first['flops'] / first['seconds'] / rate:.0%}" if first.get("flops") else "",
        f"{first['gigabytes']:.2f}" if "gigabytes" in first else "",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--presets", nargs="+", help="run only these")
    parser.add_argument("--jobs", help="these jobs of speed_jobs.py instead, such as '64x64 fit'")
    parser.add_argument("--backends", nargs="+", default=BACKENDS, choices=BACKENDS)
    parser.add_argument("--float32", action="store_true", help="never bfloat16")
    parser.add_argument(
        "--peers", nargs=2, metavar=("CSFORMER", "OPINE_NET"), help="clones of the authors' code"
    )
    arguments = parser.parse_args()
    runs = [run for run in RUNS if not arguments.presets or run[0] in arguments.presets]
    if arguments.jobs:
        runs = [(preset, BACKENDS, arguments.jobs) for preset in arguments.presets or ["sda-r25"]]

    rate = measure_matmul_rate()
    print(f"{hardware.describe()}; NumPy multiplies float32 matrices at {rate / 1e9:.0f} GFLOP/s\n")
    table: dict[tuple[str, str], dict[str, Config]] = defaultdict(dict)
    for result in run_script("speed_peers.py", *arguments.peers) if arguments.peers else ():
        table[result["name"], result["job"]]["torch"] = result
    with tempfile.TemporaryDirectory() as cache:
        for preset, backends, jobs in runs:
            script = "speed_jobs.py", preset, *jobs.split(), *["--float32"] * arguments.float32
            for backend in (name for name in backends if name in arguments.backends):
                for result in run_script(*script, KERAS_BACKEND=backend, CSKERAS_CACHE=cache):
                    table[preset, result["job"]][backend] = result
    header = ["Model", "Job", "TensorFlow", "JAX", "PyTorch", "Utilization", "Peak (GB)"]
    print(
        format_markdown_table(header, [format_row(*key, row, rate) for key, row in table.items()])
    )


if __name__ == "__main__":
    main()
