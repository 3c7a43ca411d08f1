"""MATLAB files that hold ``features`` with an instance a row, ``bag_ids`` and ``labels``."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from tami_dask.data.bags import Array
from tami_dask.data.classes import NO_LABEL, Classes
from tami_dask.data.errors import InputError, listed, notify
from tami_dask.io.formats.arrays import as_matrix
from tami_dask.io.formats.batches import Batch
from tami_dask.io.formats.instance_labels import InstanceLabels
from tami_dask.io.formats.matlab_values import shape_of_instances, texts_in
from tami_dask.io.formats.whole_bags import whole_bags
from tami_dask.store.places import Place


def read_features(path: Place, variables: dict[str, Any]) -> Iterator[Batch]:
    shape = shape_of_instances(variables["features"], f"{path}: 'features'")
    ids = bag_ids_in(variables["bag_ids"], f"{path}: 'bag_ids'", shape)
    instances = as_matrix(variables["features"], f"{path}: 'features'")
    if "labels" in variables:
        label_of = _bag_labels(path, ids, variables)
    else:
        label_of = dict.fromkeys(ids, NO_LABEL)
        if others := [name for name in variables if name not in ("features", "bag_ids")]:
            notify(
                f"{path} has no variable 'labels', so its bags are unlabelled. If they are in "
                f"{listed(others)}, rename that."
            )
    yield from whole_bags(str(path), instances, ids, label_of, np.arange(1, len(ids) + 1), "row")


def bag_ids_in(value: Any, name: str, shape: tuple[int, int]) -> Array:
    """Call it before the features are converted: a damaged sparse shape would exhaust memory."""
    ids = texts_in(value, name)
    n_rows, n_columns = shape
    if len(ids) != n_rows:
        fix = "Transpose them." if len(ids) == n_columns else "Give one id for each row."
        raise InputError(
            f"{name} has {len(ids):,} values, but the features have {n_rows:,} rows of "
            f"{n_columns:,}, and a row is an instance. {fix}"
        )
    if len(missing := np.flatnonzero(ids == "")):
        raise InputError(f"{name} is NaN or empty for row {missing[0] + 1}. Name that row's bag.")
    return ids


def _bag_labels(path: Place, ids: Array, variables: dict[str, Any]) -> dict[str, str]:
    labels = texts_in(variables["labels"], f"{path}: 'labels'")
    if len(labels) == len(ids):
        return InstanceLabels.of_rows(str(path), ids, labels).by_bag()
    bags = tuple(dict.fromkeys(ids))
    if len(labels) != len(bags):
        raise InputError(
            f"{path}: 'labels' has {len(labels):,} values, for {len(ids):,} instances in "
            f"{len(bags):,} bags. Give one label for each instance."
        )
    # MATLAB's unique sorts text by code point, even if it spells numbers.
    are_numbers = variables["bag_ids"].dtype.kind not in "UO"
    if bags != (Classes.among(bags).names if are_numbers else tuple(sorted(bags))):
        raise InputError(
            f"{path}: 'labels' has a value per bag, but the bags do not come in the order of their "
            "ids, so the labels could follow either order. Give one label for each instance."
        )
    return dict(zip(bags, labels, strict=True))
