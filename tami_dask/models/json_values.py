"""Settings and small learned values as JSON, and back."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from tami_dask.data.classes import spell


def parameters_to_json(parameters: Mapping[str, Any]) -> dict[str, Any]:
    return {name: to_json(value) for name, value in parameters.items()}


def parameters_from_json(parameters: Mapping[str, Any]) -> dict[str, Any]:
    return {
        name: dict(value["pairs"]) if isinstance(value, dict) else value
        for name, value in parameters.items()
    }


def to_json(value: Any) -> Any:
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, Mapping):  # As pairs, since JSON would turn the keys into text.
        return {"pairs": to_json(list(value.items()))}
    if isinstance(value, list | tuple):
        return [to_json(item) for item in value]
    if isinstance(value, np.random.RandomState):
        return None
    return value if value is None or isinstance(value, str | int | float) else spell(value)
