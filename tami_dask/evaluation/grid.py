"""An evaluation's results with a row per data set and a column per method."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tami_dask.data.bags import Array
from tami_dask.evaluation.results import Result


@dataclass(frozen=True)
class Grid:
    methods: list[str]
    rows: list[list[Result]]

    @classmethod
    def of(cls, results: Sequence[Result]) -> "Grid":
        """Rows and columns come in the order of their first appearance."""
        datasets = list(dict.fromkeys(result.dataset for result in results))
        methods = list(dict.fromkeys(result.method for result in results))
        cells = {(result.dataset, result.method): result for result in results}
        if not len(results) == len(cells) == len(datasets) * len(methods):
            raise ValueError("Each method must have exactly one result on each data set.")
        return cls(methods, [[cells[name, method] for method in methods] for name in datasets])

    @property
    def headlines(self) -> Array:
        return np.array([[result.headline for result in row] for row in self.rows])
