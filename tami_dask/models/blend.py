"""A weighted sum of a few models' scores."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from sklearn.base import clone

from tami_dask.data.bags import Bags, Matrix
from tami_dask.engine.engine import Engine
from tami_dask.methods.fitted import FittedEmbedding
from tami_dask.methods.sizes import Sizes
from tami_dask.methods.training_set import TrainingSet
from tami_dask.models.base import BagModel
from tami_dask.models.held_out import Validation
from tami_dask.models.trainable import Trainable
from tami_dask.solvers.problem import Machines


class MemberScores(FittedEmbedding):
    """A bag's vector is the scores of each member in turn."""

    state_names = ()
    members_: list[BagModel]

    def embed(self, bags: Bags) -> Matrix:
        return np.hstack([member.scores_of(bags) for member in self.members_])

    @property
    def n_outputs(self) -> int:
        n_classes = len(self.members_[0].class_order_)
        return len(self.members_) * (n_classes if n_classes > 2 else 1)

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

    def new_method(self) -> MemberScores:
        return MemberScores()

    def planned_vector(self, sizes: Sizes) -> tuple[int, int]:
        return largest_vector(self.models, sizes)

    def train_machines(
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
        n_machines = method.n_outputs // len(self.models)
        self.method_ = method
        self.machines_ = Machines(np.kron(self.factors, np.eye(n_machines)), np.zeros(n_machines))
        self.solver_ = self.n_epochs_ = None


def largest_vector(models: Sequence[BagModel], sizes: Sizes) -> tuple[int, int]:
    lengths, nbytes = zip(*(model.planned_vector(sizes) for model in models), strict=True)
    return max(lengths), max(nbytes)
