import io
import struct
from pathlib import Path

import h5py
import numpy as np
import pytest
import scipy.io
from hypothesis import given, settings
from hypothesis import strategies as st
from support import SHARED, corrupt_bytes, needs_shared

from cskeras.io import array_files

ARRAY = np.arange(24.0).reshape(2, 3, 4)
WRITERS = {
    ".npy": np.save,
    ".npz": np.savez_compressed,
    ".mat": lambda file, array: scipy.io.savemat(file, {"values": array}, do_compression=True),
}


@pytest.mark.parametrize("suffix", WRITERS)
@settings(derandomize=True, deadline=None, database=None, max_examples=150)
@given(data=st.data())
def test_corrupt_bytes_give_an_array_or_an_error_that_names_the_file(
    tmp_path_factory, suffix, data
):
    WRITERS[suffix](stored := io.BytesIO(), ARRAY)
    path = tmp_path_factory.mktemp("fuzzed") / f"values{suffix}"
    path.write_bytes(data.draw(corrupt_bytes(stored.getvalue())))
    try:
        assert array_files.read_array(path).size <= ARRAY.size
    except ValueError as error:
        assert path.name in str(error)


def encode_mat_element(type_code, data):
    return struct.pack("<II", type_code, len(data)) + data + bytes(-len(data) % 8)


def test_mat_strings_objects_and_workspace_are_ignored(tmp_path):
    def encode_variable(name, array):
        scipy.io.savemat(stream := io.BytesIO(), {name: array})
        return stream.getvalue()[128:]

    path = tmp_path / "a.mat"
    scipy.io.savemat(path, {"y": ARRAY, "note": "text", "settings": {"gain": [1, 2]}})
    # MATLAB stores a string as an opaque (class 17) array, and its data in a nameless array.
    texts = b"".join(encode_mat_element(1, text) for text in (b"label", b"MCOS", b"string"))
    nameless = encode_variable("x", np.zeros(8, "uint8")).replace(b"\1\0\1\0x", b"\1\0\0\0\0")
    opaque = encode_mat_element(6, struct.pack("<II", 17, 0)) + texts + nameless
    path.write_bytes(path.read_bytes() + encode_mat_element(14, opaque) + nameless)
    np.testing.assert_array_equal(array_files.read_array(path), ARRAY)
    with pytest.raises(ValueError, match="no numeric array named 'note'"):
        array_files.read_array(path, "note")


@needs_shared
def test_mat_file_saved_by_matlab_with_an_object():
    path = SHARED / "data/lab/haar_with_object.mat"
    np.testing.assert_array_equal(array_files.read_array(path, "W"), scipy.io.loadmat(path)["W"])
    with pytest.raises(
        ValueError, match=r"it has F \(128, 128\), W \(128, 128\), p \(1, 4\); select"
    ):
        array_files.read_array(path)


def test_mat_v73_arrays_keep_matlab_axis_order(tmp_path):
    path = tmp_path / "a.mat"
    with h5py.File(path, "w", userblock_size=512) as file:
        file["y"], file["note"] = ARRAY.T, np.array([[104], [105]], "uint16")
        file["y"].attrs["MATLAB_class"] = np.bytes_("double")
        file["note"].attrs["MATLAB_class"] = np.bytes_("char")
        file["link"] = h5py.SoftLink("/y")
        sparse = file.create_group("phi")
        sparse.attrs.update(MATLAB_class=np.bytes_("double"), MATLAB_sparse=2)
        sparse.update(data=[5.0, 7.0], ir=np.uint64([1, 0]), jc=np.uint64([0, 1, 1, 2]))
    with path.open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\0\2IM")
    np.testing.assert_array_equal(array_files.read_array(path, "y"), ARRAY)
    assert array_files.read_array(path, "phi").tolist() == [[0, 0, 7], [5, 0, 0]]
    with pytest.raises(ValueError, match=r"it has phi \(2, 3\), y \(2, 3, 4\); select"):
        array_files.read_array(path)
    path.write_bytes(path.read_bytes()[:2000])
    with pytest.raises(ValueError, match=r"a\.mat.*truncated"):
        array_files.read_array(path)


def test_mat_hdf5_file_saved_by_matlab():
    path = Path(scipy.io.matlab.__file__).parent / "tests/data/testhdf5_7.4_GLNX86.mat"
    if not path.exists():
        pytest.skip("SciPy was installed without its test data")
    np.testing.assert_allclose(array_files.read_array(path), [np.arange(9) * np.pi / 4])


def test_npz_strings_are_ignored(tmp_path):
    np.savez(tmp_path / "a.npz", y=ARRAY, labels=["a", "b"], gain=2)
    np.testing.assert_array_equal(array_files.read_array(tmp_path / "a.npz"), ARRAY)
