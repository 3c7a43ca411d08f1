"""Each point's nearest denser point, from a tile of squared distances."""

import numpy as np

from tami_dask.data.bags import Array
from tami_dask.kernels.compiled import kernel, plain

Standing = tuple[Array, Array]
"""The points' densities and positions. Of two equally dense points the earlier is the denser."""

_INFINITY_BITS = int(np.array(np.inf).view(np.int64))


def nearest_denser(squared: Array, rows: Standing, columns: Standing) -> tuple[Array, Array]:
    """For each row the least entry among denser columns, and the reverse; infinite if none is."""
    least = np.full(squared.shape[0], np.inf), np.full(squared.shape[1], np.inf)
    standings = ((plain(d, np.float64), plain(p, np.int64)) for d, p in (rows, columns))
    # Floats from 0 up are ordered as their bits are, and a minimum of integers runs in SIMD lanes.
    _lower(squared.view(np.int64), *standings, *(part.view(np.int64) for part in least))
    return least


@kernel
def _lower(
    bits: Array, rows: Standing, columns: Standing, of_rows: Array, of_columns: Array
) -> None:
    densities, positions = columns
    for i in range(len(bits)):
        line, density, position, least = bits[i], rows[0][i], rows[1][i], _INFINITY_BITS
        for j in range(len(line)):
            is_level = densities[j] == density
            is_above = (densities[j] > density) | (is_level & (positions[j] < position))
            is_below = (densities[j] < density) | (is_level & (positions[j] > position))
            least = min(least, line[j] if is_above else _INFINITY_BITS)
            of_columns[j] = min(of_columns[j], line[j] if is_below else _INFINITY_BITS)
        of_rows[i] = least
