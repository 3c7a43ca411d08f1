"""What a user is told about a fitted model: its metrics, and any reason to distrust it."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from tami_dask.data.bags import Array
from tami_dask.data.errors import listed
from tami_dask.models.metrics import METRICS, Scores

_MOST_CLASSES_LISTED = 12
_SURELY_BETTER = 2.33
"""Standard errors above one half that a ROC AUC must lie. Chance gets there once in 100."""
_WORTHLESS_AUC, _GOOD_AUC = 0.53, 0.9
"""A ROC AUC below the first is chance and one above the second is not, for any number of bags."""
_FEW_POSITIVES, _RANKINGS = 200, 300


def figures_of(scores: Scores, n_bags: int) -> dict[str, Any]:
    """The metrics and the number of bags as a dict for JSON: a model's ``held_out_``."""
    return {"bags": n_bags} | {name: round(getattr(scores, name), 4) for name in METRICS}


def warnings_about(scores: Scores, names: Sequence[str], counts: Array, bags: str) -> list[str]:
    """A sentence for each fault: a class that is never predicted, or a ranking by chance.

    ``counts`` has the number of independent bags in each class, and ``bags`` is a phrase for them.
    """
    warnings, is_named = [], scores.confusion.sum(axis=0) > 0
    if is_named.sum() == 1:
        only = int(is_named.argmax())
        warnings.append(f"The model names {names[only]!r} for every one of {bags}.")
        if len(names) == 2 and beats_chance(scores, counts):
            warnings[-1] += (
                f" Its ranking is of use, though: set positive={names[1 - only]} and threshold=f1."
            )
    elif not is_named.all():
        never = [names[code] for code in np.flatnonzero(~is_named).tolist()]
        warnings.append(f"The model never names {listed(never)} for {bags}.")
    if scores.roc_auc is not None and not beats_chance(scores, counts):
        warnings.append(
            f"The model is no better than chance, as far as {bags} can tell: its ROC AUC is "
            f"{scores.roc_auc:.2f}. Check the labels, label more bags, or try --method auto."
        )
    return warnings


def beats_chance(scores: Scores, counts: Array) -> bool:
    """Whether the ROC AUC is credibly above one half, or a few positive bags rank at the top."""
    if scores.roc_auc is None or scores.average_precision is None:
        return False
    if scores.roc_auc >= _least_credible_auc(counts[counts > 0]):
        return True
    if scores.positive is None or counts[scores.positive] > _FEW_POSITIVES:
        return False
    return scores.average_precision > _luckiest_precision(counts[scores.positive], counts.sum())


def _luckiest_precision(n_positive: int, n_bags: int) -> float:
    """The best average precision of some random rankings."""
    random = np.random.default_rng(0)
    places = [random.choice(n_bags, n_positive, replace=False) for _ in range(_RANKINGS)]
    return float((np.arange(1, n_positive + 1) / (np.sort(places) + 1)).mean(axis=1).max())


def _least_credible_auc(counts: Array) -> float:
    """The ROC AUC that chance seldom reaches, by the Mann-Whitney statistic's variance."""
    others = counts.sum() - counts
    variance = np.mean((counts.sum() + 1) / (12 * counts * others)) / (len(counts) - 1)
    return float(np.clip(0.5 + _SURELY_BETTER * np.sqrt(variance), _WORTHLESS_AUC, _GOOD_AUC))


def summary(
    counts: Mapping[str, int], positive: str | None, held_out: Mapping[str, Any] | None
) -> Iterator[str]:
    """The lines that `fit` ends with. ``held_out`` is from `figures_of`."""
    total = sum(counts.values())
    shown = [f"{name!r} {count:,} ({count / total:.1%})" for name, count in counts.items()]
    if (n_more := len(shown) - _MOST_CLASSES_LISTED) > 0:
        shown[_MOST_CLASSES_LISTED:] = [
            f"and {n_more:,} more; the rarest has {min(counts.values())}"
        ]
    yield f"Trained on {total:,} bags: {', '.join(shown)}."
    if held_out is None:
        yield "No bags were held out. tami-dask evaluate measures how good the model is."
        return
    whose = "the mean over the classes" if positive is None else f"for {positive!r}"
    chance = 1 / len(counts) if positive is None else counts[positive] / total
    yield (
        f"On {held_out['bags']:,} held-out bags, {whose}: precision {held_out['precision']:.1%}, "
        f"recall {held_out['recall']:.1%}, F1 {held_out['f1']:.1%}, average precision "
        f"{held_out['average_precision']:.1%} (chance {chance:.1%})."
    )
