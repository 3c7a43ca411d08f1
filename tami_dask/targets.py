"""Labels made ready for training: class codes, and what each class weighs."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tami_dask.bags import Array, Bags
from tami_dask.checks import check_positive
from tami_dask.class_checks import check_classes
from tami_dask.classes import NO_CLASS, Classes, encode_labels, spell, spell_all
from tami_dask.engine.corpus import Corpus
from tami_dask.engine.engine import Engine
from tami_dask.engine.shards import Joined, MemoryShard
from tami_dask.errors import InputError, listed, notify


@dataclass(frozen=True, eq=False)
class TrainingSet:
    corpus: Corpus
    """The labelled bags, with their class codes in the column ``target``."""
    classes: Array
    targets: Array

    @classmethod
    def of(cls, corpus: Corpus, y: Any, engine: Engine) -> "TrainingSet":
        """Labels come from ``y``, or without it from the corpus."""
        classes, codes = _stored(corpus, engine) if y is None else encode_labels(y, len(corpus))
        present, targets = np.unique(codes[codes != NO_CLASS], return_inverse=True)
        check_classes(classes[present], np.bincount(targets), len(codes) - len(targets))
        return cls.labelling(_labelled(corpus, codes, "bags"), classes[present], targets)

    @classmethod
    def labelling(cls, corpus: Corpus, classes: Array, targets: Array) -> "TrainingSet":
        targets = targets.astype(np.int32)
        return cls(corpus.with_column("target", targets), classes, targets)

    @property
    def counts(self) -> Array:
        return np.bincount(self.targets, minlength=len(self.classes))

    def at(self, positions: Array) -> "TrainingSet":
        return TrainingSet(self.corpus.at(positions), self.classes, self.targets[positions])

    def in_memory(self) -> "TrainingSet":
        """Loaded once, as a single block."""
        block = MemoryShard(Joined(self.corpus.shards).load())
        return replace(self, corpus=self.corpus.with_shards([block]))

    def classes_of(self, test: Corpus, engine: Engine) -> "TrainingSet":
        """The labelled bags of a test set, under these classes."""
        classes, codes = _stored(test, engine)
        if len(classes) == 0:
            raise InputError(
                "No bag of the test set has a label. A table of them goes in --test-labels."
            )
        known = spell_all(self.classes).tolist()
        ours = [self._code_of(label) for label in classes]
        if None in ours:
            raise InputError(
                f"The test set has the class {spell(classes[ours.index(None)])!r}, but the "
                f"training data only {listed(known)}. Write the labels alike in both."
            )
        targets = np.array(ours)[codes[codes != NO_CLASS]]
        return self.labelling(_labelled(test, codes, "test bags"), self.classes, targets)

    def class_weights(self, class_weight: Any) -> Array:
        if class_weight == "balanced":
            balanced: Array = self.counts.sum() / (len(self.counts) * self.counts)
            return balanced
        weights = np.ones(len(self.classes))
        for label, weight in (class_weight or {}).items():
            weights[self.code_named_by("class_weight", label)] = weight
        return weights

    def code_named_by(self, setting: str, label: Any) -> int:
        if (code := self._code_of(label)) is None:
            known = listed(spell_all(self.classes).tolist())
            raise InputError(f"{setting} names {label!r}, but the classes are {known}.")
        return code

    def _code_of(self, label: Any) -> int | None:
        spellings = spell_all(self.classes).tolist()
        names = Classes.among(spellings)
        found = names.find(label)
        return None if found is None else spellings.index(names.names[found])


def targets_of(corpus: Corpus, engine: Engine) -> Array:
    """The column ``target`` of a training corpus, or of its vectors."""
    return np.concatenate(list(engine.map("labels", _targets, corpus.shards)))


def _stored(corpus: Corpus, engine: Engine) -> tuple[Array, Array]:
    if not corpus.classes.names:
        return np.empty(0), np.full(len(corpus), NO_CLASS)
    found = engine.map_column("labels", corpus.classes.encode, corpus, "labels")
    return corpus.classes.values, np.concatenate(list(found))


def _labelled(corpus: Corpus, codes: Array, noun: str) -> Corpus:
    if not (n_unlabelled := int((codes == NO_CLASS).sum())):
        return corpus
    notify(f"Left out {n_unlabelled:,} of {len(corpus):,} {noun}, which have no label.")
    return corpus[codes != NO_CLASS]


def _targets(bags: Bags) -> Array:
    return bags.columns["target"]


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
