"""Scores to probabilities: a softmax, fitted on bags that the model was not trained on."""

from dataclasses import dataclass

import numpy as np

from tami_dask.data.bags import Array
from tami_dask.engine.executors import one_blas_thread
from tami_dask.models.metrics import Scores, decide


@dataclass(frozen=True, eq=False)
class HeldOutScores:
    """Scores of bags that the model was not trained on, with their class codes."""

    scores: Array
    """``(n_bags, n_scores)``."""
    targets: Array
    weights: Array
    """Each bag's sample weight, about 1 on average."""

    def metrics(self, positive: int | None) -> Scores:
        """The accuracy, F1 and the rest, for the class with the code ``positive`` or for all."""
        predictions = decide(self.scores)[0]
        return Scores.of(self.targets, predictions, self.scores, positive, weights=self.weights)


@dataclass(frozen=True, eq=False)
class Calibration:
    """Probabilities are ``softmax(slope * scores + offsets)``, with an offset per class."""

    slope: float
    offsets: list[float]

    @classmethod
    def fit(cls, held_out: HeldOutScores, *, with_offsets: bool = True) -> "Calibration":
        """Minimise the log loss. Without offsets, the predicted class stays the most probable."""
        from scipy.optimize import minimize
        from scipy.special import log_softmax

        margins, weights = _by_class(held_out.scores), held_out.weights[:, None]
        # Where a class is rare, all scores may crowd far from 0, and the descent would crawl.
        centre = margins.mean(axis=0) * with_offsets
        margins = margins - centre
        unit = float(np.sqrt(margins.var(axis=1).mean())) or 1.0
        margins, n_classes = margins / unit, margins.shape[1]
        wanted = _softened(held_out.targets, n_classes)
        weights = weights / weights.sum()

        def loss_at(point: Array) -> tuple[float, Array]:
            logs = log_softmax(point[0] * margins + point[1:], axis=1)
            errors = weights * (np.exp(logs) - wanted)
            gradient = np.append((errors * margins).sum(), errors.sum(axis=0))
            return -(weights * wanted * logs).sum(), gradient

        bounds = [(0, None), *[(None, None) if with_offsets else (0, 0)] * n_classes]
        start = np.zeros(n_classes + 1)
        with one_blas_thread():
            found = minimize(loss_at, start, jac=True, method="L-BFGS-B", bounds=bounds, tol=1e-10)
        slope = float(found.x[0] / unit)
        return cls(slope, (found.x[1:] - slope * centre).tolist())

    def log_probabilities(self, scores: Array) -> Array:
        from scipy.special import log_softmax

        return log_softmax(self.slope * _by_class(scores) + self.offsets, axis=1)

    def probabilities(self, scores: Array) -> Array:
        """``(n_bags, n_classes)`` probabilities from ``(n_bags, n_scores)`` scores."""
        return np.exp(self.log_probabilities(scores))


def _by_class(scores: Array) -> Array:
    """A column per class. The single score of two classes gets a column of zeros before it."""
    return scores if scores.shape[1] > 1 else np.hstack([np.zeros_like(scores), scores])


def _softened(targets: Array, n_classes: int) -> Array:
    """Platt's ``(n_bags, n_classes)`` targets, short of 1, so that few bags give no certainty."""
    doubts = 1 / (np.bincount(targets)[targets] + 2)
    wanted = np.repeat(doubts[:, None] / (n_classes - 1), n_classes, axis=1)
    wanted[np.arange(len(targets)), targets] = 1 - doubts
    return wanted
