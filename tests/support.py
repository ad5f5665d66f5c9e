"""Images, small models and subprocesses for the tests."""

import functools
import os
import subprocess
import sys
from pathlib import Path

import keras
import numpy as np
import pytest
import skimage.data
from hypothesis import strategies as st

import cskeras
from cskeras.backend import BACKEND

ROOT = Path(__file__).parents[1]
FIXTURES = ROOT / "tests" / "fixtures"
SHARED = ROOT.parent / "shared"
PHOTO = skimage.data.astronaut()
GREY = skimage.data.camera()

needs_shared = pytest.mark.skipif(not SHARED.is_dir(), reason="../shared is absent")
tensorflow_only = pytest.mark.skipif(
    keras.backend.backend() != "tensorflow", reason="runs once, on the default backend"
)

SMALL_MODELS = {
    "csformer": lambda: cskeras.CSformer(0.1, width=8, depth=1),
    "sda": lambda: cskeras.SDA(0.25, patch_size=4),
    "sda-nonlinear-grey": lambda: cskeras.SDA(0.25, 4, 1, "nonlinear", deblock=True),
    "unrolled": lambda: cskeras.Unrolled(0.1, width=4, depth=2),
    "unrolled-any": lambda: cskeras.UnrolledAny(
        cskeras.BlockSampling.binary(0.3, 9), width=4, depth=2, train_all_patterns=False
    ),
}
# Further configurations, for the contract tests that compare a model with its saved copies.
MODEL_VARIANTS = {
    "csformer-added": lambda: cskeras.CSformer(0.1, 8, 1, "added", projected=True),
    "csformer-single-path": lambda: cskeras.CSformer(0.1, 8, 1, "single_path", orthonormal=False),
    "csformer-binary": lambda: cskeras.CSformer(0.1, 8, 1, binary=True),
    "csformer-patterns": lambda: cskeras.CSformer(
        width=8, depth=1, sampling=cskeras.BlockSampling.binary(0.25, 8)
    ),
    "sda-learned": lambda: cskeras.SDA(0.25, 4, 1, "learned"),
    "sda-binary": lambda: cskeras.SDA(0.25, 4, 1, "binary"),
    "sda-patterns": lambda: cskeras.SDA(sampling=cskeras.BlockSampling.binary(0.25, 8)),
    "sda-hadamard": lambda: cskeras.SDA(sampling=cskeras.BlockSampling.hadamard(0.25, 8)),
    "unrolled-any-hadamard": lambda: cskeras.UnrolledAny(
        cskeras.BlockSampling.hadamard(0.25, 8), width=4, depth=2
    ),
}


def perturb_weights(layer, scale=0.03):
    """Add seeded noise to the decoder's weights, since zero-initialized layers test nothing."""
    rng = np.random.default_rng(0)
    for weight in layer.trainable_weights:
        if "sampling/" not in weight.path:
            value = keras.ops.convert_to_numpy(weight)
            weight.assign(value + rng.normal(0, scale, value.shape))
    return layer


@functools.cache
def get_shared_model(name):
    """Return one perturbed model of `SMALL_MODELS`, compiled once. Tests must not modify it."""
    keras.utils.set_random_seed(0)
    return perturb_weights(SMALL_MODELS[name]())


def slow_on(backends, *values):
    """Return a parameter set that is marked `slow` on `backends`, which would compile it."""
    return pytest.param(*values, marks=[pytest.mark.slow] * (BACKEND.name in backends))


def run_forward(model, batch):
    """Call the model eagerly, except on JAX, which would compile each operation separately."""
    if keras.backend.backend() == "jax":
        return BACKEND.compile_inference(model, model.weights)(batch)
    return keras.ops.convert_to_numpy(model(batch))


def make_crops(count, side, colour=False):
    source = (PHOTO if colour else GREY[..., None]) / np.float32(255)
    corners = np.random.default_rng(0).integers(0, 512 - side, (count, 2))
    return np.stack([source[top : top + side, left : left + side] for top, left in corners])


def run_python(*arguments, backend=None, wait=True, cwd=None, **environment):
    """Run Python in a new process. TensorFlow is absent unless it is the backend."""
    backend = backend or keras.backend.backend()
    paths = [ROOT / "tests"] + [FIXTURES / "without_tensorflow"] * (backend != "tensorflow")
    settings = {"KERAS_BACKEND": backend, "PYTHONPATH": os.pathsep.join(map(str, [*paths, ROOT]))}
    process = subprocess.Popen(
        [sys.executable, *map(str, arguments)],
        env=os.environ | settings | environment,
        cwd=cwd,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    return wait_for_process(process) if wait else process


def wait_for_process(process):
    try:
        output, _ = process.communicate(timeout=900)
    finally:
        process.kill()
    assert process.returncode == 0, output
    return output


json_values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=5), inner, max_size=2)
    ),
    max_leaves=4,
)


@st.composite
def corrupt_bytes(draw, original):
    """Draw `original` with one span deleted, replaced or inserted."""
    start = draw(st.integers(0, len(original)))
    length = draw(st.integers(0, 8) | st.just(len(original)))
    return original[:start] + draw(st.binary(max_size=8)) + original[start + length :]
