"""ELDB's embedding: distances to the bags of its sets. The classifier is `models.eldb.ELDB`."""

from functools import partial
from types import MappingProxyType

import numpy as np

from tami_dask.data.bags import Array, Bags, Matrix
from tami_dask.data.checks import check_choice, check_count, check_positive
from tami_dask.engine.corpus import Corpus
from tami_dask.engine.engine import Engine
from tami_dask.engine.sampling import generator
from tami_dask.engine.shards import split
from tami_dask.methods.base import BagEmbedding
from tami_dask.methods.discrimination import best_first, class_sums, discrimination
from tami_dask.methods.proximity import hausdorff, with_table
from tami_dask.methods.samples import (
    FEWEST_BAGS,
    SampleSize,
    capped,
    check_optional_count,
    instance_counts,
    require_room,
    sample_bags,
)
from tami_dask.methods.simple_mi import mean_instances
from tami_dask.methods.sizes import Sizes
from tami_dask.methods.training_set import targets_of

MOST_PSI, SAMPLE_SIZE = 90, 500


class DiscriminativeBags(BagEmbedding):
    """A vector holds the distances to every bag of any set; ``sets_`` are each set's columns."""

    state_names = ("bags_", "bag_ids_", "sets_", "distance_")
    private_names = ("bag_ids_",)
    needs_labels = True
    svm_defaults = MappingProxyType({"C": 0.1, "loss": "squared_hinge", "scaling": "columns"})

    def __init__(
        self,
        mode: str = "a",
        distance: str = "hausdorff",
        *,
        psi: int | None = None,
        alpha: float = 0.75,
        n_batches: int = 2,
        sample_size: int | None = None,
    ) -> None:
        self.mode = mode
        self.distance = distance
        self.psi = psi
        self.alpha = alpha
        self.n_batches = n_batches
        self.sample_size = sample_size

    def check_parameters(self) -> None:
        check_choice("mode", self.mode, ["a", "r"])
        check_choice("distance", self.distance, ["hausdorff", "means"])
        check_optional_count("psi", self.psi)
        check_positive("alpha", self.alpha, most=1)
        check_count("n_batches", self.n_batches)
        check_optional_count("sample_size", self.sample_size)

    def with_shared_work(self, corpus: Corpus, engine: Engine) -> Corpus:
        return with_table(corpus, engine) if self.distance == "hausdorff" else corpus

    def planned_vector(self, sizes: Sizes) -> tuple[int, int]:
        # Each batch may bring a set of new bags.
        return sizes.dense_vector(min((self.psi or MOST_PSI) * (1 + self.n_batches), sizes.n_bags))

    def learn_state(self, corpus: Corpus, engine: Engine, seed: int) -> None:
        if self.distance == "means":
            corpus = corpus.adapted(_as_means)
        base, stream = base_and_stream(targets_of(corpus, engine), self.alpha, seed)
        size = SampleSize(self.sample_size, SAMPLE_SIZE, least=FEWEST_BAGS)
        judges = sample_bags(corpus.at(base), size, seed, engine)
        blocks = split(corpus.shards, max(engine.block_bytes // (16 * len(judges)), 1))
        scores = np.concatenate(list(engine.map("scoring", partial(_scores, judges), blocks)))

        default_psi = min(max(9 * len(base) // 10, 1), MOST_PSI, len(judges))
        psi = capped("psi", self.psi, len(base), "base bags", default_psi)
        batches = np.array_split(stream, min(self.n_batches, max(len(stream), 1)))
        sets = self._sets(base[best_first(scores[base])[:psi]].tolist(), batches, scores)

        members = np.unique(np.concatenate(sets))
        nbytes = instance_counts(corpus.at(members), engine)[1]
        require_room(nbytes, f"A model of {len(members):,} bags", "psi", engine)
        self.bags_ = engine.gather("sets", corpus, members)
        self.bag_ids_, self.distance_ = self.bags_.columns["ids"].tolist(), self.distance
        self.sets_ = [np.searchsorted(members, sorted(chosen)).tolist() for chosen in sets]

    def embed(self, bags: Bags) -> Matrix:
        return hausdorff(_as_means(bags) if self.distance_ == "means" else bags, self.bags_)

    @property
    def n_outputs(self) -> int:
        return len(self.bags_)

    def _sets(self, first: list[int], batches: list[Array], scores: Array) -> list[list[int]]:
        sets = [first]
        for batch in batches:
            chosen = list(sets[-1])
            # The lowest score never falls, so a bag that fails this test would fail later too.
            for bag in batch[scores[batch] > scores[chosen].min()].tolist():
                if self.mode == "a":
                    chosen.append(bag)
                elif scores[bag] > scores[chosen].min():
                    chosen[int(scores[chosen].argmin())] = bag
            if chosen != sets[-1]:
                sets.append(chosen)
        return sets


def base_and_stream(targets: Array, alpha: float, seed: int) -> tuple[Array, Array]:
    """The positions of the base, ascending, and of the stream, shuffled.

    Each class gives the base its share, and at least one bag, so that a classifier can learn it.
    """
    order = generator(seed, "stream").permutation(len(targets))
    in_base = np.zeros(len(targets), dtype=bool)
    for target in np.unique(targets):
        members = order[targets[order] == target]
        in_base[members[: max(round(alpha * len(members)), 1)]] = True
    return np.flatnonzero(in_base), order[~in_base[order]]


def _as_means(bags: Bags) -> Bags:
    """Between bags of one instance, the average Hausdorff distance is the Euclidean."""
    kept = {name: bags.columns[name] for name in ("ids", "target") if name in bags.columns}
    return Bags.of_rows(mean_instances(bags), **kept)


def _scores(judges: Bags, bags: Bags) -> Array:
    targets = np.unique(judges.columns["target"], return_inverse=True)[1]
    sums = class_sums(hausdorff(bags, judges).T, targets, int(targets.max()) + 1)
    return discrimination(sums, per_pair=False)
