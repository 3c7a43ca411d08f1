"""Which instances decided a bag: their signed contributions to its score."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from enum import StrEnum
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa
from sklearn.utils.validation import check_is_fitted

from tami_dask.data.bags import BLOCK_BYTES, Array, Bags, cut_points, offsets_of
from tami_dask.data.errors import notify
from tami_dask.engine.corpus import Corpus
from tami_dask.engine.engine import Engine, engine_for
from tami_dask.engine.shards import Shard, split
from tami_dask.methods.fitted import FittedEmbedding, ScoresInstances, SplitsScores
from tami_dask.models.metrics import decide, sign_of
from tami_dask.solvers.problem import Machines, Scorer


class Kind(StrEnum):
    """What a contribution is."""

    SHARE = "the instance's share of the score"
    CHANGE = "how far the score falls when the instance is left out"
    OWN = "the instance's own score"


@dataclass(frozen=True, eq=False)
class Explainer:
    """It explains each bag's largest score: the only one, or that of the predicted class."""

    method: FittedEmbedding
    machines: Scorer

    @property
    def kind(self) -> Kind:
        if isinstance(self.method, ScoresInstances):
            return Kind.OWN
        is_linear = isinstance(self.machines, Machines) and self.machines.landmarks is None
        return Kind.SHARE if is_linear and isinstance(self.method, SplitsScores) else Kind.CHANGE

    @property
    def intercepts(self) -> Array | None:
        """For each machine, what the shares leave of its score. None for the other kinds."""
        if self.kind is not Kind.SHARE:
            return None
        assert isinstance(self.machines, Machines)
        return effective_intercepts(self.machines)

    def blocks_of(
        self, corpus: Corpus, engine: Engine, n_classes: int, name: str = "The data"
    ) -> list[Shard]:
        """The corpus as `explain_block` needs it, a task's bags at a time."""
        corpus = self.method.conformed(corpus, name)
        nbytes = 2 * self.machines.nbytes + 40 * self.method.n_outputs
        engine.require_memory(nbytes, "The model", "use fewer features")
        blocks = self.method.blocks_of(corpus, engine.block_bytes, 16 * n_classes)
        return in_short_tasks(blocks, engine) if self.kind is Kind.CHANGE else blocks

    def explain_block(self, bags: Bags) -> tuple[Array, Array]:
        """The ``(n_bags, n_machines)`` scores, and each instance's contribution."""
        bags = Bags(bags.instances, bags.offsets)  # Texts would be copied with every selection.
        scores = self._scores(bags)
        if self.kind is Kind.CHANGE:
            return scores, changes(self._scores, scores, bags, self.method.bytes_per_vector)
        deciders, found = scores.argmax(axis=1), []
        for piece in self.method.as_embedded(bags):
            found.append(self._contributions(piece, deciders[: len(piece)]))
            deciders = deciders[len(piece) :]
        return scores, np.concatenate(found, dtype=np.float64)

    def _scores(self, bags: Bags) -> Array:
        return self.machines.scores(self.method.vectors_of(bags))

    def _contributions(self, bags: Bags, deciders: Array) -> Array:
        if isinstance(self.method, ScoresInstances):
            own_scores = self.method.instance_scores(bags)
            return own_scores[np.arange(len(own_scores)), deciders[bags.owners]]
        assert isinstance(self.method, SplitsScores)
        assert isinstance(self.machines, Machines)
        return shares(self.method, self.machines, deciders, bags)


def shares(method: SplitsScores, machines: Machines, deciders: Array, bags: Bags) -> Array:
    """Each instance's share of the score that the machine ``deciders[bag]`` gives its bag."""
    found = np.empty(bags.offsets[-1])
    for machine in np.unique(deciders).tolist():
        is_its = deciders == machine
        its_bags = bags if is_its.all() else bags.take(np.flatnonzero(is_its))
        weights = _unscaled_weights(machines, machine)
        found[np.repeat(is_its, bags.sizes)] = method.instance_shares(its_bags, weights)
    return found


def effective_intercepts(machines: Machines) -> Array:
    """Each machine's score for a vector of zeros, which takes in the centre of any scaling."""
    intercepts = machines.intercepts.astype(np.float64)
    if machines.scaling is not None and machines.scaling.centre is not None:
        for machine in range(len(intercepts)):
            intercepts[machine] -= _unscaled_weights(machines, machine) @ machines.scaling.centre
    return intercepts


def _unscaled_weights(machines: Machines, machine: int) -> Array:
    weights = machines.weights[machine].astype(np.float64)
    return weights if machines.scaling is None else weights / machines.scaling.divisors


_INDEX_BYTES = 32
"""What it takes to pick an instance, besides the instance."""
_BLOCKS_PER_TASK = 8
_NOTABLE_FACTOR, _NOTABLE_BYTES = 100, 2**30


def changes(score: Callable[[Bags], Array], scores: Array, bags: Bags, vector_bytes: int) -> Array:
    """For each instance, its bag's largest of ``scores`` less that machine's score without it.

    A bag of one instance leaves nothing to score, which counts as 0.
    """
    owners = bags.owners
    deciders, found = scores.argmax(axis=1), scores.max(axis=1)[owners]
    rows = np.flatnonzero(bags.sizes[owners] > 1)
    room = bags.bag_bytes + _INDEX_BYTES * bags.sizes + vector_bytes + 16 * scores.shape[1]
    for start, stop in pairwise(cut_points(room[owners[rows]], BLOCK_BYTES)):
        left_out = rows[start:stop]
        without = score(_each_without(left_out, owners[left_out], bags))
        found[left_out] -= without[np.arange(len(left_out)), deciders[owners[left_out]]]
    return found


def in_short_tasks(blocks: list[Shard], engine: Engine) -> list[Shard]:
    """The blocks cut by their work, which is quadratic in a bag's size. Warns if it is great."""
    nbytes, work, largest = np.array(list(engine.map("sizes", _measure, blocks))).T
    factor = work.sum() / nbytes.sum()
    if factor > _NOTABLE_FACTOR and work.sum() > _NOTABLE_BYTES:
        notify(
            f"Each bag is scored once per instance, and the largest has {largest.max():,.0f}. That "
            f"is about {factor:,.0f} times the work of predict. Use more workers, explain fewer "
            "bags, or fit tami, isk, mivlad or simple-mi with the linear kernel."
        )
    n_tasks = np.ceil(work / (_BLOCKS_PER_TASK * engine.block_bytes))
    return [
        part
        for block, count in zip(blocks, n_tasks, strict=True)
        for part in split([block], math.ceil(block.n_bags / count))
    ]


def _each_without(left_out: Array, owners: Array, bags: Bags) -> Bags:
    """For each of the rows ``left_out``, the rest of its bag."""
    sizes = bags.sizes[owners] - 1
    offsets = offsets_of(sizes)
    rows = np.repeat(bags.offsets[owners] - offsets[:-1], sizes) + np.arange(offsets[-1])
    rows += rows >= np.repeat(left_out, sizes)
    # No columns: work that was shared among folds describes the whole bag.
    return Bags(bags.instances[rows], offsets)


def _measure(bags: Bags) -> tuple[float, float, float]:
    """The bytes that predicting reads, those that leaving out does, and the largest bag."""
    nbytes = bags.bag_bytes.astype(np.float64)
    return nbytes.sum(), float(nbytes @ bags.sizes), bags.sizes.max()


@dataclass(frozen=True, eq=False)
class Verdicts:
    """Kept as bags, whose instances are their place and their contribution."""

    bags: Bags

    @classmethod
    def of(cls, bags: Bags, margins: Array, contributions: Array, focus: int | None) -> "Verdicts":
        """Evidence is sought for the class ``focus``, or else for each bag's predicted class."""
        codes, scores = decide(margins)
        sought = codes if focus is None else np.full_like(codes, focus)
        # With two classes, it is a low score that speaks for the first.
        signs = np.where((sought == 0) & (margins.shape[1] == 1), -1.0, 1.0)
        columns = {"code": codes, "score": scores, "sign": signs, "size": bags.sizes}
        rows = np.column_stack([_places(bags), contributions])
        # A copy: a slice of a shard's texts would be pickled with all the others.
        texts = None if bags.texts is None else pa.concat_arrays([bags.texts])
        return cls(Bags(rows, bags.offsets, {"ids": bags.columns["ids"], **columns}, texts))

    @property
    def places(self) -> Array:
        """Where in its bag each instance lies."""
        return self.bags.instances[:, 0].astype(np.int64)

    @property
    def contributions(self) -> Array:
        return self.bags.instances[:, 1]

    @property
    def support(self) -> Array:
        """How much each instance speaks for the class whose evidence is sought."""
        return self.contributions * self.bags.columns["sign"][self.bags.owners]

    @property
    def confidence(self) -> Array:
        return self.bags.columns["score"] * self.bags.columns["sign"]

    def strongest(self, count: int) -> "Verdicts":
        """Of each bag, the instances with the most support, in that order. Ties go to the first."""
        bags = self.bags
        order = np.lexsort((-self.support, bags.owners))[_places(bags) < count]
        offsets = offsets_of(np.minimum(bags.sizes, count))
        texts = None if bags.texts is None else bags.texts.take(order)
        return Verdicts(Bags(bags.instances[order], offsets, bags.columns, texts))

    def most_confident(self, per_class: int, in_all: int) -> "Verdicts":
        """Up to so many bags, ordered by predicted class and then by confidence."""
        codes, doubt = self.bags.columns["code"], -self.confidence
        order = np.lexsort((doubt, codes))
        ranks = np.arange(len(order)) - np.searchsorted(codes[order], codes[order])
        order = order[ranks < per_class]
        kept = np.sort(doubt[order].argsort(kind="stable")[:in_all])
        return Verdicts(self.bags.take(order[kept]))


def _places(bags: Bags) -> Array:
    return np.arange(bags.offsets[-1]) - np.repeat(bags.offsets[:-1], bags.sizes)


@dataclass(frozen=True, eq=False)
class Explanation:
    """What each instance did for its bag's score.

    Attributes
    ----------
    contributions : list of arrays
        For each bag, a value per instance, with the sign convention of ``scores``.
    kind : str
        What a contribution is, in words.
    scores : array of shape (n_bags,)
        With two classes, above 0 for the last; with more, the predicted class's.
    intercepts : array of shape (n_bags,) or None
        For shares, ``scores[i]`` is ``intercepts[i] + contributions[i].sum()``. Otherwise None.
    """

    contributions: list[Array]
    kind: Kind
    scores: Array
    intercepts: Array | None


def explain(model: Any, bags: Any) -> Explanation:
    """Explain what a fitted ``model`` predicts for a corpus, or a list of bags.

    >>> from tami_dask import BagClassifier, SimpleMI
    >>> model = BagClassifier(SimpleMI(), C=10).fit([[[-1]], [[1]]], ["no", "yes"])
    >>> model.explain([[[3], [-1]]]).contributions[0].round(2)
    array([ 1.5, -0.5])
    """
    check_is_fitted(model, "machines_")
    explainer = Explainer(model.method_, model.machines_)
    corpus = explainer.method.corpus_of(bags)
    with engine_for(corpus) as engine:
        blocks = explainer.blocks_of(corpus, engine, len(model.class_order_))
        results = list(engine.map("contributions", partial(_by_bag, explainer), blocks))
    scores = np.concatenate([block_scores for block_scores, _ in results])
    intercepts, order = explainer.intercepts, model.class_order_.argsort()
    sign = sign_of(order[-1]) if len(order) == 2 else 1  # To agree with ``classes_``.
    return Explanation(
        [sign * of_bag for _, of_block in results for of_bag in of_block],
        explainer.kind,
        sign * scores.max(axis=1),
        None if intercepts is None else sign * intercepts[scores.argmax(axis=1)],
    )


def _by_bag(explainer: Explainer, bags: Bags) -> tuple[Array, list[Array]]:
    scores, contributions = explainer.explain_block(bags)
    return scores, np.split(contributions, bags.offsets[1:-1])
