"""MATLAB files: which of the field's layouts a file is in."""

from collections.abc import Iterator
from typing import Any

from tami_dask.data.errors import InputError, listed, notify
from tami_dask.io.formats.batches import Batch, Request
from tami_dask.io.formats.matlab_cells import is_bag_table, read_cells
from tami_dask.io.formats.matlab_features import read_features
from tami_dask.io.formats.matlab_prtools import is_prtools_dataset, read_prtools
from tami_dask.io.formats.matlab_values import ClassObject
from tami_dask.io.formats.matlab_variables import load_variables
from tami_dask.store.places import Place


def read_matlab(path: Place, request: Request) -> Iterator[Batch]:
    variables = load_variables(path)
    name = _variable_with_bags(path, variables)
    if is_bag_table(variables[name]):
        yield from read_cells(path, variables[name], request)
    elif is_prtools_dataset(variables[name]):
        yield from read_prtools(path, name, variables[name])
    else:
        yield from read_features(path, variables)


def _variable_with_bags(path: Place, variables: dict[str, Any]) -> str:
    fitting = [
        name
        for name, value in variables.items()
        if is_bag_table(value)
        or is_prtools_dataset(value)
        or (name == "features" and "bag_ids" in variables)
    ]
    if not fitting:
        raise _no_layout(path, variables)
    if len(fitting) == 1:
        return fitting[0]
    chosen = next((name for name in ("data", "features") if name in fitting), None)
    if chosen is None:
        raise InputError(
            f"{path} holds several data sets: {listed(fitting)}. Save each in a file of its own."
        )
    fitting.remove(chosen)
    notify(f"{path}: read {chosen!r} and left out {listed(fitting)}, which may hold bags too.")
    return chosen


def _no_layout(path: Place, variables: dict[str, Any]) -> InputError:
    for name, value in variables.items():
        if isinstance(value, ClassObject):
            return InputError(
                f"{path}: {name!r} is an object of the MATLAB class {value.class_name!r}, which "
                f"only MATLAB can decode. Load it there, copy its properties (struct({name}) "
                "shows them) into a matrix with an instance a row and two vectors with a value per "
                "instance, then save('bags.mat', 'features', 'bag_ids', 'labels')."
            )
    return InputError(
        f"{path} holds {listed(list(variables)) or 'nothing'}, but not a cell array with a row per "
        "bag (its instances, then its label), nor 'features' with 'bag_ids', nor a PRTools "
        "dataset. Save it in one of these layouts, or as a CSV table with an instance a row."
    )
