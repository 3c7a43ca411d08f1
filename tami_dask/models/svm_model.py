"""Models in which a method makes vectors, and SVMs are trained on them."""

from abc import abstractmethod
from collections.abc import Iterator
from copy import copy
from dataclasses import fields, replace
from functools import partial
from typing import Any

import numpy as np

from tami_dask.data.bags import Array, Bags
from tami_dask.data.checks import check_choice
from tami_dask.data.errors import held_messages
from tami_dask.engine.corpus import Corpus
from tami_dask.engine.engine import Engine
from tami_dask.methods.base import BagEmbedding
from tami_dask.methods.fitted import with_idf
from tami_dask.methods.scales import point_out_scales
from tami_dask.methods.sizes import Sizes
from tami_dask.methods.training_set import TrainingSet
from tami_dask.models.calibration import HeldOutScores
from tami_dask.models.held_out import Validation
from tami_dask.models.trainable import Trainable
from tami_dask.models.vectors import training_vectors
from tami_dask.solvers.problem import Scorer
from tami_dask.solvers.svm import MOST_BAGS_FOR_EXACT_SOLVER, SVM

SVM_FIELDS = tuple(field.name for field in fields(SVM))


class SVMModel(Trainable):
    scale_instances: bool
    svm_: SVM
    """The settings that ran."""

    @abstractmethod
    def new_method(self) -> BagEmbedding:
        """The unfitted embedding."""

    @abstractmethod
    def solve(
        self, method: Any, vectors: Corpus, class_weights: Array, seed: int, engine: Engine
    ) -> tuple[Scorer, str, int | None]:
        """The machines for the vectors of a fitted ``method``, their solver, and its epochs."""

    def solve_again(
        self, svm: SVM, vectors: Corpus, class_weights: Array, engine: Engine
    ) -> Scorer:
        """Machines like ``machines_``, for a part of the vectors."""
        return svm.solve(vectors, class_weights, self.seed(), engine).machines

    def may_reuse_vectors(self, n_bags: int) -> bool:
        """Whether a fold can do with the vectors that were learned from all bags."""
        method = self.new_method()
        knows_most = method.keeps_many_bags and n_bags <= MOST_BAGS_FOR_EXACT_SOLVER
        return not (method.needs_labels or knows_most)

    @property
    def svm(self) -> SVM:
        """The SVM's settings, with those that were left to the method filled in."""
        return self._svm_as_given().with_defaults(self.new_method().svm_defaults)

    @property
    def quotes_texts(self) -> bool:
        return self.new_method().quotes_texts

    def check_parameters(self) -> None:
        self.new_method().check_parameters()
        self._svm_as_given().check()
        check_choice("scale_instances", self.scale_instances, [False, True])
        super().check_parameters()

    def planned_vector(self, sizes: Sizes) -> tuple[int, int]:
        return self.new_method().planned_vector(sizes)

    def prepare(self, corpus: Corpus, engine: Engine) -> Corpus:
        # Each fold has its own scales, and so nothing to share.
        return corpus if self.scale_instances else self.new_method().prepare(corpus, engine)

    def check_data(self, training: TrainingSet, engine: Engine) -> None:
        super().check_data(training, engine)
        if not self.scale_instances:
            point_out_scales(training.corpus, engine, "scale_instances=true")

    def train_machines(
        self, training: TrainingSet, engine: Engine, validation: Validation | None
    ) -> HeldOutScores | None:
        seed, class_weights = self.seed(), training.class_weights(self.class_weight)
        method = self.new_method().learn(training.corpus, engine, seed, scale=self.scale_instances)
        vectors = training_vectors(method, training, engine)
        self.svm_ = self._svm_for(training, method.n_outputs)
        solution = self.solve(method, vectors, class_weights, seed, engine)
        self.machines_, self.solver_, self.n_epochs_ = solution
        self.method_ = method
        if validation is None or not self.may_reuse_vectors(len(training.targets)):
            return None
        score = partial(self._held_out_scores, vectors, validation, engine.without_checkpoints())
        return validation.weighed(engine.checkpoints.reserve().once(score))

    def _held_out_scores(self, vectors: Corpus, validation: Validation, engine: Engine) -> Array:
        """Only the SVM is fitted again: the vectors hold no trace of the labels."""
        weights = validation.training.class_weights(self.class_weight)
        svm = replace(self.svm_, solver=str(self.solver_))  # Even if a fold is just small enough.
        scores: list[Array] = []
        with engine.progress.stage("validation", len(validation.folds), "folds") as advance:
            for others, fold in validation.splits():
                with held_messages(), engine.muted().in_own_folder(type(engine.scratch)) as own:
                    machines = self.solve_again(svm, vectors.at(others), weights, own)
                    if self.method_.idf_ is None:
                        scores += own.map(None, partial(_scores, machines), vectors.at(fold).shards)
                    else:
                        scores += self._as_new_texts(machines, validation, others, fold, own)
                advance(1)
        return np.concatenate(scores)

    def _as_new_texts(
        self, machines: Scorer, validation: Validation, others: Array, fold: Array, engine: Engine
    ) -> Iterator[Array]:
        """The fold's scores under an IDF without it: a word weighs more in a bag that is new."""
        corpus, model = validation.training.corpus, copy(self)
        model.machines_, model.method_ = machines, copy(self.method_)
        model.method_.idf_ = with_idf(corpus.at(others), engine)[1]
        return (scores for _, scores in model.score_blocks(corpus.at(fold), engine))

    def _svm_for(self, training: TrainingSet, width: int) -> SVM:
        """Where others surround a rare class, the hinge is least with all weights at 0.

        Its ranking is then noise. The squared hinge never gives a class up like that.
        """
        defaults = self.new_method().svm_defaults
        if training.is_rare.any() and self.class_weight is None and width < len(training.targets):
            defaults = {**defaults, "loss": "squared_hinge"}
        return self._svm_as_given().with_defaults(defaults)

    def _svm_as_given(self) -> SVM:
        return SVM(**{name: getattr(self, name) for name in SVM_FIELDS})


def _scores(machines: Scorer, vectors: Bags) -> Array:
    return machines.scores(vectors.instances)
