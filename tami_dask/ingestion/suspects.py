"""Columns whose values show that they are no features, whatever their names."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tami_dask.bags import Array, Bags, as_dense
from tami_dask.classes import NO_LABEL
from tami_dask.errors import InputError

_LEAST_EVIDENCE = 20
"""Steps of a counter, or bags of two classes, that chance will not explain."""
_MOST_CLASSES = 20
_MOST_COLUMNS = 256


@dataclass(frozen=True)
class _Column:
    """A column of whole numbers."""

    counts_within_bags: bool
    least: int
    most: int
    total: int
    peaks: set[tuple[str, int]] | None
    """Each label with the largest value in its bags; None once a label has had two."""

    def __add__(self, other: "_Column") -> "_Column":
        peaks = None if self.peaks is None or other.peaks is None else self.peaks | other.peaks
        return _Column(
            self.counts_within_bags and other.counts_within_bags,
            min(self.least, other.least),
            max(self.most, other.most),
            self.total + other.total,
            peaks and _if_one_each(peaks),
        )


@dataclass(frozen=True)
class Suspects:
    """What some bags show. Those of two blocks add up to what both show."""

    n_instances: int
    label_counts: Counter[str]
    columns: dict[int, _Column]

    @classmethod
    def among(cls, bags: Bags) -> "Suspects":
        labels, width = bags.columns["labels"], bags.instances.shape[1]
        # Such columns stand at a table's edges, and the first rows rule most others out.
        edges = np.unique(np.r_[: _MOST_COLUMNS // 2, -_MOST_COLUMNS // 2 : 0] % width)
        first_rows = as_dense(bags.instances[:64])[:, edges]
        candidates = edges[(first_rows == np.round(first_rows)).all(axis=0)]
        names, codes = np.unique(labels, return_inverse=True)
        by_column = zip(candidates.tolist(), as_dense(bags.instances[:, candidates]).T, strict=True)
        columns = {
            index: _summary(values.astype(np.int64), bags.offsets, names, codes)
            for index, values in by_column
            if (values == np.round(values)).all() and np.abs(values).max() < 2**40
        }
        return cls(int(bags.offsets[-1]), Counter(labels.tolist()), columns)

    def __add__(self, other: "Suspects") -> "Suspects":
        shared = sorted(self.columns.keys() & other.columns.keys())
        return Suspects(
            self.n_instances + other.n_instances,
            self.label_counts + other.label_counts,
            {index: self.columns[index] + other.columns[index] for index in shared},
        )

    def check(self, source: str, names: Sequence[str | None]) -> None:
        """``names`` are what an option calls each column; None for one that the user has kept."""
        for index, column in self.columns.items():
            if (name := names[index]) is not None and (charge := self._charge(column)):
                raise InputError(
                    f"{source}: column {name!r} {charge}. Leave it out with --exclude-column "
                    f"{name!r}, or keep it as a feature with --keep-column {name!r}."
                )

    def _charge(self, column: _Column) -> str | None:
        n_rows, n_steps = self.n_instances, self.n_instances - self.label_counts.total()
        is_range = column.most - column.least == n_rows - 1
        is_even = 2 * column.total == (column.least + column.most) * n_rows
        if n_rows > _LEAST_EVIDENCE and is_range and is_even:
            return "numbers the rows"
        if n_steps >= _LEAST_EVIDENCE and column.counts_within_bags:
            return "numbers the instances of each bag"
        common = {
            peak
            for label, peak in column.peaks or ()
            if 2 * self.label_counts[label] >= _LEAST_EVIDENCE
        }
        if len(common) > 1:
            return "gives each bag's label away, as labels of instances do"
        return None


def _summary(values: Array, offsets: Array, names: Array, codes: Array) -> _Column:
    is_step = np.diff(values) == 1
    is_step[offsets[1:-1] - 1] = True
    largest, peaks = np.maximum.reduceat(values, offsets[:-1]), None
    if len(names) <= _MOST_CLASSES:
        by_label = {name: largest[codes == code] for code, name in enumerate(names)}
        by_label.pop(NO_LABEL, None)
        peaks = _if_one_each({(n, int(p)) for n, v in by_label.items() for p in (v.min(), v.max())})
    least, most = int(values.min()), int(values.max())
    return _Column(bool(is_step.all()), least, most, int(values.sum()), peaks)


def _if_one_each(peaks: set[tuple[str, int]]) -> set[tuple[str, int]] | None:
    return peaks if len(dict(peaks)) == len(peaks) else None
