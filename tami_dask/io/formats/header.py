"""Whether a table's first row names its columns."""

from collections.abc import Sequence

from tami_dask.data.errors import InputError
from tami_dask.io.formats import column_names as named
from tami_dask.io.formats.batches import Request
from tami_dask.io.formats.numbers import is_number
from tami_dask.store.places import Place

Cells = Sequence[str]


def known_names(cells: Cells, request: Request) -> int:
    """How many cells are names that the user gave, or that say what a column is for."""
    given = [column for column in request.named_columns if not named.is_position(column)]
    given += filter(None, request.usual.columns)
    known = {index for column in given for index in named.columns_called(column, cells)}
    kinds = named.BAG, named.LABEL, named.TEXT
    short = ((i, cell) for i, cell in enumerate(cells) if len(cell) < 20 and not is_number(cell))
    return len(known | {i for i, cell in short if any(named.is_named(cell, k) for k in kinds)})


def is_header(path: Place, line: int, top: Cells, below: Sequence[Cells], request: Request) -> bool:
    below = [row for row in below if len(row) == len(top)]

    def recurs(index: int) -> bool:
        return any(row[index] == top[index] for row in below)

    if request.is_label_table and len(top) == 2:  # Taken for data, a header only matches no bag.
        names_ids = any(named.is_named(cell, named.ROW_ID) for cell in top)
        return names_ids or bool(
            known_names([c for i, c in enumerate(top) if not recurs(i)], request)
        )
    if not request.named_columns or not all(map(named.is_position, request.named_columns)):
        return True
    flagged = {"--bag-column": request.bag_column, "--label-column": request.label_column}
    unnamed = [""] * len(top)
    keys = [named.find_column(path, unnamed, c, f) for f, c in flagged.items() if c is not None]
    if all(top != [str(first + i) for i in range(len(top))] for first in (0, 1)):
        if any(map(recurs, keys)) or all(map(is_number, top)):
            return False
        tops_numbers = (
            below and not is_number(cell) and all(is_number(row[index]) for row in below)
            for index, cell in enumerate(top)
        )
        if known_names(top, request) or any(tops_numbers):
            return True
    raise InputError(
        f"{path}, line {line} may be a header or data. Say which, with --header or --no-header."
    )
