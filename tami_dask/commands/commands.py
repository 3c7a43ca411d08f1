"""The commands."""

import json
import shlex
import tempfile
from functools import partial
from typing import TYPE_CHECKING, Annotated

import typer

from tami_dask.commands.options import (
    AsJson,
    Computing,
    DataArgument,
    ModelArgument,
    Overwrite,
    Raw,
    Reading,
    TableOut,
    with_option_groups,
)
from tami_dask.commands.printing import print_description, print_evaluation
from tami_dask.commands.reporting import reporting
from tami_dask.commands.settings import parse_settings
from tami_dask.commands.warm_up import kernels_warming_up

if TYPE_CHECKING:
    from tami_dask.commands.display import LogDisplay
    from tami_dask.commands.steps import Step
    from tami_dask.store.places import Place

app = typer.Typer(
    help="Multi-instance learning for corpora larger than memory. Start with: tami-dask demo",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)

Seed = Annotated[int, typer.Option(metavar="N", min=0, help="Seeds every choice.")]
Settings = Annotated[
    list[str] | None,
    typer.Option(
        "--set",
        metavar="KEY=VALUE",
        help="Such as pooling=concat, or C=1,10 to search. Repeatable.",
    ),
]
METHOD_NAMES = (
    "tami, isk, eldb, simple-mi, min-max, bamic, mivlad, mifv, mildm, miles, witness or auto"
)


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"tami-dask {version('tami-dask')}")
        raise typer.Exit


@app.callback()
def _before_any_command(
    _: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Show the version.")
    ] = False,
) -> None:
    pass


@app.command()
@with_option_groups
def demo(
    *,
    out: Annotated[
        str | None, typer.Option(metavar="DIR", help="Default: a new temporary folder.")
    ] = None,
    overwrite: Overwrite = False,
    computing: Computing,
) -> None:
    """Run the whole job on bags of handwritten digits. Nothing is downloaded."""
    with reporting() as display, kernels_warming_up():
        from tami_dask.commands import demo as workflow
        from tami_dask.store.places import place_of

        folder = place_of(out or tempfile.mkdtemp(prefix="tami-dask-demo-"))
        accuracies = workflow.demo(folder, computing.resources(), display, overwrite=overwrite)
        display.summarise()
    print(
        f"\nDoes this bag of digits hold a 9? Trained on {workflow.N_TRAINING_BAGS:,} bags.\n"
        f"Accuracy on {workflow.N_TEST_BAGS:,} bags of unseen images, where guessing gives 50%:\n"
        f"  sum pooling (the paper's)  {accuracies['sum']:.1%}\n"
        f"  concat pooling             {accuracies['concat']:.1%}\n"
    )
    _print_next_commands(folder)


@app.command()
@with_option_groups
def ingest(
    sources: Annotated[
        list[str], typer.Argument(metavar="SOURCE...", help="Files, globs, folders or stores.")
    ],
    *,
    out: Annotated[str, typer.Option(metavar="STORE", help="The store to write.")],
    shard_size: Annotated[str, typer.Option(metavar="SIZE", help="Bytes per shard.")] = "32MiB",
    keep_text: Annotated[
        bool | None,
        typer.Option(
            "--keep-text/--drop-text", help="Whether to store the text too. Default: yes."
        ),
    ] = None,
    append: Annotated[bool, typer.Option("--append", help="Add new bags to the store.")] = False,
    overwrite: Overwrite = False,
    reading: Reading,
    computing: Computing,
) -> None:
    """Read files into a store."""
    with reporting() as display, computing.head_start(for_models=False):
        from tami_dask.commands.ingest import Ingest

        data = reading.data(sources, shard_size, keep_text)
        run_step(Ingest(data, out, append, overwrite=overwrite), computing, display, out)


@app.command()
@with_option_groups
def info(
    path: Annotated[
        str,
        typer.Argument(
            metavar="PATH", help="A store, a model or vectors; or a file, folder or quoted glob."
        ),
    ],
    *,
    as_json: AsJson = False,
    plot: Annotated[
        str | None,
        typer.Option(
            metavar="FILE", help="Draw a TAMI model's decision graph: .png, .svg or .pdf."
        ),
    ] = None,
    overwrite: Overwrite = False,
    reading: Reading,
) -> None:
    """Describe data, a model or vectors."""
    with reporting() as display:
        from tami_dask.commands.inspect import describe

        if plot is not None:
            from tami_dask.commands.plot import plot_model

            display.name_result(plot, wrote=plot_model(path, plot, overwrite=overwrite))
        description = describe(reading.data([path]), display)
        if as_json:
            print(json.dumps(description, indent=2))
        else:
            print_description(description)


@app.command()
@with_option_groups
def verify(
    path: Annotated[str, typer.Argument(metavar="PATH", help="A store, a model or vectors.")],
    *,
    computing: Computing,
) -> None:
    """Check every byte of a store, model or vectors against its checksums."""
    with reporting() as display:
        from tami_dask.commands import inspect as workflow

        workflow.verify(path, computing.resources(), display)
        print(f"{path} is intact.")


@app.command()
@with_option_groups
def fit(
    data: DataArgument,
    *,
    out: Annotated[str, typer.Option(metavar="MODEL", help="The model to write.")],
    method: Annotated[str, typer.Option(metavar="NAME", help=f"{METHOD_NAMES}.")] = "tami",
    settings: Settings = None,
    seed: Seed = 0,
    keep_text: Annotated[
        bool,
        typer.Option(
            "--keep-text/--drop-text",
            help="Whether the model may name and quote a few training bags. Default: no.",
            show_default=False,
        ),
    ] = False,
    overwrite: Overwrite = False,
    reading: Reading,
    computing: Computing,
) -> None:
    """Train a model."""
    with reporting() as display, computing.head_start():
        from tami_dask.commands.fit import Fit
        from tami_dask.models.registry import build_models

        (model,) = build_models([method], parse_settings(settings or []), seed)
        step = Fit(reading.data([data]), out, model, keep_text, overwrite=overwrite)
        run_step(step, computing, display, out)


@app.command()
@with_option_groups
def predict(
    model: ModelArgument,
    data: DataArgument,
    *,
    out: TableOut = None,
    raw: Raw = False,
    overwrite: Overwrite = False,
    reading: Reading,
    computing: Computing,
) -> None:
    """Label bags: a row of bag, prediction, score and any probability for each."""
    out = None if out == "-" else out
    with reporting(results_stream_to_stdout=out is None) as display, computing.head_start():
        from tami_dask.commands.predict import Predict

        step = Predict(reading.data([data]), out, model, raw, overwrite=overwrite)
        run_step(step, computing, display, out)


@app.command()
@with_option_groups
def embed(
    model: ModelArgument,
    data: DataArgument,
    *,
    out: Annotated[str, typer.Option(metavar="PATH", help="The Zarr group to write.")],
    overwrite: Overwrite = False,
    reading: Reading,
    computing: Computing,
) -> None:
    """Write each bag's vector, with its id, to Zarr."""
    with reporting() as display, computing.head_start():
        from tami_dask.commands.embed import Embed

        step = Embed(reading.data([data]), out, model, overwrite=overwrite)
        run_step(step, computing, display, out)


@app.command()
@with_option_groups
def evaluate(
    data: Annotated[
        list[str], typer.Argument(metavar="DATA...", help="Each is one data set with labels.")
    ],
    *,
    methods: Annotated[
        list[str] | None,
        typer.Option(
            "--method", metavar="NAME", help=f"{METHOD_NAMES}. Repeatable. Default: tami."
        ),
    ] = None,
    settings: Settings = None,
    folds: Annotated[int | None, typer.Option(metavar="N", help="Default: 10.")] = None,
    repeats: Annotated[int, typer.Option(metavar="N", help="Each with new folds and seeds.")] = 1,
    test: Annotated[
        str | None, typer.Option(metavar="DATA", help="A fixed test set, instead of folds.")
    ] = None,
    test_labels: Annotated[
        str | None, typer.Option(metavar="FILE", help="As --labels, for the test set.")
    ] = None,
    shuffle_labels: Annotated[
        bool, typer.Option("--shuffle-labels", help="Train on shuffled labels, to see chance.")
    ] = False,
    seed: Seed = 0,
    as_json: AsJson = False,
    out: Annotated[
        str | None, typer.Option(metavar="FILE.json", help="Also write the JSON to a file.")
    ] = None,
    report: Annotated[
        str | None, typer.Option(metavar="FILE.html", help="Also write a page with plots.")
    ] = None,
    overwrite: Overwrite = False,
    reading: Reading,
    computing: Computing,
) -> None:
    """Cross-validate methods on data sets, and compare them."""
    with reporting() as display, computing.head_start():
        from tami_dask.commands.evaluate import Evaluate, protocol_for
        from tami_dask.models.registry import build_models

        step = Evaluate(
            build_models(methods or ["tami"], parse_settings(settings or []), seed),
            [reading.data([location]) for location in data],
            reading.test_data(test, test_labels),
            protocol_for(folds, repeats, seed, test, shuffled_labels=shuffle_labels),
            out,
            report,
            partial(print_evaluation, as_json=as_json),
            overwrite=overwrite,
        )
        run_step(step, computing, display, out, report)


def run_step(step: "Step", computing: Computing, display: "LogDisplay", *outs: str | None) -> None:
    from tami_dask.commands.running import run_job
    from tami_dask.commands.steps import Job

    (wrote,) = run_job(Job([step], computing.resources()), display)
    display.summarise()
    for out in filter(None, outs):
        display.name_result(out, wrote=wrote)


def _print_next_commands(folder: "Place") -> None:
    train, test, model, rbf = (
        shlex.quote(str(folder / name))
        for name in ("train.zarr", "test.zarr", "concat.model", "rbf.model")
    )
    print(
        "Try next:\n"
        f"  tami-dask info {model}\n"
        f"  tami-dask predict {model} {test}\n"
        f"  tami-dask fit {train} --set kernel=rbf --out {rbf}"
    )
