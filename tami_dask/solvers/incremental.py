"""The incremental solver: epochs of SGD over blocks of mixed vectors.

It minimises what liblinear does: the penalty on the weights, the intercept among them, plus C
times the loss.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial, reduce

import numpy as np

from tami_dask.data.bags import Array, Bags
from tami_dask.data.errors import notify
from tami_dask.engine.corpus import Corpus
from tami_dask.engine.engine import Engine
from tami_dask.engine.sampling import generator
from tami_dask.engine.shards import JoinedShard, Shard
from tami_dask.kernels.rows import times
from tami_dask.solvers.mixed import MixedVectors, descend_on_block
from tami_dask.solvers.problem import LinearModel, Problem
from tami_dask.solvers.rbf import Nystroem

_LEAST_GAIN = 1e-3
"""An epoch that lowers the objective by a smaller share has stalled, and halves the step."""
_MOST_STALLS = 8


@dataclass
class _Descent:
    """The course of one class against the rest."""

    step: float
    momentum: float
    weights: Array
    """Where the next epoch starts."""
    last_weights: Array | float = 0.0
    last_objective: float = np.inf
    best_weights: Array | None = None
    best_objective: float = np.inf
    stalls: int = 0

    def record(self, weights: Array, objective: float) -> None:
        # Momentum can overshoot, and the way back is no stall.
        to_beat = self.last_objective if self.momentum else self.best_objective
        if objective > to_beat * (1 - _LEAST_GAIN):
            self.step /= 2
            self.stalls += 1
        if objective < self.best_objective:
            self.best_weights, self.best_objective = weights, objective
        self.weights = weights
        if self.momentum and objective < to_beat:
            self.weights = weights + self.momentum * (weights - self.last_weights)
        self.last_weights, self.last_objective = weights, objective


def solve_incrementally(
    vectors: Corpus, problem: Problem, kernel: Nystroem | None, max_epochs: int, engine: Engine
) -> tuple[LinearModel, int]:
    """The model, and the most epochs that any class took."""
    mixed = MixedVectors.of(vectors, problem, kernel, engine)
    # The mean of n lanes takes a rare feature only 1/n of the way. Momentum makes up most of that.
    momentum = 1 - count_lanes(mixed.blocks) ** -0.75
    weights, n_epochs, converged = [], 0, True
    for group in mixed.class_groups:
        descents = {
            positive: _Descent(mixed.first_step, momentum, np.zeros(mixed.schema.n_features))
            for positive in group
        }
        n_epochs = max(n_epochs, _descend(mixed.blocks, problem, descents, max_epochs, engine))
        best = [descent.best_weights for descent in descents.values()]
        weights.append(np.array(best, dtype=vectors.schema.dtype))
        converged &= not _unfinished(descents)
    if not converged:
        notify(f"The SVM had not converged after {max_epochs} epochs. Raise max_epochs.")
    return mixed.model_with(np.concatenate(weights)), n_epochs


def _descend(
    blocks: Sequence[Shard],
    problem: Problem,
    descents: dict[int, _Descent],
    max_epochs: int,
    engine: Engine,
) -> int:
    """Update ``descents`` until they stall. Returns the epochs that it took."""
    n_bags = sum(block.n_bags for block in blocks)
    random, number = generator(problem.seed, "epochs"), 0
    checkpoint = engine.checkpoints.of("svm", (blocks, problem, descents, max_epochs))
    quiet = engine.without_checkpoints().muted()
    for saved in checkpoint.load():
        number, random.bit_generator.state, reached = saved
        descents.update(reached)
    with engine.progress.stage("svm", max_epochs, "epochs") as advance:
        advance(number)
        while number < max_epochs and (unfinished := _unfinished(descents)):
            number += 1
            steps = {positive: descents[positive].step for positive in unfinished}
            starts = {positive: descents[positive].weights for positive in unfinished}
            epoch = Epoch(problem, n_bags, int(random.integers(2**31)), starts, steps)
            weights = epoch.run(blocks, quiet)
            losses = quiet.add_up("losses", partial(_losses, problem, weights), blocks)
            for (positive, row), loss in zip(weights.items(), losses, strict=True):
                penalty = np.square(row).sum() / 2 if problem.penalty == "l2" else abs(row).sum()
                descents[positive].record(row, penalty + problem.C * loss)
            checkpoint.save((number, random.bit_generator.state, descents))
            advance(1)
    return number


def _unfinished(descents: dict[int, _Descent]) -> list[int]:
    return [positive for positive, descent in descents.items() if descent.stalls < _MOST_STALLS]


def _losses(problem: Problem, weights: Weights, features: Bags) -> Array:
    rows, targets = features.instances, features.columns["target"]
    losses = []
    for positive, row in weights.items():
        margins = np.where(targets == positive, 1.0, -1.0) * times(rows, row.astype(rows.dtype))
        hinge = np.maximum(1 - margins, 0) ** (1 if problem.loss == "hinge" else 2)
        losses.append((problem.class_weights[targets] * hinge).sum())
    return np.array(losses)


# One epoch of SGD. It is serial, so many bags are divided into lanes that run side by side.
# Every lane starts from the same weights, and the epoch ends on their mean.

FEWEST_BAGS_PER_LANE, MOST_LANES = 100_000, 256
"""Their number depends on the data alone, so that the model does not depend on the workers."""

Weights = Mapping[int, Array]
"""By the class that is set against the rest."""


def count_lanes(blocks: Sequence[Shard]) -> int:
    return min(max(JoinedShard(blocks).n_bags // FEWEST_BAGS_PER_LANE, 1), MOST_LANES, len(blocks))


@dataclass(frozen=True, eq=False)
class Epoch:
    problem: Problem
    n_bags: int
    seed: int
    weights: Weights
    steps: Mapping[int, float]

    def run(self, blocks: Sequence[Shard], engine: Engine) -> Weights:
        order = np.random.default_rng(self.seed).permutation(len(blocks))
        lanes = [[blocks[n] for n in lane] for lane in np.array_split(order, count_lanes(blocks))]
        mean = reduce(np.add, engine.run("epoch", self._share_of_lane, lanes))
        return dict(zip(self.weights, mean, strict=True))

    def _share_of_lane(self, lane: Sequence[Shard]) -> Array:
        weights = np.array(list(self.weights.values()))
        for number, block in enumerate(lane):
            descend_on_block(
                self.problem, self.n_bags, block.load(), weights, self.steps, self.seed + number
            )
        return weights * (JoinedShard(lane).n_bags / self.n_bags)
