"""Every model on every split of every data set, and the means and spread of their figures."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from tami_dask.data.bags import Array
from tami_dask.data.classes import spell_all
from tami_dask.data.errors import (
    InputError,
    JobError,
    Message,
    Notice,
    blaming,
    inform,
    notify,
)
from tami_dask.engine.engine import Engine
from tami_dask.engine.sampling import sample_positions
from tami_dask.evaluation.datasets import Dataset
from tami_dask.evaluation.results import Evaluation, FoldResult, Protocol, Result
from tami_dask.evaluation.significance import compare
from tami_dask.methods.training_set import TrainingSet
from tami_dask.models.base import BagModel
from tami_dask.models.classifier import SVMModel
from tami_dask.models.metrics import METRICS, Scores, decide
from tami_dask.models.registry import settings_of
from tami_dask.models.trials import Outcome, Trial, TrialResult, run_trials

MOST_MARGINS = 2**23


@dataclass(frozen=True, eq=False)
class _Measure:
    """What is kept of a fold."""

    scores: Scores
    chosen: list[str] | None
    """The candidates, if the model is a search."""
    settings: dict[str, Any]
    """Those that the data decided."""


def cross_validate(
    datasets: Sequence[Dataset], models: Sequence[BagModel], protocol: Protocol, engine: Engine
) -> tuple[Evaluation, list[InputError | JobError]]:
    """The results, and the errors of any models that failed. Then the others are not compared."""
    trials = {_trial(model, dataset, engine): dataset for dataset in datasets for model in models}
    finished = dict(run_trials(list(trials), engine, spread=True))
    results, errors = [], []
    for trial, dataset in trials.items():
        result = finished[trial]
        for message in _distinct_messages(result.outcomes):
            (notify if isinstance(message, Notice) else inform)(f"{trial.name}: {message}")
        if result.error is None:
            results.append(_summary(dataset, trial, result, protocol))
        else:
            errors.append(type(result.error)(f"{trial.name}: {result.error}"))
    return Evaluation(protocol, results, None if errors else compare(results)), errors


def _trial(model: BagModel, dataset: Dataset, engine: Engine) -> Trial:
    name = f"{model.method_name} on {dataset.name}"
    with blaming(name):  # Now, rather than when the trial's turn comes.
        model.check_data(dataset.labelled, engine)
    measure = partial(_measure, dataset.positive)
    return Trial(name, model, dataset.labelled, dataset.splits, measure, dataset.test)


def _measure(
    positive: int | None, model: BagModel, test: TrainingSet, blocks: Iterator[Array]
) -> _Measure:
    """Every bag's prediction counts. The curves are of a sample, if not all scores fit."""
    size = MOST_MARGINS // len(test.classes)
    sample = sample_positions(len(test.targets), size, model.seed(), "roc")
    predictions, margins, start = [], [], 0
    for block in blocks:
        first, last = np.searchsorted(sample, [start, start + len(block)])
        predictions.append(decide(block)[0])
        margins.append(block[sample[first:last] - start])
        start += len(block)
    scores = Scores.of(
        test.targets, np.concatenate(predictions), np.concatenate(margins), positive, sample=sample
    )
    chosen = [row["model"] for row in model.search_ or [] if row["chosen"]] or None
    settings = {"svm.loss": model.svm_.loss} if isinstance(model, SVMModel) else {}
    return _Measure(scores, chosen, settings)


def _distinct_messages(outcomes: list[Outcome]) -> list[Message]:
    """The first of those that differ only in their numbers."""
    first: dict[str, Message] = {}
    for outcome in outcomes:
        for message in outcome.messages:
            first.setdefault(re.sub(r"[\d,]+", "", str(message)), message)
    return list(first.values())


def _summary(dataset: Dataset, trial: Trial, result: TrialResult, protocol: Protocol) -> Result:
    measures = result.measures
    folds = [
        FoldResult(
            repeat=split.repeat,
            fold=split.fold,
            bags=int(outcome.measure.scores.confusion.sum()),
            **{metric: getattr(outcome.measure.scores, metric) for metric in METRICS},
            seconds=outcome.seconds + result.seconds_to_prepare / len(measures),
            confusion=outcome.measure.scores.confusion.tolist(),
            chosen=outcome.measure.chosen,
        )
        for split, outcome in zip(dataset.splits, result.outcomes, strict=True)
    ]
    figures: dict[str, Any] = {}
    for name in *METRICS, "seconds":
        values = [getattr(fold, name) for fold in folds]
        figures[name], figures[f"{name}_std"] = _mean_and_spread(values, protocol.repeats)
    classes, groups = spell_all(dataset.labelled.classes).tolist(), dataset.labelled.groups
    return Result(
        dataset=dataset.name,
        method=trial.model.method_name,
        positive=None if dataset.positive is None else classes[dataset.positive],
        ranked_by=dataset.ranked_by,
        **figures,
        majority_rate=dataset.majority_rate,
        bags=len(dataset.labelled.corpus),
        groups=None if groups is None else len(np.unique(groups)),
        classes=classes,
        confusion=np.sum([fold.confusion for fold in folds], axis=0).tolist(),
        roc=_mean_curve([measure.scores.roc for measure in measures]),
        precision_recall=_mean_curve([measure.scores.precision_recall for measure in measures]),
        settings=settings_of(trial.model) | measures[0].settings,
        folds=folds,
    )


def _mean_curve(curves: list[Array | None]) -> list[float] | None:
    drawn = [curve for curve in curves if curve is not None]
    return np.mean(drawn, axis=0).round(6).tolist() if drawn else None


def _mean_and_spread(values: list[float | None], n_repeats: int) -> tuple[float | None, ...]:
    """The spread is that of the repeats' means, or with one repeat that of its folds."""
    if None in values:
        return None, None
    by_repeat = np.array(values).reshape(n_repeats, -1)
    spread = by_repeat.mean(axis=1).std() if n_repeats > 1 else by_repeat.std()
    return float(by_repeat.mean()), float(spread)
