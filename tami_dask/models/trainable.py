"""Models that train their own machines, then learn a cut and probabilities on held-out bags."""

from abc import abstractmethod
from dataclasses import replace
from functools import partial
from typing import ClassVar, Self

import numpy as np

from tami_dask.data.bags import Array
from tami_dask.data.classes import spell_all
from tami_dask.data.errors import InputError, notify
from tami_dask.engine.engine import Engine
from tami_dask.methods.fitted import FittedEmbedding
from tami_dask.methods.training_set import TrainingSet
from tami_dask.models.base import BagModel
from tami_dask.models.calibration import Calibration, HeldOutScores
from tami_dask.models.cuts import Aim
from tami_dask.models.folds import groups_per_class
from tami_dask.models.held_out import Validation
from tami_dask.models.quality import beats_chance, doubts_about, figures_of
from tami_dask.solvers.svm import MOST_BAGS_FOR_EXACT_SOLVER

_ENOUGH_FOR_FIGURES, _ENOUGH_FOR_A_TRIAL = 400, 1_500


class Trainable(BagModel):
    holds_bags_out: ClassVar[bool] = False
    """Whether `train_machines` gives held-out scores unasked."""

    @abstractmethod
    def new_method(self) -> FittedEmbedding:
        """``method_``, before it has any state."""

    @abstractmethod
    def train_machines(
        self, training: TrainingSet, engine: Engine, validation: Validation | None
    ) -> HeldOutScores | None:
        """Set ``method_``, ``machines_``, ``solver_`` and ``n_epochs_``.

        Returns held-out scores if they take less than fitting again for each fold.
        """

    def train(
        self,
        training: TrainingSet,
        engine: Engine,
        *,
        assess: bool = False,
        held_out: HeldOutScores | None = None,
        aim: Aim | None = None,
    ) -> Self:
        """A search gives its winner the ``held_out`` scores and the ``aim`` that it won by."""
        aim = aim or Aim.of(self.threshold, self.positive, training)
        self.class_order_, self.class_counts_ = training.classes, training.counts
        self.positive_code_ = aim.positive if aim else training.positive_code(self.positive)
        is_needed, validation = aim is not None or self.probability, None
        if held_out is None and is_needed:
            validation = self._validation(training, aim)
        elif held_out is None and assess and not self.holds_bags_out:
            validation = self._validation_for_figures(training, engine)
        held_out = self.train_machines(training, engine, validation) or held_out
        if held_out is None and validation is not None:
            refit = partial(self._refit, validation, engine, must=is_needed)
            held_out = engine.checkpoints.reserve().once(refit)

        self.cut_ = self.calibration_ = self.held_out_ = self.doubts_ = self.search_ = None
        if held_out is not None:
            self._learn_from(held_out, aim, training)
        return self

    def _validation(self, training: TrainingSet, aim: Aim | None) -> Validation | None:
        try:
            return Validation.of(training, self.seed(), brief=True)
        except InputError as refusal:
            if self.probability or (aim is not None and self.threshold != "auto"):
                raise
            if aim is not None:
                notify(f"The SVM's own cut stays, and may miss the rare class. {refusal}")
            return None

    def _validation_for_figures(self, training: TrainingSet, engine: Engine) -> Validation | None:
        """Large data is spared a second fit if a few of its bags show that the model learns."""
        if len(training.targets) > MOST_BAGS_FOR_EXACT_SOLVER:
            few = training.first(_ENOUGH_FOR_A_TRIAL)
            trial = self._validation(few, None)
            found = trial and self._refit(trial.shortened(1), engine.muted(), must=False)
            if found and beats_chance(found.judged(self.positive_code_), _independent(found, few)):
                return None
        validation = self._validation(training, None)
        return validation and validation.shortened(_ENOUGH_FOR_FIGURES)

    def _refit(self, validation: Validation, engine: Engine, *, must: bool) -> HeldOutScores | None:
        with engine.progress.stage("validation"):
            (attempt,) = validation.attempts([self], engine, share=False)
        if attempt.refusal is not None and must:
            raise attempt.refusal
        return None if attempt.refusal else validation.weighed(attempt.scores)

    def _learn_from(self, held_out: HeldOutScores, aim: Aim | None, training: TrainingSet) -> None:
        if aim is not None:
            self.cut_ = aim.cut(held_out)
            self.machines_ = self.machines_.lowered(self.cut_)
            held_out = replace(held_out, scores=held_out.scores - self.cut_)
        if self.probability:
            self.calibration_ = Calibration.fit(held_out)
        scores, n_bags = held_out.judged(self.positive_code_), len(held_out.targets)
        self.held_out_ = figures_of(scores, n_bags)
        names, independent = spell_all(training.classes).tolist(), _independent(held_out, training)
        self.doubts_ = doubts_about(scores, names, independent, f"the {n_bags:,} held-out bags")


def _independent(held_out: HeldOutScores, training: TrainingSet) -> Array:
    """The held-out bags of each class, but no more than it has groups."""
    counts = np.bincount(held_out.targets, minlength=len(training.classes))
    return np.minimum(counts, groups_per_class(training.targets, training.groups))
