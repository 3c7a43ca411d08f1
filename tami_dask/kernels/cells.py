"""Voronoi cells: which of them an instance falls in, and who else of its bag does."""

import numpy as np

from tami_dask.data.bags import BLOCK_BYTES, Array, Matrix
from tami_dask.kernels.compiled import inlined_kernel, kernel, plain
from tami_dask.kernels.dense_cells import fill_dense_cells
from tami_dask.kernels.references import distance_tiles
from tami_dask.kernels.ties import TOLERANCE

_LANES = 32


def cells_of(rows: Matrix, centres: Matrix, draws: Array, *, per_coordinate: bool) -> Array:
    """``(n_rows, n_draws)``: each row's nearest centre in each draw; the first of those that tie.

    A draw is a row of indices into ``centres``, so a centre is measured once for all its draws.
    """
    cells, draws = np.empty((rows.shape[0], len(draws)), dtype=np.int32), plain(draws, np.uint32)
    left = cells
    # The product needs a copy of the centres.
    if isinstance(rows, np.ndarray) and not per_coordinate and centres.nbytes <= BLOCK_BYTES:
        if (n_done := fill_dense_cells(rows, centres, draws, cells)) == len(rows):
            return cells
        # In float64, as it settles its doubts, so that no cell depends on where it gave up.
        rows, centres = rows[n_done:].astype(np.float64), centres.astype(np.float64)
        left = cells[n_done:]
    for span, tile in distance_tiles(rows, centres, per_coordinate=per_coordinate):
        _fill_cells(tile, draws, left[span])
    return cells


@kernel
def _fill_cells(tile: Array, draws: Array, cells: Array) -> None:
    """With a row in each SIMD lane."""
    by_centre = np.zeros((tile.shape[1], _LANES))
    least, choices = np.empty(_LANES), np.empty(_LANES, dtype=np.int64)
    for top in range(0, len(tile), _LANES):
        rows = tile[top : top + _LANES]
        for centre in range(len(by_centre)):
            for lane in range(len(rows)):
                by_centre[centre, lane] = rows[lane, centre]
        for number in range(len(draws)):
            _choose_in_lanes(by_centre, draws[number], least, choices)
            for lane in range(len(rows)):
                cells[top + lane, number] = choices[lane]


@inlined_kernel
def _choose_in_lanes(by_centre: Array, draw: Array, least: Array, choices: Array) -> None:
    least[:] = np.inf
    for centre in draw:
        found = by_centre[centre]
        for lane in range(len(least)):
            least[lane] = found[lane] if found[lane] < least[lane] else least[lane]
    for choice in range(len(draw) - 1, -1, -1):
        found = by_centre[draw[choice]]
        for lane in range(len(least)):
            is_near = found[lane] <= least[lane] * (1.0 + TOLERANCE) ** 2
            choices[lane] = choice if is_near else choices[lane]


@kernel
def count_lookalikes(cells: Array, offsets: Array, epsilon: float) -> Array:
    """For each instance: itself, and the others of its bag that share over ``epsilon`` of cells."""
    counts, n_draws = np.ones(len(cells)), cells.shape[1]
    for bag in range(len(offsets) - 1):
        for i in range(offsets[bag], offsets[bag + 1]):
            for j in range(offsets[bag], i):
                shared, mine, theirs = 0, cells[i], cells[j]
                for draw in range(n_draws):
                    shared += mine[draw] == theirs[draw]
                if shared / n_draws > epsilon:
                    counts[i] += 1
                    counts[j] += 1
    return counts
