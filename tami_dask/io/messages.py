"""Bring the messages of tasks to the user's process, and show each of them once."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

from tami_dask.data.errors import Message, SkippedRow, held_messages, inform, notify, tell

Result = TypeVar("Result")
_PLACES_SHOWN = 5


def with_messages(task: Callable[[Any], Result], item: Any) -> tuple[Result, list[Message]]:
    """Run ``task`` on ``item``. Returns its result, and its messages instead of showing them."""
    with held_messages() as messages:
        return task(item), messages


class MessageLog:
    """Shows the messages of tasks, without repeating one for each file."""

    def __init__(self) -> None:
        self._seen: set[str] = set()
        self._file_counts: Counter[str] = Counter()
        self._skipped_places: list[str] = []
        self.n_skipped = 0

    def collect(self, results: Iterable[tuple[Result, list[Message]]]) -> Iterator[Result]:
        """Show the messages of tasks that ran `with_messages`, and yield their results."""
        for result, messages in results:
            for message in messages:
                self._show(message)
            yield result

    def summarize(self) -> None:
        """Report how many files had each repeated message, and how many rows were skipped."""
        for detail, n_files in self._file_counts.items():
            if n_files > 1:
                inform(f"Likewise in {n_files - 1:,} more file(s): {detail}")
        if self.n_skipped:
            more = "; the log lists them all" if self.n_skipped > _PLACES_SHOWN else ""
            notify(
                f"Skipped {self.n_skipped:,} bad row(s): {'; '.join(self._skipped_places)}{more}."
            )

    def _show(self, message: Message) -> None:
        if isinstance(message, SkippedRow):
            self.n_skipped += 1
            self._skipped_places = [*self._skipped_places, message.place][:_PLACES_SHOWN]
            tell(message)
        elif (text := str(message)) not in self._seen:
            self._seen.add(text)
            detail = text.split(": ", 1)[-1]  # It follows the file's name.
            self._file_counts[detail] += 1
            if self._file_counts[detail] == 1:
                tell(message)
