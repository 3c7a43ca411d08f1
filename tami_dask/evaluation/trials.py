"""One model on one data set: trained on some bags, and scored on others."""

import re
import time
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
from sklearn.base import clone

from tami_dask.data.bags import Array
from tami_dask.data.errors import InputError, JobError, Message, blaming, held_messages
from tami_dask.engine.engine import Engine
from tami_dask.engine.sampling import sample_positions
from tami_dask.evaluation.datasets import Dataset, Split
from tami_dask.methods.training_set import TrainingSet
from tami_dask.models.base import BagModel
from tami_dask.models.metrics import Scores, decide
from tami_dask.models.registry import name_of
from tami_dask.models.svm_model import SVMModel

MOST_MARGINS = 2**23

_warm: set[tuple[object, ...]] = set()


@dataclass(frozen=True, eq=False)
class Outcome:
    scores: Scores
    seconds: float
    messages: list[Message]
    chosen: list[str] | None
    settings: dict[str, str]
    """Those that the data decided."""


@dataclass(frozen=True, eq=False)
class Trial:
    name: str
    model: BagModel
    labelled: TrainingSet
    test: TrainingSet | None
    positive: int | None
    seconds_to_prepare: float = 0.0

    @classmethod
    def of(cls, model: BagModel, dataset: Dataset, engine: Engine) -> "Trial":
        name = f"{name_of(model)} on {dataset.name}"
        with blaming(name):  # Now, rather than when the trial's turn comes.
            model.check_data(dataset.labelled, engine)
        return cls(name, model, dataset.labelled, dataset.test, dataset.positive)

    def prepared(self, engine: Engine) -> "Trial":
        """With the work done that all folds share; itself if there is none."""
        corpus, started = self.labelled.corpus, time.perf_counter()
        if self.test is not None:
            return self
        with blaming(self.name):
            prepared = self.model.prepare(corpus, engine)
        if prepared is corpus:
            return self
        labelled = replace(self.labelled, corpus=prepared)
        return replace(self, labelled=labelled, seconds_to_prepare=time.perf_counter() - started)

    def in_memory(self) -> "Trial":
        return replace(
            self, labelled=self.labelled.in_memory(), test=self.test and self.test.in_memory()
        )

    def divided(self, split: Split) -> "Trial":
        """The trial whose fixed test set is this fold, and whose seed is this repeat's."""
        seed = self.model.seed() + split.repeat
        trial = replace(self, model=clone(self.model).set_params(random_state=seed))
        if split.fold_numbers is None:
            return trial
        is_test = split.fold_numbers == split.fold
        training, test = (self.labelled.at(np.flatnonzero(mask)) for mask in (~is_test, is_test))
        return replace(trial, labelled=training, test=test)

    def run(self, engine: Engine) -> Outcome:
        assert self.test is not None
        started = time.perf_counter()
        with held_messages() as messages, blaming(self.name):
            model = self.model.train(self.labelled, engine)
            blocks = model.score_blocks(self.test.corpus, engine, "The test set")
            predictions, margins, sample = _collect(blocks, self.test, model.seed())
        seconds = time.perf_counter() - started
        chosen = [row["model"] for row in model.search_ or [] if row["chosen"]] or None
        scores = Scores.of(self.test.targets, predictions, margins, self.positive, sample=sample)
        settings = {"svm.loss": model.svm_.loss} if isinstance(model, SVMModel) else {}
        return Outcome(scores, seconds, messages, chosen, settings)

    def warm_up(self, engine: Engine) -> None:
        """Once per process, run on a few bags, so that no fold's time includes loading code."""
        schema = self.labelled.corpus.schema
        if (kind := (repr(self.model), schema.dtype, schema.sparse)) in _warm:
            return
        _warm.add(kind)
        few = self.labelled.at(np.sort(np.unique(self.labelled.targets, return_index=True)[1]))
        with suppress(InputError, JobError):
            trial = Trial(self.name, clone(self.model), few, None, self.positive).prepared(engine)
            replace(trial, test=trial.labelled).run(engine)


def _collect(
    blocks: Iterable[tuple[Array, Array]], test: TrainingSet, seed: int
) -> tuple[Array, Array, Array]:
    """Every bag's prediction, and the margins of a sample with its positions: all, if they fit."""
    sample = sample_positions(len(test.targets), MOST_MARGINS // len(test.classes), seed, "roc")
    predictions, margins, start = [], [], 0
    for _, block in blocks:
        first, last = np.searchsorted(sample, [start, start + len(block)])
        predictions.append(decide(block)[0])
        margins.append(block[sample[first:last] - start])
        start += len(block)
    return np.concatenate(predictions), np.concatenate(margins), sample


def distinct_messages(outcomes: list[Outcome]) -> list[Message]:
    """The first of those that differ only in their numbers."""
    first: dict[str, Message] = {}
    for outcome in outcomes:
        for message in outcome.messages:
            first.setdefault(re.sub(r"[\d,]+", "", str(message)), message)
    return list(first.values())
