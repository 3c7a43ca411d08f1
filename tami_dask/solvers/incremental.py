"""The incremental solver: epochs of SGD over blocks of mixed vectors.

It minimises what liblinear does: the penalty on the weights, the intercept among them, plus C
times the loss.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy import sparse

from tami_dask.data.bags import Array, Bags, Matrix, as_csr
from tami_dask.data.errors import notify
from tami_dask.engine.blas import one_blas_thread
from tami_dask.engine.corpus import Corpus
from tami_dask.engine.engine import Engine
from tami_dask.engine.sampling import generator
from tami_dask.engine.shards import Shard
from tami_dask.engine.sorting import mix
from tami_dask.kernels.products import times
from tami_dask.solvers.lanes import Epoch, Weights, count_lanes
from tami_dask.solvers.problem import Machines, Problem
from tami_dask.solvers.rbf import Nystroem

_LEAST_GAIN = 1e-3
"""An epoch that lowers the objective by a smaller share has stalled, and halves the step."""
_MOST_STALLS = 8


@dataclass
class _Descent:
    """One machine's course."""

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
) -> tuple[Machines, int]:
    """The machines, and the most epochs that any of them took."""
    width = vectors.schema.n_features if kernel is None else kernel.whitening.shape[1]
    group_size = max(engine.block_bytes // (8 * (width + 1)), 1)
    # A step holds its input, a copy and their pickles; the last epoch's may linger too.
    state_bytes = 8 * (width + 1) * min(group_size, len(problem.positives))
    engine.require_memory(
        10 * state_bytes, f"An SVM on {width:,} columns", "make the vectors shorter"
    )
    block_bytes = engine.block_bytes
    if kernel is not None:
        growth = len(vectors) * width * vectors.schema.itemsize / vectors.nbytes
        block_bytes = max(int(block_bytes / max(growth, 1)), 1)
    # Corpora arrive sorted by label, and then no order of whole blocks will do.
    blocks = mix(engine, vectors, problem.seed, block_bytes, partial(_as_features, kernel))

    weights = np.empty((len(problem.positives), width + 1), dtype=vectors.schema.dtype)
    step = _first_step(blocks, problem, engine)
    # The mean of n lanes takes a rare feature only 1/n of the way. Momentum makes up most of that.
    momentum = 1 - count_lanes(blocks) ** -0.75
    n_epochs, converged = 0, True
    for first in range(0, len(weights), group_size):
        group = problem.positives[first:][:group_size]
        descents = {positive: _Descent(step, momentum, np.zeros(width + 1)) for positive in group}
        n_epochs = max(n_epochs, _descend(blocks, problem, descents, max_epochs, engine))
        weights[first:][:group_size] = [descent.best_weights for descent in descents.values()]
        converged &= not _unfinished(descents)
    if not converged:
        notify(f"The SVM had not converged after {max_epochs} epochs. Raise max_epochs.")

    linear = Machines(np.ascontiguousarray(weights[:, :-1]), weights[:, -1].astype(np.float64))
    with one_blas_thread():
        return (linear if kernel is None else kernel.absorb(linear)), n_epochs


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
    checkpoint, engine = engine.checkpoints.reserve(), engine.without_checkpoints()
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
            weights = epoch.run(blocks, engine)
            losses = engine.add_up(None, partial(_losses, problem, weights), blocks)
            for (positive, row), loss in zip(weights.items(), losses, strict=True):
                penalty = np.square(row).sum() / 2 if problem.penalty == "l2" else abs(row).sum()
                descents[positive].record(row, penalty + problem.C * loss)
            checkpoint.save((number, random.bit_generator.state, descents))
            advance(1)
    return number


def _unfinished(descents: dict[int, _Descent]) -> list[int]:
    return [positive for positive, descent in descents.items() if descent.stalls < _MOST_STALLS]


def _as_features(kernel: Nystroem | None, vectors: Bags) -> Bags:
    """Add the intercept as a column of ones: SGD would damp its own on sparse rows."""
    rows: Matrix = vectors.instances if kernel is None else kernel.features(vectors.instances)
    ones = np.ones((len(vectors), 1), dtype=rows.dtype)
    if isinstance(rows, np.ndarray):
        rows = np.hstack([rows, ones])
    else:
        rows = as_csr(sparse.hstack([rows, sparse.csr_array(ones)], format="csr"))
    return Bags.of_rows(rows, target=vectors.columns["target"])


def _first_step(blocks: Sequence[Shard], problem: Problem, engine: Engine) -> float:
    """A step that moves a typical bag's score by about 1, unless C allows less."""
    total_weight, total_push = engine.add_up("mixing", partial(_pushes, problem), blocks)
    return float(min(total_weight / total_push, problem.C / 2))


def _pushes(problem: Problem, features: Bags) -> Array:
    bag_weights = problem.class_weights[features.columns["target"]]
    squared_norms = (features.instances**2).sum(axis=1)
    return np.array([bag_weights.sum(), (bag_weights**2 * squared_norms).sum()])


def _losses(problem: Problem, weights: Weights, features: Bags) -> Array:
    rows, targets = features.instances, features.columns["target"]
    losses = []
    for positive, row in weights.items():
        margins = np.where(targets == positive, 1.0, -1.0) * times(rows, row.astype(rows.dtype))
        hinge = np.maximum(1 - margins, 0) ** (1 if problem.loss == "hinge" else 2)
        losses.append((problem.class_weights[targets] * hinge).sum())
    return np.array(losses)
