"""The tables of a job file: their keys, checked against the types that the options have."""

import dataclasses
import types
from collections.abc import Mapping
from typing import Any, get_args, get_origin, get_type_hints

from tami_dask.data.errors import InputError, did_you_mean

_NOUNS = {
    str: "text in quotes",
    int: "a whole number",
    float: "a number",
    bool: "true or false",
    dict: "a table",
    list: "a list",
}


def types_of(group: type) -> dict[str, Any]:
    """Of a group of options."""
    hints = get_type_hints(group)
    return {field.name: hints[field.name] for field in dataclasses.fields(group)}


def checked(table: Mapping[str, Any], kinds: Mapping[str, Any]) -> dict[str, Any]:
    """The values by key, which may be spelt with hyphens as the options are."""
    values: dict[str, Any] = {}
    for written, value in table.items():
        if (key := written.replace("-", "_")) not in kinds:
            raise InputError(
                f"unknown key {written!r}.{did_you_mean(key, kinds)} The keys are "
                f"{', '.join(kinds)}."
            )
        if key in values:
            raise InputError(f"{key} is given twice. Give it once.")
        values[key] = _converted(key, value, kinds[key])
    return values


def flattened(settings: Mapping[str, Any], owner: str = "") -> dict[str, Any]:
    """TOML makes a table of ``svm.C = 1``, and has no None."""
    flat: dict[str, Any] = {}
    for key, value in settings.items():
        if isinstance(value, dict) and not key.endswith("class_weight"):
            flat |= flattened(value, f"{owner}{key}.")
        elif key.endswith("positive"):  # A class may be called none.
            flat[owner + key] = value
        elif isinstance(value, list):
            flat[owner + key] = [None if item == "none" else item for item in value]
        else:
            flat[owner + key] = None if value == "none" else value
    return flat


def _converted(key: str, value: Any, kind: Any) -> Any:
    if get_origin(kind) is types.UnionType:
        kind = get_args(kind)[0]  # The other is None, for which the key is left out.
    if get_origin(kind) is list:
        items = value if isinstance(value, list) else [value]
        if not items:
            raise InputError(f"{key} is an empty list. Fill it, or leave the key out.")
        return [_converted(key, item, get_args(kind)[0]) for item in items]
    if type(value) is int and kind in (str, float):  # Such as a column's position, or a size.
        return kind(value)
    if type(value) is not kind:
        found = _NOUNS.get(type(value), "a date")
        raise InputError(f"{key} must be {_NOUNS[kind]}, not {found}.")
    return value
