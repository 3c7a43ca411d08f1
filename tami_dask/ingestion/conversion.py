"""Batches brought to one schema, with every value checked."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from tami_dask.bags import Array
from tami_dask.checks import check_choice, check_values
from tami_dask.errors import InputError, listed, notify
from tami_dask.readers.batches import Batch
from tami_dask.schema import Schema

_MOST_FEATURES = 2**31 - 1


def schema_for(first: Batch, dtype: str, sparse: bool | None) -> Schema:
    """The first batch sets the features, and the layout unless one is asked for."""
    check_choice("dtype", dtype, ["float32", "float64"])
    found = Schema.of(first.bags.instances, first.feature_names)
    if found.n_features > _MOST_FEATURES:
        raise InputError(
            f"{first.source} has {found.n_features:,} features; at most {_MOST_FEATURES:,} fit."
        )
    return replace(found, dtype=dtype, sparse=found.sparse if sparse is None else sparse)


def converted(batches: Iterable[Batch], schema: Schema) -> Iterator[Batch]:
    """Each batch in ``schema``. They must have ids by now, for the messages."""
    rounding = _RoundingWatch()
    first_source = None
    for batch in batches:
        first_source = first_source or batch.source
        found = Schema.of(batch.bags.instances, batch.feature_names)
        order = schema.column_order(found, ours=first_source, theirs=batch.source)
        check_values(batch.bags, replace(found, dtype=schema.dtype), batch.place_of_row)
        bags = schema.conform(batch.bags, order)
        before, after = batch.bags.instances, bags.instances
        is_dense = isinstance(before, np.ndarray) and isinstance(after, np.ndarray)
        if is_dense and schema.dtype == "float32" and not np.can_cast(before.dtype, np.float32):
            rounding.add(before if order is None else before[:, order], after)
        yield replace(batch, bags=bags)
    if blurred := rounding.blurred_columns():
        names = [schema.feature_names[i] if schema.feature_names else i for i in blurred]
        notify(
            f"float32 rounds away more than 0.1% of the range of column {listed(names)}. "
            "Use --dtype float64 to keep it."
        )


class _RoundingWatch:
    """Finds columns, such as timestamps, that vary too little for their size to survive float32."""

    def __init__(self) -> None:
        self._extremes: Array | None = None

    def add(self, exact: Array, rounded: Array) -> None:
        exact = exact.astype(np.float64, copy=False)
        error = np.abs(exact - rounded).max(axis=0)
        extremes = np.array([exact.max(axis=0), -exact.min(axis=0), error])
        self._extremes = extremes if self._extremes is None else np.fmax(self._extremes, extremes)

    def blurred_columns(self) -> list[int]:
        if self._extremes is None:
            return []
        largest, negated_smallest, error = self._extremes
        spread = largest + negated_smallest
        # A spread within float64's own rounding is a constant column.
        varies = spread > 1e-14 * np.abs(largest)
        return [int(index) for index in np.flatnonzero(varies & (error > 1e-3 * spread))]
