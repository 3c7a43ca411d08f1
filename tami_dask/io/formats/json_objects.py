"""A JSON object as a row of named cells, and the Arrow types that such cells call for."""

import json
from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow as pa

from tami_dask.io.formats.tables import Columns, Sample

Fields = dict[str, Any]
"""The fields of an inner object are named as in ``user.id``."""


class Number(str):
    """A JSON number as it was typed."""


def _distinct(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields = dict(pairs)
    if len(fields) < len(pairs):
        raise ValueError("an object has the same field twice. Keep one.")
    return fields


_DECODER = json.JSONDecoder(
    parse_int=Number,
    parse_float=Number,
    parse_constant=lambda name: None if name == "NaN" else Number(name),
    object_pairs_hook=_distinct,
    strict=False,
)


def fields_of(line: str) -> Fields:
    """Raises ValueError with what is wrong."""
    try:
        value = _DECODER.decode(line)
        if isinstance(value, dict):
            return dict(_flattened(value, ""))
    except json.JSONDecodeError as error:
        raise ValueError(
            f"it is not valid JSON ({error.msg}, character {error.colno}). Write one whole object "
            "a line."
        ) from None
    except RecursionError:
        raise ValueError("it is nested too deeply.") from None
    raise ValueError('it is no JSON object. Write one a line, as in {"bag": 1, "text": "..."}.')


def _flattened(fields: dict[str, Any], prefix: str) -> Iterator[tuple[str, Any]]:
    for name, value in fields.items():
        if isinstance(value, dict):
            yield from _flattened(value, f"{prefix}{name}.")
        else:
            yield prefix + name, value


def arrow_schema(sample: Sample, columns: Columns) -> pa.Schema | None:
    """The types in which pyarrow reads the used fields without changing them, if there are any."""
    tree: dict[str, Any] = {}
    for index in columns.used:
        kind = _type_of(sample.values[index], is_feature=columns.is_feature(index))
        *parents, name = columns.names[index].split(".")
        branch = tree
        for parent in parents:
            branch = branch.setdefault(parent, {})
        if kind is None or not isinstance(branch, dict) or name in branch:
            return None
        branch[name] = kind
    return pa.schema(_struct(tree))


def _struct(tree: dict[str, Any]) -> pa.StructType:
    return pa.struct({k: _struct(v) if isinstance(v, dict) else v for k, v in tree.items()})


def _type_of(cells: Sequence[Any], *, is_feature: bool) -> pa.DataType | None:
    first = next((cell for cell in cells if cell not in (None, [])), "")
    if isinstance(first, list):
        inner = _type_of(first, is_feature=is_feature)
        return inner and pa.list_(inner)
    if isinstance(first, Number):
        return pa.float64() if is_feature else pa.int64()
    return {bool: pa.bool_(), str: pa.string()}.get(type(first))
