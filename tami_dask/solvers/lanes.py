"""One epoch of SGD. It is serial, so many bags are divided into lanes that run side by side.

Every lane starts from the same weights, and the epoch ends on their mean.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np
from sklearn import config_context

from tami_dask.data.bags import Array, Bags
from tami_dask.engine.engine import Engine
from tami_dask.engine.shards import Joined, Shard
from tami_dask.solvers.problem import Problem

FEWEST_BAGS_PER_LANE, MOST_LANES = 100_000, 256
"""Their number depends on the data alone, so that the model does not depend on the workers."""

Weights = Mapping[int, Array]
"""For each machine's positive class."""


def count_lanes(blocks: Sequence[Shard]) -> int:
    return min(max(Joined(blocks).n_bags // FEWEST_BAGS_PER_LANE, 1), MOST_LANES, len(blocks))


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
        mean = reduce(np.add, engine.run(None, self._share_of_lane, lanes))
        return dict(zip(self.weights, mean, strict=True))

    def _share_of_lane(self, lane: Sequence[Shard]) -> Array:
        weights = np.array(list(self.weights.values()))
        for number, block in enumerate(lane):
            self._learn(weights, block.load(), self.seed + number)
        return weights * (Joined(lane).n_bags / self.n_bags)

    def _learn(self, weights: Array, features: Bags, seed: int) -> None:
        from sklearn.linear_model import SGDClassifier

        # In float32 the weights' decay per bag, 1 - step / (C n), would round to 1.
        rows, targets = features.instances.astype(np.float64), features.columns["target"]
        for positive, row in zip(self.weights, weights, strict=True):
            machine = SGDClassifier(
                # The squared hinge, but linear for gross errors, so that no step can diverge.
                "hinge" if self.problem.loss == "hinge" else "modified_huber",
                penalty=self.problem.penalty,
                alpha=1 / (self.problem.C * self.n_bags),
                learning_rate="constant",
                eta0=self.steps[positive],
                fit_intercept=False,
                random_state=seed,
            )
            machine.coef_, machine.intercept_ = row[None], np.zeros(1)
            with config_context(assume_finite=True):
                bag_weights = self.problem.class_weights[targets]
                machine.partial_fit(rows, targets == positive, [False, True], bag_weights)
            row[:] = machine.coef_[0]
