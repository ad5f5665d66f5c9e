"""One job of `cskeras benchmark`, in a process of its own: `python -m` this module, PRESET JOB.

It compiles, prints "ready", waits for a line of input, and then prints its results as JSON. So
several jobs can compile at once, and still be timed one at a time.
"""

import json
import statistics
import sys
import time
from collections.abc import Callable
from dataclasses import replace

import numpy as np
import skimage.data

from cskeras import hardware, zoo
from cskeras.models import CSModel
from cskeras.training import RECIPES
from cskeras.training.callbacks import Schedule
from cskeras.training.run import compile_model, select_steps_per_execution
from cskeras.training.schedule import RecipeSchedule

IMAGE_SIDE = 256
MIN_SECONDS, MIN_RUNS = 0.5, 3
# The largest error of a pixel in [0, 1]. Convolutions may use bfloat16 or TensorFloat-32.
KNOWN_OUTPUT_TOLERANCE = 0.02

type Timer = Callable[[], dict[str, float]]


def prepare_inference(name: str) -> Timer:
    """Check the preset's known output, and return a timer of one image and of a batch."""
    model = zoo.load(name)
    image = _make_images(model, IMAGE_SIDE, 1)[0]
    batch = [image] * (hardware.get_batch_pixel_count() // IMAGE_SIDE**2)
    results = {}
    if (path := zoo.locate(name) / "known.npz").exists():
        known = np.load(path)
        restored = model.reconstruct(replace(model.measure(known["image"]), values=known["values"]))
        results["error"] = float(abs(restored - known["restored"]).max())
    time_image = _prepare_timer(lambda: model.reconstruct(model.measure(image)))
    time_batch = _prepare_timer(lambda: model.reconstruct_batch(model.measure_batch(batch)))
    megapixels = len(batch) * IMAGE_SIDE**2 / 1e6
    return lambda: results | {"latency": 1000 * time_image(), "batch": megapixels / time_batch()}


def prepare_training(name: str) -> Timer:
    """Return a timer of the steps that `train` takes with the architecture's fast recipe."""
    hardware.keep_freed_memory()
    architecture = zoo.describe(name).architecture
    recipe = RECIPES.get(architecture) or RECIPES[f"{architecture}-fast"]
    model = zoo.load(name, dtype=hardware.get_fastest_policy())
    schedule = Schedule(RecipeSchedule(recipe), select_steps_per_execution(recipe))
    compile_model(recipe, model, schedule=schedule)
    crop_count = recipe.batch_size * schedule.steps_per_execution
    crops = _make_images(model, recipe.cropping.size, crop_count)
    time_fit = _prepare_timer(lambda: model.fit(crops, batch_size=recipe.batch_size, verbose=0))
    return lambda: {"training": crops[..., 0].size / 1e6 / time_fit()}


JOBS = {"inference": prepare_inference, "training": prepare_training}


def _make_images(model: CSModel, side: int, count: int) -> np.ndarray:
    photo = skimage.data.astronaut() if model.sampling.channels == 3 else skimage.data.camera()
    return np.atleast_3d(photo)[None, 48 : 48 + side, 128 : 128 + side].repeat(count, axis=0)


def _prepare_timer(function: Callable[[], object]) -> Callable[[], float]:
    """Call `function` once, and return a function that gives its median time in seconds."""

    def measure_seconds() -> float:
        times: list[float] = []
        while len(times) < MIN_RUNS or sum(times) < MIN_SECONDS:
            start_time = time.perf_counter()
            function()
            times.append(time.perf_counter() - start_time)
        return statistics.median(times)

    function()
    return measure_seconds


if __name__ == "__main__":
    timer = JOBS[sys.argv[2]](sys.argv[1])
    print("ready", flush=True)
    input()
    print(json.dumps(timer() | {"hardware": hardware.describe()}))
