"""Weka's relational ARFF: a line per bag, with its id, its instances in quotes, and its class.

scipy.io.arff is no help: it drops surplus cells in silence, fails on names outside ASCII and on
mixed quotes, and reads the whole file without telling lines.
"""

from collections.abc import Iterator
from contextlib import suppress
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from tami_dask.data.bags import Array, Bags, offsets_of
from tami_dask.data.classes import NO_LABEL, as_number
from tami_dask.data.errors import InputError, listed
from tami_dask.io.formats.arff_header import Attribute, Header, read_header
from tami_dask.io.formats.arff_syntax import COMMA, MISSING, OPEN, Word, words_of
from tami_dask.io.formats.bad_rows import BadRows
from tami_dask.io.formats.batches import BATCH_BYTES, Batch, ReadOptions
from tami_dask.io.formats.text_files import TextFile
from tami_dask.store.places import Place

_BAG_OVERHEAD_BYTES = 400
_UNSUPPORTED = (
    "braces mark a sparse row or a weight, and neither is read. Remove the weights, or write "
    "every value, as Weka's SparseToNonSparse filter does."
)


class _Bag(NamedTuple):
    line: int
    id: str
    instances: Array
    label: str


def read_arff(path: Place, options: ReadOptions) -> Iterator[Batch]:
    bad_rows = BadRows(str(path), options.skip_bad_rows)
    lines = TextFile.at(path, options).lines(bad_rows)
    header = read_header(path, lines)
    held: list[_Bag] = []
    nbytes = 0
    for line, text in lines:
        try:
            if words := words_of(text):
                held.append(_bag(line, words, header))
                nbytes += held[-1].instances.nbytes + _BAG_OVERHEAD_BYTES
        except InputError as error:  # Not the fault of one row, so it is never skipped.
            raise InputError(f"{path}, line {line}: {error}") from None
        except ValueError as problem:
            bad_rows.reject(line, str(problem))
        if nbytes >= BATCH_BYTES:
            yield _batch(path, held, header)
            held, nbytes = [], 0
    if held:
        yield _batch(path, held, header)


def _batch(path: Place, bags: list[_Bag], header: Header) -> Batch:
    lines, ids, instances, labels = zip(*bags, strict=True)
    sizes = [len(bag) for bag in instances]
    columns = {"ids": np.array(ids, dtype=object), "labels": np.array(labels, dtype=object)}
    return Batch(
        Bags(np.concatenate(instances), offsets_of(sizes), columns),
        str(path),
        header.feature_names,
        lines=np.repeat(np.array(lines, dtype=np.int64), sizes),
    )


def _bag(line: int, words: list[Word], header: Header) -> _Bag:
    if OPEN in words:
        raise InputError(_UNSUPPORTED)
    if (COMMA, COMMA) in pairwise([COMMA, *words, COMMA]):
        raise ValueError("a cell is empty. Remove the extra comma, or write ? for a missing class.")
    cells = [word for word in words if word != COMMA]
    n_declared = 3 if header.label else 2
    if len(cells) != n_declared:
        raise ValueError(
            f"it has {len(cells):,} cells, but {n_declared} are declared. Put the instances, and "
            "any value with a space, in quotes, and write ? for a missing class."
        )
    if cells[0] == MISSING or not cells[0].text.strip():
        raise ValueError("the bag id is missing. Give the bag one.")
    bag_id = _declared_value(cells[0], header.bag_id)
    label = NO_LABEL
    if header.label and cells[2] != MISSING:
        label = _declared_value(cells[2], header.label)
    rows = [] if cells[1] == MISSING else list(filter(str.strip, cells[1].text.split("\n")))
    if not rows:
        raise ValueError(f"bag {bag_id!r} is empty. Remove it: a bag needs at least one instance.")
    instances = np.empty((len(rows), len(header.feature_names)))
    for index, row in enumerate(rows):
        name = f"instance {index + 1} of bag {bag_id!r}"
        instances[index] = _instance(row, header.feature_names, name)
    return _Bag(line, bag_id, instances, label)


def _declared_value(cell: Word, attribute: Attribute) -> str:
    if attribute.kind == "nominal" and cell.text not in attribute.nominal_values:
        raise ValueError(
            f"{cell.text[:40]!r} is not among the values of {attribute.name!r}: "
            f"{listed(sorted(attribute.nominal_values))}. Correct it, or declare it on line "
            f"{attribute.line}."
        )
    if attribute.kind == "numeric" and as_number(cell.text) is None:
        raise ValueError(
            f"{attribute.name!r} is numeric, but holds {cell.text[:40]!r}. Correct it, or declare "
            f"it a string on line {attribute.line}."
        )
    return cell.text


def _instance(row: str, features: tuple[str, ...], name: str) -> list[float]:
    if "{" in row:
        raise InputError(_UNSUPPORTED)
    cells = row.split("," if "," in row else None)
    if len(cells) != len(features):
        raise ValueError(
            f"{name} has {len(cells):,} values, but {len(features):,} features are declared. "
            r"Separate values with commas, and instances with \n."
        )
    if "_" not in row:  # Python would read 1_0 as 10.
        with suppress(ValueError):
            return list(map(float, cells))
    return [_number(cell, feature, name) for cell, feature in zip(cells, features, strict=True)]


def _number(cell: str, feature: str, name: str) -> float:
    text = cell.strip().strip("'\"")
    if text == MISSING.text:
        return np.nan
    if as_number(text) is None:
        raise ValueError(f"{name} has {text[:40]!r} for {feature!r}. Write a number there.")
    return float(text)
