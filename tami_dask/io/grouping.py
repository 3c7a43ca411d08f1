"""Join the rows of each bag, and divide the bags into shards, in order of first appearance.

A *run* is some consecutive rows of one bag. Runs are held in a `Bags`, with these columns beside
``ids``, ``labels`` and perhaps ``groups``:

- ``piece`` and ``line``: where the run was read, for error messages
- ``is_whole``: the run must be all of its bag
- ``needs_one_group``: it is an error if the bag's rows name several groups
- ``mixes_groups``: they do name several

Shards are cut by the bags' sizes alone, so the same bags give the same store however their rows
were spread over files.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from itertools import pairwise
from unicodedata import normalize

import numpy as np
import pyarrow as pa
import xxhash

from tami_dask.data.bags import (
    BYTES_PER_BAG,
    LARGEST_BAG_BYTES,
    MOST_INSTANCES_PER_BAG,
    Array,
    Bags,
    cut_points,
    no_groups,
)
from tami_dask.data.classes import labels_agree
from tami_dask.data.errors import InputError, inform
from tami_dask.data.formulas import unescaped
from tami_dask.data.schema import TextSettings
from tami_dask.engine.corpus import Corpus
from tami_dask.engine.engine import Engine
from tami_dask.engine.executors import Result
from tami_dask.engine.scratch import Scratch
from tami_dask.engine.shards import Shard
from tami_dask.engine.shuffle import regroup
from tami_dask.io.formats.batches import Batch
from tami_dask.text.features import final_bytes

PieceSources = Mapping[int, tuple[str, str]]
"""By a piece's number: its file, and whether that counts in lines or rows."""


def shard_grouped(
    runs: Corpus,
    saved: Sequence[Shard],
    bags: tuple[Array, Array],
    shard_bytes: int,
    finish: Callable[[Bags], Result],
    engine: Engine,
) -> Iterator[Result]:
    """Call ``finish`` on each shard's bags, when the runs of every bag are already adjacent.

    ``bags`` is what `BagIndex.grouped_bags` returns. Each ``saved`` block is deleted once used.
    """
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


def shard_scattered(
    runs: Corpus,
    saved: Sequence[Shard],
    text: TextSettings,
    shard_bytes: int,
    finish: Callable[[Bags], Result],
    engine: Engine,
) -> Iterator[Result]:
    """Call ``finish`` on each shard's bags, when the runs of a bag may lie anywhere.

    One shuffle brings each bag's runs together, and a second puts the bags in order.
    """
    inform("The rows of some bags lie apart; rows with the same id are joined.")
    n_parts = len(runs.shards)
    part_of, gather = partial(_part_by_id, n_parts), partial(_gather, text, engine.scratch)
    results = regroup(engine, "grouping", runs.with_positions().shards, part_of, n_parts, gather)
    parts, positions, nbytes = zip(*results, strict=True)
    for block in saved:
        engine.scratch.discard(block)
    first_runs = np.concatenate(positions)
    order = np.argsort(first_runs)
    cuts = cut_points(np.concatenate(nbytes)[order] + BYTES_PER_BAG, shard_bytes)
    borders = first_runs[order[cuts[1:-1]]]
    sort = partial(_sort_and_finish, finish)
    yield from regroup(engine, "writing", parts, partial(_shard_of, borders), len(cuts) - 1, sort)
    for part in parts:
        engine.scratch.discard(part)


def _merge_and_finish(finish: Callable[[Bags], Result], runs: Bags) -> Result:
    return finish(merge_adjacent(runs))


def _part_by_id(n_parts: int, runs: Bags) -> Array:
    return (short_hashes(hash_ids(runs.columns["ids"])) % n_parts).astype(np.int64)


def _gather(text: TextSettings, scratch: Scratch, runs: Bags) -> tuple[Shard, Array, Array]:
    bags = group_by_id(runs)
    nbytes = final_bytes(bags, text)
    check_sizes(bags, nbytes)
    return scratch.save(bags), bags.columns["position"], nbytes


def _shard_of(borders: Array, bags: Bags) -> Array:
    return np.searchsorted(borders, bags.columns["position"], side="right")


def _sort_and_finish(finish: Callable[[Bags], Result], bags: Bags) -> Result:
    return finish(bags.take(np.argsort(bags.columns["position"])))


# Making and joining runs.


def as_runs(batch: Batch, piece: int) -> Bags:
    """A batch's bags, with the columns that runs have."""
    bags = batch.bags
    starts = bags.offsets[:-1]
    return bags.with_columns(
        piece=np.full(len(bags), piece, dtype=np.int32),
        line=np.zeros_like(starts) if batch.lines is None else batch.lines[starts].astype(np.int64),
        is_whole=np.full(len(bags), not batch.fragments),
        needs_one_group=np.full(len(bags), batch.needs_one_group),
        mixes_groups=np.full(len(bags), False),
    )


def merge_adjacent(runs: Bags) -> Bags:
    """Join adjacent runs with the same id, and check that their labels and groups agree."""
    ids, labels, is_whole = (runs.columns[name] for name in ("ids", "labels", "is_whole"))
    continues = np.r_[False, ids[1:] == ids[:-1]]
    if not continues.any():
        return runs
    if (is_repeat := continues & (is_whole | np.roll(is_whole, 1))).any():
        run = np.argmax(is_repeat)
        raise _error_at(runs, run, f"two bags have the id {ids[run]!r}. Rename one.")
    for run in np.flatnonzero(continues & (labels != np.roll(labels, 1))):
        earlier, label = labels[run - 1 : run + 1]
        if not labels_agree(earlier, label):
            spell = ascii if normalize("NFC", earlier) == normalize("NFC", label) else repr
            fix = (
                "Give all its rows the bag's label; if this column labels instances, name the "
                "right one with --label-column."
                if unescaped(ids[run]) == ids[run]
                else f"A .csv result writes {unescaped(ids[run])!r} so too; --raw keeps them apart."
            )
            raise _error_at(
                runs,
                run,
                f"bag {ids[run]!r} has conflicting labels, {spell(earlier)} earlier and "
                f"{spell(label)} here. {fix}",
            )
    first = np.flatnonzero(~continues)
    columns = {name: values[first] for name, values in runs.columns.items()}
    if "groups" in columns:
        columns["groups"], columns["mixes_groups"] = _groups_of_bags(
            runs, np.cumsum(~continues) - 1
        )
    return replace(runs, offsets=np.append(runs.offsets[first], runs.offsets[-1]), columns=columns)


def _groups_of_bags(runs: Bags, bag_of: Array) -> tuple[Array, Array]:
    """Each bag's first group, and whether it has others. Runs without a group are ignored."""
    groups = runs.columns["groups"]
    filled = np.flatnonzero(groups != "")
    bags, first = np.unique(bag_of[filled], return_index=True)
    group_of = no_groups(bag_of[-1] + 1)
    group_of[bags] = groups[filled[first]]
    differing = filled[groups[filled] != group_of[bag_of[filled]]]
    for run in differing[runs.columns["needs_one_group"][differing]][:1]:
        raise _error_at(
            runs,
            run,
            f"bag {runs.columns['ids'][run]!r} is in the group {group_of[bag_of[run]]!r} earlier "
            f"and {groups[run]!r} here. Give all its rows one group, or check the --group-column.",
        )
    is_mixed = np.zeros(len(group_of), dtype=bool)
    is_mixed[bag_of[differing]] = is_mixed[bag_of[runs.columns["mixes_groups"]]] = True
    return group_of, is_mixed


def group_by_id(runs: Bags) -> Bags:
    """Join all runs with the same id, in order of first appearance."""
    ranks = np.asarray(pa.array(runs.columns["ids"], pa.large_string()).dictionary_encode().indices)
    return merge_adjacent(runs.take(np.argsort(ranks, kind="stable")))


def check_sizes(runs: Bags, nbytes: Array) -> None:
    if (is_large := (runs.sizes > MOST_INSTANCES_PER_BAG) | (nbytes > LARGEST_BAG_BYTES)).any():
        ids, run = runs.columns.get("ids"), np.argmax(is_large)
        raise _error_at(runs, run, too_large_message(None if ids is None else ids[run]))


def too_large_message(bag_id: str | None) -> str:
    return (
        f"{'a bag' if bag_id is None else f'bag {bag_id!r}'} is too large: a bag may have "
        f"{MOST_INSTANCES_PER_BAG:,} instances and take {LARGEST_BAG_BYTES // 2**30} GiB. Check "
        "the --bag-column, or divide the bag."
    )


# Errors that name the file and line of a run.


class _RunError(Exception):
    """Holds the run's piece and line, and the problem. Tasks do not know the pieces' names."""


@contextmanager
def locating_errors(places: PieceSources) -> Iterator[None]:
    """Turn an error about a run into an InputError that names its file and line."""
    try:
        yield
    except _RunError as error:
        piece, line, problem = error.args
        source, unit = places[piece]
        raise InputError(f"{source}{f', {unit} {line}' if line else ''}: {problem}") from None


def _error_at(runs: Bags, run: int | np.integer, problem: str) -> _RunError:
    return _RunError(int(runs.columns["piece"][run]), int(runs.columns["line"][run]), problem)


# Hashes of bag ids have a fixed size, so they are quick to sort, look up and send.


def hash_ids(ids: Array) -> Array:
    """A 128-bit hash of each id, which is long enough to rule out collisions."""
    return np.frombuffer(b"".join([xxhash.xxh3_128_digest(name.encode()) for name in ids]), "S16")


def short_hashes(hashes: Array) -> Array:
    """64 bits of each hash, for work that a rare collision only slows down."""
    return np.ascontiguousarray(hashes.view("<u8")[::2])


def search_hashes(hashes: Array, ascending: Array) -> tuple[Array, Array]:
    """A mask of the ``hashes`` that are in ``ascending``, and their positions there."""
    places = np.minimum(np.searchsorted(ascending, hashes), len(ascending) - 1)
    return ascending[places] == hashes, places
