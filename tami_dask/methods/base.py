"""What a method must say to be learned from a corpus."""

from abc import abstractmethod
from collections.abc import Mapping
from types import MappingProxyType
from typing import Any, ClassVar, Self

from sklearn.base import TransformerMixin

from tami_dask.data.checks import seed_of
from tami_dask.engine.corpus import Corpus
from tami_dask.engine.engine import Engine, engine_for
from tami_dask.io.api import as_corpus
from tami_dask.io.matching import check_in_order, is_keyed
from tami_dask.methods.fitted import FittedEmbedding, with_idf
from tami_dask.methods.scales import with_scales
from tami_dask.methods.sizes import Sizes
from tami_dask.methods.training_set import TrainingSet


class BagEmbedding(TransformerMixin, FittedEmbedding, auto_wrap_output_keys=None):  # type: ignore[call-arg]
    """A method learns a small state from a corpus, then turns any block of bags into vectors."""

    needs_labels: ClassVar[bool] = False
    """Whether `learn_state` reads the bags' column ``target``."""
    quotes_texts: ClassVar[bool] = False
    """Whether `learn_state` keeps a few of the bags' texts, so that `fit` should not drop them."""
    svm_defaults: ClassVar[Mapping[str, Any]] = MappingProxyType({})
    """The ``C``, ``loss``, ``penalty`` and ``scaling`` that suit the vectors, where unusual."""

    random_state: Any = None

    @abstractmethod
    def check_parameters(self) -> None:
        """Raise `InputError` for a bad setting, before any data is read."""

    @abstractmethod
    def planned_vector(self, sizes: Sizes) -> tuple[int, int]:
        """Before fitting: the most columns of a vector, and about the most bytes of a usual one."""

    @abstractmethod
    def learn_state(self, corpus: Corpus, engine: Engine, seed: int) -> None:
        """Set the attributes in `state_names`."""

    def with_shared_work(self, corpus: Corpus, engine: Engine) -> Corpus:  # noqa: ARG002
        """Give the bags, as columns, what is worth working out once for many folds.

        It may depend on no label, and must leave every result as it would have been.
        """
        return corpus

    def fit(self, bags: Any, y: Any = None) -> Self:
        """Learn from a corpus, or a list of bags: 2-D arrays, or lists of strings.

        A method that needs labels takes ``y``, or without it the corpus's own.
        """
        self.check_parameters()
        corpus = as_corpus(bags)
        with engine_for(corpus) as engine:
            if self.needs_labels:
                corpus = TrainingSet.of(corpus, y, engine).corpus
            return self.learn(corpus, engine)

    def fit_transform(self, X: Any, y: Any = None, **fit_params: Any) -> Any:
        """`fit`, then `transform`. A pipeline calls this, and hands ``y`` on as it stands."""
        if is_keyed(y):
            check_in_order(X := as_corpus(X), y)
        return super().fit_transform(X, y, **fit_params)

    def prepare(self, corpus: Corpus, engine: Engine) -> Corpus:
        """`with_shared_work`, unless nothing is shared because each fold has its own IDF."""
        return corpus if corpus.schema.holds_counts else self.with_shared_work(corpus, engine)

    def learn(
        self, corpus: Corpus, engine: Engine, default_seed: int = 0, *, scale: bool = False
    ) -> Self:
        weighed, idf = with_idf(corpus, engine)
        weighed, scales = with_scales(weighed, engine) if scale else (weighed, None)
        self.learn_state(weighed, engine, seed_of(self.random_state, default_seed))
        self.schema_, self.idf_, self.scales_ = corpus.schema.without_texts(), idf, scales
        return self
