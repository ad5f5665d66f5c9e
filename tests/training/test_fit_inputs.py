"""`fit` on each kind of input that Keras accepts."""

import keras
import numpy as np
import pytest
from support import make_crops

from cskeras import SDA
from cskeras.backend.startup import import_tensorflow
from cskeras.models.input_validation import RangeValidator

VALID = make_crops(2, 8)


class ListDataset(keras.utils.PyDataset):
    def __init__(self, batches):
        super().__init__()
        self.batches = batches

    def __len__(self):
        return len(self.batches)

    def __getitem__(self, index):
        return self.batches[index]


def make_data_loader(batches):
    torch = pytest.importorskip("torch")
    tensors = (torch.from_numpy(np.concatenate(part)) for part in zip(*batches, strict=True))
    return torch.utils.data.DataLoader(torch.utils.data.TensorDataset(*tensors), len(VALID))


def make_tf_dataset(batches):
    arrays = tuple(map(np.stack, zip(*batches, strict=True)))
    return import_tensorflow().data.Dataset.from_tensor_slices(arrays)


DATASET_FACTORIES = {
    "generator": lambda batches: (batch for batch in batches),
    "py_dataset": ListDataset,
    "pytorch_loader": make_data_loader,
    "tf_data": make_tf_dataset,
}
each_dataset = pytest.mark.parametrize(
    "make_dataset", DATASET_FACTORIES.values(), ids=DATASET_FACTORIES
)


@pytest.fixture(scope="module")
def model():
    model = SDA(patch_size=4, channels=1)
    model.compile(keras.optimizers.SGD(0.01), "mse")
    return model


def get_weight_vector(model):
    return np.concatenate(model.get_weights(), axis=None)


@each_dataset
def test_late_invalid_batch_stops_fit_before_its_step(make_dataset, model):
    initial = model.get_weights()
    model.fit(make_dataset([(VALID, VALID)] * 3), shuffle=False, verbose=0)
    expected = get_weight_vector(model)
    assert not np.array_equal(expected, np.concatenate(initial, axis=None))

    model.set_weights(initial)
    with pytest.raises(ValueError, match=r"^Invalid images in `x`.*255"):
        batches = [(VALID, VALID)] * 3 + [(VALID * 255, VALID), (VALID, VALID)]
        model.fit(make_dataset(batches), shuffle=False, verbose=0)
    np.testing.assert_allclose(get_weight_vector(model), expected, atol=1e-6)


@each_dataset
def test_invalid_validation_data_stops_fit_before_any_step(make_dataset, model):
    expected = get_weight_vector(model)
    with pytest.raises(ValueError, match=r"^Invalid images in `validation_data`"):
        model.fit(VALID, VALID, validation_data=make_dataset([(VALID, VALID - 1)]), verbose=0)
    np.testing.assert_array_equal(get_weight_vector(model), expected)


@each_dataset
def test_every_validation_batch_is_scored(make_dataset, model):
    batches = [(VALID, VALID), (VALID / 9, VALID)]
    logs = model.fit(VALID, VALID, validation_data=make_dataset(batches), verbose=0).history
    expected = np.mean([model.evaluate(*batch, verbose=0) for batch in batches])
    assert logs["val_loss"] == pytest.approx([expected], rel=1e-4)


@pytest.mark.parametrize("convert", [np.asarray, keras.ops.convert_to_tensor])
def test_invalid_arrays_and_tensors_are_rejected(convert, model):
    valid, invalid = convert(VALID), convert(VALID * 255)
    for name, call in [
        ("x", lambda: model.fit(invalid)),
        ("y", lambda: model.fit(valid, invalid)),
        ("validation_data", lambda: model.fit(valid, validation_data=(invalid, valid))),
        ("x", lambda: model.train_on_batch(invalid)),
        ("x", lambda: model.evaluate(invalid)),
        ("x", lambda: model.predict(invalid)),
    ]:
        with pytest.raises(ValueError, match=f"`{name}`.*255"):
            call()


def test_check_range_false_admits_noisy_inputs(model):
    history = model.fit(VALID + 1, VALID, check_range=False, verbose=0).history
    assert np.isfinite(history["loss"]).all()


def test_image_dataset_from_directory_is_rejected_until_scaled(model, image_directory):
    import_tensorflow()
    dataset = keras.utils.image_dataset_from_directory(
        image_directory.parent,
        color_mode="grayscale",
        image_size=(8, 8),
        shuffle=False,
        verbose=False,
    )
    with pytest.raises(ValueError, match="divide by 255"):
        model.fit(dataset, verbose=0)
    labelled = dataset.map(lambda images, labels: (images / 255, labels))
    expected = model.evaluate(labelled.map(lambda images, labels: images), verbose=0)
    assert model.fit(labelled, verbose=0).history["loss"] == pytest.approx([expected], rel=1e-4)


@pytest.mark.parametrize("valid_count", [0, 3])
@pytest.mark.parametrize("method", ["fit", "evaluate", "predict"])
def test_model_keeps_its_weights_after_an_invalid_batch(method, valid_count, model):
    expected = get_weight_vector(model)
    dataset = make_tf_dataset([(VALID, VALID)] * valid_count + [(VALID * 255, VALID)])
    with pytest.raises(ValueError, match="divide by 255"):
        getattr(model, method)(dataset, verbose=0)
    np.testing.assert_allclose(get_weight_vector(model), expected, atol=0.01 * (method == "fit"))


def test_checked_tf_dataset_keeps_its_length_and_batch_size():
    dataset = import_tensorflow().data.Dataset.from_tensor_slices(make_crops(5, 8)).batch(2)
    from tensorflow.python.data.experimental.ops.distribute import compute_batch_size

    checked = RangeValidator().wrap_data("x", dataset)
    assert (len(checked), compute_batch_size(checked)) == (3, 2)
    assert len(list(RangeValidator().wrap_data("x", dataset.repeat()).take(7))) == 7
