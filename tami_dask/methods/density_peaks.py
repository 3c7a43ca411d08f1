"""Density peaks (Rodriguez and Laio, 2014): points that are dense, and far from any denser one.

`density_peaks` is the entry. It selects exactly, in quadratic time, or approximately, in linear
time. A point's separation is its distance to the nearest denser point, and its score is its density
times its separation.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial, reduce

import numpy as np

from tami_dask.data.bags import Array, Bags, Matrix
from tami_dask.data.errors import inform
from tami_dask.engine.corpus import Corpus
from tami_dask.engine.engine import Engine
from tami_dask.engine.sampling import sample_positions
from tami_dask.engine.scratch import Scratch
from tami_dask.engine.shards import MappedShard, Shard, split
from tami_dask.kernels.density import gaussian, nearest_denser
from tami_dask.kernels.distances import descending_order
from tami_dask.kernels.references import distance_tiles, distances_to

MOST_POINTS_FOR_EXACT_SELECTION = 10_000
N_SAMPLED = 2000
N_RUNNERS_UP = 100


@dataclass(frozen=True)
class Peaks:
    """The highest peaks, best first."""

    points: Matrix
    positions: Array
    graph: Array
    """The decision graph, whose first rows are these peaks'."""
    selection: str


def density_peaks(
    points: Corpus, count: int, mu: float, selection: str, engine: Engine, seed: int
) -> Peaks:
    """The ``count`` points with the largest density times distance to the nearest denser point.

    ``points`` are bags of one instance, and ``mu`` is the density's cutoff as a share of their
    diameter. ``selection`` is "exact", "approximate" or "auto".
    """
    if selection == "auto":
        selection = "exact" if len(points) <= MOST_POINTS_FOR_EXACT_SELECTION else "approximate"
    points = packed(points, engine)
    find = exact_peaks if selection == "exact" else approximate_peaks
    positions, graph = find(points, count, mu, engine, seed)
    found = engine.muted().gather("selection: peaks", points, positions)
    return Peaks(found.instances, positions, graph, selection)


def graphed_positions(best_first: Array, count: int, n_points: int, seed: int) -> Array:
    """The positions of the decision graph's points: the highest peaks, and then a sample.

    A sample alone would miss most runners-up, and the ``count`` chosen peaks would seem to stand
    out more than they do.
    """
    highest = best_first[: count + N_RUNNERS_UP]
    sample = sample_positions(n_points, N_SAMPLED, seed, "decision graph")
    return np.concatenate([highest, np.setdiff1d(sample, highest, assume_unique=True)])


def graph_of(
    mean_density: Array, separation: Array, squared_diameter: float, *, is_bound: Array | bool
) -> Array:
    """``(n_points, 3)``: the density, the separation, and whether that is only a bound.

    Separations become shares of the diameter, which fit float32 whatever the data's scale.
    """
    share = separation / (np.sqrt(squared_diameter) or 1.0)
    return np.column_stack(np.broadcast_arrays(mean_density, share, is_bound)).astype(np.float32)


# What both selections compute between two sets of points: sums and extremes of distances.
# A point is a bag of one instance. Its ``position`` column keeps it from counting itself.

_MOST_POINTS_PER_BLOCK = 8192

Columns = Mapping[str, Array]


@dataclass(frozen=True)
class Measure:
    """A value per point that is reduced from its squared distances to other points."""

    of_tile: Callable[[Array, Columns, Columns], tuple[Array, Array]]
    """Takes a tile of squared distances and both sides' columns. Returns both sides' values."""
    join: np.ufunc
    """Combines the values of two tiles."""
    start: float
    by_product: bool = True
    """Whether distances may come from a matrix product, which is faster but rounds more."""


def packed(points: Corpus, engine: Engine) -> Corpus:
    """Points with their positions, in blocks that do not depend on the data's shards.

    They are read many times, and one shard's prototypes are too few to be worth opening.
    """
    per_block = len(points) * (engine.block_bytes // 4) // points.nbytes
    views = points.with_positions().runs(min(max(per_block, 1), _MOST_POINTS_PER_BLOCK))
    return points.with_shards(engine.rewrite("selection: packing", views))


def tiles(
    points: Bags, others: Bags, *, by_product: bool = True
) -> Iterator[tuple[slice, Array, Columns]]:
    """For each run of ``points``: its slice, its squared distances to ``others``, its columns."""
    for span, squared in distance_tiles(points.instances, others.instances, by_product=by_product):
        yield span, squared, {name: values[span] for name, values in points.columns.items()}


def measured(measure: Measure, points: Bags, others: Bags) -> tuple[Array, Array]:
    """The measure of each of ``points`` among ``others``, and the reverse."""
    of_points, of_others = np.empty(len(points)), np.full(len(others), measure.start)
    for span, squared, rows in tiles(points, others, by_product=measure.by_product):
        of_points[span], of_columns = measure.of_tile(squared, rows, others.columns)
        measure.join(of_others, of_columns, out=of_others)
    return of_points, of_others


def density_with(squared_cutoff: float) -> Measure:
    """The sum of ``exp(-(distance / cutoff)**2)`` over the others, but not the point itself."""
    return Measure(partial(_weight_sums, float(squared_cutoff)), np.add, 0.0)


def _weight_sums(
    squared_cutoff: float, squared: Array, rows: Columns, columns: Columns
) -> tuple[Array, Array]:
    _, *selves = np.intersect1d(rows["position"], columns["position"], True, return_indices=True)
    squared[tuple(selves)] = np.inf
    weights = np.empty_like(squared)
    gaussian(squared.ravel(), squared_cutoff, weights.ravel())
    return weights.sum(axis=1), weights.sum(axis=0)


def _largest(squared: Array, *_: Columns) -> tuple[Array, Array]:
    return squared.max(axis=1), squared.max(axis=0)


def _least_to_denser(squared: Array, rows: Columns, columns: Columns) -> tuple[Array, Array]:
    return nearest_denser(squared, *((s["density"], s["position"]) for s in (rows, columns)))


FARTHEST = Measure(_largest, np.maximum, 0.0)
"""The largest squared distance."""
DENSER = Measure(_least_to_denser, np.minimum, np.inf)
"""The squared distance to the nearest point of a higher ``density``; infinite if there is none."""


# Exact selection, in tiles: quadratic time, but no n-by-n matrix.
# A task measures its points against themselves and all later points, and reports for both sides.

_FEWEST_POINTS_PER_TASK, _MOST_TASKS = 1024, 128
"""Each task leaves a checkpoint as long as the corpus. A block is at least one task."""
_LEAST_SMOOTH_MU = 0.5
"""A weight magnifies its distance's rounding error by up to ``1 / mu**2``."""


def exact_peaks(
    points: Corpus, count: int, mu: float, engine: Engine, seed: int
) -> tuple[Array, Array]:
    """The positions of the highest peaks among packed ``points``, and the decision graph."""
    per_task = max(len(points) // _MOST_TASKS, _FEWEST_POINTS_PER_TASK)

    def measure_all(stage: str, measure: Measure, corpus: Corpus) -> Array:
        task = partial(_measure_onwards, measure, corpus)
        return reduce(measure.join, engine.map(stage, task, split(corpus.shards, per_task)))

    squared_reach = measure_all("selection: diameter", FARTHEST, points)
    weights = replace(density_with(mu**2 * squared_reach.max()), by_product=mu >= _LEAST_SMOOTH_MU)
    density = measure_all("selection: densities", weights, points)

    by_density = descending_order(density)
    # Ranks stand in for the densities, since they have settled the ties.
    ranked = points.with_column("density", -by_density.argsort())
    separation = np.sqrt(measure_all("selection: peaks", DENSER, ranked))
    separation[by_density[0]] = np.sqrt(squared_reach[by_density[0]])

    best_first = descending_order(density * separation)
    graphed = graphed_positions(best_first, count, len(points), seed)
    mean_density = density[graphed] / max(len(points) - 1, 1)
    graph = graph_of(mean_density, separation[graphed], squared_reach.max(), is_bound=False)
    return best_first[:count], graph


def _measure_onwards(measure: Measure, corpus: Corpus, points: Bags) -> Array:
    """The measure between ``points`` and themselves or later ones, for the whole corpus."""
    found, own = np.full(len(corpus), measure.start), points.columns["position"]
    found[own] = measured(measure, points, points)[0]
    for later in _points_from(own[-1] + 1, corpus):
        found[later.columns["position"]], of_own = measured(measure, later, points)
        found[own] = measure.join(found[own], of_own)
    return found


def _points_from(first: int, corpus: Corpus) -> Iterator[Bags]:
    for shard in corpus.shards:
        if first < shard.n_bags:
            yield shard.load().between(max(first, 0), shard.n_bags)
        first -= shard.n_bags


# Approximate selection: linear time, and every point still competes.
# Densities are estimated against a sample of anchors. A point's separation is bounded from above
# by the nearest denser anchor. Each round then measures the separation of the points with the
# highest bounds on their score, and those points tighten everyone else's bound in turn.

N_ANCHORS = 2048
N_PROBES, N_SWEEPS = 16, 3
CANDIDATES_PER_ROUND, MOST_ROUNDS = 128, 8
_SHORTLIST = 4


@dataclass(frozen=True)
class _BlockResult:
    """What a pass of approximate selection learns from one block."""

    saved: Shard
    """The columns ``density`` and ``bound`` of its points."""
    leaders: Bags
    """Its points with the highest bounds on their score, of those not yet measured."""
    separation: Array
    """The separation of the round's candidates from its points."""


def approximate_peaks(
    points: Corpus, count: int, mu: float, engine: Engine, seed: int
) -> tuple[Array, Array]:
    """The positions of the highest peaks among packed ``points``, and the decision graph."""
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
            MappedShard(shard, partial(_add_columns, columns))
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
    known = engine.muted().gather("selection: graph", points.with_shards(saved), graphed).columns
    is_bound, separation = ~np.isnan(known["bound"]), known["bound"].copy()
    separation[~is_bound] = exact[positions.searchsorted(graphed[~is_bound])]
    graph = graph_of(known["density"], separation, squared_diameter, is_bound=is_bound)
    return best_first[:count], graph


def _estimate_squared_diameter(points: Corpus, anchors: Bags, engine: Engine) -> float:
    """A lower bound, from hopping from a few points to the farthest from each, repeatedly."""
    probes = anchors.take(np.arange(0, len(anchors), max(len(anchors) // N_PROBES, 1)))
    for _ in range(N_SWEEPS - 1):
        _, positions = _sweep(points, probes, engine)
        probes = engine.gather("selection: diameter", points, np.unique(positions))
    return float(_sweep(points, probes, engine)[0].max())


def _sweep(points: Corpus, probes: Bags, engine: Engine) -> tuple[Array, Array]:
    """For each probe, the squared distance to the farthest point, and that point's position."""
    task = partial(_farthest_in_shard, probes)
    found = list(engine.map("selection: diameter", task, points.shards))
    squared, positions = (np.array(part) for part in zip(*found, strict=True))
    return squared.max(axis=0), positions[squared.argmax(axis=0), np.arange(len(probes))]


def _farthest_in_shard(probes: Bags, points: Bags) -> tuple[Array, Array]:
    squared = distances_to(probes.instances)(points.instances)
    return squared.max(axis=0), points.columns["position"][squared.argmax(axis=0)]


def _among_themselves(squared_cutoff: float, anchors: Bags) -> Bags:
    """The anchors with the column ``density``, measured among the anchors alone."""
    total, _ = measured(density_with(squared_cutoff), anchors, anchors)
    return anchors.with_columns(density=total / max(len(anchors) - 1, 1))


def _estimate(
    scratch: Scratch,
    n_leaders: int,
    anchors: Bags,
    squared_cutoff: float,
    ceiling: float,
    points: Bags,
) -> _BlockResult:
    """The first pass: each point's mean weight of the anchors, and a bound on its separation.

    An anchor keeps the density that it has. Rounded anew, two copies could each find the other
    denser.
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


def _tighten(scratch: Scratch, n_leaders: int, candidates: Bags, points: Bags) -> _BlockResult:
    """A later pass: measure the candidates' separation, and lower the points' bounds by them."""
    to_candidates, separation = map(np.sqrt, measured(DENSER, points, candidates))
    bound = np.minimum(to_candidates, points.columns["bound"])
    bound[np.isin(points.columns["position"], candidates.columns["position"])] = np.nan
    return _report(scratch, n_leaders, points.with_columns(bound=bound), separation)


def _report(scratch: Scratch, n_leaders: int, points: Bags, separation: Array) -> _BlockResult:
    columns = {name: points.columns[name] for name in ("density", "bound")}
    saved = scratch.save(Bags.of_rows(np.empty((len(points), 0)), **columns))
    return _BlockResult(saved, _leaders(points, n_leaders), separation)


def _combine(reports: Iterable[_BlockResult], n_leaders: int) -> tuple[list[Shard], Bags, Array]:
    """All blocks' saved columns, the leaders among all points, and the candidates' separation."""
    reports = iter(reports)
    first = next(reports)
    saved, leaders, separation = [first.saved], first.leaders, first.separation
    for report in reports:
        saved.append(report.saved)
        leaders = _leaders(Bags.join([leaders, report.leaders]), n_leaders)
        separation = np.minimum(separation, report.separation)
    return saved, leaders, separation


def _leaders(points: Bags, count: int) -> Bags:
    """`_leaders_in_turn`, but on a shortlist where that gives the same points.

    Bounds only fall, so the leaders of a shortlist that stay above the rest lead all points.
    """
    scores = np.nan_to_num(_score_bounds(points), nan=-1.0)
    order, n_listed = np.argsort(-scores, kind="stable"), _SHORTLIST * count
    if 2 * n_listed < len(points):
        leaders, least = _leaders_in_turn(points.take(np.sort(order[:n_listed])), count)
        if least > scores[order[n_listed]]:
            return leaders
    return _leaders_in_turn(points, count)[0]


def _leaders_in_turn(points: Bags, count: int) -> tuple[Bags, float]:
    """The ``count`` points with the highest bounds on their score, and the lowest of those.

    Each leader lowers the bounds around it before the next is chosen. Otherwise the copies of one
    point, or one tight cluster, would take up a whole round.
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
