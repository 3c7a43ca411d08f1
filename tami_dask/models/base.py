"""What all classifiers share: a method makes vectors, and machines turn them into scores."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from tami_dask.data.bags import Array, Bags
from tami_dask.data.checks import check_choice, check_seed, seed_of
from tami_dask.data.classes import spell_all
from tami_dask.data.errors import InputError, notify
from tami_dask.engine.corpus import Corpus
from tami_dask.engine.engine import Engine, engine_for
from tami_dask.io.api import as_corpus
from tami_dask.io.matching import in_order_of
from tami_dask.methods.fitted import FittedEmbedding
from tami_dask.methods.sizes import Sizes
from tami_dask.methods.training_set import TrainingSet, are_rare, check_class_weight
from tami_dask.models.calibration import Calibration
from tami_dask.models.cuts import Aim, check_threshold
from tami_dask.models.explanation import Explanation, explain
from tami_dask.models.metrics import Scores, decide, sign_of
from tami_dask.models.quality import doubts_about
from tami_dask.solvers.problem import Machines, Scorer
from tami_dask.store.places import Location

_BAGS_TRIED = 1_000


def _asked_for_probabilities(model: "BagModel") -> bool:
    if not model.probability:
        raise AttributeError("predict_proba needs a model that was fitted with probability=True.")
    return True


class BagModel(ClassifierMixin, BaseEstimator, ABC):
    scorer_class: ClassVar[type[Scorer]] = Machines
    """The type of ``machines_``."""

    class_weight: Any = None
    positive: Any
    threshold: str | None
    probability: bool
    random_state: Any
    class_order_: Array
    """The classes as the machines, the commands and a saved model order them: numbers by value."""
    positive_code_: int | None
    class_counts_: Array
    method_: FittedEmbedding
    machines_: Scorer
    solver_: str | None
    n_epochs_: int | None
    cut_: Array | None
    """What was taken off each machine's own scores."""
    calibration_: Calibration | None
    held_out_: dict[str, Any] | None
    """The figures on held-out training bags, if there were any."""
    doubts_: list[str] | None
    """What those bags showed to be wrong with the model. It is not saved."""
    search_: list[dict[str, Any]] | None
    """What was tried, if a search chose this model."""

    @abstractmethod
    def train(self, training: TrainingSet, engine: Engine, *, assess: bool = False) -> Self:
        """Set all of the attributes that end in an underscore.

        With ``assess``, bags are held out for the figures alone, unless the data is large and
        the model plainly learns from it.
        """

    @abstractmethod
    def planned_vector(self, sizes: Sizes) -> tuple[int, int]:
        """Before fitting: the most weights of a machine, and the bytes that it reads per bag."""

    @property
    def quotes_texts(self) -> bool:
        """Whether it keeps a few of the bags' texts, so that `fit` should not drop them."""
        return False

    @property
    def n_features_in_(self) -> int:
        return self.method_.n_features_in_

    @property
    def classes_(self) -> Array:
        """Sorted as scikit-learn sorts them: ``"10"`` comes before ``"9"``."""
        return np.sort(self.class_order_)

    @property
    def positive_(self) -> Any:
        """Of two classes, the one that is looked for. None with more."""
        code = self.positive_code_
        return None if code is None else self.class_order_.tolist()[code]

    @property
    def focus(self) -> int | None:
        """The code of the positive class, if that is rare or was named."""
        is_rare = are_rare(self.class_counts_ / self.class_counts_.sum()).any()
        return self.positive_code_ if is_rare or self.positive is not None else None

    def fit(self, bags: Any, y: Any = None, groups: Any = None) -> Self:
        """Train on a corpus, or a list of 2-D arrays or of lists of strings.

        Without ``y``, a corpus's labels are used, and without ``groups`` its groups. Bags of one
        group are held out together.
        """
        self.check_parameters()
        corpus = as_corpus(bags)
        with engine_for(corpus) as engine:
            return self.learn(corpus, engine, y, groups)

    def decision_function(self, bags: Any) -> Array:
        """With two classes, a score per bag, above 0 for the last; otherwise one per class."""
        scores = np.concatenate(list(self._score_blocks(bags)))
        order = self.class_order_.argsort()
        return sign_of(order[-1]) * scores[:, 0] if len(order) == 2 else scores[:, order]

    def predict(self, bags: Any) -> Array:
        """The class of each bag."""
        codes = np.concatenate([decide(scores)[0] for scores in self._score_blocks(bags)])
        predictions: Array = self.class_order_[codes]
        return predictions

    @available_if(_asked_for_probabilities)  # type: ignore[untyped-decorator]
    def predict_proba(self, bags: Any) -> Array:
        """``(n_bags, n_classes)`` calibrated probabilities. They need ``probability=True``."""
        check_is_fitted(self, "machines_")
        if self.calibration_ is None:
            raise InputError("The model was fitted without probability=True. Fit it again.")
        blocks = map(self.calibration_.probabilities, self._score_blocks(bags))
        return np.concatenate(list(blocks))[:, self.class_order_.argsort()]

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The accuracy. ``y`` is matched to the bags as in `fit`."""
        check_is_fitted(self, "machines_")
        corpus = self.method_.corpus_of(X)
        weights = in_order_of(corpus, sample_weight, "sample_weight")
        return super().score(corpus, in_order_of(corpus, y, "y"), weights)

    def explain(self, bags: Any) -> Explanation:
        """Each instance's signed contribution to its bag's score."""
        return explain(self, bags)

    def save(self, path: Location, *, overwrite: bool = False, keep_text: bool = False) -> None:
        """Write the model as a folder of arrays and JSON, which `load_model` reads.

        The ids and texts of training bags are left out, unless ``keep_text`` asks for them.
        """
        from tami_dask.models.saving import save_model

        save_model(self, path, overwrite=overwrite, keep_text=keep_text)

    def check_parameters(self) -> None:
        check_class_weight(self.class_weight)
        check_threshold(self.threshold)
        check_choice("probability", self.probability, [False, True])
        check_seed(self.random_state)

    def seed(self) -> int:
        return seed_of(self.random_state)

    def prepare(self, corpus: Corpus, engine: Engine) -> Corpus:  # noqa: ARG002
        """The corpus with the work done that many folds share; itself if there is none."""
        return corpus

    def check_data(self, training: TrainingSet, engine: Engine) -> None:  # noqa: ARG002
        """Once for a data set, however many folds follow: raise or say what does not suit it."""
        training.class_weights(self.class_weight)
        Aim.of(self.threshold, self.positive, training)

    def learn(
        self,
        corpus: Corpus,
        engine: Engine,
        y: Any = None,
        groups: Any = None,
        *,
        assess: bool = False,
    ) -> Self:
        """`fit`, on a given engine."""
        training = TrainingSet.of(corpus, y, engine, groups)
        self.check_data(training, engine)
        self.train(training, engine, assess=assess)
        if self.doubts_ is None:
            self.doubts_ = self._doubts_on_own_bags(training, engine)
        for doubt in self.doubts_:
            notify(doubt)
        return self

    def scores_of(self, bags: Bags) -> Array:
        """``(n_bags, n_machines)``, for a block of a conformed corpus."""
        return self.machines_.scores(self.method_.vectors_of(bags))

    def score_blocks(
        self, corpus: Corpus, engine: Engine, name: str = "The data"
    ) -> Iterator[tuple[Array, Array]]:
        """The ids and the ``(n_bags, n_machines)`` scores of each block of bags, in order."""
        check_is_fitted(self, "machines_")
        corpus = self.method_.conformed(corpus, name)
        engine.require_memory(2 * self.machines_.nbytes, "The model", "use fewer features")
        blocks = self.method_.blocks_of(corpus, engine.block_bytes, 16 * len(self.class_order_))
        return engine.map("predictions", partial(_score, self), blocks)

    def _doubts_on_own_bags(self, training: TrainingSet, engine: Engine) -> list[str]:
        """Doing well on them proves nothing, but doing badly does."""
        few = training.first(_BAGS_TRIED)
        blocks = self.score_blocks(few.corpus, engine.without_checkpoints().muted())
        margins = np.concatenate([scores for _, scores in blocks])
        scores = Scores.of(few.targets, decide(margins)[0], margins, self.positive_code_)
        names, bags = spell_all(few.classes).tolist(), f"{len(margins):,} of its own training bags"
        return doubts_about(scores, names, few.counts, bags)

    def _score_blocks(self, bags: Any) -> Iterator[Array]:
        check_is_fitted(self, "machines_")
        corpus = self.method_.corpus_of(bags)
        with engine_for(corpus) as engine:
            yield from (scores for _, scores in self.score_blocks(corpus, engine))


def _score(model: BagModel, bags: Bags) -> tuple[Array, Array]:
    return bags.columns["ids"], model.scores_of(bags)
