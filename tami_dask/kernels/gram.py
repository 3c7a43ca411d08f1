"""Squared distances to dense references by one matrix product.

BLAS is up to three times as fast as `panels`. Pairs that would cancel are measured by their
differences, and the rest are good to some 2e-6 in float32. The last bits may depend on a row's
place.
"""

from functools import cached_property
from typing import Any

import numpy as np

from tami_dask.data.bags import Array
from tami_dask.kernels.compiled import kernel, plain
from tami_dask.kernels.distances import LEAST_SAFE_SUM, redo_out_of_range
from tami_dask.kernels.panels import Panels

_CANCELLED = 0.5
"""A distance below this share of its row's squared norm is computed again from differences."""
_MOST_REDONE = 1 / 8
"""Beyond this share of a tile's pairs, `Panels` is quicker."""
_N_FOR_MEDIAN = 128


class Gram:
    def __init__(self, references: Array) -> None:
        self._references = plain(references)
        # A common offset would make every distance cancel, and an outlier would give a mean one.
        sample = references[:: max(len(references) // _N_FOR_MEDIAN, 1)]
        self._centre = np.sort(sample, axis=0)[len(sample) // 2]
        with np.errstate(over="ignore"):
            centred, self.norms = self.centred(references)
            self.factors = -2 * centred

    def measure(self, rows: Array) -> Array:
        with np.errstate(over="ignore", invalid="ignore"):  # What overflows is computed again.
            centred, norms = self.centred(rows)
            products = centred @ self.factors.T
        out = np.empty(products.shape)
        points = plain(rows), self._references
        is_done = _finish(products, (norms, self.norms), points, _MOST_REDONE * out.size, out)
        return out if is_done else self._panels.measure(rows)

    @cached_property
    def _panels(self) -> Panels:
        return Panels(self._references)

    def centred(self, rows: Array) -> tuple[Array, Array]:
        """With their squared norms."""
        centred = rows - self._centre
        return centred, np.einsum("ij,ij->i", centred, centred, dtype=np.float64)


@kernel
def _finish(products: Array, norms: Any, points: Any, most_redone: float, out: Array) -> bool:
    (of_rows, of_references), (rows, references) = norms, points
    for i in range(len(out)):
        line, product, norm, n_unsafe = out[i], products[i], of_rows[i], 0
        least = max(_CANCELLED * norm, LEAST_SAFE_SUM)
        for j in range(len(line)):
            squared = norm + of_references[j] + product[j]
            is_safe = (least < squared) & (squared < np.inf)
            line[j] = squared if is_safe else 0.0
            n_unsafe += not is_safe
        most_redone -= n_unsafe
        if most_redone < 0:
            return False
        if n_unsafe:
            redo_out_of_range(rows[i : i + 1], references, np.bool_(False), out[i : i + 1])
    return True
