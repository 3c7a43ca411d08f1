"""What an evaluation finds. Its fields are the keys of ``evaluate --json``."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tami_dask.data.bags import Array
from tami_dask.models.metrics import METRICS


@dataclass(frozen=True)
class Protocol:
    folds: int | None
    """None with a fixed test set."""
    repeats: int
    seed: int
    test: str | None = None
    shuffled_labels: bool = False

    @property
    def spread_over(self) -> str | None:
        """What the standard deviations are taken over."""
        return "repeats" if self.repeats > 1 else "folds" if self.folds else None

    def __str__(self) -> str:
        split = f"Stratified {self.folds}-fold cross-validation"
        parts = [split if self.folds else f"Tested on {self.test}"]
        parts += [f"repeated {self.repeats} times"] if self.repeats > 1 else []
        parts += ["with the labels shuffled"] if self.shuffled_labels else []
        return f"{', '.join(parts)}, seed {self.seed}"


@dataclass(frozen=True)
class FoldResult:
    repeat: int
    fold: int
    bags: int
    accuracy: float
    balanced_accuracy: float
    precision: float
    recall: float
    f1: float
    average_precision: float | None
    """None if the test bags are all of one class, like the next."""
    roc_auc: float | None
    seconds: float
    confusion: list[list[int]]
    chosen: list[str] | None = None
    """The candidates that a search chose inside this fold's training bags."""


@dataclass(frozen=True)
class Result:
    """One method on one data set: means over the folds, and their standard deviations."""

    dataset: str
    method: str
    positive: str | None
    """The class that precision, recall, F1 and the curves are of. None with more than two."""
    ranked_by: str
    """The figure by which methods are compared on this data set."""
    accuracy: float
    accuracy_std: float
    balanced_accuracy: float
    balanced_accuracy_std: float
    precision: float
    precision_std: float
    recall: float
    recall_std: float
    f1: float
    f1_std: float
    average_precision: float | None
    average_precision_std: float | None
    roc_auc: float | None
    roc_auc_std: float | None
    seconds: float
    """The time to fit and predict one fold."""
    seconds_std: float
    majority_rate: float
    bags: int
    groups: int | None
    """How many were kept whole in the folds. None if no two bags share one."""
    classes: list[str]
    confusion: list[list[int]]
    """A row per true class and a column per predicted one, summed over all folds and repeats."""
    roc: list[float] | None
    """The mean true positive rate at false positive rates spaced evenly from 0 to 1."""
    precision_recall: list[float] | None
    """The mean precision at recalls spaced evenly from 0 to 1."""
    settings: dict[str, Any]
    folds: list[FoldResult]

    @property
    def headline(self) -> float:
        """The figure that ``ranked_by`` names."""
        return getattr(self, self.ranked_by)

    @property
    def chance_precision(self) -> float:
        """The average precision of a random ranking."""
        counts = [sum(row) for row in self.confusion]
        if self.positive is None:
            return 1 / sum(map(bool, counts))
        return counts[self.classes.index(self.positive)] / sum(counts)


@dataclass(frozen=True)
class Comparison:
    """The methods ranked on each data set by its ``ranked_by``, 1 being the best."""

    datasets: int
    mean_ranks: dict[str, float]
    friedman_statistic: float
    friedman_p_value: float
    alpha: float
    critical_difference: float
    """Nemenyi's: mean ranks that lie this far apart differ at the level ``alpha``."""


@dataclass(frozen=True)
class Evaluation:
    protocol: Protocol
    results: list[Result]
    """Every method on the first data set, then on the next."""
    comparison: Comparison | None
    """For at least two methods on at least two data sets."""

    @property
    def headline_name(self) -> str:
        """The name of the figure that ranks the methods, as written within a sentence."""
        names = dict.fromkeys(METRICS[result.ranked_by] for result in self.results)
        return " or ".join(name if name == "F1" else name.lower() for name in names)


@dataclass(frozen=True)
class Grid:
    """The results with a row per data set and a column per method."""

    methods: list[str]
    rows: list[list[Result]]

    @classmethod
    def of(cls, results: Sequence[Result]) -> "Grid":
        """Rows and columns come in the order of their first appearance."""
        datasets = list(dict.fromkeys(result.dataset for result in results))
        methods = list(dict.fromkeys(result.method for result in results))
        cells = {(result.dataset, result.method): result for result in results}
        if not len(results) == len(cells) == len(datasets) * len(methods):
            raise ValueError("Each method must have exactly one result on each data set.")
        return cls(methods, [[cells[name, method] for method in methods] for name in datasets])

    @property
    def headlines(self) -> Array:
        return np.array([[result.headline for result in row] for row in self.rows])
