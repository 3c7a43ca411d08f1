"""How a candidate did on held-out bags, and the table of all that were tried."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from tami_dask.data.bags import Array
from tami_dask.data.errors import InputError, JobError, held_messages
from tami_dask.models.calibration import Calibration, HeldOutScores
from tami_dask.models.cuts import Aim
from tami_dask.models.held_out import Attempt, Validation
from tami_dask.models.metrics import METRICS, decide

BASELINE = "simple-mi"
_AT_THE_CUT = ["f1", "precision", "recall", "average_precision"]

Row = dict[str, Any]


@dataclass(frozen=True, eq=False)
class Result:
    name: str
    n_bags: int
    seconds: float
    refusal: InputError | JobError | None = None
    accuracy: float = np.nan
    loss: float = np.inf
    """The mean log loss, with the scores stretched by the best ``slope``.

    It ranks as accuracy does, but with far less noise.
    """
    slope: float = 0.0
    losses: Array = field(default_factory=lambda: np.empty(0))
    """Of each bag."""
    held_out: HeldOutScores | None = None
    merit: float = 0.0
    """What the cut aims at, if there is one. It ranks before the loss."""
    figures: dict[str, float] = field(default_factory=dict)
    """At that cut."""

    @classmethod
    def of(
        cls,
        name: str,
        attempt: Attempt,
        validation: Validation,
        class_weights: Array,
        aim: Aim | None,
    ) -> "Result":
        known = name, len(validation.training.targets), attempt.seconds, attempt.refusal
        if attempt.refusal:
            return cls(*known)
        held_out = validation.weighed(attempt.scores)
        scores, targets, merit, figures = held_out.scores, held_out.targets, 0.0, {}
        weights = class_weights[targets]
        if aim is not None:
            with held_messages():  # Only the winner's unmet demand is of interest.
                scores = scores - aim.cut(held_out)
            judged = replace(held_out, scores=scores).judged(aim.positive)
            merit, figures = aim.merit(judged), {key: getattr(judged, key) for key in _AT_THE_CUT}
            weights = weights * held_out.weights
        weights = weights / weights.mean()
        fitted = Calibration.fit(HeldOutScores(scores, targets, weights), with_offsets=bool(aim))
        losses = -weights * fitted.log_probabilities(scores)[np.arange(len(targets)), targets]
        accuracy = float(np.mean(weights * (decide(scores)[0] == targets)))
        loss = float(losses.mean())
        return cls(*known, accuracy, loss, fitted.slope, losses, held_out, merit, figures)

    @property
    def rank(self) -> tuple[bool, float, float]:
        """The lowest is the best."""
        return self.refusal is not None, -round(self.merit, 9), self.loss


def rows_of(rounds: Sequence[Sequence[Result]], chosen: Sequence[Result]) -> list[Row]:
    """As JSON, the last round first. Times are left out: the same run saves the same bytes."""
    return [
        {
            "model": result.name,
            "bags": result.n_bags,
            **{key: round(value, 4) for key, value in result.figures.items()},
            "accuracy": None if result.refusal else round(result.accuracy, 4),
            "loss": None if result.refusal else round(result.loss, 4),
            "chosen": result in chosen,
        }
        for results in reversed(rounds)
        for result in results
    ]


def table_of(rows: Sequence[Mapping[str, Any]]) -> Iterator[str]:
    width = max(len(row["model"]) for row in rows)
    keys = _AT_THE_CUT if any("f1" in row for row in rows) else ["accuracy"]
    headings = {key: f"{METRICS[key]:>6}" for key in keys}
    yield f"{'Model':<{width}}    Bags  {'  '.join(headings.values())}  Log loss"
    for row in rows:
        figures = f"{'refused':>8}"
        if row["loss"] is not None:
            shares = [f"{row[key]:{len(heading)}.1%}" for key, heading in headings.items()]
            figures = "  ".join([*shares, f"{row['loss']:8.3f}"])
        remarks = ["chosen"] * row["chosen"]
        remarks += ["the mean-pooling baseline"] * (row["model"] == BASELINE)
        yield f"{row['model']:<{width}}  {row['bags']:6,}  {figures}  {', '.join(remarks)}".rstrip()
