"""A bag embedding followed by a support vector machine."""

from typing import Any, Self

from sklearn.base import clone

from tami_dask.data.bags import Array
from tami_dask.data.errors import InputError
from tami_dask.engine.corpus import Corpus
from tami_dask.engine.engine import Engine
from tami_dask.methods.base import BagEmbedding
from tami_dask.methods.discriminative_bags import DiscriminativeBags
from tami_dask.methods.tami import TAMI
from tami_dask.models.base import BagModel
from tami_dask.models.svm_model import SVMModel
from tami_dask.solvers.problem import Machines


class BagClassifier(SVMModel):
    """Classify bags: ``method`` turns each into a vector, and an SVM labels the vectors.

    Parameters
    ----------
    method : bag embedding or None
        None is ``TAMI()``.
    C : "auto" or float
        The weight of the loss against the penalty. "auto" is the method's choice: 1 for TAMI.
    kernel : {"linear", "rbf"}
    gamma : "scale" or float
        The RBF kernel's width, as in scikit-learn.
    loss : {"auto", "hinge", "squared_hinge"}
        "auto" is the method's choice: "hinge" for TAMI. It is "squared_hinge" if a class is rare
        and has no weight, and there are more bags than a vector has columns.
    penalty : {"auto", "l2", "l1"}
        "auto" is "l1" for MILES and "l2" for the others.
    scaling : {"auto", "columns", "overall", None}
        Give a variance of 1 to each column of the vectors, or to the vectors as a whole. "auto"
        is the method's choice: None for TAMI.
    solver : {"auto", "exact", "incremental"}
        "auto" is exact for up to 5,000 bags whose vectors take up to 32 MiB.
    scale_instances : bool
        Whether to divide each feature by its standard deviation before the method sees it.
    class_weight : None, "balanced" or dict
        What the bags of each class count for.
    positive : class or None
        Of two classes, the one to look for. None is one with under a quarter of the bags, or
        else the last.
    threshold : {"auto", "f1", "precision:0.9", "recall:0.9", "none"}
        What the cut between the classes aims at, on held-out bags. "auto" is "f1" if the
        positive class is rare, or any of more than two is. "none" leaves the SVM's own cut.
    max_epochs : int
        The incremental solver's cap on passes over the vectors.
    n_landmarks : int
        The number of Nyström features that the incremental solver uses for "rbf".
    probability : bool
        Whether to fit `predict_proba` too, on held-out bags.
    random_state : int or None
        Seeds everything, the method too unless it has a seed of its own. None is 0.

    Attributes
    ----------
    classes_ : array of shape (n_classes,)
    positive_ : class or None
        None with more than two classes.
    cut_ : array of shape (n_machines,) or None
        What ``threshold`` took off the SVM's scores.
    held_out_ : dict or None
        The ``precision``, ``recall``, ``f1`` and other figures, if any ``bags`` were held out.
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

    machines_: Machines

    def __init__(
        self,
        method: BagEmbedding | None = None,
        *,
        C: str | float = "auto",
        kernel: str = "linear",
        gamma: str | float = "scale",
        loss: str = "auto",
        penalty: str = "auto",
        scaling: str | None = "auto",
        solver: str = "auto",
        scale_instances: bool = False,
        class_weight: Any = None,
        positive: Any = None,
        threshold: str | None = "auto",
        max_epochs: int = 100,
        n_landmarks: int = 1000,
        probability: bool = False,
        random_state: Any = None,
    ) -> None:
        self.method = method
        self.C = C
        self.kernel = kernel
        self.gamma = gamma
        self.loss = loss
        self.penalty = penalty
        self.scaling = scaling
        self.solver = solver
        self.scale_instances = scale_instances
        self.class_weight = class_weight
        self.positive = positive
        self.threshold = threshold
        self.max_epochs = max_epochs
        self.n_landmarks = n_landmarks
        self.probability = probability
        self.random_state = random_state

    def set_params(self, **params: Any) -> Self:
        """As in scikit-learn. ``method__mu`` and the like also reach the default method."""
        if self.method is None and any(key.startswith("method__") for key in params):
            self.method = TAMI()
        return super().set_params(**params)

    def new_method(self) -> BagEmbedding:
        if self.method is None:
            return TAMI()
        if not isinstance(self.method, BagEmbedding) or isinstance(self.method, DiscriminativeBags):
            fix = " It is a classifier by itself." if isinstance(self.method, BagModel) else ""
            raise InputError(f"method must be an embedding like TAMI(), not {self.method!r}.{fix}")
        return clone(self.method)

    def solve(
        self,
        method: Any,  # noqa: ARG002
        vectors: Corpus,
        class_weights: Array,
        seed: int,
        engine: Engine,
    ) -> tuple[Machines, str, int | None]:
        solution = self.svm_.solve(vectors, class_weights, seed, engine)
        return solution.machines, solution.solver, solution.n_epochs
