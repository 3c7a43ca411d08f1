"""Small MATLAB files for tests. Dicts are structs, and lists of text are char matrices."""

import h5py
import numpy as np
from scipy import sparse
from scipy.io import savemat


def cells(*rows):
    array = np.empty((len(rows), len(rows[0])), dtype=object)
    for row, column in np.ndindex(array.shape):
        array[row, column] = rows[row][column]
    return array


def save_v7(path, **variables):
    savemat(path, variables)
    return path


def save_v73(path, **variables):
    with h5py.File(path, "w", userblock_size=512) as file:
        file.create_group("#refs#")
        for name, value in variables.items():
            _write(file, name, value)
    with path.open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM")
    return path


def _write(parent, name, value):
    if isinstance(value, dict):
        node, class_name = parent.create_group(name), "struct"
        for field, member in value.items():
            _write(node, field, member)
    elif sparse.issparse(value):
        node, class_name = parent.create_group(name), "double"
        matrix = sparse.csc_array(value)
        node.attrs["MATLAB_sparse"] = np.uint64(matrix.shape[0])
        node["jc"] = matrix.indptr.astype(np.uint64)
        if matrix.nnz:
            node["ir"] = np.append(matrix.indices, 0).astype(np.uint64)  # With spare room.
            node["data"] = matrix.data
    else:
        array, class_name = _stored(parent.file["#refs#"], np.asarray(value))
        node = parent.create_dataset(name, data=array.T if array.size else np.uint64(array.shape))
        if not array.size:
            node.attrs["MATLAB_empty"] = np.uint8(1)
    node.attrs["MATLAB_class"] = np.bytes_(class_name)
    return node


def _stored(references, array):
    if array.dtype.kind == "U":
        width = max(map(len, array.flat))
        rows = [row.ljust(width).encode("utf-16-le") for row in array.flat]
        return np.array([np.frombuffer(row, "<u2") for row in rows]), "char"
    if array.dtype == object:
        links = [_write(references, str(len(references)), cell).ref for cell in array.flat]
        return np.array(links, dtype=h5py.ref_dtype).reshape(array.shape), "cell"
    if array.dtype == bool:
        return np.atleast_2d(array).astype(np.uint8), "logical"
    if array.dtype == complex:
        return np.atleast_2d(array).view([("real", float), ("imag", float)]), "double"
    return np.atleast_2d(array).astype(float), "double"
