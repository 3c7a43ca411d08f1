"""What every reader takes and gives."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from tami_dask.bags import Bags


@dataclass(frozen=True)
class ReadOptions:
    format: str | None = None
    bag_column: str | None = None
    label_column: str | None = None
    exclude_columns: Sequence[str] = ()
    keep_last_column: bool | None = None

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

    def place_of_row(self, row: int) -> str:
        return f"{self.source}, {self.line_of_row(row)}" if self.line_of_row else self.source
