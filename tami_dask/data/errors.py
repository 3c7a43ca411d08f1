"""What the library tells its user: errors, and notices about choices made for them."""

import difflib
import logging
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any


class InputError(ValueError):
    """The data or the settings are at fault. The message names the place, cause and fix."""


class DamagedDataError(InputError):
    """A store or model is unfinished, or no longer matches its checksums."""

    place: Any = None

    @classmethod
    def at(cls, place: object, cause: str) -> "DamagedDataError":
        error = cls(f"{place} is damaged: {cause}. Restore it from a copy, or make it anew.")
        error.place = place
        return error


class OccupiedError(InputError):
    """An output's place holds another result, which only overwriting replaces."""


class JobError(RuntimeError):
    """The input was sound, but the job could not be carried out."""


class NoRoomError(JobError):
    """Work was refused before it began, since a worker could not hold it."""


class StorageError(JobError):
    """An object store refused a request, or kept failing."""


class CancelledError(Exception):
    """The run was asked to stop. No part of a job may take this for a failure of its own."""


class Notice(UserWarning):
    """Something was decided or left out on the user's behalf."""


@dataclass(frozen=True)
class SkippedRow:
    place: str
    problem: str


Message = Notice | SkippedRow | str

_held: ContextVar[list[Message] | None] = ContextVar("held_messages", default=None)


def notify(message: str) -> None:
    tell(Notice(message))


def inform(message: str) -> None:
    """Say something that needs no attention, such as which columns were read."""
    tell(message)


def tell(message: Message) -> None:
    if (held := _held.get()) is not None:
        held.append(message)
    elif isinstance(message, Notice):
        warnings.warn(message, stacklevel=3)
    elif isinstance(message, SkippedRow):
        logging.getLogger("tami_dask").warning(f"Skipped {message.place}: {message.problem}")
    else:
        logging.getLogger("tami_dask").info(message)


@contextmanager
def held_messages() -> Iterator[list[Message]]:
    """Collect what would be told, so that a worker can hand it to the user's process."""
    held: list[Message] = []
    token = _held.set(held)
    try:
        yield held
    finally:
        _held.reset(token)


@contextmanager
def blaming(name: str) -> Iterator[None]:
    """Say which of many files, data sets or trials an error is about."""
    try:
        yield
    except (InputError, JobError) as error:
        raise type(error)(f"{name}: {error}") from error


def listed(names: Sequence[object], limit: int = 6) -> str:
    """Quote the first few names for a message."""
    shown = ", ".join(repr(name) for name in names[:limit])
    return shown if len(names) <= limit else f"{shown} and {len(names) - limit:,} more"


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    """A sentence that suggests the closest choice, or nothing."""
    by_lower_case = {choice.lower(): choice for choice in choices}
    close = difflib.get_close_matches(word.lower(), by_lower_case, n=1)
    return f" Did you mean {by_lower_case[close[0]]!r}?" if close else ""
