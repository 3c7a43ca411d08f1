"""Arguments, options and groups of options that several commands share, each declared once."""

import functools
import inspect
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, is_dataclass, replace
from typing import TYPE_CHECKING, Annotated, Any

import typer

from tami_dask.data.errors import InputError
from tami_dask.store.places import place_of

if TYPE_CHECKING:
    from tami_dask.commands.data import Data
    from tami_dask.engine.clusters import Resources

DataArgument = Annotated[
    str, typer.Argument(metavar="DATA", help="A store, or a file, folder or quoted glob to read.")
]
ModelArgument = Annotated[str, typer.Argument(metavar="MODEL", help="A model that fit has saved.")]
TableOut = Annotated[
    str | None,
    typer.Option(metavar="FILE", help="A .csv or .parquet file. Default: standard output."),
]
Raw = Annotated[
    bool, typer.Option("--raw", help="In a .csv file, leave cells that look like formulas.")
]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Overwrite = Annotated[
    bool, typer.Option("--overwrite", help="Replace an earlier result of the same kind.")
]


def _reading(*flags: str, **details: Any) -> Any:
    return typer.Option(*flags, rich_help_panel="Reading files", show_default=False, **details)


def _column(**details: Any) -> Any:
    return _reading(metavar="COLUMN", **details)


def _text(**details: Any) -> Any:
    return typer.Option(rich_help_panel="Text", show_default=False, **details)


def _computing(**details: Any) -> Any:
    return typer.Option(rich_help_panel="Computing", show_default=False, **details)


@dataclass(frozen=True)
class Reading:
    format: Annotated[
        str | None,
        _reading(
            metavar="NAME",
            help="csv, jsonl, parquet, arff, c45, mat, svm, h5, npy, lines or documents, if the "
            "name does not say.",
        ),
    ] = None
    bag_column: Annotated[
        str | None,
        _column(help="The column of bag ids, by name or from 1. Default: bag or bag_id."),
    ] = None
    label_column: Annotated[
        str | None, _column(help="The column of labels. Default: label or class.")
    ] = None
    text_column: Annotated[str | None, _column(help="The column of text. Default: text.")] = None
    group_column: Annotated[
        str | None,
        _column(
            help="Bags that share a value here stay in one fold; or none. Default: patient, "
            "patient_id, subject or case_id, in the data or the --labels table."
        ),
    ] = None
    exclude_column: Annotated[
        list[str] | None, _column(help="A column that is no feature. Repeatable.")
    ] = None
    keep_column: Annotated[
        list[str] | None, _column(help="A feature that looks like an id or label. Repeatable.")
    ] = None
    labels: Annotated[
        str | None, _reading(metavar="FILE", help="A table of bag ids and their labels.")
    ] = None
    labels_id_column: Annotated[
        str | None, _column(help="The column of bag ids in the --labels table.")
    ] = None
    default_label: Annotated[
        str | None,
        _reading(
            metavar="NAME",
            help="The class of bags that have no label. Dates then become the class flagged. "
            "Default: none.",
        ),
    ] = None
    header: Annotated[
        bool | None, _reading("--header/--no-header", help="Whether a CSV file has a header.")
    ] = None
    encoding: Annotated[
        str | None, _reading(metavar="NAME", help="Such as cp1252. Default: UTF-8, or by the BOM.")
    ] = None
    decimal_comma: Annotated[
        bool | None,
        _reading("--decimal-comma/--decimal-point", help="Default: as the first rows show."),
    ] = None
    quotes: Annotated[
        bool | None,
        _reading("--quotes/--no-quotes", help="Whether quotes enclose cells in CSV. Default: yes."),
    ] = None
    skip_bad_rows: Annotated[
        bool, _reading("--skip-bad-rows", help="List bad rows and go on, instead of stopping.")
    ] = False
    keep_last_column: Annotated[
        bool | None,
        _reading(
            "--keep-last-column/--drop-last-column",
            help="Whether a .mat file's last column is a feature. Default: not if it holds labels.",
        ),
    ] = None
    dtype: Annotated[
        str | None,
        _reading(metavar="NAME", help="float32 (the default) or float64. A model uses its own."),
    ] = None
    sparse: Annotated[
        bool | None,
        _reading("--sparse/--dense", help="How to keep the instances. Default: as they come."),
    ] = None
    split: Annotated[
        str | None,
        _text(metavar="UNIT", help="Cut texts into lines, sentences or paragraphs; or none."),
    ] = None
    hash_width: Annotated[
        str | None, _text(metavar="N", help="Columns to hash tokens into. Default: 2^18.")
    ] = None
    word_ngrams: Annotated[
        str | None, _text(metavar="N", help="Up to N words in a row, or M-N. Default: 1.")
    ] = None
    char_ngrams: Annotated[
        str | None, _text(metavar="N", help="Characters instead of words, as for Chinese.")
    ] = None
    encoder: Annotated[
        str | None,
        _text(metavar="NAME", help="A sentence-transformers NAME, NAME@REVISION or folder."),
    ] = None

    def data(
        self, locations: list[str], shard_size: str | None = None, keep_text: bool | None = None
    ) -> "Data":
        from tami_dask.commands.data import Data
        from tami_dask.data.bags import BLOCK_BYTES
        from tami_dask.data.checks import parse_size
        from tami_dask.io.formats.batches import ReadOptions
        from tami_dask.io.layout import Layout
        from tami_dask.text.options import TextOptions

        options = ReadOptions(
            self.format,
            self.bag_column,
            self.label_column,
            self.text_column,
            self.exclude_column or (),
            self.keep_column or (),
            self.keep_last_column,
            self.header,
            self.encoding,
            self.decimal_comma,
            self.quotes,
            self.skip_bad_rows,
            self.labels_id_column,
            self.group_column,
            self.default_label,
        )
        text = TextOptions(
            self.split, self.hash_width, self.word_ngrams, self.char_ngrams, self.encoder, keep_text
        )
        shard_bytes = BLOCK_BYTES if shard_size is None else parse_size("--shard-size", shard_size)
        layout = Layout(self.dtype, self.sparse, shard_bytes, text)
        return Data(locations, options, layout, self.labels)

    def test_data(self, location: str | None, labels: str | None) -> "Data | None":
        """Never with the training bags' table of labels: two files may use the same ids."""
        if location is None:
            if labels is not None:
                raise InputError("--test-labels describes a test set. Name that with --test.")
            return None
        reading = replace(self, labels=labels)
        if self.labels is not None and labels is None:  # These described the table.
            reading = replace(reading, label_column=None, labels_id_column=None, default_label=None)
            if self.group_column != "none":
                reading = replace(reading, group_column=None)
        return reading.data([location])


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
        _computing(metavar="URL", help="For scratch files and checkpoints; all workers share it."),
    ] = None
    patience: Annotated[
        float | None,
        _computing(metavar="SECONDS", help="How long to wait for a worker. Default: 120."),
    ] = None
    tls_ca_file: Annotated[
        str | None, _computing(metavar="FILE", help="The authority that a tls:// cluster trusts.")
    ] = None
    tls_cert: Annotated[
        str | None, _computing(metavar="FILE", help="This client's certificate.")
    ] = None
    tls_key: Annotated[str | None, _computing(metavar="FILE", help="Its private key.")] = None

    def head_start(self, *, for_models: bool = True) -> AbstractContextManager[object]:
        """Let the workers that were asked for load their libraries while the command does."""
        if self.workers is None and self.memory_limit is None:
            return nullcontext()
        from tami_dask.engine.workers import source_of_workers

        return source_of_workers(for_models=for_models)

    def resources(self) -> "Resources":
        from tami_dask.engine.clusters import Resources

        return Resources(
            self.workers,
            self.memory_limit,
            self.scheduler,
            None if self.work_dir is None else place_of(self.work_dir),
            self.patience,
            (self.tls_ca_file, self.tls_cert, self.tls_key),
        )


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
