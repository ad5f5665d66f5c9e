"""The jobs that speed.py times. As a script, it prints a JSON line for each job of a preset."""

import argparse
import json
import math
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
import skimage.data
from PIL import Image

import cskeras
from cskeras import training, zoo
from cskeras.cli.compilation_cache import enable_compilation_cache
from cskeras.training.run import compile_model
from cskeras.types import Array

SECONDS_PER_JOB, MAX_FULL_DEPTH_PIXELS, FRAME_COUNT = 2, 4e6, 1000
DIRECTORY_IMAGES, DIRECTORY_SIDES = 50, (200, 500)


@dataclass
class Job:
    """A function to time, which passes `pixel_count` pixels through the network `passes` times."""

    run: Callable[[], object]
    pixel_count: int
    passes: int = 1
    repeat: bool = True


@dataclass
class JobFactory:
    """The jobs for one model."""

    model: cskeras.CSModel
    color: bool
    temporary_directory: Path

    def make_image(self, height: int, width: int) -> Array:
        sample = skimage.data.astronaut() if self.color else skimage.data.camera()
        return np.asarray(Image.fromarray(sample).resize((width, height)))

    def reconstruct(self, height: int, width: int) -> Job:
        """Measure and reconstruct. A large image gets one stage or layer, and color if it can."""
        if height * width > MAX_FULL_DEPTH_PIXELS:
            self.color |= self.model.sampling.channels is None
            if "depth" in self.model.get_config():
                self.model = type(self.model).from_config(self.model.get_config() | {"depth": 1})
        model, image = self.model, self.make_image(height, width)
        is_small = height * width <= MAX_FULL_DEPTH_PIXELS
        return Job(
            lambda: model.reconstruct(model.measure(image)), height * width, is_small, is_small
        )

    def device(self) -> Job:
        """Reconstruct 256×256 as one compiled call."""
        model = self.model.copy()
        model.restore_on_device = True
        return replace(self, model=model).reconstruct(256, 256)

    def first(self) -> Job:
        """Reconstruct 256×256 once, with the command line's cache: empty, or full on a repeat."""
        return replace(self.reconstruct(256, 256), passes=0, repeat=False)

    cached = first

    def stack(self, as_loop: bool = False) -> Job:
        """Reconstruct frames of 64×64 from raw Hadamard measurements, at 25%."""
        model = self.model.copy(sampling=cskeras.BlockSampling.hadamard(0.25, 64))
        scene = self.make_image(256, 256)
        frames = [np.roll(scene, shift, axis=1)[64:128, :64] for shift in range(FRAME_COUNT)]
        raw = np.stack([y.values.ravel() for y in model.measure_batch(frames)])
        model.reconstruct(raw[0], gain=1)

        def run() -> object:
            if as_loop:
                return [model.reconstruct(values, gain=1) for values in raw]
            return model.reconstruct(raw, gain=1, stack_axis=0)

        return Job(run, FRAME_COUNT * 64**2, repeat=False)

    def loop(self) -> Job:
        """Reconstruct the frames of `stack` one by one."""
        return self.stack(as_loop=True)

    def measure(self) -> Job:
        return Job(partial(self.model.measure, self.make_image(256, 256)), 256**2, passes=0)

    def predict(self) -> Job:
        batch = np.atleast_3d(self.make_image(256, 256))[None].repeat(2, axis=0)
        return Job(partial(self.model.predict, batch, verbose=0), 2 * 256**2)

    def evaluate(self) -> Job:
        """Score a directory of images of different sizes."""
        directory, pixel_count = self._write_images()
        return Job(partial(cskeras.evaluate, self.model, directory), pixel_count, repeat=False)

    def command(self) -> Job:
        """Run `cskeras measure` and `reconstruct` on that directory, with two cold starts."""
        directory, pixel_count = self._write_images()
        measured, restored = (
            f"{self.temporary_directory / name}/" for name in ("measured", "restored")
        )

        def run() -> None:
            for command_arguments in (
                ["measure", str(directory), "-o", measured, "--model", str(self.model.preset)],
                ["reconstruct", measured, "-o", restored],
            ):
                subprocess.check_output([sys.executable, "-m", "cskeras", *command_arguments])

        return Job(run, pixel_count, repeat=False)

    def pipeline(self) -> Job:
        directory, _ = self._write_images()
        crops = cskeras.data.folder(
            directory, split="all", cache=self.temporary_directory / "cache"
        ).repeat(10)
        return Job(lambda: sum(1 for _ in crops), 10 * DIRECTORY_IMAGES * 128**2, passes=0)

    def fit(self) -> Job:
        """Run one step of the architecture's fast recipe, compiled as `cskeras train` does."""
        architecture = zoo.describe(str(self.model.preset)).architecture
        recipe = training.RECIPES.get(architecture) or training.RECIPES[f"{architecture}-fast"]
        return self._make_step_job(
            recipe, self.model.copy(dtype=cskeras.hardware.get_fastest_policy())
        )

    def paper(self) -> Job:
        """Run a step of the paper's recipe on four crops, with a new CSformer."""
        recipe = replace(training.RECIPES["csformer-paper"], batch_size=4)
        policy = cskeras.hardware.get_fastest_policy() if self.model.allow_bfloat16 else "float32"
        return self._make_step_job(recipe, cskeras.CSformer(**recipe.model, dtype=policy))

    def _make_step_job(self, recipe: training.Recipe, model: cskeras.CSModel) -> Job:
        compile_model(recipe, model)
        image = self.make_image(512, 512)
        batch = np.stack([recipe.cropping(image, seed) for seed in range(recipe.batch_size)])
        return Job(partial(model.train_on_batch, batch, batch), batch[..., 0].size, passes=3)

    def _write_images(self) -> tuple[Path, int]:
        directory = self.temporary_directory / "images"
        directory.mkdir(exist_ok=True)
        sizes = np.random.default_rng(0).integers(*DIRECTORY_SIDES, (DIRECTORY_IMAGES, 2))
        images = [self.make_image(*size) for size in sizes]
        for index, image in enumerate(images):
            Image.fromarray(image).save(directory / f"{index}.png", compress_level=1)
        return directory, sum(math.prod(image.shape[:2]) for image in images)

    def make_job(self, name: str) -> Job:
        if name[0].isdigit():
            return self.reconstruct(*map(int, name.split("x")))
        return getattr(self, name)()


def time_call(job: Callable[[], object]) -> float:
    start_time = time.perf_counter()
    job()
    return time.perf_counter() - start_time


def read_peak_gigabytes() -> float:
    """Read the peak RSS from /proc, since getrusage includes the parent process."""
    kibibytes = Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]
    return int(kibibytes) * 1024 / 1e9


def measure_matmul_rate(side: int = 2048) -> float:
    """Return the best FLOP/s of several large float32 products."""
    matrix = np.ones((side, side), "float32")
    return 2 * side**3 / min(time_call(lambda: matrix @ matrix) for _ in range(8))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("preset")
    parser.add_argument("jobs", nargs="+")
    parser.add_argument("--float32", action="store_true")
    arguments = parser.parse_args()
    if {"first", "cached"} & set(arguments.jobs):
        enable_compilation_cache()
    cskeras.CSModel.allow_bfloat16 = not arguments.float32
    model = zoo.load(arguments.preset)
    with tempfile.TemporaryDirectory() as temporary_directory:
        factory = JobFactory(model, model.sampling.channels == 3, Path(temporary_directory))
        for name in arguments.jobs:
            job = factory.make_job(name)
            first, warm = time_call(job.run), list[float]()
            while job.repeat and (sum(warm) < SECONDS_PER_JOB or len(warm) < 5):
                warm.append(time_call(job.run))
            result = {
                "job": name,
                "seconds": statistics.median(warm or [first]),
                "flops": job.passes * model.flops(job.pixel_count),
                "gigabytes": read_peak_gigabytes(),
            }
            print(json.dumps(result), flush=True)


if __name__ == "__main__":
    main()
