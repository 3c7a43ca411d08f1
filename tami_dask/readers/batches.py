"""What every reader takes and gives."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from tami_dask.bags import Array, Bags


@dataclass(frozen=True)
class ReadOptions:
    format: str | None = None
    bag_column: str | None = None
    label_column: str | None = None
    exclude_columns: Sequence[str] = ()
    keep_last_column: bool | None = None
    encoding: str | None = None
    skip_bad_rows: bool = False

    def __post_init__(self) -> None:
        if isinstance(self.exclude_columns, str):
            object.__setattr__(self, "exclude_columns", (self.exclude_columns,))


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
    line_of_row: Callable[[int], str] | None = None
    lines: Array | None = None
    """Where each instance stands in the source, counted from 1 in ``unit``s."""
    unit: str = "line"
    is_width_open: bool = False
    """Whether the source lists only non-zero values, so that it may have further columns."""

    def place_of_row(self, row: int) -> str:
        if self.lines is not None:
            return f"{self.source}, {self.unit} {self.lines[row]}"
        return f"{self.source}, {self.line_of_row(row)}" if self.line_of_row else self.source
