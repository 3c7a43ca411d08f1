"""Explanations in Python."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from tami_dask.bags import Array, Bags
from tami_dask.engine.engine import engine_for
from tami_dask.explanation.explainer import Explainer, Kind
from tami_dask.metrics import sign_of


@dataclass(frozen=True, eq=False)
class Explanation:
    """What each instance did for its bag's score.

    Attributes
    ----------
    contributions : list of arrays
        For each bag, a value per instance, with the sign convention of ``scores``.
    kind : str
        What a contribution is, in words.
    scores : array of shape (n_bags,)
        With two classes, above 0 for the last; with more, the predicted class's.
    intercepts : array of shape (n_bags,) or None
        For shares, ``scores[i]`` is ``intercepts[i] + contributions[i].sum()``. Otherwise None.
    """

    contributions: list[Array]
    kind: Kind
    scores: Array
    intercepts: Array | None


def explain(model: Any, bags: Any) -> Explanation:
    """Explain what a fitted ``model`` predicts for a corpus, or a list of bags.

    >>> from tami_dask import BagClassifier, SimpleMI
    >>> model = BagClassifier(SimpleMI(), C=10).fit([[[-1]], [[1]]], ["no", "yes"])
    >>> model.explain([[[3], [-1]]]).contributions[0].round(2)
    array([ 1.5, -0.5])
    """
    check_is_fitted(model, "machines_")
    explainer = Explainer(model.method_, model.machines_)
    corpus = explainer.method.corpus_of(bags)
    with engine_for(corpus) as engine:
        blocks = explainer.blocks_of(corpus, engine, len(model.class_order_))
        results = list(engine.map("contributions", partial(_by_bag, explainer), blocks))
    scores = np.concatenate([block_scores for block_scores, _ in results])
    intercepts, order = explainer.intercepts, model.class_order_.argsort()
    sign = sign_of(order[-1]) if len(order) == 2 else 1  # To agree with ``classes_``.
    return Explanation(
        [sign * of_bag for _, of_block in results for of_bag in of_block],
        explainer.kind,
        sign * scores.max(axis=1),
        None if intercepts is None else sign * intercepts[scores.argmax(axis=1)],
    )


def _by_bag(explainer: Explainer, bags: Bags) -> tuple[Array, list[Array]]:
    scores, contributions = explainer.explain_block(bags)
    return scores, np.split(contributions, bags.offsets[1:-1])
