"""Where to cut a line's scores: learned from instances that it was not trained on.

On its training bags a line separates far better than on new ones, and witnesses score far higher.
"""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from tami_dask.data.bags import Array, Bags
from tami_dask.engine.engine import Engine
from tami_dask.engine.executors import Result
from tami_dask.engine.scratch import Scratch
from tami_dask.engine.shards import Shard
from tami_dask.kernels.pooling import log_mean_exp
from tami_dask.models.witness.instance_folds import N_FOLDS, InstanceFolds
from tami_dask.solvers.pooled import Line, PooledProblem


def held_out_scores(
    problem: PooledProblem,
    whole: Line,
    blocks: Sequence[Shard],
    folds: InstanceFolds,
    engine: Engine,
) -> Array:
    """Each instance of the sample, scored by a line that was trained without its fold."""

    def on_blocks(task: Callable[[Bags, Bags], Result]) -> list[Result]:
        pairs = list(zip(blocks, folds.blocks, strict=True))
        return list(engine.run(None, partial(_load_both, task), pairs))

    scores = np.zeros(folds.offsets[-1])
    for fold in range(N_FOLDS):
        saved = on_blocks(partial(_save_rest, fold, whole, problem.sharpness, engine.scratch))
        rest = [block for block in saved if block is not None]
        line = problem.solve(rest, whole.positive, engine)
        scores += np.concatenate(on_blocks(partial(_score_fold, fold, line)))
        for block in rest:
            engine.scratch.discard(block)
    return scores


def slope_and_offset(
    scores: Array, offsets: Array, is_positive: Array, weights: Array, sharpness: float
) -> tuple[float, float]:
    """Those that make ``log_mean_exp(slope * scores + offset)`` the log-odds of each bag."""
    from scipy.optimize import minimize
    from scipy.special import expit

    def loss_at(point: Array) -> tuple[float, Array]:
        stretch, offset = point
        stretched = sharpness * np.exp(stretch) * scores
        pooled, shares = log_mean_exp(stretched, offsets)
        odds = pooled + offset
        errors = weights * (expit(odds) - is_positive)
        by_stretch = errors @ np.add.reduceat(shares * stretched, offsets[:-1])
        loss = weights @ (np.logaddexp(0, odds) - odds * is_positive)
        # A weak pull towards the slope of training, for bags that are few or easy.
        return loss + stretch**2 / 2, np.array([by_stretch + stretch, errors.sum()])

    bounds = [(-5, 5), (None, None)]
    found = minimize(loss_at, np.zeros(2), jac=True, method="L-BFGS-B", bounds=bounds)
    return float(sharpness * np.exp(found.x[0])), float(found.x[1])


def _load_both(task: Callable[[Bags, Bags], Result], pair: tuple[Shard, Shard]) -> Result:
    return task(pair[0].load(), pair[1].load())


def _save_rest(
    fold: int, whole: Line, sharpness: float, scratch: Scratch, bags: Bags, folds: Bags
) -> Shard | None:
    """A positive bag may lose its witness, so it counts only for the evidence that it keeps."""
    is_kept = folds.instances[:, 0] != fold
    if not is_kept.any():
        return None
    shares = log_mean_exp(sharpness * whole.scores(bags.instances), bags.offsets)[1]
    evidence = np.add.reduceat(shares * is_kept, bags.offsets[:-1])
    factors = np.where(bags.columns["target"] == whole.positive, evidence, 1)
    return scratch.save(bags.with_columns(weight=bags.columns["weight"] * factors).where(is_kept))


def _score_fold(fold: int, line: Line, bags: Bags, folds: Bags) -> Array:
    """The sample's instances: 0 for those of other folds."""
    scores = np.where(folds.instances[:, 0] == fold, line.scores(bags.instances), 0)
    return scores[np.repeat(folds.columns["sampled"], bags.sizes)]
