"""MATLAB values, in loadmat's shapes, as the matrices and texts that readers need."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from tami_dask.data.bags import Array, as_dense, is_matrix
from tami_dask.data.classes import NO_LABEL, spell, spell_all
from tami_dask.data.errors import InputError


@dataclass(frozen=True)
class ClassObject:
    """An instance of a ``classdef`` class, such as a table, whose encoding is not published."""

    class_name: str


def field(struct: Any, *names: str) -> Any:
    """``struct.first.second``; None unless each step is a single struct with that field."""
    for name in names:
        is_struct = isinstance(struct, np.ndarray) and struct.size == 1
        if not (is_struct and name in (struct.dtype.names or ())):
            return None
        struct = np.asarray(struct)[name].flat[0]
    return struct


def shape_of_instances(value: Any, name: str) -> tuple[int, int]:
    _refuse_class_object(value, name, "table2array or double")
    if not is_matrix(value) or value.ndim != 2 or value.dtype.kind not in "fiub":
        raise InputError(f"{name} is not a matrix of real numbers. Save it as one.")
    if 0 in value.shape:
        raise InputError(f"{name} is empty. It needs an instance a row.")
    return value.shape[0], value.shape[1]


def texts_in(value: Any, name: str) -> Array:
    """A vector of numbers, the rows of a char matrix, or a vector of cells, each as text."""
    _refuse_class_object(value, name, "cellstr or double")
    if not is_matrix(value) or value.dtype.kind not in "fiubUO":
        raise InputError(f"{name} holds neither real numbers nor text. Save it as a vector.")
    if sum(length > 1 for length in value.shape) > 1:
        raise InputError(f"{name} has shape {value.shape}. Save it as a vector.")
    values = np.ravel(as_dense(value))
    if values.dtype == object:
        cells = enumerate(values, 1)
        return spell_all(_text_of_cell(cell, f"{name}, cell {number}") for number, cell in cells)
    distinct, codes = np.unique(values, return_inverse=True)
    return spell_all(spell(value).strip() for value in distinct)[codes]


def _text_of_cell(cell: Any, name: str) -> str:
    values = np.ravel(as_dense(cell) if sparse.issparse(cell) else cell)
    if len(values) > 1 or values.dtype.kind not in "fiubU":
        raise InputError(f"{name} is not one value. Put a number or a char vector there.")
    return spell(values[0]).strip() if len(values) else NO_LABEL


def _refuse_class_object(value: Any, name: str, conversion: str) -> None:
    if isinstance(value, ClassObject):
        raise InputError(
            f"{name} is an object of the MATLAB class {value.class_name!r}, which only MATLAB can "
            f"decode. Convert it there with {conversion}, and save it again."
        )
