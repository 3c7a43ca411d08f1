"""Runs to shards of whole bags, in order of first appearance.

Both ways cut the shards by the bags' sizes alone, so the same bags give the same store however
their rows were spread over files and pieces.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import pairwise

import numpy as np

from tami_dask.data.bags import BYTES_PER_BAG, Array, Bags, cut_points
from tami_dask.data.errors import inform
from tami_dask.data.schema import TextSettings
from tami_dask.engine.corpus import Corpus
from tami_dask.engine.engine import Engine
from tami_dask.engine.executors import Result
from tami_dask.engine.scratch import Scratch
from tami_dask.engine.shards import Shard
from tami_dask.io.ids import digests_of, shortened
from tami_dask.io.runs import check_sizes, gathered, merged
from tami_dask.text.features import final_bytes


def from_grouped(
    runs: Corpus,
    saved: Sequence[Shard],
    bags: tuple[Array, Array],
    shard_bytes: int,
    finish: Callable[[Bags], Result],
    engine: Engine,
) -> Iterator[Result]:
    """``bags`` are each one's first run and bytes. A ``saved`` block goes once it is used up."""
    starts, nbytes = bags
    borders = np.append(starts, len(runs))[cut_points(nbytes + BYTES_PER_BAG, shard_bytes)].tolist()
    views = [runs.between(start, stop) for start, stop in pairwise(borders)]
    n_freed = 0
    results = engine.map("writing", partial(_merge_and_finish, finish), views)
    for result, stop in zip(results, borders[1:], strict=True):
        while n_freed < len(saved) and runs.starts[n_freed + 1] <= stop:
            engine.scratch.discard(saved[n_freed])
            n_freed += 1
        yield result


def from_scattered(
    runs: Corpus,
    saved: Sequence[Shard],
    text: TextSettings,
    shard_bytes: int,
    finish: Callable[[Bags], Result],
    engine: Engine,
) -> Iterator[Result]:
    """One shuffle brings each bag's runs together, and a second puts the bags in order."""
    inform("The rows of some bags lie apart; rows with the same id are joined.")
    n_parts = len(runs.shards)
    part_of, gather = partial(_part_by_id, n_parts), partial(_gather, text, engine.scratch)
    results = engine.regroup("grouping", runs.with_positions().shards, part_of, n_parts, gather)
    parts, positions, nbytes = zip(*results, strict=True)
    for block in saved:
        engine.scratch.discard(block)
    first_runs = np.concatenate(positions)
    order = np.argsort(first_runs)
    cuts = cut_points(np.concatenate(nbytes)[order] + BYTES_PER_BAG, shard_bytes)
    borders = first_runs[order[cuts[1:-1]]]
    sort = partial(_sort_and_finish, finish)
    yield from engine.regroup("writing", parts, partial(_shard_of, borders), len(cuts) - 1, sort)
    for part in parts:
        engine.scratch.discard(part)


def _merge_and_finish(finish: Callable[[Bags], Result], runs: Bags) -> Result:
    return finish(merged(runs))


def _part_by_id(n_parts: int, runs: Bags) -> Array:
    return (shortened(digests_of(runs.columns["ids"])) % n_parts).astype(np.int64)


def _gather(text: TextSettings, scratch: Scratch, runs: Bags) -> tuple[Shard, Array, Array]:
    bags = gathered(runs)
    nbytes = final_bytes(bags, text)
    check_sizes(bags, nbytes)
    return scratch.save(bags), bags.columns["position"], nbytes


def _shard_of(borders: Array, bags: Bags) -> Array:
    return np.searchsorted(borders, bags.columns["position"], side="right")


def _sort_and_finish(finish: Callable[[Bags], Result], bags: Bags) -> Result:
    return finish(bags.take(np.argsort(bags.columns["position"])))
