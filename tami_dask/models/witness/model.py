"""The witness classifier."""

from typing import Any

import numpy as np

from tami_dask.data.checks import check_choice, check_count, check_positive
from tami_dask.data.errors import inform
from tami_dask.engine.engine import Engine
from tami_dask.methods.fitted import with_idf
from tami_dask.methods.scales import point_out_scales
from tami_dask.methods.sizes import Sizes
from tami_dask.methods.training_set import TrainingSet
from tami_dask.models.calibration import HeldOutScores
from tami_dask.models.held_out import Validation
from tami_dask.models.trainable import Trainable
from tami_dask.models.witness.scorer import StrongestInstances
from tami_dask.models.witness.training import Trainer
from tami_dask.solvers.problem import Machines


class Witness(Trainable):
    """Score each instance, and let a bag's strongest ones decide. It learns from bag labels.

    A bag's score is the log of the mean of ``exp`` of its instances' scores. If the first of two
    classes has the witnesses, both are negated, so that above 0 still speaks for the last.

    Parameters
    ----------
    positive : class or None
        Of two classes, the one to look for, whose bags hold the witnesses. None tries both for
        witnesses, and looks for a class as `BagClassifier` does.
    sharpness : float
        How much the strongest instance dominates in training. Near 0, all count alike.
    C : float
        The weight of the loss against the penalty.
    kernel : {"linear", "rbf"}
    gamma : "scale" or float
        The RBF kernel's width. "scale" is one over the scaled instances' total variance.
    scaling : {"overall", "columns", None}
        Give the instances a total variance of 1: all columns alike, or each an equal share.
    max_epochs : int
        The cap on passes over the instances, for each of the machines that are trained.
    n_landmarks : int
        The number of Nyström features for "rbf".
    class_weight, threshold, probability, random_state
        As in `BagClassifier`.

    Attributes
    ----------
    classes_ : array of shape (n_classes,)
    witness_class_ : class or None
        The class whose bags hold the witnesses. None with more than two: then each has its own.

    Examples
    --------
    >>> calm, alarm = [[0, 1], [1, 0], [1, 1]], [[9, 1]]
    >>> bags = [calm, calm[:2], calm + alarm, alarm + calm[1:]]
    >>> model = Witness().fit(3 * bags, 3 * [0, 0, 1, 1])
    >>> model.predict([5 * calm, 5 * calm + alarm]).tolist()
    [0, 1]
    """

    holds_bags_out = True
    method_: StrongestInstances

    def __init__(
        self,
        positive: Any = None,
        *,
        sharpness: float = 8.0,
        C: float = 1.0,
        kernel: str = "linear",
        gamma: str | float = "scale",
        scaling: str | None = "overall",
        max_epochs: int = 200,
        n_landmarks: int = 300,
        class_weight: Any = None,
        threshold: str | None = "auto",
        probability: bool = False,
        random_state: Any = None,
    ) -> None:
        self.positive = positive
        self.sharpness = sharpness
        self.C = C
        self.kernel = kernel
        self.gamma = gamma
        self.scaling = scaling
        self.max_epochs = max_epochs
        self.n_landmarks = n_landmarks
        self.class_weight = class_weight
        self.threshold = threshold
        self.probability = probability
        self.random_state = random_state

    @property
    def witness_class_(self) -> Any:
        return self.method_.witness_class_

    def new_method(self) -> StrongestInstances:
        return StrongestInstances()

    def check_parameters(self) -> None:
        super().check_parameters()
        check_positive("sharpness", self.sharpness, most=1000)
        check_positive("C", self.C)
        check_choice("kernel", self.kernel, ["linear", "rbf"])
        if self.gamma != "scale":
            check_positive("gamma, unless it is 'scale',", self.gamma)
        check_choice("scaling", self.scaling, ["overall", "columns", None])
        check_count("max_epochs", self.max_epochs)
        check_count("n_landmarks", self.n_landmarks)

    def planned_vector(self, sizes: Sizes) -> tuple[int, int]:
        if self.kernel == "linear":
            return sizes.schema.n_features, sizes.bag_bytes
        row_bytes = self.n_landmarks * sizes.schema.itemsize
        return self.n_landmarks, row_bytes * sizes.n_instances // sizes.n_bags

    def check_data(self, training: TrainingSet, engine: Engine) -> None:
        super().check_data(training, engine)
        if self.scaling != "columns":
            point_out_scales(training.corpus, engine, "scaling=columns")

    def train_machines(
        self,
        training: TrainingSet,
        engine: Engine,
        validation: Validation | None,  # noqa: ARG002
    ) -> HeldOutScores | None:
        names = "sharpness", "C", "kernel", "gamma", "scaling", "max_epochs", "n_landmarks"
        trainer = Trainer(
            **{name: getattr(self, name) for name in names},
            training=training,
            class_weights=training.class_weights(self.class_weight),
            positive=None if self.positive is None else training.positive_code(self.positive),
        )
        method = self.new_method()
        method.schema_ = training.corpus.schema.without_texts()
        corpus, method.idf_ = with_idf(training.corpus, engine)
        trained = trainer.train(corpus, self.seed(), engine)
        witness_class = None
        if len(training.classes) == 2:
            witness_class = training.classes.tolist()[trained.sign > 0]
            if self.positive is None:
                inform(f"The witnesses seem to be in the bags of class {witness_class!r}.")
        method.keep(trained.machines, trained.sign, witness_class)
        self.method_ = method
        self.machines_ = Machines(np.eye(method.n_outputs), np.zeros(method.n_outputs))
        self.solver_, self.n_epochs_ = "pooled", trained.n_passes
        return trained.held_out
