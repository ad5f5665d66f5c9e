"""A file saved on one backend gives the same results in a new process on the others."""

import numpy as np
import pytest
from support import SMALL_MODELS, make_crops, perturb_weights, run_python, tensorflow_only

CHECK = """
import sys, keras, numpy as np, cskeras
cskeras.CSModel.allow_bfloat16 = False
for stem in sys.argv[1:]:
    model, known = keras.saving.load_model(stem + ".keras"), np.load(stem + ".npz")
    image = known["image"]
    np.testing.assert_allclose(model.predict(image[None], verbose=0), known["predicted"], atol=1e-4)
    y = cskeras.Measurements.load(stem + "-y.npz")
    np.testing.assert_allclose(model.reconstruct(y), known["restored"], atol=1e-4)
    print("agrees")
"""


@pytest.mark.slow
@tensorflow_only
def test_backends_agree_without_tensorflow(tmp_path):
    image = make_crops(1, 90, colour=True)[0, :70]
    for name, create_model in SMALL_MODELS.items():
        model = perturb_weights(create_model())
        model.compile("adam", "mse")
        model.save(tmp_path / f"{name}.keras")
        y = model.measure(image)
        y.save(tmp_path / f"{name}-y.npz")
        results = {"predicted": model(image[None]), "restored": model.reconstruct(y)}
        np.savez(tmp_path / name, image=image, **results)
    for backend in ("jax", "torch"):
        output = run_python("-c", CHECK, *SMALL_MODELS, backend=backend, cwd=tmp_path)
        assert output.count("agrees") == len(SMALL_MODELS)
