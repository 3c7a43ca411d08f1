"""PRTools datasets, as its multi-instance toolbox saves them."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from tami_dask.data.bags import Array
from tami_dask.data.classes import NO_LABEL
from tami_dask.data.errors import InputError
from tami_dask.io.formats.arrays import as_matrix
from tami_dask.io.formats.batches import Batch
from tami_dask.io.formats.instance_labels import InstanceLabels
from tami_dask.io.formats.matlab_features import bag_ids_in
from tami_dask.io.formats.matlab_values import field, shape_of_instances, texts_in
from tami_dask.io.formats.whole_bags import whole_bags
from tami_dask.store.places import Place


def is_prtools_dataset(value: Any) -> bool:
    return all(field(value, name) is not None for name in ("data", "nlab", "lablist"))


def read_prtools(path: Place, variable: str, dataset: Any) -> Iterator[Batch]:
    name = f"{path}: {variable}"
    shape = shape_of_instances(field(dataset, "data"), f"{name}.data")
    milbag = field(dataset, "ident", "milbag")
    if milbag is None:
        raise InputError(
            f"{name} is a PRTools dataset without bags: it has no ident.milbag. Add the bag ids "
            f"with setident({variable}, bag_ids, 'milbag')."
        )
    ids = bag_ids_in(milbag, f"{name}.ident.milbag", shape)
    instances = as_matrix(field(dataset, "data"), f"{name}.data")
    labels = InstanceLabels.of_rows(str(path), ids, _instance_labels(name, dataset, len(ids)))
    rule = _setting(dataset, name, "user", "mil", "combinerule") or "presence"
    label_of = labels.by_bag(rule)
    names = _feature_names(field(dataset, "featlab"), instances.shape[1])
    for batch in whole_bags(str(path), instances, ids, label_of, np.arange(1, len(ids) + 1), "row"):
        yield replace(batch, feature_names=names)


def _setting(dataset: Any, name: str, *fields: str) -> str:
    value = field(dataset, *fields)
    return "" if value is None else " ".join(texts_in(value, ".".join([name, *fields])))


def _instance_labels(name: str, dataset: Any, n_rows: int) -> Array:
    kind = _setting(dataset, name, "labtype")
    if kind not in ("", "crisp"):
        raise InputError(
            f"{name} has labels of type {kind!r}, not classes. Convert them with "
            "setlabtype(..., 'crisp')."
        )
    column, label_list = _current_label_list(name, field(dataset, "lablist"))
    classes = np.array([NO_LABEL, *texts_in(label_list, f"{name}.lablist")], dtype=object)
    numbers = field(dataset, "nlab")
    if np.ndim(numbers) == 2 and numbers.shape[0] == n_rows and column < numbers.shape[1]:
        numbers = numbers[:, column : column + 1]
    spelled = texts_in(numbers, f"{name}.nlab")
    if len(spelled) != n_rows:
        raise InputError(
            f"{name}.nlab has {len(spelled):,} values for {n_rows:,} instances. Give one for each."
        )
    class_of = {str(number): label for number, label in enumerate(classes)}
    for row, number in enumerate(spelled, 1):
        if number not in class_of:
            raise InputError(
                f"{name}.nlab is {number or 'NaN'} in row {row}, but lablist has "
                f"{len(classes) - 1} classes. Use their numbers, or 0 for no label."
            )
    return np.array([class_of[number] for number in spelled], dtype=object)


def _current_label_list(name: str, lablist: Any) -> tuple[int, Any]:
    """The column of ``nlab`` that is in force, and its class names.

    Since PRTools 4.1, ``lablist`` has four cells for each labelling, its class names first, and a
    last row whose second cell is the number of the current labelling.
    """
    is_cell_array = isinstance(lablist, np.ndarray) and lablist.dtype == object
    if is_cell_array and lablist.size == 1:
        return 0, lablist.flat[0]
    if not (is_cell_array and lablist.shape[1:] == (4,) and len(lablist) > 1):
        return 0, lablist
    current = " ".join(texts_in(lablist[-1, 1], f"{name}.lablist"))
    if not (current.isdecimal() and 0 < int(current) < len(lablist)):
        raise InputError(f"{name}.lablist names no current labelling. Set it with changelablist.")
    return int(current) - 1, lablist[int(current) - 1, 0]


def _feature_names(featlab: Any, width: int) -> tuple[str, ...] | None:
    """``featlab``, if it is a char matrix that gives each feature a name of its own."""
    if not (isinstance(featlab, np.ndarray) and featlab.dtype.kind == "U"):
        return None
    names = tuple(str(name).strip() for name in featlab.flat)
    return names if len(names) == len(set(names) - {""}) == width else None
