"""An evaluation as one HTML page, which needs no other file and no script."""

from collections.abc import Sequence

from tami_dask.data.bags import Array
from tami_dask.evaluation.confusions import Confusion
from tami_dask.evaluation.grid import Grid
from tami_dask.evaluation.pages import template
from tami_dask.evaluation.report_plots import (
    Pen,
    critical_difference_plot,
    precision_recall_plot,
    roc_plot,
)
from tami_dask.evaluation.results import Evaluation, Result
from tami_dask.evaluation.significance import indistinct_groups, ranks_of
from tami_dask.models.metrics import METRICS

_MOST_CONFUSION_CELLS = 100_000  # Each takes some 20 bytes.

Settings = tuple[tuple[str, str], ...]


def html_report(evaluation: Evaluation) -> str:
    grid, comparison = Grid.of(evaluation.results), evaluation.comparison
    pens = {method: Pen.number(index) for index, method in enumerate(grid.methods)}
    n_cells = sum(len(result.classes) ** 2 for result in evaluation.results)
    means = grid.headlines.mean(axis=0)
    return template("report.html").render(
        protocol=evaluation.protocol,
        metrics=METRICS,
        headline_name=evaluation.headline_name,
        grid=grid,
        is_best=[_is_best(row) for row in grid.headlines],
        means=list(zip(means, _is_best(means), strict=True)),
        comparison=comparison,
        groups=comparison and indistinct_groups(comparison),
        rank_plot=comparison and critical_difference_plot(comparison),
        pens=pens,
        roc_plots=[_roc_plot_of(row, pens) for row in grid.rows],
        precision_recall_plots=[_precision_recall_plot_of(row, pens) for row in grid.rows],
        confusions=[list(map(Confusion, row)) for row in grid.rows],
        has_room_for_all_cells=n_cells <= _MOST_CONFUSION_CELLS,
        settings=_datasets_by_settings(evaluation.results),
    )


def _is_best(figures: Array) -> list[bool]:
    ranks = ranks_of(figures)
    return (ranks == ranks.min()).tolist()


def _roc_plot_of(results: Sequence[Result], pens: dict[str, Pen]) -> bytes | None:
    curves = [(pens[result.method], result.roc) for result in results if result.roc is not None]
    return roc_plot(curves) if curves else None


def _precision_recall_plot_of(results: Sequence[Result], pens: dict[str, Pen]) -> bytes | None:
    curves = [(pens[r.method], r.precision_recall) for r in results if r.precision_recall]
    return precision_recall_plot(curves, results[0].chance_precision) if curves else None


def _datasets_by_settings(results: Sequence[Result]) -> dict[str, dict[Settings, list[str]]]:
    """For each method, the settings that it ran with, and on which data sets."""
    found: dict[str, dict[Settings, list[str]]] = {}
    for result in results:
        settings = tuple((name, str(value)) for name, value in result.settings.items())
        found.setdefault(result.method, {}).setdefault(settings, []).append(result.dataset)
    return found
