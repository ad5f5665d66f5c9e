import io
import json
import zipfile

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import FIXTURES, corrupt_bytes, json_values

from cskeras import Measurements

pytestmark = pytest.mark.portable

STORED = FIXTURES / "format-1" / "measurements.npz"
fuzzing = settings(derandomize=True, deadline=None, database=None, max_examples=300)


def rewrite(path, values=None, **changes):
    with np.load(STORED) as stored:
        header = json.loads(stored["header"].item()) | changes
        np.savez(
            path, values=stored["values"] if values is None else values, header=json.dumps(header)
        )
    return path


def test_round_trip_keeps_the_name_and_every_field(tmp_path):
    y = Measurements(np.arange(6).reshape(1, 2, 3), (4, 6), "abc", "é", 0.25, 16)
    y.save(tmp_path / "no suffix")
    loaded = Measurements.load(tmp_path / "no suffix")
    np.testing.assert_array_equal(loaded.values, y.values.astype("float32"), strict=True)
    assert vars(loaded) | {"values": 0} == vars(y) | {"values": 0}
    assert loaded.ratio == 0.25


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"format_version": 2}, "upgrade cskeras"),
        ({"image_shape": [20000, 20000]}, "150 megapixels"),
        ({"values": np.array([np.nan])}, "NaN"),
        ({"values": np.array([{}], object)}, "allow_pickle"),
        ({"values": np.zeros(2 * 10**6, "float32")}, "too large"),
    ],
)
def test_a_bad_file_is_named_with_its_cause(tmp_path, changes, cause):
    with pytest.raises(ValueError, match=f"bad.npz.*{cause}"):
        Measurements.load(rewrite(tmp_path / "bad.npz", **changes))


def test_integral_floats_in_the_header_load_as_integers(tmp_path):
    shape = Measurements.load(STORED).image_shape
    path = rewrite(tmp_path / "y.npz", bits=8.0, image_shape=list(map(float, shape)))
    loaded = Measurements.load(path)
    assert repr((loaded.bits, loaded.image_shape)) == repr((8, shape))


def test_save_rejects_the_suffix_of_another_format(tmp_path):
    with pytest.raises(ValueError, match=r"expected the suffix \.npz"):
        Measurements.load(STORED).save(tmp_path / "y.mat")
    assert not any(tmp_path.iterdir())


def test_declared_size_is_rejected_before_it_is_allocated(tmp_path):
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(
        header, {"descr": "<f4", "fortran_order": False, "shape": (10**12,)}
    )
    with zipfile.ZipFile(STORED) as old, zipfile.ZipFile(tmp_path / "y.npz", "w") as new:
        new.writestr("header.npy", old.read("header.npy"))
        new.writestr("values.npy", header.getvalue())
    with pytest.raises(ValueError, match="too large"):
        Measurements.load(tmp_path / "y.npz")


@fuzzing
@given(corrupt=corrupt_bytes(STORED.read_bytes()))
def test_corrupt_bytes_give_an_error_or_the_same_values(tmp_path_factory, corrupt):
    path = tmp_path_factory.getbasetemp() / "fuzzed.npz"
    path.write_bytes(corrupt)
    try:
        loaded = Measurements.load(path)
    except ValueError as error:
        assert "fuzzed.npz" in str(error)
    else:
        np.testing.assert_array_equal(loaded.values, Measurements.load(STORED).values)


@fuzzing
@given(
    key=st.sampled_from(["format_version", "image_shape", "preset", "nominal_ratio", "bits"]),
    value=json_values,
)
def test_any_header_gives_an_error_or_usable_measurements(tmp_path_factory, key, value):
    try:
        loaded = Measurements.load(
            rewrite(tmp_path_factory.getbasetemp() / "y.npz", **{key: value})
        )
    except ValueError as error:
        assert "y.npz" in str(error)
    else:
        assert loaded.ratio > 0
