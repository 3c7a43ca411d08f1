"""Instances that name their bags, gathered into whole bags."""

from collections.abc import Iterator, Mapping

import numpy as np

from tami_dask.data.bags import Array, Bags, Matrix, cut_by_bytes, offsets_of
from tami_dask.io.formats.batches import BATCH_BYTES, Batch


def whole_bags(
    source: str, instances: Matrix, ids: Array, label_of: Mapping[str, str], lines: Array, unit: str
) -> Iterator[Batch]:
    """Bags in the order of their first rows. ``ids`` and ``lines`` have a value per instance.

    They are not fragments: files number their bags anew, so bag 1 of one file must never be
    joined to bag 1 of the next.
    """
    rank_of: dict[str, int] = {}
    ranks = np.array([rank_of.setdefault(bag, len(rank_of)) for bag in ids])
    if (np.diff(ranks) < 0).any():
        order = np.argsort(ranks, kind="stable")
        instances, lines = instances[order], lines[order]
    columns = {
        "ids": np.array(list(rank_of), dtype=object),
        "labels": np.array([label_of[bag] for bag in rank_of], dtype=object),
    }
    bags = Bags(instances, offsets_of(np.bincount(ranks)), columns)
    for block in cut_by_bytes([bags], BATCH_BYTES):
        block_lines, lines = np.split(lines, [block.offsets[-1]])
        yield Batch(block, source, lines=block_lines, unit=unit)
