"""CSformer and the SDA on fixed patterns, and on learned binary ones."""

import keras
import numpy as np
import pytest
from support import make_crops, slow_on

from cskeras import SDA, BlockSampling, CSformer, evaluate, zoo

BATCH = make_crops(4, 64)
pytestmark = pytest.mark.usefixtures("eager_execution")


def make_ill_conditioned_sampling(side):
    """Return 0/1 patterns with very different norms, some of them repeated."""
    patterns = BlockSampling.binary(0.25, side).patterns()
    patterns *= np.geomspace(0.1, 100, len(patterns))[:, None, None]
    return BlockSampling.from_patterns(np.concatenate([patterns, patterns[:3]]))


@pytest.mark.parametrize(
    "create_model",
    [
        lambda: SDA(sampling=make_ill_conditioned_sampling(9)),
        lambda: SDA(sampling=BlockSampling.hadamard(0.25, 8)),
        lambda: CSformer(width=8, depth=1, sampling=make_ill_conditioned_sampling(8)),
        lambda: CSformer(width=8, depth=1, sampling=make_ill_conditioned_sampling(32)),
    ],
)
def test_adapted_model_matches_the_linear_estimate_and_keeps_its_patterns(create_model, tmp_path):
    model = create_model()
    model.adapt(make_crops(128, 64))

    class Linear:
        measure, reconstruct = model.measure, model.linear_estimate

    assert evaluate(model, BATCH).psnr > min(28, evaluate(Linear, BATCH).psnr - 2)
    assert not model.sampling.trainable_weights
    zoo.save(model, tmp_path / "preset")
    assert (
        zoo.load(tmp_path / "preset").sampling.compute_fingerprint()
        == model.sampling.compute_fingerprint()
    )
    with pytest.raises(ValueError, match="decodes no others"):
        zoo.load(tmp_path / "preset", sampling=model.sampling)


def test_csformer_rejects_an_unsupported_block_size():
    with pytest.raises(ValueError, match="8, 16, 32 or 64"):
        CSformer(sampling=make_ill_conditioned_sampling(9))


@pytest.mark.parametrize(
    "create_model",
    [
        lambda: SDA(0.2, 8, 1, "binary"),
        slow_on(["tensorflow", "jax"], lambda: CSformer(width=8, depth=1, binary=True)),
    ],
)
def test_binary_patterns_learn_and_stay_binary(create_model):
    model = create_model()
    initial_psnr = evaluate(model, BATCH[:2]).psnr
    before = model.sampling.patterns()
    model.compile(keras.optimizers.Adam(1e-3), "mse")
    model.fit(BATCH[:2], epochs=4, verbose=0)
    after = model.sampling.patterns()
    assert np.unique(after).tolist() == [-1, 1] and (after != before).any()
    assert evaluate(model, BATCH[:2]).psnr > initial_psnr - 1
