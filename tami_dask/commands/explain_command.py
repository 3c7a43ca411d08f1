"""The command that explains predictions."""

from typing import Annotated

import typer

from tami_dask.commands.commands import run_step
from tami_dask.commands.options import (
    Computing,
    DataArgument,
    ModelArgument,
    Overwrite,
    Raw,
    Reading,
    TableOut,
    with_option_groups,
)
from tami_dask.commands.reporting import reporting

app = typer.Typer()


@app.command()
@with_option_groups
def explain(
    model: ModelArgument,
    data: DataArgument,
    *,
    top: Annotated[
        int | None,
        typer.Option(
            metavar="K", help="Only the K instances that speak most for the predicted class."
        ),
    ] = None,
    out: TableOut = None,
    report: Annotated[
        str | None,
        typer.Option(metavar="FILE.html", help="Also write a page of the most confident bags."),
    ] = None,
    raw: Raw = False,
    overwrite: Overwrite = False,
    reading: Reading,
    computing: Computing,
) -> None:
    """Show which instances decided each bag: a row of bag, instance, contribution and any text."""
    out = None if out == "-" else out
    with reporting(results_stream_to_stdout=out is None) as display, computing.head_start():
        from tami_dask.commands.explain import Explain

        step = Explain(reading.data([data]), out, model, top, report, raw, overwrite=overwrite)
        run_step(step, computing, display, out, report)
