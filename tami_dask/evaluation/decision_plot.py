"""TAMI's decision graph: each prototype's density against its separation."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from tami_dask.data.bags import Array
from tami_dask.evaluation.figures import BLUE, GREY, INK, RED, Format, drawable, render
from tami_dask.evaluation.pages import printable, shortened

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_MOST_NAMED = 25
_LONGEST_NAME = 41


@dataclass(frozen=True)
class DecisionGraph:
    rows: Array
    """As in `TAMI.decision_graph_`."""
    representative_ids: Sequence[str | None]
    """None where the model has not kept them."""
    n_bags: int
    is_approximate: bool


def decision_plot(graph: DecisionGraph, file_format: Format) -> bytes:
    return render(partial(_draw, graph, file_format), file_format, crop=True)


def _draw(graph: DecisionGraph, file_format: Format, figure: "Figure") -> None:
    figure.set_size_inches(7, 5.2)
    axes = figure.add_subplot()
    _draw_prototypes(axes, graph)
    _draw_threshold(axes, graph)
    _name_representatives(axes, graph, file_format)
    estimated = "estimated " if graph.is_approximate else ""
    axes.set_xlabel(f"{estimated}density (mean over the other prototypes)".capitalize())
    axes.set_ylabel(
        "Separation: distance to the nearest denser prototype\n"
        f"(share of the {estimated}largest distance)"
    )
    axes.grid()
    axes.set_title(_coverage(graph), loc="left", fontsize=9, color=GREY, pad=10)
    axes.annotate(
        "TAMI's decision graph",
        (0, 1),
        (0, 38),
        xycoords="axes fraction",
        textcoords="offset points",
        fontsize=13,
        fontweight="bold",
    )
    axes.legend(loc="upper left", bbox_to_anchor=(0, -0.12), ncols=2, scatteryoffsets=[0.5])


def _coverage(graph: DecisionGraph) -> str:
    selection = "Exact selection."
    if graph.is_approximate:
        selection = "Approximate selection: densities are estimated against a sample."
    if len(graph.rows) == graph.n_bags:
        return f"{selection}\nA prototype per bag, {graph.n_bags:,} in all."
    return (
        f"{selection}\n{len(graph.rows):,} of {graph.n_bags:,} prototypes: "
        "the highest peaks, and a random sample of the rest."
    )


def _draw_prototypes(axes: "Axes", graph: DecisionGraph) -> None:
    chosen, others = np.split(graph.rows, [len(graph.representative_ids)])
    measured, bounded = others[others[:, 2] == 0], others[others[:, 2] == 1]

    def scatter(rows: Array, label: str, **look: Any) -> None:
        if len(rows):
            axes.scatter(rows[:, 0], rows[:, 1], label=label, **look)

    scatter(chosen, "Representative", s=48, color=RED, edgecolors="white", zorder=4)
    label = "Other prototype" + (", separation measured" if len(bounded) else "")
    scatter(measured, label, s=14, color=BLUE, alpha=0.6, linewidths=0, zorder=3)
    label = "Upper bound: the separation is at most this"
    scatter(bounded, label, s=14, color=GREY, alpha=0.4, linewidths=0, marker="v")
    axes.set_ylim(0, 1.08 * (float(graph.rows[:, 1].max()) or 1))


def _draw_threshold(axes: "Axes", graph: DecisionGraph) -> None:
    density, separation, _ = graph.rows[len(graph.representative_ids) - 1].tolist()
    if (score := density * separation) > 0:
        left, right = axes.get_xlim()
        densities = np.geomspace(max(left, score / axes.get_ylim()[1]), right, 200)
        label = "Density \N{MULTIPLICATION SIGN} separation of the last representative"
        axes.plot(densities, score / densities, "--", color=RED, lw=0.8, label=label)
        axes.set_xlim(left, right)


def _name_representatives(axes: "Axes", graph: DecisionGraph, file_format: Format) -> None:
    """In a column beside the plot, from the top down, where no name can hide another."""
    count = len(graph.representative_ids)
    named = graph.rows[: min(count, _MOST_NAMED)]
    top_down = np.argsort(-named[:, 1], kind="stable")
    heights = _spread_out(named[top_down, 1] / axes.get_ylim()[1], gap=1 / (_MOST_NAMED + 1))
    for index, height in zip(top_down.tolist(), heights.tolist(), strict=True):
        label = f"#{index + 1}"
        if (bag := graph.representative_ids[index]) is not None:
            label += f": bag {drawable(printable(shortened(bag, _LONGEST_NAME)), file_format)}"
        axes.annotate(
            label,
            tuple(named[index, :2].tolist()),
            (1.05, height),
            textcoords="axes fraction",
            va="center",
            color=INK,
            arrowprops={"arrowstyle": "-", "color": GREY, "lw": 0.5, "relpos": (0, 0.5)},
        )
    if count > len(named):
        rest = f"and {count - len(named):,} more"
        axes.text(1.05, -0.04, rest, transform=axes.transAxes, color=GREY)


def _spread_out(descending: Array, gap: float) -> Array:
    """Heights from ``gap`` to 1 that lie ``gap`` apart, and near those given."""
    steps = gap * np.arange(len(descending))
    pushed_down = np.minimum.accumulate(descending + steps) - steps
    return np.maximum(pushed_down, steps[::-1] + gap)
