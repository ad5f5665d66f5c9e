"""The numeric variables of MATLAB files, in the HDF5 format (v7.3) and the earlier ones."""

from collections.abc import Callable
from typing import Any

import h5py
import numpy as np
import scipy.io
import scipy.sparse

from cskeras.types import Array, PathLike, Size

type Headers = dict[str, tuple[Size, np.dtype]]

NUMERIC_CLASSES = (b"double", b"single", b"logical", b"int", b"uint")  # prefixes


def read_variable(path: PathLike, select_name: Callable[[Headers], str]) -> Array:
    """Read the variable that `select_name` selects by shape and dtype, with MATLAB's axis order."""
    if scipy.io.matlab.matfile_version(str(path))[0] == 2:
        with h5py.File(path, "r") as file:
            names = [name for name in file if not name.startswith("#")]
            node = file[select_name({name: _read_hdf5_header(file, name) for name in names})]
            if isinstance(node, h5py.Dataset):
                return node[()].T
            shape = int(node.attrs["MATLAB_sparse"]), len(node["jc"]) - 1
            matrix = scipy.sparse.csc_array(tuple(node[k][()] for k in ("data", "ir", "jc")), shape)
            matrix.check_format()
            return matrix.toarray()
    # `whosmat` would avoid loading every variable, but it fails on strings and objects.
    variables = scipy.io.loadmat(str(path), spmatrix=False)
    headers = {
        key: (value.shape, value.dtype)
        for key, value in variables.items()
        if not key.startswith("__") and hasattr(value, "dtype")
    }
    array = variables[select_name(headers)]
    return array.toarray() if scipy.sparse.issparse(array) else array


def _read_hdf5_header(file: h5py.File, name: str) -> tuple[Size, np.dtype]:
    # MATLAB writes no links or external storage, which would read other files.
    node: Any = isinstance(file.get(name, getlink=True), h5py.HardLink) and file[name]
    if node and bytes(np.bytes_(node.attrs.get("MATLAB_class", b""))).startswith(NUMERIC_CLASSES):
        if "MATLAB_sparse" in node.attrs and "data" in node:
            return (int(node.attrs["MATLAB_sparse"]), len(node["jc"]) - 1), node["data"].dtype
        is_dense = isinstance(node, h5py.Dataset) and not (node.external or node.is_virtual)
        if is_dense and "MATLAB_empty" not in node.attrs:
            return node.shape[::-1], node.dtype
    return (), np.dtype(object)
