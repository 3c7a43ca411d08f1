"""The choice among methods."""

from typing import Any

import numpy as np

from tami_dask.data.checks import check_choice, check_count
from tami_dask.methods.bamic import Bamic
from tami_dask.methods.isk import ISK
from tami_dask.methods.mifv import MiFV
from tami_dask.methods.miles import MILES
from tami_dask.methods.min_max import MinMax
from tami_dask.methods.simple_mi import SimpleMI
from tami_dask.methods.tami import TAMI
from tami_dask.models.base import Trainable
from tami_dask.models.blend import Blend
from tami_dask.models.classifier import BagClassifier
from tami_dask.models.selection import BASELINE, Result, Selection
from tami_dask.models.witness import Witness

_N_SUMS, _MOST_COLUMNS = 30, 2**22


class Auto(Selection):
    """Choose among methods and settings, or blend a few, by validation inside the training bags.

    Parameters
    ----------
    budget : float or None
        Seconds after which no further candidate is tried. Training the winner comes on top.
    n_folds : int
    max_members : int
        The most models in a blend. With 1, the result is always a single model.
    scale_instances, class_weight, positive, threshold, probability, random_state
        As in `BagClassifier`.

    Attributes
    ----------
    classes_ : array of shape (n_classes,)
    model_ : the fitted model that was chosen
        It is what `save` writes.
    search_ : list of dict
        For each trial: the ``model``, the ``bags`` of its sample, its held-out ``accuracy`` and
        ``loss``, and whether it was ``chosen``. Where a cut is placed, also its ``f1``,
        ``precision``, ``recall`` and ``average_precision``.
    """

    name = "auto"

    def __init__(
        self,
        budget: float | None = None,
        *,
        n_folds: int = 5,
        max_members: int = 5,
        scale_instances: bool = False,
        class_weight: Any = None,
        positive: Any = None,
        threshold: str | None = "auto",
        probability: bool = False,
        random_state: Any = None,
    ) -> None:
        self.budget = budget
        self.n_folds = n_folds
        self.max_members = max_members
        self.scale_instances = scale_instances
        self.class_weight = class_weight
        self.positive = positive
        self.threshold = threshold
        self.probability = probability
        self.random_state = random_state

    def check_parameters(self) -> None:
        super().check_parameters()
        check_choice("scale_instances", self.scale_instances, [False, True])
        check_count("max_members", self.max_members)

    def candidates(self, n_features: int) -> dict[str, Trainable]:
        concat = f"tami n_representatives={_N_SUMS} pooling=concat"
        models: dict[str, Trainable] = {
            BASELINE: BagClassifier(SimpleMI()),
            "witness": Witness(),
            "tami": BagClassifier(TAMI()),
            "min-max kernel=rbf": BagClassifier(MinMax(), kernel="rbf"),
            "tami kernel=rbf": BagClassifier(TAMI(), kernel="rbf"),
            concat: BagClassifier(TAMI(_N_SUMS, pooling="concat")),
            "witness kernel=rbf": Witness(kernel="rbf"),
            "mifv": BagClassifier(MiFV()),
            "isk": BagClassifier(ISK()),
            "bamic": BagClassifier(Bamic()),
            "miles": BagClassifier(MILES()),
        }
        if _N_SUMS * n_features > _MOST_COLUMNS:  # Its weights alone would fill a worker.
            del models[concat]
        for model in models.values():
            model.set_params(class_weight=self.class_weight, positive=self.positive)
            if self.scale_instances and isinstance(model, Witness):
                model.set_params(scaling="columns")
            elif self.scale_instances:
                model.set_params(scale_instances=True)
        return models

    def finalists(self, ranked: list[Result]) -> list[Result]:
        """The best, and those that the held-out bags cannot tell from it."""

        def is_close(result: Result) -> bool:
            gaps = result.losses - ranked[0].losses
            return bool(result.slope > 0 and gaps.mean() <= 2 * gaps.std() / np.sqrt(len(gaps)))

        return [ranked[0], *filter(is_close, ranked[1:])][: self.max_members]

    def combined(self, models: list[Trainable], results: list[Result]) -> Trainable:
        """The mean of their log-odds."""
        if len(models) == 1:
            return models[0]
        factors = [result.slope / len(results) for result in results]
        return Blend(models, factors, positive=self.positive)
