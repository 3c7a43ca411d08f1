"""TAMI: Yang, Zeng, Fang and Min (2022), doi:10.13232/j.cnki.jnju.2022.01.010."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from tami_dask.data.bags import Array, Bags, Matrix
from tami_dask.data.checks import check_choice, check_count, check_positive, check_seed
from tami_dask.data.errors import InputError
from tami_dask.data.schema import Schema
from tami_dask.engine.corpus import Corpus
from tami_dask.engine.engine import Engine
from tami_dask.kernels.prototypes import prototype_rows
from tami_dask.kernels.residual_shares import residual_shares
from tami_dask.kernels.residuals import residual_vectors
from tami_dask.methods.base import BagEmbedding
from tami_dask.methods.peak_measures import packed
from tami_dask.methods.peaks_approximate import approximate_peaks
from tami_dask.methods.peaks_exact import exact_peaks
from tami_dask.methods.samples import capped
from tami_dask.methods.sizes import Sizes

MOST_BAGS_FOR_EXACT_SELECTION = 10_000
MOST_QUOTED_CHARACTERS = 1_000


class TAMI(BagEmbedding):
    """Map each bag to the summed residuals of its instances from a few representatives.

    Each bag names its most typical instance as its prototype, and the density peaks among the
    prototypes become the representatives.

    Parameters
    ----------
    n_representatives : int
        How many density peaks to keep.
    mu : float in (0, 1]
        The density's cutoff distance, as a share of the largest distance.
    pooling : {"sum", "concat"}
        One sum per bag, as in the paper, or one per representative, side by side.
    selection : {"auto", "exact", "approximate"}
        Exact selection is quadratic in bags and approximate selection linear. "auto" is exact
        up to 10,000 bags.
    skip_empty : bool or None
        Whether all-zero instances, such as texts without a token, are kept from being
        prototypes. They still count in the vectors. None is true for hashed text only.
    random_state : int or None
        Seeds approximate selection and the decision graph's sample. None takes the classifier's
        seed, or 0.

    Attributes
    ----------
    representatives_ : array of shape (n_representatives, n_features)
        Best first. CSR if the data is sparse.
    representative_ids_ : list of str
        The ids of the bags that they come from.
    representative_texts_ : list of str or None
        Their texts, up to 1,000 characters each, if the corpus has kept its text. These and the
        ids are None in a model that was saved without ``keep_text``.
    selection_ : {"exact", "approximate"}
        The selection that ran.
    decision_graph_ : array of shape (n_graphed, 3)
        A row per prototype, the representatives first: its mean density, its separation as a
        share of the largest distance, and 1 if that is only an upper bound. Beyond 2,000 bags it
        holds the highest peaks and a sample. None in a model that was saved without it.

    Examples
    --------
    >>> bags = [[[0, 0], [1, 0], [2, 0]], [[1, 4]], [[1, 1]]]
    >>> tami = TAMI(n_representatives=1).fit(bags)
    >>> tami.representatives_
    array([[1., 1.]])
    >>> tami.transform(bags)
    array([[ 0., -1.],
           [ 0.,  1.],
           [ 0.,  0.]])
    """

    state_names = (
        "representatives_",
        "representative_ids_",
        "representative_texts_",
        "selection_",
        "pooling_",
        "decision_graph_",
    )
    private_names = ("representative_ids_", "representative_texts_")
    quotes_texts = True
    representative_ids_: list[str] | None
    representative_texts_: list[str] | None = None
    decision_graph_: Array | None = None

    def __init__(
        self,
        n_representatives: int = 3,
        mu: float = 0.6,
        pooling: str = "sum",
        *,
        selection: str = "auto",
        skip_empty: bool | None = None,
        random_state: Any = None,
    ) -> None:
        self.n_representatives = n_representatives
        self.mu = mu
        self.pooling = pooling
        self.selection = selection
        self.skip_empty = skip_empty
        self.random_state = random_state

    def check_parameters(self) -> None:
        check_count("n_representatives", self.n_representatives)
        check_positive("mu", self.mu, most=1)
        check_choice("pooling", self.pooling, ["sum", "concat"])
        check_choice("selection", self.selection, ["auto", "exact", "approximate"])
        check_choice("skip_empty", self.skip_empty, [None, False, True])
        check_seed(self.random_state)

    def with_shared_work(self, corpus: Corpus, engine: Engine) -> Corpus:
        found = engine.map("prototypes", self._prototype_finder(corpus), corpus.shards)
        return corpus.with_column("prototype", np.concatenate(list(found)))

    def planned_vector(self, sizes: Sizes) -> tuple[int, int]:
        count = min(self.n_representatives, sizes.n_bags)
        n_sums = count if self.pooling == "concat" else 1
        return sizes.residual_vector(n_sums, count * sizes.instance_bytes)

    def learn_state(self, corpus: Corpus, engine: Engine, seed: int) -> None:
        count = capped("n_representatives", self.n_representatives, len(corpus), "bags")
        if self.pooling == "concat" and count * corpus.schema.n_features >= 2**31:
            raise InputError("concat would give 2^31 columns or more. Use fewer representatives.")
        selection = self.selection
        if selection == "auto":
            selection = "exact" if len(corpus) <= MOST_BAGS_FOR_EXACT_SELECTION else "approximate"

        find_prototypes = partial(_prototypes, self._prototype_finder(corpus))
        saved = engine.persist("prototypes", find_prototypes, corpus.shards)
        prototypes = packed(corpus.with_shards(saved), engine)
        find_peaks = exact_peaks if selection == "exact" else approximate_peaks
        peaks = find_peaks(prototypes, count, self.mu, engine, seed)

        self.representatives_ = engine.gather(None, prototypes, peaks.positions).instances
        chosen, ranks = corpus.at(np.sort(peaks.positions)), peaks.positions.argsort().argsort()
        ids = np.concatenate(list(engine.map_column(None, np.asarray, chosen, "ids")))
        self.representative_ids_ = ids[ranks].tolist()
        self.representative_texts_ = self._texts_of_prototypes(chosen, ranks, engine)
        self.selection_, self.pooling_ = selection, self.pooling
        self.decision_graph_ = peaks.graph

    def embed(self, bags: Bags) -> Matrix:
        centres = Schema.of(bags.instances).convert(self.representatives_)
        concat = self.pooling_ == "concat"
        return residual_vectors(bags.instances, bags.offsets, centres, concat=concat)

    def instance_shares(self, bags: Bags, weights: Array) -> Array:
        centres = Schema.of(bags.instances).convert(self.representatives_)
        return residual_shares(bags.instances, bags.offsets, centres, self.embed(bags), weights)

    @property
    def n_outputs(self) -> int:
        count, width = self.representatives_.shape
        return int(count * width if self.pooling_ == "concat" else width)

    @property
    def bytes_per_vector(self) -> int:
        if isinstance(self.representatives_, np.ndarray):
            return self.n_outputs * self.representatives_.itemsize
        return int(self.representatives_.nnz * (self.representatives_.dtype.itemsize + 4))

    @property
    def has_sparse_vectors(self) -> bool:
        return self.schema_.sparse

    def _prototype_finder(self, corpus: Corpus) -> Callable[[Bags], Array]:
        skip_empty = corpus.schema.holds_counts if self.skip_empty is None else self.skip_empty
        return partial(_prototype_places, self.mu, skip_empty=skip_empty)

    def _texts_of_prototypes(
        self, corpus: Corpus, ranks: Array, engine: Engine
    ) -> list[str] | None:
        """These few are found again, so that the passes over all bags need read no text."""
        if not (corpus.schema.text and corpus.schema.text.keeps_text):
            return None
        shards = [shard.with_texts() for shard in corpus.shards]
        quote = partial(_prototype_texts, self._prototype_finder(corpus))
        texts = [text for block in engine.map(None, quote, shards) for text in block]
        if len(texts) < len(corpus):  # Blocks that were rewritten in scratch have lost theirs.
            return None
        return [texts[rank] for rank in ranks]


def _prototypes(find_places: Callable[[Bags], Array], bags: Bags) -> Bags:
    return Bags.of_rows(bags.instances[_rows(find_places, bags)])


def _prototype_texts(find_places: Callable[[Bags], Array], bags: Bags) -> list[str]:
    texts = [] if bags.texts is None else bags.texts.take(_rows(find_places, bags)).to_pylist()
    return [text[:MOST_QUOTED_CHARACTERS] for text in texts]


def _rows(find_places: Callable[[Bags], Array], bags: Bags) -> Array:
    places = bags.columns["prototype"] if "prototype" in bags.columns else find_places(bags)
    return bags.offsets[:-1] + places


def _prototype_places(mu: float, bags: Bags, *, skip_empty: bool) -> Array:
    """Where in each bag its prototype lies."""
    if not skip_empty or (may_stand := _not_needlessly_empty(bags)).all():
        return prototype_rows(bags.instances, bags.offsets, mu) - bags.offsets[:-1]
    candidates = bags.where(may_stand)
    rows = prototype_rows(candidates.instances, candidates.offsets, mu)
    return np.flatnonzero(may_stand)[rows] - bags.offsets[:-1]


def _not_needlessly_empty(bags: Bags) -> Array:
    """False for the all-zero instances of each bag that has others."""
    filled: Array = (bags.instances != 0).sum(axis=1) > 0
    return filled | np.repeat(~np.logical_or.reduceat(filled, bags.offsets[:-1]), bags.sizes)
