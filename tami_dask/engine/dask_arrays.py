"""Lazy Dask arrays with a block per shard, for dask-ml and scikit-learn."""

import secrets
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import dask.array as da
import numpy as np
from dask.array.dispatch import concatenate_lookup
from dask.delayed import delayed
from scipy import sparse

from tami_dask.data.bags import Array, Bags, Matrix
from tami_dask.data.schema import Schema
from tami_dask.engine.executors import run_task
from tami_dask.engine.shards import Shard


def lazy_rows(task: Callable[[Bags], Matrix], shards: Sequence[Shard], schema: Schema) -> da.Array:
    """An ``(n_bags, n_features)`` array. ``task`` gives a row in ``schema`` for each bag."""
    empty = schema.convert(np.empty((0, schema.n_features)))
    array = _lazy(_rows, task, shards, empty)
    return LazyCSR.of(array) if schema.sparse else array


def lazy_column(name: str, shards: Sequence[Shard], dtype: Any) -> da.Array:
    """The bags' column ``name``, in the same blocks as `lazy_rows`."""
    return _lazy(_column, name, shards, np.empty(0, dtype))


def with_row_chunks(rows: da.Array, chunks: tuple[int, ...]) -> da.Array:
    """The result of `lazy_rows` as dask-ml needs it: in blocks of these numbers of rows."""
    # Dask's other method, the peer-to-peer one, takes only dense blocks.
    array: da.Array = rows.rechunk({0: chunks}, method="tasks")
    if isinstance(rows, LazyCSR):
        return LazyCSR.of(array.map_blocks(_SizedCSR, meta=_empty_csr(rows)))
    return array


@sparse.csr_array.register
class LazyCSR(da.Array):
    """A Dask array of CSR blocks that scikit-learn can read too.

    scikit-learn makes a NumPy array of whatever SciPy does not call sparse, which fails on sparse
    blocks. This is registered as sparse, in a format of its own. So an estimator asks for the
    format that it needs, and that computes the array. dask-ml still sees a Dask array.
    """

    format = "dask"

    @classmethod
    def of(cls, array: da.Array) -> "LazyCSR":
        return cls(array.dask, array.name, array.chunks, meta=_empty_csr(array))

    def asformat(self, format: str, copy: bool = False) -> Any:  # noqa: ARG002
        return self.compute().asformat(format)

    def tocsr(self, copy: bool = False) -> Matrix:  # noqa: ARG002
        return self.asformat("csr")

    def tocoo(self, copy: bool = False) -> Any:  # noqa: ARG002
        return self.asformat("coo")

    def __dask_postcompute__(self) -> tuple[Callable[..., Matrix], tuple[()]]:
        return _join_column, ()

    def __dask_postpersist__(self) -> tuple[Callable[..., "LazyCSR"], tuple[Any, ...]]:
        rebuild, arguments = super().__dask_postpersist__()
        return lambda *given, **options: LazyCSR.of(rebuild(*given, **options)), arguments

    def __reduce__(self) -> tuple[Any, ...]:
        return LazyCSR, super().__reduce__()[1]


class _SizedCSR(sparse.csr_array):
    """A block for dask-ml's searches, which call ``len`` on it. SciPy's own arrays refuse that."""

    def __len__(self) -> int:
        return int(self.shape[0])


def _join(blocks: Sequence[Matrix], axis: int = 0) -> Matrix:
    """As plain CSR: SciPy's stacking would take a block with a length for a list of rows."""
    return (sparse.hstack if axis else sparse.vstack)(list(map(sparse.csr_array, blocks)), "csr")


concatenate_lookup.register(_SizedCSR, _join)


def _join_column(grid: list[list[Matrix]]) -> Matrix:
    return _join([block for (block,) in grid])


def _empty_csr(like: da.Array) -> Matrix:
    return sparse.csr_array((0, 0), dtype=like.dtype)


def _lazy(
    read: Callable[[Shard, Any], Matrix], argument: Any, shards: Sequence[Shard], empty: Matrix
) -> da.Array:
    """Blocks of ``read(shard, argument)``, like ``empty``. The graph holds ``argument`` once."""
    name = f"bag-vectors-{secrets.token_hex(8)}"
    shared = delayed(argument, name=f"{name}-task", traverse=False)
    blocks = [
        da.from_delayed(
            delayed(partial(read, shard), name=f"{name}-{index}", pure=False)(shared),
            shape=(shard.n_bags, *empty.shape[1:]),
            meta=empty,
        )
        for index, shard in enumerate(shards)
    ]
    array: da.Array = da.concatenate(blocks)
    return array


def _rows(shard: Shard, task: Callable[[Bags], Matrix]) -> Matrix:
    return run_task(task, shard.load())


def _column(shard: Shard, name: str) -> Array:
    return shard.column(name)
