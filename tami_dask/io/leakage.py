"""Find columns whose values show that they are no features: row numbers and instance labels.

Real files have gaps and a few wrong labels, so the tests allow some exceptions.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from tami_dask.data.bags import Array, Bags, as_dense
from tami_dask.data.classes import NO_LABEL

_ENOUGH = 10
"""Bags, or expected coincidences, that chance will not explain."""
_NEARLY_ALL = 0.93
_MOST_CLASSES = 20
_EDGE_COLUMNS = 128


@dataclass(frozen=True)
class Suspects:
    """What some bags show. Those of two blocks add up to what both show."""

    columns: dict[int, _Column]

    @classmethod
    def among(cls, bags: Bags) -> Suspects:
        # Such columns stand at a table's edges, and the first rows rule most others out.
        edges = np.unique(np.arange(-_EDGE_COLUMNS, _EDGE_COLUMNS) % bags.instances.shape[1])
        first_rows = as_dense(bags.instances[:64][:, edges])
        columns = {}
        for index in edges[(first_rows == np.round(first_rows)).all(axis=0)].tolist():
            values = as_dense(bags.instances[:, [index]]).ravel()
            if (values == np.round(values)).all() and np.abs(values).max() < 2**40:
                columns[index] = _evidence(values.astype(np.int64), bags)
        return cls(columns)

    def __add__(self, other: Suspects) -> Suspects:
        shared = sorted(self.columns.keys() & other.columns.keys())
        return Suspects({index: self.columns[index] + other.columns[index] for index in shared})

    def charges(self) -> Iterator[tuple[int, str]]:
        """Each column that is no feature, and what it does."""
        return ((i, charge) for i, column in self.columns.items() if (charge := column.charge()))


@dataclass(frozen=True)
class _Column:
    """Evidence about a column of whole numbers."""

    least: int
    most: int
    pairs: int
    """Of rows that were compared; 0 once any two were equal."""
    long_bags: int
    counted_bags: int
    """Those among the long bags whose values are consecutive numbers, in any order."""
    peaks: Counter[tuple[str, int]] | None
    """Bags by their label and largest value; None if there are too many kinds."""

    def __add__(self, other: _Column) -> _Column:
        return _Column(
            min(self.least, other.least),
            max(self.most, other.most),
            self.pairs and other.pairs and self.pairs + other.pairs,
            self.long_bags + other.long_bags,
            self.counted_bags + other.counted_bags,
            None
            if self.peaks is None or other.peaks is None
            else _if_few(self.peaks + other.peaks),
        )

    def charge(self) -> str | None:
        if self.pairs > _ENOUGH * (self.most - self.least + 1):
            return "numbers the rows"
        if self.long_bags >= _ENOUGH and self.counted_bags >= _NEARLY_ALL * self.long_bags:
            return "numbers the instances of each bag"
        if self.peaks and _tell_labels(self.peaks):
            return "gives the bags' labels away, as labels of instances do"
        return None


def _evidence(values: Array, bags: Bags) -> _Column:
    starts, sizes = bags.offsets[:-1], bags.sizes
    least, most, total = (f.reduceat(values, starts) for f in (np.minimum, np.maximum, np.add))
    is_counted = (most - least == sizes - 1) & (2 * total == (least + most) * sizes)
    are_distinct = all(len(np.unique(part)) == len(part) for part in (values[:1000], values))
    peaks = None
    if len(np.unique(most)) <= _MOST_CLASSES:
        peaks = _if_few(Counter(zip(bags.columns["labels"].tolist(), most.tolist(), strict=True)))
    return _Column(
        int(least.min()),
        int(most.max()),
        max(len(values) * (len(values) - 1) // 2, 1) if are_distinct else 0,
        int((sizes > 2).sum()),
        int((is_counted & (sizes > 2)).sum()),
        peaks,
    )


def _if_few(peaks: Counter[tuple[str, int]]) -> Counter[tuple[str, int]] | None:
    return peaks if len(peaks) <= _MOST_CLASSES**2 else None


def _tell_labels(peaks: Counter[tuple[str, int]]) -> bool:
    """Whether nearly all bags of each class have one peak, and not all classes the same."""
    by_label: dict[str, Counter[int]] = {}
    for (label, peak), count in peaks.items():
        by_label.setdefault(label, Counter())[peak] = count
    by_label.pop(NO_LABEL, None)
    classes = [counts for counts in by_label.values() if counts.total() >= _ENOUGH]
    usual = [counts.most_common(1)[0] for counts in classes]
    is_steady = all(n >= _NEARLY_ALL * c.total() for (_, n), c in zip(usual, classes, strict=True))
    return is_steady and len({peak for peak, _ in usual}) > 1
