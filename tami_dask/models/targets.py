"""Labels made ready for training: class codes, and what each class weighs."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any
from unicodedata import normalize

import numpy as np

from tami_dask.bags import Array
from tami_dask.checks import check_positive
from tami_dask.classes import NO_CLASS, Classes, encode_labels, spell, spell_all
from tami_dask.engine.corpus import Corpus
from tami_dask.engine.engine import Engine
from tami_dask.errors import InputError, listed, notify


@dataclass(frozen=True, eq=False)
class TrainingSet:
    corpus: Corpus
    """The labelled bags, with their class codes in the column ``target``."""
    classes: Array
    counts: Array

    @classmethod
    def of(cls, corpus: Corpus, y: Any, engine: Engine) -> "TrainingSet":
        """Labels come from ``y``, or without it from the corpus."""
        if y is not None:
            classes, codes = encode_labels(y, len(corpus))
        elif corpus.classes.names:
            found = engine.map_column("labels", corpus.classes.encode, corpus, "labels")
            classes, codes = corpus.classes.values, np.concatenate(list(found))
        else:
            classes, codes = np.empty(0), np.full(len(corpus), NO_CLASS)
        labelled = codes != NO_CLASS
        present, targets, counts = np.unique(
            codes[labelled], return_inverse=True, return_counts=True
        )
        _check_classes(classes[present], int(labelled.sum()))
        if not labelled.all():
            notify(f"Left out {(~labelled).sum():,} of {len(corpus):,} bags, which have no label.")
            corpus = corpus[labelled]
        return cls(corpus.with_column("target", targets.astype(np.int32)), classes[present], counts)

    def class_weights(self, class_weight: Any) -> Array:
        if class_weight == "balanced":
            balanced: Array = self.counts.sum() / (len(self.counts) * self.counts)
            return balanced
        weights = np.ones(len(self.classes))
        names = Classes.among(spell_all(self.classes))
        for label, weight in (class_weight or {}).items():
            code = names.find(label)
            if code is None:
                raise InputError(
                    f"class_weight names {label!r}, but the classes are {listed(names.names)}."
                )
            weights[spell_all(self.classes) == names.names[code]] = weight
        return weights


def check_class_weight(class_weight: Any) -> None:
    if isinstance(class_weight, Mapping):
        for label, weight in class_weight.items():
            check_positive(f"The class_weight of {label!r}", weight)
    elif class_weight is not None and not (
        isinstance(class_weight, str) and class_weight == "balanced"
    ):
        raise InputError(
            f"class_weight must be None, 'balanced' or a weight per class, not {class_weight!r}."
        )


def _check_classes(classes: Array, n_bags: int) -> None:
    if len(classes) == 0:
        raise InputError(
            "No bag has a label. Name the column of labels with --label-column, or in Python "
            "pass y."
        )
    if len(classes) == 1:
        raise InputError(
            f"Every labelled bag is of one class, {spell(classes[0])!r}. "
            "Training needs bags of at least two classes."
        )
    if len(classes) > max(20, n_bags // 2):
        raise InputError(
            f"{n_bags:,} bags have {len(classes):,} different labels, which look like ids or "
            "measurements rather than classes. Check the column of labels."
        )
    placeholders = {"na", "n/a", "#n/a", "nan", "null", "?"}
    if suspects := [name for name in spell_all(classes) if name.lower() in placeholders]:
        notify(f"{listed(suspects)} counts as a class. To mark a bag unlabelled, leave it empty.")
    spellings: dict[str, list[str]] = {}
    for name in spell_all(classes):
        spellings.setdefault(normalize("NFKC", name).casefold().rstrip("."), []).append(name)
    if alike := [names for names in spellings.values() if len(names) > 1]:
        notify(f"{listed(alike[0])} count as different classes. If they are one, write them alike.")
