"""A weighted sum of a few models' scores."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from sklearn.base import clone

from tami_dask.data.bags import Bags, Matrix
from tami_dask.engine.engine import Engine
from tami_dask.methods.base import FittedEmbedding
from tami_dask.methods.training_set import TrainingSet
from tami_dask.models.base import BagModel, Trainable
from tami_dask.models.validation import Validation
from tami_dask.solvers.problem import LinearModel


class MemberScores(FittedEmbedding):
    """A bag's vector is the scores of each member in turn."""

    members_: list[BagModel]

    def transform_block(self, bags: Bags) -> Matrix:
        return np.hstack([member.scores_of(bags) for member in self.members_])

    def state(self, *, keep_text: bool = True) -> dict[str, Any]:  # noqa: ARG002
        """The members are saved as models of their own."""
        return {"idf_": None, "scales_": None}

    @property
    def bytes_per_vector(self) -> int:
        return 8 * self.n_outputs + max(m.method_.bytes_per_vector for m in self.members_)

    def could_be_float32(self) -> bool:
        return all(member.method_.could_be_float32() for member in self.members_)


class Blend(Trainable):
    """What `Auto` makes of several models that are about equally good.

    Attributes
    ----------
    members_ : list of fitted models
    """

    name = "blend"
    method_: MemberScores

    def __init__(
        self,
        models: Sequence[BagModel] = (),
        factors: Sequence[float] = (),
        *,
        positive: Any = None,
        threshold: str | None = "auto",
        probability: bool = False,
        random_state: Any = None,
    ) -> None:
        self.models = models
        self.factors = factors
        self.positive = positive
        self.threshold = threshold
        self.probability = probability
        self.random_state = random_state

    @property
    def members_(self) -> list[BagModel]:
        return self.method_.members_

    def parameters(self) -> tuple[dict[str, Any], dict[str, Any]]:
        return {"factors": self.factors}, super().parameters()[1]

    def new_method(self) -> MemberScores:
        return MemberScores()

    def fit_uncut(
        self,
        training: TrainingSet,
        engine: Engine,
        validation: Validation | None,  # noqa: ARG002
    ) -> None:
        method = self.new_method()
        method.members_ = [
            clone(model).set_params(threshold=None).train(training, engine) for model in self.models
        ]
        method.schema_ = training.corpus.schema.without_texts()
        n_scores = len(training.classes) if len(training.classes) > 2 else 1
        self.method_ = method
        self.classifier_ = LinearModel(np.kron(self.factors, np.eye(n_scores)), np.zeros(n_scores))
        self.solver_ = self.n_epochs_ = None
