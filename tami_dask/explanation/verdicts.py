"""A block's predictions with the instances behind them, and selections from those."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from tami_dask.bags import Array, Bags, offsets_of
from tami_dask.metrics import decide


@dataclass(frozen=True, eq=False)
class Verdicts:
    """Kept as bags, whose instances are their place and their contribution."""

    bags: Bags

    @classmethod
    def of(cls, bags: Bags, margins: Array, contributions: Array, focus: int | None) -> "Verdicts":
        """Evidence is sought for the class ``focus``, or else for each bag's predicted class."""
        codes, scores = decide(margins)
        sought = codes if focus is None else np.full_like(codes, focus)
        # With two classes, it is a low score that speaks for the first.
        signs = np.where((sought == 0) & (margins.shape[1] == 1), -1.0, 1.0)
        columns = {"code": codes, "score": scores, "sign": signs, "size": bags.sizes}
        rows = np.column_stack([_places(bags), contributions])
        # A copy: a slice of a shard's texts would be pickled with all the others.
        texts = None if bags.texts is None else pa.concat_arrays([bags.texts])
        return cls(Bags(rows, bags.offsets, {"ids": bags.columns["ids"], **columns}, texts))

    @property
    def places(self) -> Array:
        """Where in its bag each instance lies."""
        return self.bags.instances[:, 0].astype(np.int64)

    @property
    def contributions(self) -> Array:
        return self.bags.instances[:, 1]

    @property
    def support(self) -> Array:
        """How much each instance speaks for the class whose evidence is sought."""
        return self.contributions * self.bags.columns["sign"][self.bags.owners]

    @property
    def confidence(self) -> Array:
        return self.bags.columns["score"] * self.bags.columns["sign"]

    def strongest(self, count: int) -> "Verdicts":
        """Of each bag, the instances with the most support, in that order. Ties go to the first."""
        bags = self.bags
        order = np.lexsort((-self.support, bags.owners))[_places(bags) < count]
        offsets = offsets_of(np.minimum(bags.sizes, count))
        texts = None if bags.texts is None else bags.texts.take(order)
        return Verdicts(Bags(bags.instances[order], offsets, bags.columns, texts))

    def most_confident(self, per_class: int, in_all: int) -> "Verdicts":
        """Up to so many bags, ordered by predicted class and then by confidence."""
        codes, doubt = self.bags.columns["code"], -self.confidence
        order = np.lexsort((doubt, codes))
        ranks = np.arange(len(order)) - np.searchsorted(codes[order], codes[order])
        order = order[ranks < per_class]
        kept = np.sort(doubt[order].argsort(kind="stable")[:in_all])
        return Verdicts(self.bags.take(order[kept]))


def _places(bags: Bags) -> Array:
    return np.arange(bags.offsets[-1]) - np.repeat(bags.offsets[:-1], bags.sizes)
