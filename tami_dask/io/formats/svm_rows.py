"""One line of an svm file.

A ValueError is the fault of that line. An InputError shows that the whole file is of another
kind, so that skipping the line would not help.
"""

import re
from typing import NamedTuple

import numpy as np

from tami_dask.data.bags import MOST_FEATURES, Array
from tami_dask.data.classes import as_number
from tami_dask.data.errors import InputError

_ENTRY = re.compile(
    r"\d+:[+-]?(?:(?:\d+(?:\.\d*)?|\.\d+)(?:e[+-]?\d+)?|nan|inf(?:inity)?)", re.A | re.I
)
_PAIRS = re.compile(r"(?:\d+:[0-9a-zA-Z.+-]+(?:\s+|\Z))*", re.ASCII)


class Row(NamedTuple):
    line: int
    bag: str
    columns: Array
    values: Array


def parse_key(text: str, *, is_first: bool) -> tuple[str, str, str]:
    """The bag, the label and the rest of the line."""
    key = text.split(maxsplit=1)[0]
    parts = key.split(":")
    if len(parts) == 3 and parts[1]:
        return parts[1], parts[2], text[len(key) :].lstrip()
    if is_first and as_number(key) is not None and ":" in text:
        raise InputError(
            "this is plain SVMlight, which has no bag ids. Begin each line with "
            "instance:bag:label, as in '0:7:1 3:0.5'."
        )
    raise ValueError(f"it begins with {key[:40]!r}. Write instance:bag:label there, as in 0:7:1.")


def parse_entries(text: str, stated_width: int | None) -> tuple[Array, Array]:
    """The columns, ascending and counted from 0, and their values."""
    indices, values = _numbers(text).reshape(-1, 2).T
    if (indices[1:] <= indices[:-1]).any():
        order = np.argsort(indices)
        indices, values = indices[order], values[order]
        if len(repeated := indices[1:][indices[1:] == indices[:-1]]):
            raise ValueError(f"index {repeated[0]:.0f} is given twice. Give it one value.")
    smallest, largest = (indices[0], indices[-1]) if len(indices) else (1, 1)
    if smallest == 0:
        raise InputError(
            "it has index 0, but indices count from 1. Add 1 to every index, in this file and in "
            "all that go with it."
        )
    if largest > MOST_FEATURES:
        raise ValueError(
            f"index {largest:.15g} is above the limit of {MOST_FEATURES:,}. Renumber the features."
        )
    if stated_width is not None and largest > stated_width:
        raise ValueError(
            f"index {largest:.0f} is beyond the {stated_width:,} features that the line of counts "
            "announces. Correct one of them."
        )
    return indices.astype(np.int32) - 1, values.copy()


def _numbers(text: str) -> Array:
    """Indices and values in turn. The exact pattern is slow, so it only looks for the culprit."""
    try:
        if _PAIRS.fullmatch(text):
            return np.array(text.replace(":", " ").split(), dtype=np.float64)
    except ValueError:
        pass
    entries = re.split(r"\s+", text, flags=re.ASCII)
    culprit = next((entry for entry in entries if not _ENTRY.fullmatch(entry)), text)
    raise ValueError(f"{culprit[:40]!r} is not index:value. Write it like 3:0.5.")
