"""A set of columns that comes out in ascending order, without sorting.

It is a tree of bits, 64 to a node, whose leaves are the columns.
"""

from typing import Any

import numpy as np

from tami_dask.data.bags import Array
from tami_dask.kernels.compiled import inlined_kernel, kernel, trailing_zeros


def empty_set(width: int) -> tuple[Array, ...]:
    return tuple(np.zeros(((width - 1) >> shift) + 1, np.int64) for shift in (6, 12, 18))


@inlined_kernel
def add_column(columns: Any, column: Any) -> None:
    leaves, branches, roots = columns
    leaves[np.uint32(column >> 6)] |= 1 << (column & 63)
    branches[np.uint32(column >> 12)] |= 1 << (column >> 6 & 63)
    roots[np.uint32(column >> 18)] |= 1 << (column >> 12 & 63)


@kernel
def drain(columns: Any, out: Array) -> int:
    """Move the columns to the start of ``out``. Returns their number."""
    (leaves, branches, roots), count = columns, 0
    for root in range(len(roots)):
        of_root, roots[root] = roots[root], 0
        while of_root:
            branch, of_root = root << 6 | trailing_zeros(of_root), of_root & of_root - 1
            of_branch, branches[branch] = branches[branch], 0
            while of_branch:
                leaf, of_branch = branch << 6 | trailing_zeros(of_branch), of_branch & of_branch - 1
                of_leaf, leaves[leaf] = leaves[leaf], 0
                while of_leaf:
                    out[count], of_leaf = leaf << 6 | trailing_zeros(of_leaf), of_leaf & of_leaf - 1
                    count += 1
    return count
