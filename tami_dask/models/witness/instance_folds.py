"""Folds for the instances of a sample of bags.

An instance goes with its bag, but the copies of one go together, or a machine would be scored on
what it has memorised. One that is common goes with its bag all the same: new bags will have it too.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np

from tami_dask.data.bags import Array, Bags, offsets_of
from tami_dask.engine.engine import Engine
from tami_dask.engine.shards import Shard
from tami_dask.kernels.fingerprints import fingerprints
from tami_dask.methods.samples import instance_counts
from tami_dask.methods.training_set import TrainingSet
from tami_dask.models.folds import deal, ranks_within_classes

N_FOLDS, NO_FOLD = 3, -1
_MOST_BAGS, _MOST_INSTANCES, _FEWEST_BAGS_PER_CLASS = 4_000, 2**21, 30
_MOST_BAGS_BESIDE_RARE = 100_000
_COMMON = 0.02
"""An instance is common if more than this share of the bags has it, and more than two do."""


@dataclass(frozen=True, eq=False)
class InstanceFolds:
    blocks: list[Shard]
    """The bags, each instance being its fold. The column ``sampled`` marks those of the sample."""
    positions: Array
    """Of the sample's bags."""
    offsets: Array
    """Of the sample's bags among its instances."""

    @classmethod
    def deal(cls, training: TrainingSet, seed: int, engine: Engine) -> "InstanceFolds":
        corpus, targets, groups = training.corpus, training.targets, training.groups
        ranks = ranks_within_classes(targets, seed, "threshold")
        is_sampled = ranks < _quotas(training, engine)[targets]
        # The rest of a sampled bag's group is not scored, but must leave the training with it.
        is_held_out = is_sampled if groups is None else np.isin(groups, groups[is_sampled])
        dealt = deal(targets, groups, N_FOLDS, seed, "threshold")
        bag_folds = np.where(is_held_out, dealt, NO_FOLD).astype(np.int8)
        positions = np.flatnonzero(is_sampled)
        sample = Bags.join(list(engine.map("folds", _fingerprinted, corpus.at(positions).shards)))
        known, folds = _folds_of_copies(sample, ranks[positions], bag_folds[positions])
        marked = corpus.with_column("fold", bag_folds).with_column("sampled", is_sampled).shards
        blocks = engine.persist("folds", partial(_folds_of_instances, known, folds), marked)
        return cls(blocks, positions, offsets_of(sample.sizes))


def _quotas(training: TrainingSet, engine: Engine) -> Array:
    """The most bags of each class. A cut for a rare class lies far out in the others' tail."""
    mean_size = sum(instance_counts(training.corpus, engine)[0]) / len(training.corpus)
    is_rare = training.is_rare
    most_bags = np.where(is_rare.any() & ~is_rare, _MOST_BAGS_BESIDE_RARE, _MOST_BAGS)
    quotas = np.minimum(most_bags, _MOST_INSTANCES / mean_size) / len(is_rare)
    return np.maximum(quotas, _FEWEST_BAGS_PER_CLASS)


def _fingerprinted(bags: Bags) -> Bags:
    return Bags(fingerprints(bags.instances)[:, None], bags.offsets)


def _folds_of_copies(sample: Bags, ranks: Array, folds: Array) -> tuple[Array, Array]:
    """The fingerprints that are not common, ascending, and the fold of the first bag with each."""
    prints, owners = sample.instances[:, 0], sample.owners
    order = np.lexsort((owners, ranks[owners], prints))
    prints, owners = prints[order], owners[order]
    known, starts = np.unique(prints, return_index=True)
    is_new_bag = np.diff(owners, prepend=-1) != 0
    is_new_bag[starts] = True
    is_rare = np.add.reduceat(is_new_bag, starts) <= max(_COMMON * len(sample), 2)
    return known[is_rare], folds[owners[starts[is_rare]]]


def _folds_of_instances(known: Array, folds: Array, bags: Bags) -> Bags:
    prints, found = fingerprints(bags.instances), np.repeat(bags.columns["fold"], bags.sizes)
    if len(known):
        places = np.minimum(np.searchsorted(known, prints), len(known) - 1)
        found = np.where(known[places] == prints, folds[places], found)
    rows = found[:, None].astype(np.float32)
    return Bags(rows, bags.offsets, {"sampled": bags.columns["sampled"]})
