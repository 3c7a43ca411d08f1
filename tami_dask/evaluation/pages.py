"""The templates of the HTML pages, and the filters that they use."""

import base64
import math
import re
from typing import TYPE_CHECKING, Any

# Controls, changes of writing direction, and what UTF-8 or XML cannot hold.
_UNPRINTABLE = re.compile(
    r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"
)


def printable(text: str) -> str:
    return _UNPRINTABLE.sub(lambda match: escaped(match[0]), text)


def escaped(character: str) -> str:
    return character.encode("unicode_escape").decode()


def shortened(text: str, most: int) -> str:
    """``text`` cut to ``most`` characters, in the middle: long names differ at their ends."""
    kept = (most - 1) // 2
    return text if len(text) <= most else f"{text[:kept]}…{text[-kept:]}"


if TYPE_CHECKING:
    from jinja2 import Template


def template(name: str) -> "Template":
    """A page in which every value is escaped, and its control characters spelt out."""
    from jinja2 import Environment, PackageLoader, StrictUndefined

    environment = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        finalize=_printable_unless_markup,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters.update(
        percent=lambda share: f"{100 * share:.1f}",
        thousands="{:,}".format,
        seconds=_seconds,
        data_url=_data_url,
    )
    return environment.get_template(name)


def _printable_unless_markup(value: Any) -> Any:
    return printable(value) if isinstance(value, str) and not hasattr(value, "__html__") else value


def _seconds(value: float, mean: float) -> str:
    """``value`` with the decimals that give ``mean`` three digits, down to milliseconds."""
    decimals = 2 - math.floor(math.log10(max(mean, 0.1)))
    return f"{value:,.{max(decimals, 0)}f}"


def _data_url(image: bytes, subtype: str) -> str:
    """``image`` as a URL. Inline plots would clash with each other's ids and styles."""
    return f"data:image/{subtype};base64,{base64.b64encode(image).decode()}"
