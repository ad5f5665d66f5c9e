"""`cskeras benchmark`."""

import argparse
import json
import os
import subprocess
import sys
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from importlib.util import find_spec
from itertools import batched, product

from cskeras import benchmarking, hardware, zoo
from cskeras.cli import common
from cskeras.io.text import format_markdown_table
from cskeras.types import Config

type Job = tuple[str, str, str]  # the backend, the preset and a key of `benchmarking.JOBS`

BACKENDS = ("tensorflow", "jax", "torch")
COLUMNS = {
    "error": "Known output's error",
    "latency": "256×256 (ms)",
    "batch": "Batch (MP/s)",
    "training": "Training (MP/s)",
}
# By default, each process would reserve nearly all of a GPU's memory.
ENVIRONMENT = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false", "TF_FORCE_GPU_ALLOW_GROWTH": "true"}


def register(commands: common.Commands) -> None:
    parser = common.add_command(commands, "benchmark", benchmark)
    parser.add_argument(
        "--presets", nargs="+", default=["unrolled-tiny", "csformer-r10"], help="(%(default)s)"
    )
    parser.add_argument("--backends", nargs="+", choices=BACKENDS, help="(those installed)")
    parser.add_argument("--jobs", nargs="+", choices=benchmarking.JOBS, default=benchmarking.JOBS)


def benchmark(arguments: argparse.Namespace) -> int:
    """Check known outputs, and time inference and training, on this machine's GPU or CPU."""
    for preset in arguments.presets:
        zoo.describe(preset)  # rejects an unknown one
    backends = arguments.backends or list(filter(find_spec, BACKENDS))
    jobs = list(product(backends, arguments.presets, arguments.jobs))
    results: dict[tuple[str, str], Config] = defaultdict(dict)
    failures = []
    for group in batched(jobs, max(1, hardware.get_cpu_count() // 2), strict=False):
        for (backend, preset, job), result in _run_jobs(group):
            if result is None:
                failures.append(f"The {job} of {preset} failed on {backend}.")
            elif not result.get("error", 0) <= benchmarking.KNOWN_OUTPUT_TOLERANCE:
                failures.append(f"{preset} differs from its known output on {backend}.")
            results[backend, preset] |= result or {}
    rows = [
        [*key, row.get("hardware", ""), *(_format_number(row.get(name)) for name in COLUMNS)]
        for key, row in results.items()
    ]
    print(format_markdown_table(["Backend", "Preset", "Hardware", *COLUMNS.values()], rows))
    for failure in failures:
        common.print_error(failure)
    return int(bool(failures))


def _run_jobs(jobs: Sequence[Job]) -> Iterator[tuple[Job, Config | None]]:
    """Compile `jobs` in parallel, then time each alone. A job that fails has no result."""
    with ExitStack() as stack:
        processes, environment = [], ENVIRONMENT | os.environ
        for backend, *job_arguments in jobs:
            process = subprocess.Popen(
                [sys.executable, "-m", benchmarking.__name__, *job_arguments],
                env=environment | {"KERAS_BACKEND": backend},
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                text=True,
            )
            processes.append(stack.enter_context(process))
            stack.callback(process.kill)
        for process in processes:
            _ = process.stdout and "ready\n" in process.stdout  # reads up to that line
        for job, process in zip(jobs, processes, strict=True):
            output, _ = process.communicate("\n")
            yield job, None if process.returncode else json.loads(output.splitlines()[-1])


def _format_number(value: float | None) -> str:
    return "" if value is None else f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
