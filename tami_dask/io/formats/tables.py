"""A table before and after its columns are chosen."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa

from tami_dask.data.errors import InputError, listed
from tami_dask.data.schema import Roles
from tami_dask.io.formats.numbers import is_number
from tami_dask.store.places import Place

MOST_COLUMNS = 200_000


@dataclass(frozen=True)
class Sample:
    """The columns of a table, with the values of its first rows."""

    path: Place
    names: Sequence[str]
    values: Sequence[Sequence[Any]]
    has_header: bool = True

    def first_list(self, index: int) -> list[Any]:
        return next((cell for cell in self.values[index] if cell and isinstance(cell, list)), [])

    def holds_words(self, index: int) -> bool:
        """Whether it is not mostly numbers."""
        cells = self.first_list(index) or self.values[index]
        filled = [cell for cell in cells if cell not in (None, "")]
        words = [cell for cell in filled if type(cell) is str and not is_number(cell)]
        return 2 * len(words) >= len(filled)

    def holds_codes(self, index: int) -> bool:
        """Whether it is mostly such as ``17`` or ``S-17``, rather than words."""
        cells = [str(cell) for cell in self.values[index] if cell not in (None, "")]
        codes = [cell for cell in cells if " " not in cell and any(map(str.isdigit, cell))]
        return 2 * len(codes) > len(cells)

    def holds_whole_numbers(self, index: int) -> bool:
        cells = (str(cell).lstrip("-").removesuffix(".0") for cell in self.values[index])
        return all(cell.isdigit() for cell in cells)

    def spell(self, indices: Iterable[int], limit: int = 6) -> str:
        return listed([self.names[index] for index in indices], limit)


@dataclass(frozen=True)
class Columns:
    """Indices into ``names``."""

    names: Sequence[str]
    bag: int | None
    label: int | None
    text: int | None = None
    group: int | None = None
    is_group_named: bool = False
    features: Sequence[int] = ()
    rows_are_bags: bool = False
    list_lengths: dict[int, int] = field(default_factory=dict)
    """For the features that hold a list of numbers in each cell."""
    constants: dict[int, str] = field(default_factory=dict)
    """The last of the columns, which the file's path stands for."""
    feature_names: tuple[str, ...] | None = None
    decimal_comma: bool = False
    doubtful: tuple[str | None, ...] | None = None
    roles: Roles = field(default_factory=Roles)

    @property
    def used(self) -> list[int]:
        """The columns to read from the file."""
        roles = self.bag, self.group, self.label, self.text
        return [i for i in (*roles, *self.features) if i is not None and i not in self.constants]

    def is_feature(self, index: int) -> bool:
        """Of a used column."""
        return index not in (self.bag, self.group, self.label, self.text)


def check_column_count(path: Place, count: int) -> None:
    if count > MOST_COLUMNS:
        raise InputError(
            f"{path} has {count:,} columns; a table may have {MOST_COLUMNS:,}. Check its line "
            "breaks, or save wider data in a sparse format."
        )


def flattened(table: pa.Table) -> pa.Table:
    """With a struct's fields as columns, named as in ``user.id``."""
    while any(map(pa.types.is_struct, table.schema.types)):
        table = table.flatten()
    return table
