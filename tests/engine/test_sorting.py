import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from tami_dask.data.bags import Bags, offsets_of
from tami_dask.data.schema import Schema
from tami_dask.engine.corpus import Corpus
from tami_dask.engine.engine import Engine
from tami_dask.engine.shards import MemoryShard, split
from tami_dask.engine.sorting import mix, sort_by_key


def corpus_of(bags, bags_per_shard):
    return Corpus(split([MemoryShard(bags)], bags_per_shard), Schema.of(bags.instances))


@given(
    keys=st.lists(st.integers(0, 5) | st.integers(0, 10**6), min_size=1, max_size=120),
    bags_per_shard=st.integers(1, 50),
    block_bytes=st.integers(1, 900),
)
def test_sorting_is_stable_and_bounded(keys, bags_per_shard, block_bytes):
    offsets = offsets_of(1 + np.arange(len(keys)) % 3)
    bags = Bags(np.arange(float(offsets[-1]))[:, None], offsets, {"key": np.array(keys)})
    corpus, engine = corpus_of(bags, bags_per_shard), Engine(block_bytes=block_bytes)
    blocks = [view.load() for view in sort_by_key(engine, "", corpus, 10**6 + 1, block_bytes)]
    expected = bags.take(np.argsort(keys, kind="stable"))
    np.testing.assert_array_equal(Bags.join(blocks).instances, expected.instances)
    distinct = [len(set(block.columns["key"])) for block in blocks]
    assert sum(distinct) == len(set(keys))
    assert all(b.nbytes <= block_bytes or n == 1 for b, n in zip(blocks, distinct, strict=True))


def test_mixing_spreads_sorted_bags_and_ignores_the_shard_layout():
    bags = Bags.of_rows(np.arange(5000.0)[:, None])

    def mixed(bags_per_shard, seed):
        shards = mix(Engine(), corpus_of(bags, bags_per_shard), seed, 12_000, lambda block: block)
        return [shard.load().instances.ravel().tolist() for shard in shards]

    blocks = mixed(500, seed=0)
    assert len(blocks) >= 10
    assert np.array_equal(np.sort(np.concatenate(blocks)), np.arange(5000))
    assert all(0.4 < np.mean(np.array(block) < 2500) < 0.6 for block in blocks)
    assert blocks == mixed(77, seed=0) != mixed(500, seed=1)
