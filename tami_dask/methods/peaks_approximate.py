"""Density peaks at linear cost, with every point in the running.

Densities are estimated against a sample of anchors. A point's separation is bounded from above
by the nearest denser anchor. Each round then measures the separation of the points with the
highest bounds on their score, and those points tighten everyone else's bound in turn.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial

import numpy as np

from tami_dask.data.bags import Array, Bags
from tami_dask.data.errors import inform
from tami_dask.engine.corpus import Corpus
from tami_dask.engine.engine import Engine
from tami_dask.engine.sampling import sample_positions
from tami_dask.engine.scratch import Scratch
from tami_dask.engine.shards import Adapted, Shard
from tami_dask.kernels.denser import nearest_denser
from tami_dask.kernels.references import distances_to
from tami_dask.kernels.ties import descending_order
from tami_dask.methods.peak_graph import Peaks, graph_of, graphed_positions
from tami_dask.methods.peak_measures import DENSER, density_with, measured, tiles

N_ANCHORS = 2048
N_PROBES, N_SWEEPS = 16, 3
CANDIDATES_PER_ROUND, MOST_ROUNDS = 128, 8
_SHORTLIST = 4


@dataclass(frozen=True)
class _Report:
    """What a pass learns from one shard."""

    saved: Shard
    """The columns ``density`` and ``bound`` of its points."""
    leaders: Bags
    """Its unmeasured points with the highest bounds on their score."""
    separation: Array
    """The separation of the round's candidates from its points."""


def approximate_peaks(points: Corpus, count: int, mu: float, engine: Engine, seed: int) -> Peaks:
    """The ``count`` of the packed ``points`` that are the highest peaks."""
    positions = sample_positions(len(points), N_ANCHORS, seed, "anchors")
    anchor_bytes = points.nbytes * len(positions) // len(points)
    engine.require_memory(5 * anchor_bytes, "Approximate selection", "set selection=exact")
    anchors = engine.gather("selection: anchors", points, positions)
    squared_diameter = _estimate_squared_diameter(points, anchors, engine)
    squared_cutoff, per_round = mu**2 * squared_diameter, max(CANDIDATES_PER_ROUND, 2 * count)
    estimate = partial(_among_themselves, squared_cutoff)
    anchors = engine.apply("selection: anchors", estimate, engine.scratch.save(anchors))

    # No two points are farther apart than twice the largest distance from any one.
    ceiling = 2 * squared_diameter**0.5
    first_pass = partial(_estimate, engine.scratch, per_round, anchors, squared_cutoff, ceiling)
    reports = engine.map("selection: densities", first_pass, points.shards)
    saved, candidates, _ = _combine(reports, per_round)

    positions, scores, exact = np.empty(0, dtype=np.int64), np.empty(0), np.empty(0)
    for _ in range(MOST_ROUNDS):
        bounded = [
            Adapted(shard, partial(_add_columns, columns))
            for shard, columns in zip(points.shards, saved, strict=True)
        ]
        next_pass = partial(_tighten, engine.scratch, per_round, candidates)
        saved, leaders, separation = _combine(
            engine.map("selection: peaks", next_pass, bounded), per_round
        )
        for densest in np.flatnonzero(np.isinf(separation)):
            reach, _ = _sweep(points, candidates.take(np.array([densest])), engine)
            separation[densest] = np.sqrt(reach[0])
        positions = np.append(positions, candidates.columns["position"])
        exact = np.append(exact, separation)
        scores = np.append(scores, candidates.columns["density"] * separation)
        if len(leaders) == 0 or _score_bounds(leaders).max() <= np.sort(scores)[-count]:
            break
        candidates = leaders
    else:
        inform(f"Approximate selection took the best of the {len(scores):,} peaks it measured.")
    by_position = positions.argsort()
    positions, scores, exact = positions[by_position], scores[by_position], exact[by_position]
    best_first = positions[descending_order(scores)]

    graphed = graphed_positions(best_first, count, len(points), seed)
    known = engine.gather(None, points.with_shards(saved), graphed).columns
    is_bound, separation = ~np.isnan(known["bound"]), known["bound"].copy()
    separation[~is_bound] = exact[positions.searchsorted(graphed[~is_bound])]
    graph = graph_of(known["density"], separation, squared_diameter, is_bound=is_bound)
    return Peaks(best_first[:count], graph)


def _estimate_squared_diameter(points: Corpus, anchors: Bags, engine: Engine) -> float:
    """Hop from a few points to the farthest from each, and again; no hop is shorter."""
    probes = anchors.take(np.arange(0, len(anchors), max(len(anchors) // N_PROBES, 1)))
    for _ in range(N_SWEEPS - 1):
        _, positions = _sweep(points, probes, engine)
        probes = engine.gather("selection: diameter", points, np.unique(positions))
    return float(_sweep(points, probes, engine)[0].max())


def _sweep(points: Corpus, probes: Bags, engine: Engine) -> tuple[Array, Array]:
    task = partial(_farthest_in_shard, probes)
    found = list(engine.map("selection: diameter", task, points.shards))
    squared, positions = (np.array(part) for part in zip(*found, strict=True))
    return squared.max(axis=0), positions[squared.argmax(axis=0), np.arange(len(probes))]


def _farthest_in_shard(probes: Bags, points: Bags) -> tuple[Array, Array]:
    squared = distances_to(probes.instances)(points.instances)
    return squared.max(axis=0), points.columns["position"][squared.argmax(axis=0)]


def _among_themselves(squared_cutoff: float, anchors: Bags) -> Bags:
    total, _ = measured(density_with(squared_cutoff), anchors, anchors)
    return anchors.with_columns(density=total / max(len(anchors) - 1, 1))


def _estimate(
    scratch: Scratch,
    n_leaders: int,
    anchors: Bags,
    squared_cutoff: float,
    ceiling: float,
    points: Bags,
) -> _Report:
    """A density is the mean weight of the anchors.

    An anchor keeps its own: rounded anew, two copies could each find the other denser.
    """
    density, least = np.empty((2, len(points)))
    for span, squared, rows in tiles(points, anchors):
        total, _ = density_with(squared_cutoff).of_tile(squared, rows, anchors.columns)
        density[span] = total / len(anchors)
        positions = rows["position"], anchors.columns["position"]
        _, here, there = np.intersect1d(*positions, assume_unique=True, return_indices=True)
        density[span][here] = anchors.columns["density"][there]
        least[span], _ = DENSER.of_tile(
            squared, {**rows, "density": density[span]}, anchors.columns
        )
    points = points.with_columns(density=density, bound=np.minimum(np.sqrt(least), ceiling))
    return _report(scratch, n_leaders, points, np.empty(0))


def _tighten(scratch: Scratch, n_leaders: int, candidates: Bags, points: Bags) -> _Report:
    to_candidates, separation = map(np.sqrt, measured(DENSER, points, candidates))
    bound = np.minimum(to_candidates, points.columns["bound"])
    bound[np.isin(points.columns["position"], candidates.columns["position"])] = np.nan
    return _report(scratch, n_leaders, points.with_columns(bound=bound), separation)


def _report(scratch: Scratch, n_leaders: int, points: Bags, separation: Array) -> _Report:
    columns = {name: points.columns[name] for name in ("density", "bound")}
    saved = scratch.save(Bags.of_rows(np.empty((len(points), 0)), **columns))
    return _Report(saved, _leaders(points, n_leaders), separation)


def _combine(reports: Iterable[_Report], n_leaders: int) -> tuple[list[Shard], Bags, Array]:
    reports = iter(reports)
    first = next(reports)
    saved, leaders, separation = [first.saved], first.leaders, first.separation
    for report in reports:
        saved.append(report.saved)
        leaders = _leaders(Bags.join([leaders, report.leaders]), n_leaders)
        separation = np.minimum(separation, report.separation)
    return saved, leaders, separation


def _leaders(points: Bags, count: int) -> Bags:
    """Bounds only fall, so the leaders of a shortlist that stay above the rest lead all points."""
    scores = np.nan_to_num(_score_bounds(points), nan=-1.0)
    order, n_listed = np.argsort(-scores, kind="stable"), _SHORTLIST * count
    if 2 * n_listed < len(points):
        leaders, least = _leaders_in_turn(points.take(np.sort(order[:n_listed])), count)
        if least > scores[order[n_listed]]:
            return leaders
    return _leaders_in_turn(points, count)[0]


def _leaders_in_turn(points: Bags, count: int) -> tuple[Bags, float]:
    """The best by their bound, in the order of their positions; and the last one's score.

    Each leader lowers the bounds around it before the next is chosen. Otherwise the copies of
    one point, or one tight cluster, would take up a whole round.
    """
    bound = points.columns["bound"].copy()
    unchosen = ~np.isnan(bound)  # A point that has been measured has the bound NaN.
    density, position = points.columns["density"], points.columns["position"]
    distances_from, chosen, least = distances_to(points.instances), [], np.inf
    for _ in range(min(count, int(unchosen.sum()))):
        best = int(np.where(unchosen, density * bound, -1.0).argmax())
        chosen.append(best)
        unchosen[best], least = False, density[best] * bound[best]
        leader = slice(best, best + 1)
        squared = distances_from(points.instances[leader])
        lowered = nearest_denser(squared, (density[leader], position[leader]), (density, position))
        np.minimum(bound, np.sqrt(lowered[1]), out=bound)
    return points.with_columns(bound=bound).take(np.sort(np.array(chosen, dtype=np.int64))), least


def _score_bounds(points: Bags) -> Array:
    return points.columns["density"] * points.columns["bound"]


def _add_columns(saved: Shard, points: Bags) -> Bags:
    return points.with_columns(**saved.load().columns)
