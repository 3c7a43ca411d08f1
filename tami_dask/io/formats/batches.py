"""What every reader takes and gives."""

import codecs
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

from tami_dask.data.bags import Array, Bags
from tami_dask.data.classes import spell
from tami_dask.data.errors import InputError
from tami_dask.data.schema import Roles, Schema, TextSettings

BATCH_BYTES = 8 * 2**20

Column = str | int
"""A column's name, or its position: from 1, or from -1 at the end."""
NO_COLUMN = "none"
"""As ``group_column``, it says that the bags have no groups."""


@dataclass(frozen=True)
class ReadOptions:
    format: str | None = None
    bag_column: Column | None = None
    label_column: Column | None = None
    text_column: Column | None = None
    exclude_columns: Sequence[Column] = ()
    keep_columns: Sequence[Column] = ()
    keep_last_column: bool | None = None
    header: bool | None = None
    encoding: str | None = None
    decimal_comma: bool | None = None
    quotes: bool | None = None
    skip_bad_rows: bool = False
    labels_id_column: Column | None = None
    group_column: Column | None = None
    default_label: str | None = None

    def __post_init__(self) -> None:
        for name in "exclude_columns", "keep_columns":
            columns = getattr(self, name)
            is_single = isinstance(columns, str | int)
            object.__setattr__(self, name, (columns,) if is_single else tuple(columns))
        if self.default_label is not None:
            object.__setattr__(self, "default_label", spell(self.default_label).strip() or None)
        try:
            b" ".decode(codecs.lookup(self.encoding or "utf-8").name, "ignore")
        except LookupError:
            raise InputError(
                f"--encoding {self.encoding} is unknown. Give one such as cp1252 or shift_jis."
            ) from None

    @property
    def named_columns(self) -> list[Column]:
        roles = self.bag_column, self.label_column, self.text_column, self.group_column
        columns = [*roles, *self.exclude_columns, *self.keep_columns]
        return [column for column in columns if column is not None]


@dataclass(frozen=True)
class Request(ReadOptions):
    """The user's options, and what ingestion adds to them."""

    splits_text: bool = False
    usual: Roles = field(default_factory=Roles)
    """Those of the model that the data is for, or of the store that it joins."""
    usual_features: tuple[str, ...] = ()
    usual_width: int | None = None
    optional_group: Column | None = None
    """Takes the place of ``group_column`` if this file may lack that column."""
    finds_groups: bool = True
    """Whether to look for a column of groups under the usual names."""
    partition: tuple[tuple[str, str], ...] = ()
    has_label_table: bool = False
    replaced_label: Column | None = None
    """What the label table calls its labels. A column of that name is no feature either."""
    is_label_table: bool = False


@dataclass(frozen=True)
class Batch:
    """Consecutive bags of a source, with their ``labels`` and, if it has any, their ``ids``.

    Values are as the source has them: ingestion checks and converts them.
    """

    bags: Bags
    source: str
    feature_names: tuple[str, ...] | None = None
    fragments: bool = False
    """Whether these are runs of rows, so that more rows of a bag may come anywhere later."""
    lines: Array | None = None
    """Where each instance stands in the source, counted from 1 in ``unit``s."""
    unit: str = "line"
    is_width_open: bool = False
    """Whether the source lists only non-zero values, so that it may have further columns."""
    text: TextSettings | None = None
    """How the instances were made from text, if they come from a store of it."""
    doubtful_columns: tuple[str | None, ...] | None = None
    """For a table, what an option would call each feature; None for those known to be features."""
    roles: Roles = field(default_factory=Roles)
    needs_one_group: bool = False
    """Whether the user named the column of ``groups``, so that a bag's rows must agree in it."""

    @property
    def schema(self) -> Schema:
        return Schema.of(self.bags.instances, self.feature_names, self.text)


@dataclass(frozen=True)
class Piece:
    """A part of a source that a worker can read without the others."""

    read: Callable[[], Iterator[Batch]]
    nbytes: int
