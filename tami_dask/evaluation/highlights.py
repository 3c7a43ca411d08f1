"""The most confident predictions as one HTML page, with the instances that decided them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow.compute as pc

from tami_dask.data.bags import Bags
from tami_dask.evaluation.pages import template
from tami_dask.models.explanation import Contributions

_MOST_BAGS, _MOST_BAGS_PER_CLASS, _MOST_INSTANCES, _MOST_CHARACTERS = 60, 10, 40, 1000
_SHADES = 4


@dataclass(frozen=True)
class _Line:
    place: int
    contribution: float
    text: str | None
    shade: int
    """Up to `_SHADES` for the class whose evidence is sought, and as far below 0 against it."""


@dataclass(frozen=True)
class _Card:
    bag: str
    score: float
    size: int
    lines: list[_Line]


def highlights_of(blocks: Sequence[Contributions], n_classes: int) -> Contributions:
    """What the page shows. The highlights of all bags are those of each block's highlights."""
    per_class = int(np.clip(_MOST_BAGS // n_classes, 1, _MOST_BAGS_PER_CLASS))
    joined = Contributions(Bags.join([block.bags for block in blocks]))
    bags = joined.most_confident(per_class, _MOST_BAGS).strongest(_MOST_INSTANCES).bags
    if bags.texts is not None:  # One more, by which the page knows that a text goes on.
        bags = replace(bags, texts=pc.utf8_slice_codeunits(bags.texts, 0, _MOST_CHARACTERS + 1))
    return Contributions(bags)


def highlights_page(
    highlights: Contributions,
    class_names: Sequence[str],
    focus: int | None,
    *,
    model: str,
    data: str,
    remark: str,
) -> str:
    """``remark`` says what a contribution is."""
    sought = None if focus is None else class_names[focus]
    cards: dict[str, list[_Card]] = {}
    for index, code in enumerate(highlights.bags.columns["code"].tolist()):
        card = _card(Contributions(highlights.bags.between(index, index + 1)))
        cards.setdefault(class_names[code], []).append(card)
    cards = dict(sorted(cards.items(), key=lambda item: item[0] != sought))
    return template("highlights.html").render(
        cards=cards, sought=sought, model=model, data=data, remark=remark
    )


def _card(explained: Contributions) -> _Card:
    bag, support = explained.bags, explained.support
    shades = np.rint(_SHADES * support / (np.abs(support).max() or math.inf)).astype(int)
    texts = [None] * len(support) if bag.texts is None else map(_cut, bag.texts.to_pylist())
    lines = list(
        map(_Line, explained.places.tolist(), explained.contributions, texts, shades.tolist())
    )
    return _Card(bag.columns["ids"][0], bag.columns["score"][0], bag.columns["size"][0], lines)


def _cut(text: str) -> str:
    return " ".join(text[:_MOST_CHARACTERS].split()) + "…" * (len(text) > _MOST_CHARACTERS)
