"""A model's settings as Python values, from ``--set`` or from a job file's table."""

import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from tami_dask.data.errors import InputError

_WORDS = {"true": True, "yes": True, "false": False, "no": False, "none": None}


def parse_settings(assignments: list[str]) -> dict[str, Any]:
    """The settings that ``--set KEY=VALUE`` gives. ``KEY=a,b`` gives a list."""
    settings: dict[str, Any] = {}
    for assignment in assignments:
        key, has_value, text = (part.strip() for part in assignment.partition("="))
        if not has_value or not key:
            raise InputError(f"--set {assignment} must have the form KEY=VALUE, as in C=10.")
        if key in settings:
            raise InputError(f"--set gives {key} twice. Give it once.")
        items = [item.strip() for item in text.split(",")]
        if key.rpartition(".")[2] in ("positive", "threshold"):  # Neither a number nor pairs.
            settings[key] = items if len(items) > 1 else text
            continue
        if len(items) > 1 and (not all(items) or re.search(r"(^|,)\d+,0\d", text)):
            raise InputError(
                f"--set {assignment}: commas separate values to search, as in C=0.1,1,1000. Leave "
                "none empty, and write no comma within a number."
            )
        if sum(":" in item and ";" not in item for item in items) > 1 and _differ_in_names(items):
            raise InputError(f"--set {assignment}: join the pairs with ;, as in 'spam:5;ham:1'.")
        values = [_parse_pairs(item) if ":" in item else _parse_value(item) for item in items]
        settings[key] = values if len(values) > 1 else values[0]
    return settings


def flatten_settings(settings: Mapping[str, Any], owner: str = "") -> dict[str, Any]:
    """The settings in a TOML table, where ``svm.C`` is a nested table and None is ``"none"``."""
    flat: dict[str, Any] = {}
    for key, value in settings.items():
        if isinstance(value, dict) and not key.endswith("class_weight"):
            flat |= flatten_settings(value, f"{owner}{key}.")
        elif key.endswith("positive"):  # A class may be called none.
            flat[owner + key] = value
        elif isinstance(value, list):
            flat[owner + key] = [None if item == "none" else item for item in value]
        else:
            flat[owner + key] = None if value == "none" else value
    return flat


def _differ_in_names(items: list[str]) -> bool:
    return len({item.rpartition(":")[0] for item in items if ":" in item}) > 1


def _parse_pairs(text: str) -> dict[str, Any]:
    """A mapping, written as in ``spam:5;ham:1``."""
    pairs = (pair.rpartition(":") for pair in text.split(";") if pair.strip())
    return {name.strip(): _parse_value(value) for name, _, value in pairs}


def _parse_value(text: str) -> Any:
    for number in (int, float):
        with suppress(ValueError):
            return number(text)
    return _WORDS.get(text.lower(), text)
