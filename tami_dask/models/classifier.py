"""A bag embedding followed by a support vector machine."""

import os
from collections.abc import Iterator
from functools import partial
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, clone
from sklearn.utils.validation import check_is_fitted

from tami_dask.bags import BLOCK_BYTES, Array, Bags
from tami_dask.checks import check_choice, check_count, check_positive, check_seed, seed_of
from tami_dask.engine.corpus import Corpus
from tami_dask.engine.engine import Engine, engine_for
from tami_dask.errors import InputError, listed, notify
from tami_dask.ingestion.api import as_corpus
from tami_dask.methods.base import BagEmbedding
from tami_dask.methods.tami import TAMI
from tami_dask.models.targets import TrainingSet, check_class_weight
from tami_dask.solvers.exact import solve_exactly
from tami_dask.solvers.incremental import solve_incrementally
from tami_dask.solvers.problem import Machines, Problem
from tami_dask.solvers.rbf import Nystroem, scale_gamma

MOST_BAGS_FOR_EXACT_SOLVER = 5_000


class BagClassifier(ClassifierMixin, BaseEstimator):
    """Classify bags: ``method`` turns each into a vector, and an SVM labels the vectors.

    Parameters
    ----------
    method : bag embedding or None
        None is ``TAMI()``.
    C : float
        The weight of the hinge loss against the regularisation.
    kernel : {"linear", "rbf"}
    gamma : "scale" or float
        The RBF kernel's width, as in scikit-learn.
    solver : {"auto", "exact", "incremental"}
        "auto" is exact for up to 5,000 bags whose vectors take up to 32 MiB.
    class_weight : None, "balanced" or dict
        What the bags of each class count for.
    max_epochs : int
        The incremental solver's cap on passes over the vectors.
    n_landmarks : int
        The number of Nyström features that the incremental solver uses for "rbf".
    random_state : int or None
        Seeds everything, the method too unless it has a seed of its own. None is 0.

    Attributes
    ----------
    classes_ : array of shape (n_classes,)
    method_ : the fitted method
    solver_ : {"exact", "incremental"}
        The solver that ran.
    n_epochs_ : int or None
        The epochs that the incremental solver took.

    Examples
    --------
    >>> bags = [[[0, 1], [1, 2]], [[0, 2]], [[5, 0], [6, 1]], [[7, 0]]]
    >>> model = BagClassifier(TAMI(n_representatives=1)).fit(bags, ["cat", "cat", "dog", "dog"])
    >>> model.predict([[[6, 0], [8, 0]]]).tolist()
    ['dog']
    """

    def __init__(
        self,
        method: BagEmbedding | None = None,
        *,
        C: float = 1.0,
        kernel: str = "linear",
        gamma: str | float = "scale",
        solver: str = "auto",
        class_weight: Any = None,
        max_epochs: int = 100,
        n_landmarks: int = 1000,
        random_state: Any = None,
    ) -> None:
        self.method = method
        self.C = C
        self.kernel = kernel
        self.gamma = gamma
        self.solver = solver
        self.class_weight = class_weight
        self.max_epochs = max_epochs
        self.n_landmarks = n_landmarks
        self.random_state = random_state

    def fit(self, bags: Any, y: Any = None) -> Self:
        """Train on a corpus, or a list of 2-D arrays or of lists of strings.

        Without ``y``, a corpus's labels are used.
        """
        self.check_parameters()
        corpus = as_corpus(bags)
        with engine_for(corpus) as engine:
            self.learn(corpus, engine, y)
        if self.classes_.dtype.kind == "U" and (np.sort(self.classes_) != self.classes_).any():
            notify(
                f"The classes {listed(self.classes_.tolist())} are text, ordered as numbers. "
                "scikit-learn's roc_auc orders text by code point and would misread the scores: "
                "convert the labels to numbers for it."
            )
        return self

    def decision_function(self, bags: Any) -> Array:
        """With two classes, a score per bag, above 0 for the last; otherwise one per class."""
        scores = np.concatenate(list(self._score_blocks(bags)))
        return scores[:, 0] if len(self.classes_) == 2 else scores

    def predict(self, bags: Any) -> Array:
        """The class of each bag."""
        codes = np.concatenate([decide(scores)[0] for scores in self._score_blocks(bags)])
        predictions: Array = self.classes_[codes]
        return predictions

    def save(self, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Write the model as a folder of arrays and JSON, which `load_model` reads."""
        from tami_dask.models.saving import save_model

        save_model(self, path, overwrite=overwrite)

    def set_params(self, **params: Any) -> Self:
        """As in scikit-learn. ``method__mu`` and the like also reach the default method."""
        if self.method is None and any(key.startswith("method__") for key in params):
            self.method = TAMI()
        return super().set_params(**params)

    @property
    def n_features_in_(self) -> int:
        return self.method_.n_features_in_

    def check_parameters(self) -> None:
        if self.method is not None:
            if not isinstance(self.method, BagEmbedding):
                raise InputError(f"method must be an embedding like TAMI(), not {self.method!r}.")
            self.method.check_parameters()
        check_positive("C", self.C)
        check_choice("kernel", self.kernel, ["linear", "rbf"])
        if self.gamma != "scale":
            check_positive("gamma, unless it is 'scale',", self.gamma)
        check_choice("solver", self.solver, ["auto", "exact", "incremental"])
        check_class_weight(self.class_weight)
        check_count("max_epochs", self.max_epochs)
        check_count("n_landmarks", self.n_landmarks)
        check_seed(self.random_state)

    def learn(self, corpus: Corpus, engine: Engine, y: Any = None) -> Self:
        """`fit`, on a given engine."""
        seed = seed_of(self.random_state)
        training = TrainingSet.of(corpus, y, engine)
        problem = Problem(training.class_weights(self.class_weight), float(self.C), seed)

        method = TAMI() if self.method is None else clone(self.method)
        method.learn(training.corpus, engine, seed)
        blocks = method.blocks_of(training.corpus, engine.block_bytes)
        saved = engine.persist("vectors", partial(method.block_of_vectors, "target"), blocks)
        vectors = Corpus(saved, method.vector_schema(corpus))

        self.machines_, self.solver_, self.n_epochs_ = self._solve(vectors, problem, engine)
        self.method_, self.classes_, self.class_counts_ = method, training.classes, training.counts
        return self

    def score_blocks(
        self, corpus: Corpus, engine: Engine, name: str = "The data"
    ) -> Iterator[tuple[Array, Array]]:
        """The ids and the ``(n_bags, n_machines)`` scores of each block of bags, in order."""
        check_is_fitted(self, "machines_")
        corpus = self.method_.conformed(corpus, name)
        engine.require_memory(2 * self.machines_.nbytes, "The model", "use fewer features")
        score_bytes = 16 * len(self.machines_.intercepts)
        blocks = self.method_.blocks_of(corpus, engine.block_bytes, score_bytes)
        return engine.map("predictions", partial(_score, self.method_, self.machines_), blocks)

    def _score_blocks(self, bags: Any) -> Iterator[Array]:
        check_is_fitted(self, "machines_")
        corpus = self.method_.corpus_of(bags)
        with engine_for(corpus) as engine:
            yield from (scores for _, scores in self.score_blocks(corpus, engine))

    def _solve(
        self, vectors: Corpus, problem: Problem, engine: Engine
    ) -> tuple[Machines, str, int | None]:
        gamma = None
        if self.kernel == "rbf":
            gamma = scale_gamma(vectors, engine) if self.gamma == "scale" else float(self.gamma)
        # Not the workers' memory: the model must not depend on the cluster.
        is_small = len(vectors) <= MOST_BAGS_FOR_EXACT_SOLVER and vectors.nbytes <= BLOCK_BYTES
        if self.solver == "exact" or (self.solver == "auto" and is_small):
            return solve_exactly(vectors, problem, gamma, engine), "exact", None
        kernel = None
        if gamma is not None:
            kernel = Nystroem.learn(vectors, gamma, self.n_landmarks, problem.seed, engine)
        machines, n_epochs = solve_incrementally(vectors, problem, kernel, self.max_epochs, engine)
        return machines, "incremental", n_epochs


def decide(scores: Array) -> tuple[Array, Array]:
    """Each bag's class code, and the one score that is reported with it."""
    if scores.shape[1] == 1:
        return (scores[:, 0] > 0).astype(np.intp), scores[:, 0]
    return scores.argmax(axis=1), scores.max(axis=1)


def _score(method: BagEmbedding, machines: Machines, bags: Bags) -> tuple[Array, Array]:
    return bags.columns["ids"], machines.scores(method.vectors_of(bags))
