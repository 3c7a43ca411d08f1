"""What `Auto` and `Search` share: a contest, and then the winner trained on all bags."""

from abc import abstractmethod
from dataclasses import replace
from typing import Self

import numpy as np
from sklearn.base import clone

from tami_dask.data.checks import check_count, check_positive
from tami_dask.data.errors import NoRoomError, notify
from tami_dask.engine.engine import Engine
from tami_dask.methods.simple_mi import SimpleMI
from tami_dask.methods.sizes import Sizes
from tami_dask.methods.training_set import TrainingSet
from tami_dask.models.base import BagModel
from tami_dask.models.blend import Blend, largest_vector
from tami_dask.models.calibration import HeldOutScores
from tami_dask.models.classifier import BagClassifier
from tami_dask.models.cuts import Aim
from tami_dask.models.selection.results import Result, rows_of
from tami_dask.models.selection.rounds import Contest
from tami_dask.models.trainable import Trainable
from tami_dask.store.digests import json_digest


class Selection(BagModel):
    budget: float | None
    n_folds: int
    model_: BagModel

    @abstractmethod
    def candidates(self, n_features: int) -> dict[str, Trainable]:
        """Unfitted models by the names that are shown, the most promising first."""

    def finalists(self, ranked: list[Result]) -> list[Result]:
        return ranked[:1]

    def combined(self, models: list[Trainable], results: list[Result]) -> Trainable:  # noqa: ARG002
        return models[0]

    @property
    def quotes_texts(self) -> bool:
        return any(model.quotes_texts for model in self.candidates(1).values())

    def check_parameters(self) -> None:
        super().check_parameters()
        if self.budget is not None:
            check_positive("budget, unless it is None,", self.budget)
        check_count("n_folds", self.n_folds, least=2)

    def planned_vector(self, sizes: Sizes) -> tuple[int, int]:
        return largest_vector(list(self.candidates(sizes.schema.n_features).values()), sizes)

    def check_data(self, training: TrainingSet, engine: Engine) -> None:
        super().check_data(training, engine)
        next(iter(self.candidates(training.corpus.schema.n_features).values())).check_data(
            training, engine
        )

    def train(self, training: TrainingSet, engine: Engine, *, assess: bool = False) -> Self:
        seed = self.seed()
        candidates = {
            name: clone(model).set_params(random_state=seed)
            for name, model in self.candidates(training.corpus.schema.n_features).items()
        }
        baseline = BagClassifier(SimpleMI(), class_weight=self.class_weight, random_state=seed)
        aim = Aim.of(self.threshold, self.positive, training)
        contest = Contest(
            candidates, baseline, self.class_weight, aim, self.n_folds, self.budget, seed
        )
        rounds = contest.run(training, engine)
        ranked = _ranked(rounds, candidates)
        while True:
            chosen = self.finalists(ranked)
            try:
                model = self._trained(candidates, chosen, training, engine, aim, assess=assess)
                break
            except NoRoomError as refusal:  # All bags need more than a fold of a sample did.
                if len(ranked) == 1:
                    raise
                notify(f"Left out {chosen[-1].name}: {refusal}")
                ranked.remove(chosen[-1])
        model.search_ = rows_of(rounds, chosen)
        self.model_ = model
        for name in [name for name in vars(model) if name.endswith("_")]:
            setattr(self, name, getattr(model, name))
        return self

    def _trained(
        self,
        candidates: dict[str, Trainable],
        chosen: list[Result],
        training: TrainingSet,
        engine: Engine,
        aim: Aim | None,
        *,
        assess: bool,
    ) -> Trainable:
        model = self.combined([candidates[result.name] for result in chosen], chosen)
        model.set_params(
            threshold=self.threshold, probability=self.probability, random_state=self.seed()
        )
        # Under a budget, a run that resumes may choose otherwise than the one that it follows.
        choice = json_digest([[result.name, result.slope] for result in chosen])
        checkpoints = engine.checkpoints.branch(choice[:12])
        # Scores from a smaller sample have another scale, and would misplace the cut.
        is_whole = chosen[0].n_bags == len(training.targets)
        known = _held_out(model, chosen) if is_whole else None
        engine = replace(engine, checkpoints=checkpoints)
        return model.train(training, engine, assess=assess, held_out=known, aim=aim)


def _held_out(model: Trainable, chosen: list[Result]) -> HeldOutScores | None:
    """The final model's scores, from those that the chosen ones got in the contest."""
    known = [result.held_out for result in chosen if result.held_out]
    factors = model.factors if isinstance(model, Blend) else [1.0]
    scores = np.sum([f * each.scores for f, each in zip(factors, known, strict=True)], axis=0)
    return replace(known[0], scores=scores)


def _ranked(rounds: list[list[Result]], candidates: dict[str, Trainable]) -> list[Result]:
    """The candidates that finished the last round. If none did, the first one's error."""
    refusals = {r.name: r.refusal for results in rounds for r in results if r.refusal}
    ranked = [r for r in rounds[-1] if r.name in candidates and not r.refusal]
    if not ranked:
        raise next(refusals[name] for name in candidates if name in refusals)
    for name, refusal in refusals.items():
        notify(f"Left out {name}: {refusal}")
    return ranked
