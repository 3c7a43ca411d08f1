"""Results on standard output."""

import json
import sys
from collections.abc import Iterator, Mapping
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from tami_dask.evaluation.pages import printable, shortened

if TYPE_CHECKING:
    from tami_dask.evaluation.results import Evaluation

_MOST_ITEMS, _MOST_CHARACTERS = 20, 160


def print_description(description: Mapping[str, Any]) -> None:
    for line in _lines_of(description):
        print_line(line)


def _lines_of(description: Mapping[str, Any]) -> Iterator[str]:
    width = max(map(len, description))
    for name, value in description.items():
        if name in ("settings", "held_out", "text", "roles") and value:
            shown = {
                key: item for key, item in value.items() if item or name in ("settings", "held_out")
            }
            lines = [f"{key}: {_in_words(item)}" for key, item in shown.items()]
        elif name == "representative_texts" and value:
            lines = _quotations(description["representative_ids"], value)
        elif name == "search":
            from tami_dask.models.selection import table_of

            lines = list(table_of(value))
        elif name == "members":
            lines = [line for member in value for line in _lines_of(member)]
        else:
            lines = [] if value is None else [_in_words(value)]
        for index, line in enumerate(lines):
            yield f"{'' if index else name.replace('_', ' '):<{width}}  {printable(line)}"


def print_evaluation(evaluation: "Evaluation", *, as_json: bool = False) -> None:
    from tami_dask.commands.scoreboard import scoreboard

    for line in [json.dumps(asdict(evaluation))] if as_json else scoreboard(evaluation):
        print_line(line)


def print_line(text: str) -> None:
    """In whatever encoding standard output has."""
    print(text.encode(sys.stdout.encoding, "backslashreplace").decode(sys.stdout.encoding))


def _quotations(ids: list[str], texts: list[str]) -> list[str]:
    lines = [
        shortened(printable(f"{bag}: {' '.join(text.split())}"), _MOST_CHARACTERS)
        for bag, text in zip(ids[:_MOST_ITEMS], texts, strict=False)
    ]
    return lines + [f"and {len(texts) - _MOST_ITEMS:,} more"] * (len(texts) > _MOST_ITEMS)


def _in_words(value: Any, limit: int = _MOST_ITEMS) -> str:
    if isinstance(value, Mapping):
        value = [f"{key}: {_in_words(item)}" for key, item in value.items()]
    if isinstance(value, list):
        more = f" and {len(value) - limit:,} more" if len(value) > limit else ""
        return ", ".join(map(str, value[:limit])) + more or "none"
    if isinstance(value, bool):
        return "yes" if value else "no"
    return f"{value:,}" if isinstance(value, int) else str(value)
