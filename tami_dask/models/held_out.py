"""A model's scores for training bags that it was not trained on."""

import math
import time
from collections.abc import Generator, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from sklearn.base import clone

from tami_dask.data.bags import Array
from tami_dask.data.errors import DamagedDataError, InputError, NoRoomError, held_messages
from tami_dask.engine.engine import Engine
from tami_dask.engine.executors import InProcess
from tami_dask.engine.scratch import Scratch, SpillingScratch
from tami_dask.methods.training_set import TrainingSet
from tami_dask.models.calibration import HeldOutScores
from tami_dask.models.folds import deal, groups_per_class, ranks_within_classes
from tami_dask.solvers.svm import MOST_BAGS_FOR_EXACT_SOLVER, is_small

N_FOLDS = 5
_ENOUGH_BAGS, _ENOUGH_PER_CLASS, _ENOUGH_FOR_A_CUT = 2_000, 100, 25
_MOST_SCORES, _MOST_PER_CLASS = 2**22, 100_000


@dataclass(frozen=True, eq=False)
class Attempt:
    scores: Array
    """For the bags of the folds, in their order. Empty if the model was refused."""
    refusal: InputError | NoRoomError | None
    seconds: float


@dataclass(frozen=True, eq=False)
class Validation:
    training: TrainingSet
    folds: list[Array]
    """The positions of each fold's bags. Of many bags, not every fold is held out."""
    scored: list[Array]
    """Those of each fold that are scored: all, unless a class has very many."""

    @classmethod
    def of(
        cls, training: TrainingSet, seed: int, n_folds: int = N_FOLDS, *, brief: bool = False
    ) -> "Validation":
        """Stratified, with whole groups. ``brief`` gives large data one fold, if it can."""
        targets, counts = training.targets, training.counts
        parts = _parts(training, n_folds, seed)
        folds = [np.flatnonzero(parts == part) for part in np.unique(parts[parts >= 0])]
        held = np.cumsum([np.bincount(targets[f], minlength=len(counts)) for f in folds], axis=0)
        if brief and len(targets) > MOST_BAGS_FOR_EXACT_SOLVER:
            sought = training.is_rare if training.is_rare.any() else counts > 0
            has_each = ((held > 0) == (held[-1] > 0)).all(axis=1)
            is_enough = has_each & (held[:, sought].sum(axis=1) >= _ENOUGH_FOR_A_CUT)
        else:
            is_enough = (held.sum(axis=1) >= _ENOUGH_BAGS) & (held.min(axis=1) >= _ENOUGH_PER_CLASS)
        folds = folds[: np.count_nonzero(~is_enough) + 1]
        most = np.clip(_MOST_SCORES // len(counts) ** 2, _ENOUGH_FOR_A_CUT, _MOST_PER_CLASS)
        scored = [f[ranks_within_classes(targets[f], seed, "scored") < most] for f in folds]
        corpus = training.corpus
        plain = replace(training, corpus=replace(corpus, schema=corpus.schema.without_texts()))
        return cls(plain, folds, scored)

    @property
    def targets(self) -> Array:
        return self.training.targets[np.concatenate(self.scored)]

    def shortened(self, n_bags: int) -> "Validation":
        """With only as many folds as it takes to hold out ``n_bags``."""
        count = math.ceil(n_bags / len(self.folds[0]))
        return replace(self, folds=self.folds[:count], scored=self.scored[:count])

    def splits(self) -> Iterator[tuple[Array, Array]]:
        """For each fold, the positions of the bags to train on and of those to score."""
        for fold, scored in zip(self.folds, self.scored, strict=True):
            yield np.delete(np.arange(len(self.training.targets)), fold), scored

    def weighed(self, scores: Array) -> HeldOutScores:
        """The scored bags, each class counting for its share of all the data."""
        targets = self.targets
        weights = self.training.shares[targets] / np.bincount(targets)[targets]
        return HeldOutScores(scores, targets, weights / weights.mean())

    def attempts(
        self, models: Sequence[Any], engine: Engine, *, share: bool
    ) -> Generator[Attempt, None, None]:
        """With ``share``, a model first prepares the work that its folds have in common.

        On small data each model is one task. Otherwise they run in turn, over all workers.
        """
        engine = engine.without_checkpoints().muted()
        if not is_small(len(self.training.corpus), self.training.corpus.nbytes):
            yield from (self._attempt(engine, Scratch, share, model) for model in models)
            return
        within_task = Engine(InProcess(engine.executor.memory_per_task()), engine.scratch)
        task = partial(self._attempt_in_memory, within_task, share)
        yield from engine.run(None, task, models, size_of=lambda _: 1)

    def _attempt_in_memory(self, engine: Engine, share: bool, model: Any) -> Attempt:
        loaded = replace(self, training=self.training.in_memory())
        return loaded._attempt(engine, SpillingScratch, share, model)

    def _attempt(self, engine: Engine, kind: type[Scratch], share: bool, model: Any) -> Attempt:
        started, training, scores = time.perf_counter(), self.training, []
        model = clone(model).set_params(probability=False, threshold=None)
        try:
            with held_messages(), engine.in_own_folder(kind) as for_all_folds:
                if share and len(self.folds) > 1:
                    training = replace(
                        training, corpus=model.prepare(training.corpus, for_all_folds)
                    )
                for others, fold in self.splits():
                    rest = training.at(others)
                    rest = rest.in_memory() if kind is SpillingScratch else rest
                    with engine.in_own_folder(kind) as own:
                        model.train(rest, own)
                        scores += [s for _, s in model.score_blocks(training.corpus.at(fold), own)]
        except DamagedDataError:
            raise
        except (InputError, NoRoomError) as refusal:
            return Attempt(np.empty(0), refusal, time.perf_counter() - started)
        return Attempt(np.concatenate(scores), None, time.perf_counter() - started)


def _parts(training: TrainingSet, n_folds: int, seed: int) -> Array:
    """Each bag's fold; -1 if its class has no other, since every model must know every class."""
    targets, groups = training.targets, training.groups
    parts = deal(targets, groups, n_folds, seed, "validation")
    must_stay = groups_per_class(targets, parts)[targets] < 2
    parts[must_stay if groups is None else np.isin(groups, groups[must_stay])] = -1
    if len(np.unique(targets[parts >= 0])) < 2:
        raise InputError(
            "Placing the cut, fitting probabilities and choosing a model hold bags out, so they "
            f"need at least two {'bags' if groups is None else 'groups'} in each of two classes."
        )
    return parts
