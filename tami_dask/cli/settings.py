"""``--set KEY=VALUE`` as Python values."""

from contextlib import suppress
from typing import Any

from tami_dask.errors import InputError

_WORDS = {"true": True, "false": False, "none": None}


def parse_settings(assignments: list[str]) -> dict[str, Any]:
    settings: dict[str, Any] = {}
    for assignment in assignments:
        key, has_value, text = (part.strip() for part in assignment.partition("="))
        if not has_value or not key:
            raise InputError(f"--set {assignment} must have the form KEY=VALUE, as in C=10.")
        if "," in text:
            raise InputError(f"--set {assignment}: give one value, with no comma in it.")
        if key in settings:
            raise InputError(f"--set gives {key} twice. Give it once.")
        settings[key] = _parse_pairs(text) if ":" in text else _parse_value(text)
    return settings


def _parse_pairs(text: str) -> dict[str, Any]:
    """A mapping, written as in ``spam:5;ham:1``."""
    pairs = (pair.rpartition(":") for pair in text.split(";") if pair.strip())
    return {name.strip(): _parse_value(value) for name, _, value in pairs}


def _parse_value(text: str) -> Any:
    for number in (int, float):
        with suppress(ValueError):
            return number(text)
    return _WORDS.get(text.lower(), text)
