import gc
import os
import tempfile

# Tests compile many small graphs and run each once, so XLA's optimizations do not pay off.
os.environ.setdefault(
    "XLA_FLAGS", "--xla_backend_optimization_level=0 --xla_llvm_disable_expensive_passes=true"
)

import numpy as np
import pytest
from PIL import Image
from support import PHOTO

import cskeras
from cskeras.backend import BACKEND

# Test tolerances are finer than bfloat16 resolves. The tests of bfloat16 enable it again.
cskeras.CSModel.allow_bfloat16 = False


gc.set_threshold(100_000)  # tracing creates many objects and few cycles


def pytest_configure(config):
    if BACKEND.name == "jax":
        import jax

        # Copies of a model have the same program, which JAX would compile again for each.
        directory = tempfile.TemporaryDirectory()
        config.add_cleanup(directory.cleanup)
        jax.config.update("jax_compilation_cache_dir", directory.name)
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.2)


@pytest.fixture(autouse=True, scope="module")
def graph_optimization(request):
    """Optimize TensorFlow's graphs, which takes longer than running them, only for the presets."""
    if BACKEND.name == "tensorflow":
        import tensorflow as tf

        is_disabled = request.path.parent.name != "zoo"
        tf.config.optimizer.set_experimental_options({"disable_meta_optimizer": is_disabled})


@pytest.fixture(autouse=True, scope="session")
def cache_directory(tmp_path_factory):
    """Keep commands that run in a new process out of the user's cache directory."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CSKERAS_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture
def image_directory(tmp_path):
    """A directory of eight different color photographs."""
    directory = tmp_path / "photos"
    directory.mkdir()
    for n in range(8):
        Image.fromarray(PHOTO[40 * n : 40 * n + 70, 30 * n : 30 * n + 90]).save(
            directory / f"{n}.png"
        )
    return directory


@pytest.fixture(scope="session")
def small_preset(tmp_path_factory):
    """A gray SDA with its closed-form initialization, which loads and runs quickly."""
    directory = tmp_path_factory.mktemp("presets") / "small"
    cskeras.zoo.save(cskeras.SDA(0.25, patch_size=4, channels=1), directory)
    return directory


@pytest.fixture
def cub(tmp_path):
    """CUB-200's layout with 30 flat images; bird n has the level 8n and trains if n < 20."""
    root = tmp_path / "CUB_200_2011"
    (root / "images" / "001.Bird").mkdir(parents=True)
    for n in range(30):
        Image.fromarray(np.full((20, 30, 3), 8 * n, "uint8")).save(
            root / f"images/001.Bird/{n}.jpg"
        )
    (root / "images.txt").write_text("".join(f"{n + 1} 001.Bird/{n}.jpg\n" for n in range(30)))
    (root / "train_test_split.txt").write_text(
        "".join(f"{n + 1} {int(n < 20)}\n" for n in range(30))
    )
    return root


@pytest.fixture
def eager_execution():
    """Skip TensorFlow's tracing and compilation, in a test that is not about them."""
    if BACKEND.name == "tensorflow":
        import tensorflow as tf

        tf.config.run_functions_eagerly(True)
    yield
    if BACKEND.name == "tensorflow":
        tf.config.run_functions_eagerly(False)
