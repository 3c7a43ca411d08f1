"""Sorting a corpus by a key, out of core.

Ranges of keys are split until each fits in a block, and each block is then sorted in memory.
The result depends on the keys and the bags' order, not on how they were sharded.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from itertools import pairwise

import numpy as np

from tami_dask.data.bags import Bags
from tami_dask.engine.corpus import Corpus
from tami_dask.engine.engine import Engine
from tami_dask.engine.sampling import KEY_RANGE, random_keys
from tami_dask.engine.scratch import Scratch
from tami_dask.engine.shards import Adapted, Joined, Shard, coalesce

FAN_OUT = 32
"""The most pieces that a task writes. More blocks than that take another round."""


@dataclass
class _Bucket:
    low: int
    high: int
    shards: list[Shard] = field(default_factory=list)

    def divided(self, block_bytes: int) -> list["_Bucket"]:
        """Empty buckets for the parts of this one's range; a single one if it fits."""
        nbytes, span = Joined(self.shards).nbytes, self.high - self.low
        # A margin, so that an unlucky part seldom needs a round of its own.
        parts = min(math.ceil(1.2 * nbytes / block_bytes), FAN_OUT, span)
        parts = parts if nbytes > block_bytes else 1
        edges = [self.low + span * part // parts for part in range(parts + 1)]
        return [_Bucket(low, high) for low, high in pairwise(edges)]


def sort_by_key(
    engine: Engine, stage: str, corpus: Corpus, key_range: int, block_bytes: int
) -> list[Shard]:
    """Views that give the bags in the order of their column ``key``; stable.

    Keys lie in ``range(key_range)``. Bags with one key come in one view, and only they can
    make it larger than ``block_bytes``.
    """
    buckets = [_Bucket(0, key_range, list(corpus.shards))]
    while True:
        plan = [(bucket, bucket.divided(block_bytes)) for bucket in buckets]
        jobs = [
            (Adapted(group, partial(_assign_parts, [part.low for part in parts])), parts)
            for bucket, parts in plan
            if len(parts) > 1
            for group in coalesce(bucket.shards, engine.block_bytes)
        ]
        if not jobs:
            return [Adapted(Joined(bucket.shards), _sorted) for bucket in buckets]
        written = engine.map(stage, partial(_save_parts, engine.scratch), [job[0] for job in jobs])
        for pieces, (_, parts) in zip(written, jobs, strict=True):
            for part, piece in pieces.items():
                parts[part].shards.append(piece)
        buckets = [
            part
            for bucket, parts in plan
            for part in (parts if len(parts) > 1 else [bucket])
            if part.shards
        ]


def mix(
    engine: Engine, corpus: Corpus, seed: int, block_bytes: int, finish: Callable[[Bags], Bags]
) -> list[Shard]:
    """Save the bags in a random order, each block passed through ``finish``."""
    keyed = corpus.with_positions().adapted(partial(_add_random_keys, seed))
    views = sort_by_key(engine, "mixing", keyed, KEY_RANGE, block_bytes)
    return engine.persist("mixing", finish, views)


def _add_random_keys(seed: int, bags: Bags) -> Bags:
    return bags.with_columns(key=random_keys(int(bags.columns["position"][0]), len(bags), seed))


def _assign_parts(lows: list[int], bags: Bags) -> Bags:
    return bags.with_columns(part=np.searchsorted(lows, bags.columns["key"], side="right") - 1)


def _save_parts(scratch: Scratch, bags: Bags) -> dict[int, Shard]:
    columns = dict(bags.columns)
    parts = columns.pop("part")
    bags = Bags(bags.instances, bags.offsets, columns)
    return {
        int(part): scratch.save(bags.take(np.flatnonzero(parts == part)))
        for part in np.unique(parts)
    }


def _sorted(bags: Bags) -> Bags:
    return bags.take(np.argsort(bags.columns["key"], kind="stable"))
