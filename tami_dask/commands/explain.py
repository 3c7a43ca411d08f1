"""``explain``: a model and data to a table of contributions, and to a page of highlights."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated

import typer

from tami_dask.commands.base import TableStep
from tami_dask.commands.options import OUTPUT
from tami_dask.data.errors import inform, notify

if TYPE_CHECKING:
    from tami_dask.commands.files import FileOutput
    from tami_dask.commands.tables import Block
    from tami_dask.commands.workspace import Workspace
    from tami_dask.data.bags import Bags
    from tami_dask.models.explanation import Contributions, Explainer

_ROWS_AT_A_TIME = 2**16  # As Python objects, rows can take far more room than their instances.
_MOST_INTERCEPTS = 20


@dataclass(kw_only=True)
class Explain(TableStep):
    """Show which instances decided each bag's label.

    Gives a row for each instance: bag, instance, contribution, and its text if there is any.
    """

    top: Annotated[
        int | None,
        typer.Option(
            metavar="K", help="List only each bag's K instances that speak most for its class."
        ),
    ] = None
    report: Annotated[
        str | None,
        typer.Option(metavar="FILE.html", help="Also write a page of the most confident bags."),
        OUTPUT,
    ] = None

    def check(self) -> None:
        from tami_dask.data.checks import check_count

        if self.top is not None:
            check_count("--top", self.top)
        super().check()
        self._page()

    def run(self, workspace: Workspace) -> bool:
        from importlib.metadata import version

        from tami_dask.data.classes import spell_all
        from tami_dask.engine.corpus import Corpus
        from tami_dask.evaluation.highlights import highlights_of, highlights_page
        from tami_dask.models.explanation import Explainer
        from tami_dask.store.digests import json_digest

        model = workspace.load_model(self.model)
        store, engine = workspace.open(self.datasets[0], model.method_.schema_, keep_text=True)
        origin = json_digest(
            [workspace.input_digests[self.model], model.focus, store.digest, version("tami-dask")]
        )
        page, stamp = self._page(), f"<!-- origin {origin} -->\n".encode()
        if page is not None and page.holds(stamp):
            page = None
        engine = engine.resuming("explanation", [origin, self.top, page is None])

        explainer = Explainer(model.method_, model.classifier_)
        names = spell_all(model.class_order_)
        blocks = explainer.blocks_of(Corpus.of_store(store), engine, len(names), self.data)
        inform(remark := _remark(explainer, names.tolist()))
        if model.focus is not None and (self.top or page):
            inform(f"Instances are ranked by how much they speak for {names[model.focus]!r}.")
        if store.schema.text and not store.schema.text.keeps_text:
            notify(
                f"{self.data} was made with --drop-text, so no text is shown. For that, "
                "explain the original files."
            )
        task = _ExplainBlock(
            explainer, len(names), model.focus, self.top, wants_highlights=page is not None
        )
        results = engine.map("contributions", task, [block.with_texts() for block in blocks])
        best: list[Contributions] = []

        def rows() -> Iterator[Block]:
            for listed, highlights in results:
                if highlights is not None:
                    best[:] = [highlights_of([*best, highlights], len(names))]
                yield from _rows_of(listed)

        wrote = self.table().write(rows())
        if page is None:  # Printed rows do not make a page that was there already a new one.
            return wrote and (self.out is not None or self.report is None)
        html = highlights_page(
            best[0],
            names.tolist(),
            model.focus,
            model=self.model,
            data=self.data,
            remark=remark,
        )
        return page.write_bytes(html.encode() + stamp)

    def _page(self) -> FileOutput | None:
        from tami_dask.commands.files import FileOutput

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
class _ExplainBlock:
    explainer: Explainer
    n_classes: int
    focus: int | None
    top: int | None
    wants_highlights: bool

    def __call__(self, bags: Bags) -> tuple[Contributions, Contributions | None]:
        """The contributions for the table, and the block's candidates for the page."""
        from tami_dask.evaluation.highlights import highlights_of
        from tami_dask.models.explanation import Contributions

        scores, contributions = self.explainer.explain_block(bags)
        explained = Contributions.of(bags, scores, contributions, self.focus)
        return (
            explained if self.top is None else explained.strongest(self.top),
            highlights_of([explained], self.n_classes) if self.wants_highlights else None,
        )


def _rows_of(explained: Contributions) -> Iterator[Block]:
    bags, owners, places = explained.bags, explained.bags.owners, explained.places
    for start in range(0, len(owners), _ROWS_AT_A_TIME):
        rows = slice(start, start + _ROWS_AT_A_TIME)
        block = {
            "bag": bags.columns["ids"][owners[rows]],
            "instance": places[rows],
            "contribution": explained.contributions[rows],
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
