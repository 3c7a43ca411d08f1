"""``fit``: data to a saved model."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from importlib.metadata import version
from typing import Any

from tami_dask.commands.runs import Run
from tami_dask.commands.steps import DataStep
from tami_dask.data.classes import spell_all
from tami_dask.data.errors import inform
from tami_dask.engine.corpus import Corpus
from tami_dask.models.base import BagModel
from tami_dask.models.quality import summary
from tami_dask.models.registry import settings_digest, settings_of
from tami_dask.models.saving import parameters_to_json, write_into
from tami_dask.models.selection import table_of
from tami_dask.store.digests import json_digest
from tami_dask.store.places import place_of
from tami_dask.store.publishing import Destination
from tami_dask.text.model_files import with_commit


@dataclass(frozen=True)
class Fit(DataStep):
    command = "fit"

    out: str
    model: BagModel
    keep_text: bool = False
    """Whether the model may name and quote training bags, as TAMI does its representatives."""

    def settings(self) -> dict[str, Any]:
        method = {"method": self.model.method_name, "seed": self.model.seed()}
        text = {"keep_text": True} if self.keep_text else {}
        return method | parameters_to_json(settings_of(self.model)) | super().settings() | text

    def check(self) -> None:
        self._destination.check()

    def carry_out(self, run: Run) -> bool:
        quotes = self.keep_text and self.model.quotes_texts
        store, engine = run.open(self.data, keep_text=quotes)
        if store.schema.text and not self.keep_text:
            store = replace(store, schema=store.schema.without_texts())
        origin = json_digest(
            [store.digest, settings_digest(self.model), self.keep_text, version("tami-dask")]
        )
        if self._destination.holds(origin):
            return False
        if text := store.schema.text:
            store = replace(store, schema=replace(store.schema, text=with_commit(text)))
        self.model.fit_corpus(Corpus.of_store(store), engine.resuming("fit", origin), assess=True)
        if self.model.search_:
            inform("\n".join(["On held-out training bags:", *table_of(self.model.search_)]))
        with run.progress.stage("saving"), self._destination.draft() as draft:
            write_into(draft, self.model, origin, keep_text=self.keep_text)
        inform("\n".join(self._summary()))
        return True

    def _summary(self) -> Iterator[str]:
        model, names = self.model, spell_all(self.model.class_order_).tolist()
        counts = dict(zip(names, model.class_counts_.tolist(), strict=True))
        positive = None if model.positive_code_ is None else names[model.positive_code_]
        yield from summary(counts, positive, model.held_out_)
        if model.cut_ is not None and model.threshold == "auto":
            others = ", precision:0.9 or recall:0.9" if positive else ""
            yield f"A class is rare, so the cut aims at F1. --set threshold=none{others} moves it."

    @property
    def _destination(self) -> Destination:
        return Destination(place_of(self.out), "model", self.overwrite)
