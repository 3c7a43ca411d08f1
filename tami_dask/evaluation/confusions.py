"""What the report shows of a confusion matrix."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tami_dask.data.bags import Array
from tami_dask.evaluation.figures import heat_map
from tami_dask.evaluation.results import Result

_MOST_CLASSES_AT_A_GLANCE = 20
_N_MISTAKES, _N_SHADES = 10, 5


@dataclass(frozen=True)
class Mistake:
    true: str
    predicted: str
    count: int
    share: float
    """Of the true class's bags."""


@dataclass(frozen=True)
class Confusion:
    result: Result

    @property
    def is_large(self) -> bool:
        return len(self.result.classes) > _MOST_CLASSES_AT_A_GLANCE

    @cached_property
    def counts(self) -> Array:
        return np.array(self.result.confusion)

    @cached_property
    def shares(self) -> Array:
        """Of each true class, which may have no test bags."""
        return self.counts / np.maximum(self.counts.sum(axis=1, keepdims=True), 1)

    def rows(self) -> list[tuple[str, list[tuple[int, int]]]]:
        """Each true class, with the count and the shade of each cell. Only 0 has the shade 0."""
        shades = np.ceil(self.shares * _N_SHADES).astype(int).tolist()
        rows = zip(self.result.classes, self.result.confusion, shades, strict=True)
        return [(name, list(zip(*cells, strict=True))) for name, *cells in rows]

    def commonest_mistakes(self) -> list[Mistake]:
        names, wrong = self.result.classes, np.argwhere(self.counts > 0)
        wrong = wrong[wrong[:, 0] != wrong[:, 1]]
        commonest = wrong[np.argsort(-self.counts[*wrong.T], kind="stable")[:_N_MISTAKES]]
        return [
            Mistake(names[i], names[j], int(self.counts[i, j]), float(self.shares[i, j]))
            for i, j in commonest
        ]

    def picture(self) -> bytes:
        """The square root keeps rare mistakes visible beside the diagonal."""
        return heat_map(np.sqrt(self.shares))
