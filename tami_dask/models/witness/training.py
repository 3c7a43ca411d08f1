"""From labelled bags to machines that give each instance its log-odds."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from tami_dask.data.bags import Array, Bags
from tami_dask.data.errors import notify
from tami_dask.engine.blas import one_blas_thread
from tami_dask.engine.corpus import Corpus
from tami_dask.engine.engine import Engine
from tami_dask.kernels.pooling import log_mean_exp
from tami_dask.methods.training_set import TrainingSet
from tami_dask.models.calibration import HeldOutScores
from tami_dask.models.folds import groups_per_class
from tami_dask.models.witness.instance_folds import N_FOLDS, InstanceFolds
from tami_dask.models.witness.space import Space
from tami_dask.models.witness.threshold import held_out_scores, slope_and_offset
from tami_dask.solvers.pooled import Line, PooledProblem
from tami_dask.solvers.problem import Machines
from tami_dask.solvers.scaling import moments_of

_FEWEST_BAGS_FOR_THRESHOLD = N_FOLDS
_CLEARLY_LOWER = 0.98
"""The first class has the witnesses only if its objective is below this share of the last's."""


@dataclass(frozen=True, eq=False)
class Trained:
    machines: Machines
    sign: int
    """-1 if there are two classes, and the first has the witnesses."""
    n_passes: int
    held_out: HeldOutScores | None


@dataclass(frozen=True, eq=False)
class Trainer:
    """The settings are `Witness`'s parameters of the same names."""

    sharpness: float
    C: float
    kernel: str
    gamma: Any
    scaling: str | None
    max_epochs: int
    n_landmarks: int
    training: TrainingSet
    class_weights: Array
    positive: int | None

    def train(self, corpus: Corpus, seed: int, engine: Engine) -> Trained:
        space = Space.learn(corpus, self.scaling, engine)
        if self.kernel == "rbf":
            space = space.with_kernel(corpus, self.gamma, self.n_landmarks, seed, engine)
        nbytes = 16 * len(self.class_weights) * (len(space.columns) + space.width // 4)
        engine.require_memory(nbytes, "The model", "use fewer features")
        corpus = corpus.with_shards(space.blocks_of(corpus, engine))
        as_features = partial(_as_features, space, self.class_weights)
        blocks = engine.persist("features", as_features, corpus.shards)
        moments = engine.add_up("features", moments_of, blocks)
        total_weight = self.class_weights[self.training.targets].sum()
        problem = PooledProblem(
            self.sharpness, moments.means, moments.variances, self.C, total_weight, self.max_epochs
        )
        lines = self._lines([problem.solve(blocks, code, engine) for code in self._suspects()])
        sign = -1 if len(lines) == 1 and lines[0].positive == 0 else 1
        n_passes = max(line.n_passes for line in lines)
        if n_passes >= self.max_epochs:
            notify(f"The SVM had not converged after {self.max_epochs} passes. Raise max_epochs.")

        cuts, held_out = np.tile([self.sharpness, 0.0], (len(lines), 1)), None
        counts = groups_per_class(self.training.targets, self.training.groups)
        if np.sort(counts)[-2] >= _FEWEST_BAGS_FOR_THRESHOLD:
            folds = InstanceFolds.deal(replace(self.training, corpus=corpus), seed, engine)
            targets = self.training.targets[folds.positions]
            stands_for = (self.training.counts / np.bincount(targets))[targets]
            stands_for /= stands_for.mean()
            weights, odds = stands_for * self.class_weights[targets], []
            for line, cut in zip(lines, cuts, strict=True):
                scores = held_out_scores(problem, line, blocks, folds, engine)
                with one_blas_thread():
                    cut[:] = slope_and_offset(
                        scores, folds.offsets, targets == line.positive, weights, self.sharpness
                    )
                odds.append(log_mean_exp(cut[0] * scores + cut[1], folds.offsets)[0])
            held_out = HeldOutScores(sign * np.column_stack(odds), targets, stands_for)
        if counts.min() < _FEWEST_BAGS_FOR_THRESHOLD:
            noun = "bag" if self.training.groups is None else "group"
            notify(
                f"A class has only {counts.min()} {noun}(s), too few to learn where to cut its "
                "scores. They may rank new bags well and yet flag too few."
            )
        weights = cuts[:, :1] * [line.weights for line in lines]
        intercepts = cuts[:, 0] * [line.intercept for line in lines] + cuts[:, 1]
        with one_blas_thread():
            machines = space.absorb(weights, intercepts, corpus.schema.dtype)
        return Trained(machines, sign, n_passes, held_out)

    def _suspects(self) -> list[int]:
        """The classes that may have witnesses."""
        return list(range(len(self.class_weights))) if self.positive is None else [self.positive]

    @staticmethod
    def _lines(lines: list[Line]) -> list[Line]:
        """Two classes need one line."""
        if len(lines) != 2:
            return lines
        return lines[:1] if lines[0].objective < _CLEARLY_LOWER * lines[1].objective else lines[1:]


def _as_features(space: Space, class_weights: Array, bags: Bags) -> Bags:
    targets = bags.columns["target"]
    columns = {"target": targets, "weight": class_weights[targets]}
    return Bags(space.features(bags.instances), bags.offsets, columns)
