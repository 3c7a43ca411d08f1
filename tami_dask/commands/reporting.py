"""How a command speaks: notices, errors and exit codes."""

import logging
import os
import signal
import sys
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import typer

from tami_dask.data.errors import CancelledError, InputError, JobError, Notice

if TYPE_CHECKING:
    from tami_dask.commands.display import LogDisplay

JOB_FAILED, BAD_INPUT = 1, 2


@contextmanager
def reporting(*, results_stream_to_stdout: bool = False) -> Iterator["LogDisplay"]:
    """Run a command's body with a display, and turn its errors into a message and a code."""
    from tami_dask.commands.display import open_display

    display = open_display(results_stream_to_stdout=results_stream_to_stdout)
    try:
        with _messages_shown_on(display), _cleaning_up_when_stopped():
            yield display
    except BrokenPipeError:  # As with `| head`. Python would complain again as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        raise typer.Exit(JOB_FAILED) from None
    except CancelledError as error:
        display.say(str(error))
        raise typer.Exit(JOB_FAILED) from None
    except (InputError, JobError, OSError, MemoryError) as error:
        display.say(f"Error: {str(error) or type(error).__name__}")
        raise typer.Exit(BAD_INPUT if isinstance(error, InputError) else JOB_FAILED) from None


class _Messages(logging.Handler):
    def __init__(self, display: "LogDisplay") -> None:
        super().__init__()
        self.show = display.say

    def emit(self, record: logging.LogRecord) -> None:
        self.show(record.getMessage())

    def show_warning(self, message: Any, category: type[Warning], *_: Any, **__: Any) -> None:
        # Through the log, so that a run's record has it too.
        kind = "Note" if category is Notice else category.__name__
        logging.getLogger("tami_dask").warning(f"{kind}: {message}")


@contextmanager
def _messages_shown_on(display: "LogDisplay") -> Iterator[None]:
    messages, logger = _Messages(display), logging.getLogger("tami_dask")
    logger.setLevel(logging.INFO)
    logger.addHandler(messages)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("always", Notice)
            warnings.showwarning = messages.show_warning
            yield
    finally:
        logger.removeHandler(messages)


@contextmanager
def _cleaning_up_when_stopped() -> Iterator[None]:
    """Let Ctrl-C and SIGTERM unwind the command, so that workers stop and scratch files go."""
    in_main_thread = threading.current_thread() is threading.main_thread()
    previous = {
        number: signal.signal(number, _unwind)
        for number in (signal.SIGINT, signal.SIGTERM)
        if in_main_thread and signal.getsignal(number) != signal.SIG_IGN
    }
    try:
        yield
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)


def _unwind(number: int, _: object) -> None:
    sys.exit(128 + number)
