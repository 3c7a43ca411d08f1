"""Squared distances to many dense references, with a reference in each SIMD lane.

As in `distances`, rows are subtracted before they are squared, and a pair is summed in the same
order wherever it lies. No sum crosses lanes, which makes this about as fast as a Gram matrix.
"""

from typing import Any

import numpy as np

from tami_dask.data.bags import Array
from tami_dask.kernels.compiled import inlined_kernel, kernel, lanewise_kernel, plain
from tami_dask.kernels.distances import LEAST_SAFE_SUM, redo_out_of_range

WIDTH = 128
"""The references in a panel."""
_FEATURES_PER_SUM = 256
"""A sum in float32 is moved to float64 before its rounding errors add up."""


class Panels:
    """References in groups of `WIDTH`, each laid out feature by feature and padded with zeros."""

    def __init__(self, references: Array) -> None:
        self._references = plain(references)
        count, n_features = references.shape
        shape = -(-count // WIDTH), -(-n_features // 4) * 4, WIDTH
        panels = np.zeros(shape, dtype=references.dtype)
        for number, panel in enumerate(panels):
            group = references[number * WIDTH :][:WIDTH]
            panel[:n_features, : len(group)] = group.T
        self._panels = panels.reshape(len(panels), -1)

    def measure(self, rows: Array) -> Array:
        out = np.zeros((len(rows), len(self._references)))
        padded, depth = rows, self._panels.shape[1] // WIDTH
        if len(rows) % 4 or rows.shape[1] < depth:
            padded = np.zeros((-(-len(rows) // 4) * 4, depth), dtype=rows.dtype)
            padded[: len(rows), : rows.shape[1]] = rows
        _fill(plain(padded), self._panels, out)
        if rows.dtype == np.float32:
            _mend(plain(rows), self._references, out)
        return out


@lanewise_kernel
def _fill(rows: Array, panels: Array, out: Array) -> None:
    sums, depth = np.empty(4 * WIDTH, rows.dtype), rows.shape[1]
    for number in range(len(panels)):
        left = number * WIDTH
        for first in range(0, depth, _FEATURES_PER_SUM):
            for top in range(0, len(rows), 4):
                sums[:] = 0
                for f in range(first, min(first + _FEATURES_PER_SUM, depth), 4):
                    _add_four_by_four(rows, top, f, panels[number, f * WIDTH :], sums)
                for i in range(min(4, len(out) - top)):
                    target, source = out[top + i, left : left + WIDTH], sums[i * WIDTH :]
                    for lane in range(len(target)):
                        target[lane] += source[lane]


@inlined_kernel
def _add_four_by_four(rows: Array, top: int, f: int, panel: Array, sums: Array) -> None:
    """Four features of four rows stay in registers while the panel streams past."""
    a, b = _four(rows, top, f), _four(rows, top + 1, f)
    c, d = _four(rows, top + 2, f), _four(rows, top + 3, f)
    for lane in range(WIDTH):
        other = panel[lane], panel[WIDTH + lane], panel[2 * WIDTH + lane], panel[3 * WIDTH + lane]
        sums[lane] += _squared(a, other)
        sums[WIDTH + lane] += _squared(b, other)
        sums[2 * WIDTH + lane] += _squared(c, other)
        sums[3 * WIDTH + lane] += _squared(d, other)


@inlined_kernel
def _four(rows: Array, i: int, f: int) -> Any:
    return rows[i, f], rows[i, f + 1], rows[i, f + 2], rows[i, f + 3]


@inlined_kernel
def _squared(a: Any, b: Any) -> Any:
    w, x, y, z = a[0] - b[0], a[1] - b[1], a[2] - b[2], a[3] - b[3]
    return w * w + x * x + y * y + z * z


@kernel
def _mend(rows: Array, references: Array, out: Array) -> None:
    for i in range(len(out)):
        line, n_unsafe = out[i], 0
        for j in range(len(line)):
            n_unsafe += (line[j] <= LEAST_SAFE_SUM) | (line[j] == np.inf)
        if n_unsafe:
            redo_out_of_range(rows[i : i + 1], references, np.bool_(False), out[i : i + 1])
