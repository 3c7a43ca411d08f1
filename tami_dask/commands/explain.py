"""``explain``: a model and data to a table of contributions, and to a page of highlights."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from importlib.metadata import version
from typing import Any

from tami_dask.commands.files import FileOutput
from tami_dask.commands.runs import Run
from tami_dask.commands.steps import DataStep
from tami_dask.commands.tables import Block, TableOutput
from tami_dask.data.bags import Bags
from tami_dask.data.checks import check_count
from tami_dask.data.classes import spell_all
from tami_dask.data.errors import inform, notify
from tami_dask.engine.corpus import Corpus
from tami_dask.evaluation.highlights import highlights_of, highlights_page
from tami_dask.models.explanation import Contributions, Explainer
from tami_dask.store.digests import json_digest
from tami_dask.store.places import Place, place_of

_ROWS_AT_A_TIME = 2**16  # As Python objects, rows can take far more room than their instances.
_MOST_INTERCEPTS = 20


@dataclass(frozen=True)
class Explain(DataStep):
    command = "explain"

    model: str
    top: int | None = None
    report: str | None = None
    raw: bool = False

    @property
    def inputs(self) -> list[str]:
        return [self.model, *super().inputs]

    @property
    def outputs(self) -> list[Place]:
        return super().outputs + ([] if self.report is None else [place_of(self.report)])

    def settings(self) -> dict[str, Any]:
        own = {"top": self.top, "raw": self.raw}
        return super().settings() | {name: value for name, value in own.items() if value}

    def check(self) -> None:
        if self.top is not None:
            check_count("--top", self.top)
        self._table()
        self._page()

    def carry_out(self, run: Run) -> bool:
        model = run.load_model(self.model)
        store, engine = run.open(self.data, model.method_.schema_, keep_text=True)
        origin = json_digest(
            [run.input_digests[self.model], model.focus, store.digest, version("tami-dask")]
        )
        page, stamp = self._page(), f"<!-- origin {origin} -->\n".encode()
        if page is not None and page.holds(stamp):
            page = None
        engine = engine.resuming("explanation", [origin, self.top, page is None])

        explainer, names = (
            Explainer(model.method_, model.classifier_),
            spell_all(model.class_order_),
        )
        blocks = explainer.blocks_of(Corpus.of_store(store), engine, len(names), self.data.name)
        inform(remark := _remark(explainer, names.tolist()))
        if model.focus is not None and (self.top or page):
            inform(f"Instances are ranked by how much they speak for {names[model.focus]!r}.")
        if store.schema.text and not store.schema.text.keeps_text:
            notify(
                f"{self.data.name} was made with --drop-text, so no text is shown. For that, "
                "explain the original files."
            )
        task = _Task(
            explainer, len(names), model.focus, self.top, wants_highlights=page is not None
        )
        results = engine.map("contributions", task, [block.with_texts() for block in blocks])
        best: list[Contributions] = []

        def rows() -> Iterator[Block]:
            for listed, highlights in results:
                if highlights is not None:
                    best[:] = [highlights_of([*best, highlights], len(names))]
                yield from _rows_of(listed)

        wrote = self._table().write(rows())
        if page is None:  # Printed rows do not make a page that was there already a new one.
            return wrote and (self.out is not None or self.report is None)
        html = highlights_page(
            best[0],
            names.tolist(),
            model.focus,
            model=self.model,
            data=self.data.name,
            remark=remark,
        )
        return page.write_bytes(html.encode() + stamp)

    def _table(self) -> TableOutput:
        inputs = self.data.all_locations
        return TableOutput.at(self.out, inputs=inputs, overwrite=self.overwrite, raw=self.raw)

    def _page(self) -> FileOutput | None:
        if self.report is None:
            return None
        return FileOutput.at(
            self.report,
            option="--report",
            suffixes=[".html"],
            inputs=self.inputs,
            overwrite=self.overwrite,
        )


@dataclass(frozen=True)
class _Task:
    explainer: Explainer
    n_classes: int
    focus: int | None
    top: int | None
    wants_highlights: bool

    def __call__(self, bags: Bags) -> tuple[Contributions, Contributions | None]:
        """What goes in the table, and what may go on the page."""
        scores, contributions = self.explainer.explain_block(bags)
        verdicts = Contributions.of(bags, scores, contributions, self.focus)
        return (
            verdicts if self.top is None else verdicts.strongest(self.top),
            highlights_of([verdicts], self.n_classes) if self.wants_highlights else None,
        )


def _rows_of(verdicts: Contributions) -> Iterator[Block]:
    bags, owners, places = verdicts.bags, verdicts.bags.owners, verdicts.places
    for start in range(0, len(owners), _ROWS_AT_A_TIME):
        rows = slice(start, start + _ROWS_AT_A_TIME)
        block = {
            "bag": bags.columns["ids"][owners[rows]],
            "instance": places[rows],
            "contribution": verdicts.contributions[rows],
        }
        if bags.texts is not None:
            block["text"] = bags.texts[rows].to_numpy(zero_copy_only=False)
        yield block


def _remark(explainer: Explainer, class_names: Sequence[str]) -> str:
    """What the contributions are, and how they relate to the score."""
    is_binary, intercepts = len(class_names) == 2, explainer.intercepts
    side = repr(class_names[-1]) if is_binary else "the predicted class"
    remark = f"A contribution is {explainer.kind}. Above 0 it speaks for {side}."
    if intercepts is None:
        return f"{remark} Contributions do not add up to the score."
    remark += " A bag's contributions add up to its score with the intercept"
    if is_binary:
        return f"{remark}, {intercepts[0]:.9g}."
    if len(class_names) > _MOST_INTERCEPTS:
        return f"{remark} of that class."
    each = (
        f"{value:.9g} for {name!r}" for name, value in zip(class_names, intercepts, strict=True)
    )
    return f"{remark} of that class: {', '.join(each)}."
