"""Squared distances between CSR rows. One side is spread over SIMD lanes."""

from typing import Any

import numpy as np

from tami_dask.data.bags import Array
from tami_dask.kernels.compiled import inlined_kernel, kernel, lanewise_kernel

CANCELLED = 1e-5
"""A distance below this share of a squared norm has lost too many digits."""
_LANES, _MOST_CELLS = 32, 2**22


@lanewise_kernel
def fill_sparse(
    a: Any, a_rows: Any, b: Any, b_rows: Any, upper: bool, slots: Array, out: Array
) -> None:
    """``slots`` leads from a column to its row of the table. Row 0 is zeros, for all others."""
    (a_data, _, a_indptr), (b_data, b_indices, b_indptr) = a, b
    norms, products = np.empty(_LANES), np.zeros(_LANES)
    top = 0
    while a_rows[0] + top < a_rows[1]:
        starts = _next_group(a_indptr[a_rows[0] + top : a_rows[1] + 1])
        n_lanes = (len(starts) + 2) // 4 * 4  # Were it a constant, LLVM would only unroll it.
        table = np.zeros((_number_columns(a, starts, slots) + 1, n_lanes), a_data.dtype)
        _spread(a, starts, slots, table, norms)
        for j in range(top + 1 if upper else 0, b_rows[1] - b_rows[0]):
            start, stop, norm = b_indptr[b_rows[0] + j], b_indptr[b_rows[0] + j + 1], 0.0
            # Unsigned, so that numba does not test each index for counting from the end.
            for q in range(np.uint64(start), np.uint64(stop)):
                value, slot = np.float64(b_data[q]), slots[np.uint32(b_indices[q])]
                norm += value * value
                for lane in range(n_lanes):
                    products[lane] += value * table[slot, lane]
            for i in range(len(starts) - 1):
                squared = norms[i] + norm - 2.0 * products[i]
                if squared < CANCELLED * norm and not (upper and top + i >= j):
                    squared = subtract_sparse(a, starts[i], starts[i + 1], b, start, stop)
                out[top + i, j] = squared
            products[:] = 0.0
        for column in a[1][starts[0] : starts[-1]]:
            slots[np.uint32(column)] = 0
        top += len(starts) - 1


@inlined_kernel
def _next_group(starts: Array) -> Array:
    """A row for each lane; or fewer, if they are so long that the table would be huge."""
    count = min(len(starts) - 1, _LANES)
    while count > 1 and count * np.int64(starts[count] - starts[0]) > _MOST_CELLS:
        count -= 1
    return starts[: count + 1]


@inlined_kernel
def _number_columns(rows: Any, starts: Array, slots: Array) -> int:
    count = 0
    for column in rows[1][starts[0] : starts[-1]]:
        slot = slots[np.uint32(column)]
        count += slot == 0
        slots[np.uint32(column)] = slot if slot else count
    return count


@inlined_kernel
def _spread(rows: Any, starts: Array, slots: Array, table: Array, norms: Array) -> None:
    data, indices, _ = rows
    for i in range(len(starts) - 1):
        norm = 0.0
        for p in range(np.uint64(starts[i]), np.uint64(starts[i + 1])):
            table[slots[np.uint32(indices[p])], i] = data[p]
            norm += np.float64(data[p]) * np.float64(data[p])
        norms[i] = norm


@kernel
def subtract_sparse(a: Any, p: int, a_stop: int, b: Any, q: int, b_stop: int) -> float:
    """The squared distance of two CSR rows, by merging their sorted indices."""
    (a_data, a_indices, _), (b_data, b_indices, _) = a, b
    total = 0.0
    while p < a_stop or q < b_stop:
        in_a = p < a_stop and (q == b_stop or a_indices[p] <= b_indices[q])
        in_b = q < b_stop and (p == a_stop or b_indices[q] <= a_indices[p])
        difference = 0.0
        if in_a:
            difference += a_data[p]
            p += 1
        if in_b:
            difference -= b_data[q]
            q += 1
        total += difference**2
    return total
