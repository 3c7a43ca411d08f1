"""The shuffle: bags move between blocks by a key, through the scratch space.

`regroup` and `mix` both start with all bags in one bucket, which spans all keys. In a round, each
task reads a block's worth of a bucket, and writes one file with a piece for each narrower bucket.
Rounds follow until every bucket is final. Bags keep their order within a bucket, so no result
depends on the workers or on how the bags were sharded.
"""

import io
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain, count, pairwise

import numpy as np

from tami_dask.data.bags import Array, Bags, bundles
from tami_dask.data.errors import DamagedDataError
from tami_dask.engine.corpus import Corpus
from tami_dask.engine.engine import Engine
from tami_dask.engine.executors import Result
from tami_dask.engine.sampling import KEY_RANGE, random_keys
from tami_dask.engine.scratch import Scratch
from tami_dask.engine.serialization import dumps, loads
from tami_dask.engine.shards import JoinedShard, MappedShard, MemoryShard, Shard
from tami_dask.store.digests import bytes_digest
from tami_dask.store.records import Blob

FAN_OUT = 32
"""The most buckets that a round of `mix` makes of one. It decides the blocks, and so the model."""
REGROUP_FAN_OUT = 512
"""The same for `regroup`. More would make the pieces too small to be worth a request each."""
_READING_THREADS = 16


def regroup(
    engine: Engine,
    stage: str,
    shards: Sequence[Shard],
    part_of: Callable[[Bags], Array],
    n_parts: int,
    task: Callable[[Bags], Result],
) -> Iterator[Result]:
    """Yield ``task`` of each part that has bags. ``part_of`` numbers them, below ``n_parts``."""
    engine.executor.prepare()
    quiet, everything = engine.muted(), _Bucket(0, n_parts, list(shards))
    # No part is done until all data has moved, so the rate tells nothing of the time left.
    with engine.progress.stage(stage, unit="parts") as advance:
        buckets = _shuffle(quiet, stage, everything, part_of, _count_for_parts)
        for result in quiet.map(stage, task, [_joined(bucket.shards) for bucket in buckets]):
            advance(1)
            yield result
        _discard(buckets)


def mix(
    engine: Engine, corpus: Corpus, seed: int, block_bytes: int, finish: Callable[[Bags], Bags]
) -> list[Shard]:
    """Save the bags in a random order, each block passed through ``finish``."""
    keyed = corpus.with_positions().map_blocks(partial(_add_random_keys, seed))
    return sort_by_key(engine, "mixing", keyed, KEY_RANGE, block_bytes, finish)


def sort_by_key(
    engine: Engine,
    stage: str,
    corpus: Corpus,
    key_range: int,
    block_bytes: int,
    finish: Callable[[Bags], Bags],
) -> list[Shard]:
    """Save the bags in the stable order of their column ``key``, which is below ``key_range``.

    Bags with one key come in one block, and only they can make it larger than ``block_bytes``.
    Each block passes through ``finish``.
    """
    everything = _Bucket(0, key_range, list(corpus.shards))
    buckets = _shuffle(engine, stage, everything, _keys, partial(_count_for_blocks, block_bytes))
    views = [MappedShard(_joined(bucket.shards), _sorted) for bucket in buckets]
    blocks = engine.persist(stage, finish, views)
    _discard(buckets)
    return blocks


def _add_random_keys(seed: int, bags: Bags) -> Bags:
    return bags.with_columns(key=random_keys(int(bags.columns["position"][0]), len(bags), seed))


def _keys(bags: Bags) -> Array:
    return bags.columns["key"]


def _sorted(bags: Bags) -> Bags:
    return bags.take(np.argsort(_keys(bags), kind="stable"))


@dataclass
class _Bucket:
    """The bags whose keys are in ``range(low, high)``."""

    low: int
    high: int
    shards: list[Shard] = field(default_factory=list)

    def divided(self, n_buckets: int) -> list["_Bucket"]:
        """Empty buckets that share this one's keys evenly."""
        edges = [self.low + (self.high - self.low) * n // n_buckets for n in range(n_buckets + 1)]
        return [_Bucket(low, high) for low, high in pairwise(edges)]


def _count_for_parts(bucket: _Bucket) -> int:
    """Into how many buckets to divide one, so that the fewest rounds leave a key in each."""
    n_keys = bucket.high - bucket.low
    n_rounds = next(n for n in count(1) if n_keys <= REGROUP_FAN_OUT**n)
    return next(n for n in count(1) if n_keys <= n**n_rounds)


def _count_for_blocks(block_bytes: int, bucket: _Bucket) -> int:
    """Into how many buckets to divide one, so that each fits in a block."""
    nbytes = JoinedShard(bucket.shards).nbytes
    if nbytes <= block_bytes:
        return 1
    # A margin, so that an unlucky bucket seldom needs a round of its own.
    return min(math.ceil(1.2 * nbytes / block_bytes), FAN_OUT, bucket.high - bucket.low)


def _shuffle(
    engine: Engine,
    stage: str,
    everything: _Bucket,
    keys_of: Callable[[Bags], Array],
    count_for: Callable[[_Bucket], int],
) -> list[_Bucket]:
    """The buckets that have bags, by ascending keys, once ``count_for`` gives 1 for each."""
    buckets = [everything]
    while True:
        plan = [(bucket, bucket.divided(count_for(bucket))) for bucket in buckets]
        divisions = [(bucket, narrower) for bucket, narrower in plan if len(narrower) > 1]
        if not divisions:
            return buckets
        views, targets = [], []
        for bucket, narrower in divisions:
            assign = partial(_assign_buckets, keys_of, [target.low for target in narrower])
            for shards in bundles(bucket.shards, engine.block_bytes):
                views.append(MappedShard(_joined(shards), assign))
                targets.append(narrower)
        written = engine.map(stage, partial(_save_pieces, engine.scratch), views)
        for pieces, narrower in zip(written, targets, strict=True):
            for number, piece in pieces.items():
                narrower[number].shards.append(piece)
        kept = (narrower if len(narrower) > 1 else [bucket] for bucket, narrower in plan)
        previous, buckets = buckets, [bucket for bucket in chain(*kept) if bucket.shards]
        _discard(previous, but=buckets)


def _assign_buckets(keys_of: Callable[[Bags], Array], lows: list[int], bags: Bags) -> Bags:
    return bags.with_columns(bucket=np.searchsorted(lows, keys_of(bags), side="right") - 1)


def _save_pieces(scratch: Scratch, bags: Bags) -> dict[int, Shard]:
    """Write the bags of each bucket as a piece, all in one file. Returns the pieces by bucket."""
    columns = dict(bags.columns)
    buckets = columns.pop("bucket")
    bags, order = replace(bags, columns=columns), np.argsort(buckets, kind="stable")
    numbers, firsts = np.unique(buckets[order], return_index=True)
    blocks = map(bags.take, np.split(order, firsts[1:]))
    if scratch.folder is None:
        return dict(zip(numbers.tolist(), map(MemoryShard, blocks), strict=True))
    buffer, ranges = io.BytesIO(), {}
    for number, block in zip(numbers.tolist(), blocks, strict=True):
        start, content = buffer.tell(), dumps(block)
        ranges[number] = (
            start,
            buffer.write(content),
            bytes_digest(content),
            len(block),
            block.nbytes,
        )
    file = Blob.write_in(scratch.folder, buffer.getvalue())
    return {number: _Piece(file, *fields) for number, fields in ranges.items()}


@dataclass(frozen=True)
class _Piece:
    """A shard that is a range of a file's bytes."""

    file: Blob
    start: int
    length: int
    digest: str
    n_bags: int
    nbytes: int

    def load(self) -> Bags:
        path = self.file.path
        try:
            content = path.read_range(self.start, self.length)
        except FileNotFoundError:
            raise DamagedDataError.at(path, "it is missing") from None
        if bytes_digest(content) != self.digest:
            raise DamagedDataError.at(path, "it does not match its checksum")
        bags: Bags = loads(content)
        return bags

    def column(self, name: str) -> Array:
        return self.load().column(name)

    def with_texts(self) -> Shard:
        return self


class _JoinedPieces(JoinedShard):
    """Reads several pieces at once, since in an object store each is a request."""

    def load(self) -> Bags:
        with ThreadPoolExecutor(_READING_THREADS) as pool:
            return Bags.join(list(pool.map(lambda piece: piece.load(), self.sources)))


def _joined(shards: Sequence[Shard]) -> Shard:
    is_remote = isinstance(shards[0], _Piece) and not shards[0].file.path.local
    return _JoinedPieces(shards) if is_remote else JoinedShard(shards)


def _discard(buckets: Iterable[_Bucket], but: Iterable[_Bucket] = ()) -> None:
    """Remove the files of the buckets' pieces, except those that ``but`` still needs."""
    for file in _files_of(buckets) - _files_of(but):
        file.path.unlink(missing_ok=True)


def _files_of(buckets: Iterable[_Bucket]) -> set[Blob]:
    return {s.file for bucket in buckets for s in bucket.shards if isinstance(s, _Piece)}
