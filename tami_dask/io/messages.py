"""Bring the messages of tasks to the user's process, and show each of them once."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

from tami_dask.data.errors import Message, SkippedRow, held_messages, inform, notify, tell

Result = TypeVar("Result")
_PLACES_SHOWN = 5


def with_messages(task: Callable[[Any], Result], item: Any) -> tuple[Result, list[Message]]:
    with held_messages() as messages:
        return task(item), messages


class Remarks:
    def __init__(self) -> None:
        self._seen: set[str] = set()
        self._files_by_remark: Counter[str] = Counter()
        self._skipped_places: list[str] = []
        self.n_skipped = 0

    def heard(self, results: Iterable[tuple[Result, list[Message]]]) -> Iterator[Result]:
        """The results of tasks that ran `with_messages`."""
        for result, messages in results:
            for message in messages:
                self._pass_on(message)
            yield result

    def sum_up(self) -> None:
        for remark, n_files in self._files_by_remark.items():
            if n_files > 1:
                inform(f"Likewise in {n_files - 1:,} more file(s): {remark}")
        if self.n_skipped:
            more = "; the log lists them all" if self.n_skipped > _PLACES_SHOWN else ""
            notify(
                f"Skipped {self.n_skipped:,} bad row(s): {'; '.join(self._skipped_places)}{more}."
            )

    def _pass_on(self, message: Message) -> None:
        if isinstance(message, SkippedRow):
            self.n_skipped += 1
            self._skipped_places = [*self._skipped_places, message.place][:_PLACES_SHOWN]
            tell(message)
        elif (text := str(message)) not in self._seen:
            self._seen.add(text)
            remark = text.split(": ", 1)[-1]  # It follows the file's name.
            self._files_by_remark[remark] += 1
            if self._files_by_remark[remark] == 1:
                tell(message)
