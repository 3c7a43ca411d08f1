"""A lazy Dask array with a block of rows per shard."""

import secrets
from collections.abc import Callable, Sequence
from functools import partial

import dask.array as da
import numpy as np
from dask.delayed import delayed

from tami_dask.data.bags import Bags, Matrix
from tami_dask.data.schema import Schema
from tami_dask.engine.executors import run_task
from tami_dask.engine.shards import Shard


def lazy_rows(task: Callable[[Bags], Matrix], shards: Sequence[Shard], schema: Schema) -> da.Array:
    """``task`` gives a row in ``schema`` for each bag."""
    empty = schema.convert(np.empty((0, schema.n_features)))
    name = f"bag-vectors-{secrets.token_hex(8)}"
    shared_task = delayed(task, name=f"{name}-task", traverse=False)
    blocks = [
        da.from_delayed(
            delayed(partial(_rows, shard), name=f"{name}-{index}", pure=False)(shared_task),
            shape=(shard.n_bags, empty.shape[1]),
            meta=empty,
        )
        for index, shard in enumerate(shards)
    ]
    array: da.Array = da.concatenate(blocks)
    return array


def _rows(shard: Shard, task: Callable[[Bags], Matrix]) -> Matrix:
    return run_task(task, shard.load())
