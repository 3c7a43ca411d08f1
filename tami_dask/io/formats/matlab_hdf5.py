"""MATLAB v7.3 files, which are HDF5, converted to what SciPy's loadmat gives for older ones."""

from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from tami_dask.data.bags import Array
from tami_dask.io.formats.matlab_values import ClassObject

_OLD_STYLE_OBJECT = 2  # Laid out like a struct. PRTools datasets are such.


def load_hdf5_variables(path: Path) -> dict[str, Any]:
    import h5py

    with h5py.File(path, "r") as file:
        return {name: _value(file, file[name]) for name in file if not name.startswith("#")}


def _value(file: Any, node: Any) -> Any:
    attributes = node.attrs
    class_name = np.asarray(attributes.get("MATLAB_class", "")).astype(str).item()
    if attributes.get("MATLAB_object_decode", _OLD_STYLE_OBJECT) != _OLD_STYLE_OBJECT:
        return ClassObject(class_name)
    if "MATLAB_sparse" in attributes:
        return _sparse(node)
    if _is_group(node):
        return _struct(file, node)
    if attributes.get("MATLAB_empty", 0):
        return _empty(node, class_name)
    values = _numbers(node[()]).T  # MATLAB stores columns first.
    if values.dtype == object:
        return _cells(file, values)
    return _rows_of_text(values) if class_name == "char" else values


def _is_group(node: Any) -> bool:
    return not hasattr(node, "dtype")


def _numbers(stored: Array) -> Array:
    return stored["real"] + 1j * stored["imag"] if stored.dtype.names else stored


def _empty(node: Any, class_name: str) -> Array:
    """An empty array's dataset holds its shape."""
    shape = [int(length) for length in np.ravel(node[()])]
    if 0 not in shape:  # A struct without fields.
        shape = [0, 0]
    if class_name == "char":
        return np.empty(0, dtype=str)
    return np.empty(shape, dtype=object if class_name == "cell" else np.float64)


def _rows_of_text(codes: Array) -> Array:
    bits = 32 if codes.itemsize == 4 else 16
    rows = codes.reshape(len(codes), -1).astype(f"<u{bits // 8}")
    return np.array([row.tobytes().decode(f"utf-{bits}-le") for row in rows])


def _cells(file: Any, references: Array) -> Array:
    cells = np.empty(references.shape, dtype=object)
    for index, reference in np.ndenumerate(references):
        cells[index] = _value(file, file[reference])
    return cells


def _sparse(group: Any) -> sparse.csc_array:
    column_starts = np.ravel(group["jc"]).astype(np.int64)
    shape = np.asarray(group.attrs["MATLAB_sparse"]).item(), len(column_starts) - 1
    n_entries = column_starts[-1]  # The datasets may have spare room after them.
    if n_entries == 0:  # A matrix of zeros has neither 'data' nor 'ir'.
        return sparse.csc_array(shape)
    values, rows = _numbers(np.ravel(group["data"])), np.ravel(group["ir"]).astype(np.int64)
    return sparse.csc_array((values[:n_entries], rows[:n_entries], column_starts), shape=shape)


def _struct(file: Any, group: Any) -> Array:
    fields = {name: _value(file, group[name]) for name in group}
    # The fields of a struct array are references without a class, one for each element.
    is_array = any(
        getattr(node, "dtype", None) == np.dtype(object) and "MATLAB_class" not in node.attrs
        for node in group.values()
    )
    shape = next(iter(fields.values())).shape if is_array else (1, 1)
    struct = np.empty(shape, dtype=[(name, object) for name in fields])
    for name, value in fields.items():
        struct[name][... if is_array else (0, 0)] = value
    return struct
