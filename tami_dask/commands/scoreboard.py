"""An evaluation as tables on the terminal."""

from collections import Counter
from collections.abc import Iterator, Sequence
from statistics import fmean

from rich.cells import cell_len

from tami_dask.evaluation.pages import printable
from tami_dask.evaluation.results import Evaluation, Result
from tami_dask.models.metrics import METRICS

_MOST_CLASSES_SHOWN = 12
_USUAL = list(METRICS)
_UNDER_SKEW = [
    "f1",
    "precision",
    "recall",
    "average_precision",
    "roc_auc",
    "balanced_accuracy",
    "accuracy",
]


def scoreboard(evaluation: Evaluation) -> Iterator[str]:
    protocol, results = evaluation.protocol, evaluation.results
    spread = protocol.spread_over and f", ± the standard deviation over {protocol.spread_over}"
    yield f"{protocol}. Scores in %{spread or ''}.\n"
    leading = {result.ranked_by for result in results}
    metrics = _USUAL if leading == {"accuracy"} else _UNDER_SKEW
    metrics = sorted(metrics, key=lambda metric: metric not in leading)
    header = [
        "Data set",
        "Method",
        "Positive",
        *map(METRICS.__getitem__, metrics),
        "Majority",
        "Seconds",
    ]
    rows = [_row(result, metrics, with_spread=bool(spread)) for result in results]
    yield from _aligned([header, *rows], n_names=3)
    if protocol.folds:
        for name, count in {r.dataset: r.groups for r in results if r.groups}.items():
            yield f"The folds of {printable(name)} keep each of its {count:,} groups whole."
    yield from _choices(results)
    n_datasets = len({result.dataset for result in results})
    if evaluation.comparison or (n_datasets > 1 and len({r.method for r in results}) == 1):
        yield ""
        yield from _means(evaluation)
    elif n_datasets == 1 and len(results[0].classes) <= _MOST_CLASSES_SHOWN:
        for result in results:
            yield f"\n{result.method}: bags by true class (rows) and predicted class (columns)"
            by_class = zip(result.classes, result.confusion, strict=True)
            counts = [[name, *(f"{count:,}" for count in row)] for name, row in by_class]
            yield from _aligned([["", *result.classes], *counts], n_names=1)


def _row(result: Result, metrics: Sequence[str], *, with_spread: bool) -> list[str]:
    def cell(metric: str) -> str:
        mean, spread = getattr(result, metric), getattr(result, f"{metric}_std")
        if mean is None:
            return "-"
        if with_spread and metric == result.ranked_by:
            return f"{100 * mean:.1f} ± {100 * spread:4.1f}"
        return f"{100 * mean:.1f}"

    positive = "-" if result.positive is None else result.positive
    beside = f"{100 * result.majority_rate:.1f}", f"{result.seconds:.3f}"
    return [result.dataset, result.method, positive, *map(cell, metrics), *beside]


def _choices(results: Sequence[Result]) -> Iterator[str]:
    for method in dict.fromkeys(result.method for result in results):
        folds = [fold for result in results if result.method == method for fold in result.folds]
        if counts := Counter(name for fold in folds for name in fold.chosen or []):
            rows = [[name, f"{count:,}"] for name, count in counts.most_common()]
            yield ""
            yield from _aligned([[f"{method} chose", f"In folds, of {len(folds):,}"], *rows], 1)


def _means(evaluation: Evaluation) -> Iterator[str]:
    results, comparison = evaluation.results, evaluation.comparison
    heading = f"Mean {evaluation.headline_name}"

    def mean(method: str) -> str:
        return f"{100 * fmean(r.headline for r in results if r.method == method):.1f}"

    if comparison is None:
        yield f"{heading} over the {len(results)} data sets: {mean(results[0].method)}"
        return
    rows = [[name, mean(name), f"{rank:.2f}"] for name, rank in comparison.mean_ranks.items()]
    yield from _aligned([["Method", heading, "Mean rank"], *rows], n_names=1)
    yield (
        f"\nFriedman test over {comparison.datasets} data sets: statistic "
        f"{comparison.friedman_statistic:.2f}, p = {comparison.friedman_p_value:.2g}.\n"
        f"Nemenyi's critical difference of mean ranks at the level {comparison.alpha:g}: "
        f"{comparison.critical_difference:.2f}."
    )


def _aligned(rows: list[list[str]], n_names: int) -> Iterator[str]:
    """The first ``n_names`` columns to the left, and the others to the right."""
    rows = [list(map(printable, row)) for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        gaps = [" " * (width - cell_len(cell)) for cell, width in zip(row, widths, strict=True)]
        yield "  ".join(
            cell + gap if place < n_names else gap + cell
            for place, (cell, gap) in enumerate(zip(row, gaps, strict=True))
        )
