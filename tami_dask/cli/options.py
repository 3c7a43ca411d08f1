"""Groups of options that several commands share, each declared once."""

import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass, is_dataclass
from typing import TYPE_CHECKING, Annotated, Any

import typer

if TYPE_CHECKING:
    from tami_dask.engine.progress import Progress
    from tami_dask.workflows.runs import Data, Run

Overwrite = Annotated[
    bool, typer.Option("--overwrite", help="Replace an earlier result of the same kind.")
]


def _reading(*flags: str, **details: Any) -> Any:
    return typer.Option(*flags, rich_help_panel="Reading files", show_default=False, **details)


def _computing(**details: Any) -> Any:
    return typer.Option(rich_help_panel="Computing", show_default=False, **details)


@dataclass(frozen=True)
class Reading:
    format: Annotated[
        str | None, _reading(metavar="NAME", help="csv, parquet or mat, if the name does not say.")
    ] = None
    bag_column: Annotated[
        str | None, _reading(metavar="NAME", help="The column of bag ids. Default: bag or bag_id.")
    ] = None
    label_column: Annotated[
        str | None, _reading(metavar="NAME", help="The column of labels. Default: label or class.")
    ] = None
    exclude_column: Annotated[
        list[str] | None, _reading(metavar="NAME", help="A column that is no feature. Repeatable.")
    ] = None
    keep_last_column: Annotated[
        bool | None,
        _reading(
            "--keep-last-column/--drop-last-column",
            help="Whether a .mat file's last column is a feature. Default: not if it holds labels.",
        ),
    ] = None
    dtype: Annotated[
        str,
        _reading(metavar="NAME", help="float32 (the default) or float64. A model uses its own."),
    ] = "float32"
    sparse: Annotated[
        bool | None,
        _reading("--sparse/--dense", help="How to keep the instances. Default: as they come."),
    ] = None

    def data(self, locations: list[str], shard_size: str | None = None) -> "Data":
        from tami_dask.checks import parse_size
        from tami_dask.ingestion.pipeline import Layout
        from tami_dask.readers.batches import ReadOptions
        from tami_dask.workflows.runs import Data

        excluded = tuple(self.exclude_column or ())
        options = ReadOptions(
            self.format, self.bag_column, self.label_column, excluded, self.keep_last_column
        )
        size = {} if shard_size is None else {"shard_bytes": parse_size("--shard-size", shard_size)}
        return Data(locations, options, Layout(self.dtype, self.sparse, **size))


@dataclass(frozen=True)
class Computing:
    workers: Annotated[
        int | None, _computing(metavar="N", help="Start a local cluster with this many workers.")
    ] = None
    memory_limit: Annotated[
        str | None, _computing(metavar="SIZE", help="Memory per local worker, such as 2GB.")
    ] = None
    scheduler: Annotated[
        str | None, _computing(metavar="ADDRESS", help="Use a running Dask cluster.")
    ] = None
    work_dir: Annotated[
        str | None,
        _computing(metavar="DIR", help="For scratch files; all workers must see it."),
    ] = None

    def run(self, progress: "Progress") -> "Run":
        from tami_dask.engine.clusters import Resources
        from tami_dask.store.manifests import local_path
        from tami_dask.workflows.runs import Run

        work_dir = None if self.work_dir is None else local_path(self.work_dir)
        return Run(Resources(self.workers, self.memory_limit, self.scheduler, work_dir), progress)


def with_option_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Show Typer the fields of each dataclass parameter as options of their own."""
    parameters = inspect.signature(command).parameters
    groups: dict[str, Any] = {
        name: p.annotation for name, p in parameters.items() if is_dataclass(p.annotation)
    }
    fields = {name: inspect.signature(group).parameters for name, group in groups.items()}

    @functools.wraps(command)
    def regroup(**values: Any) -> None:
        for name, group in groups.items():
            values[name] = group(**{field: values.pop(field) for field in fields[name]})
        command(**values)

    flat = [
        parameter.replace(kind=inspect.Parameter.KEYWORD_ONLY)
        for name in parameters
        for parameter in (fields[name].values() if name in groups else [parameters[name]])
    ]
    regroup.__signature__ = inspect.Signature(flat)  # type: ignore[attr-defined]
    regroup.__annotations__ = {parameter.name: parameter.annotation for parameter in flat}
    return regroup
