"""The folds' outcomes as one result: means, and their spread."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tami_dask.data.bags import Array
from tami_dask.data.classes import spell_all
from tami_dask.evaluation.datasets import Dataset
from tami_dask.evaluation.results import FoldResult, Protocol, Result
from tami_dask.evaluation.trials import Outcome, Trial
from tami_dask.models.metrics import METRICS
from tami_dask.models.registry import name_of, settings_of


def summarise(
    dataset: Dataset, trial: Trial, outcomes: Sequence[Outcome], protocol: Protocol
) -> Result:
    folds = [
        FoldResult(
            repeat=split.repeat,
            fold=split.fold,
            bags=int(outcome.scores.confusion.sum()),
            **{metric: getattr(outcome.scores, metric) for metric in METRICS},
            seconds=outcome.seconds + trial.seconds_to_prepare / len(outcomes),
            confusion=outcome.scores.confusion.tolist(),
            chosen=outcome.chosen,
        )
        for split, outcome in zip(dataset.splits, outcomes, strict=True)
    ]
    figures: dict[str, Any] = {}
    for name in *METRICS, "seconds":
        values = [getattr(fold, name) for fold in folds]
        figures[name], figures[f"{name}_std"] = _mean_and_spread(values, protocol.repeats)
    classes, groups = spell_all(dataset.labelled.classes).tolist(), dataset.labelled.groups
    return Result(
        dataset=dataset.name,
        method=name_of(trial.model),
        positive=None if dataset.positive is None else classes[dataset.positive],
        ranked_by=dataset.ranked_by,
        **figures,
        majority_rate=dataset.majority_rate,
        bags=len(dataset.labelled.corpus),
        groups=None if groups is None else len(np.unique(groups)),
        classes=classes,
        confusion=np.sum([fold.confusion for fold in folds], axis=0).tolist(),
        roc=_mean_curve([outcome.scores.roc for outcome in outcomes]),
        precision_recall=_mean_curve([outcome.scores.precision_recall for outcome in outcomes]),
        settings=settings_of(trial.model) | outcomes[0].settings,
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
