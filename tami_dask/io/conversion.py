"""A batch in the store's dtype and layout, with every value checked."""

from dataclasses import replace

import numpy as np

from tami_dask.data.bags import MOST_FEATURES, Array
from tami_dask.data.checks import bad_values
from tami_dask.data.errors import InputError, listed, notify
from tami_dask.data.schema import Schema
from tami_dask.io.formats.bad_rows import BadRows
from tami_dask.io.formats.batches import Batch


def check_width(batch: Batch) -> None:
    if (width := batch.bags.instances.shape[1]) > MOST_FEATURES:
        raise InputError(
            f"{batch.source} has {width:,} features, but at most {MOST_FEATURES:,} are supported. "
            "Hash them into fewer."
        )


def without_bad_values(batch: Batch, schema: Schema, skip: bool | None, bags_before: int) -> Batch:
    """``skip`` is None for data that has no rows to skip. Bags without ids go by their number."""
    bags, bad_rows = batch.bags, BadRows(batch.source, bool(skip), batch.unit)
    if schema.feature_names is None and batch.doubtful_columns:  # Without a header: as options do.
        schema = replace(schema, feature_names=tuple(n or "?" for n in batch.doubtful_columns))
    is_kept = None
    for row, fault in bad_values(bags, schema, bags_before):
        if skip is None:
            raise InputError(f"{batch.source}: {fault}")
        bad_rows.reject(None if batch.lines is None else int(batch.lines[row]), fault)
        is_kept = np.ones(bags.offsets[-1], dtype=bool) if is_kept is None else is_kept
        is_kept[row] = False
    if is_kept is None:
        return batch
    lines = None if batch.lines is None else batch.lines[is_kept]
    return replace(batch, bags=bags.where(is_kept), lines=lines)


class RoundingWatch:
    """Finds columns, such as timestamps, that vary too little for their size to survive float32."""

    def __init__(self) -> None:
        self.extremes: Array | None = None

    def compare(self, exact: object, rounded: object) -> None:
        if not (isinstance(exact, np.ndarray) and isinstance(rounded, np.ndarray)):
            return
        if rounded.dtype == np.float32 and not np.can_cast(exact.dtype, np.float32):
            exact = exact.astype(np.float64, copy=False)
            error = np.abs(exact - rounded).max(axis=0)
            self.add(np.array([exact.max(axis=0), -exact.min(axis=0), error]))

    def add(self, extremes: Array) -> None:
        self.extremes = extremes if self.extremes is None else np.fmax(self.extremes, extremes)

    def report(self, schema: Schema) -> None:
        if self.extremes is None:
            return
        largest, negated_smallest, error = self.extremes
        spread = largest + negated_smallest
        # A spread within float64's own rounding is a constant column.
        varies = spread > 1e-14 * np.abs(largest)
        if blurred := np.flatnonzero(varies & (error > 1e-3 * spread)).tolist():
            names = [schema.feature_names[i] if schema.feature_names else i for i in blurred]
            notify(
                f"float32 rounds away more than 0.1% of the range of column {listed(names)}. "
                "Use --dtype float64 to keep it."
            )
