"""What the library tells its user: errors, and notices about choices made for them."""

import difflib
import logging
import warnings
from collections.abc import Iterable, Sequence


class InputError(ValueError):
    """The data or the settings are at fault. The message names the place, cause and fix."""


class DamagedDataError(InputError):
    """A store or model is unfinished, or no longer matches its checksums."""


class JobError(RuntimeError):
    """The input was sound, but the job could not be carried out."""


class Notice(UserWarning):
    """Something was decided or left out on the user's behalf."""


def notify(message: str) -> None:
    warnings.warn(message, Notice, stacklevel=2)


def inform(message: str) -> None:
    """Say something that needs no attention, such as which columns were read."""
    logging.getLogger("tami_dask").info(message)


def listed(names: Sequence[object], limit: int = 6) -> str:
    """Quote the first few names for a message."""
    shown = ", ".join(repr(name) for name in names[:limit])
    return shown if len(names) <= limit else f"{shown} and {len(names) - limit:,} more"


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    """A sentence that suggests the closest choice, or nothing."""
    by_lower_case = {choice.lower(): choice for choice in choices}
    close = difflib.get_close_matches(word.lower(), by_lower_case, n=1)
    return f" Did you mean {by_lower_case[close[0]]!r}?" if close else ""
