"""Stages of a job: how far each is, and how long it took."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field


@dataclass(eq=False)
class Stage:
    """A running stage, which has finished ``done`` of its ``total`` units."""

    name: str
    total: int | None
    unit: str
    done: int = 0
    started: float = field(default_factory=time.perf_counter)

    @property
    def seconds(self) -> float:
        return time.perf_counter() - self.started

    @property
    def rate(self) -> float:
        return self.done / max(self.seconds, 1e-9)

    @property
    def seconds_left(self) -> float | None:
        if self.total is None or self.done == 0:
            return None
        return (self.total - self.done) / self.rate


class Progress:
    """Times the stages and shows nothing. A display overrides the hooks."""

    def __init__(self) -> None:
        self.seconds: dict[str, float] = {}
        self._tallies = [self.seconds]
        self.running: list[Stage] = []
        self.reason_to_stop: Exception | None = None
        """The error that `pulse` raises. Another thread may set it."""

    def pulse(self) -> None:
        """Raise if the job is to stop. It is called wherever a job can stop safely."""
        if self.reason_to_stop is not None:
            raise self.reason_to_stop

    @contextmanager
    def stage(
        self, name: str, total: int | None = None, unit: str = "bags"
    ) -> Iterator[Callable[[int], None]]:
        """Yields the function that counts finished units."""
        stage = Stage(name, total, unit)

        def advance(units: int) -> None:
            stage.done += units
            self.advanced(stage)

        self.pulse()
        self.running.append(stage)
        self.began(stage)
        completed = False
        try:
            yield advance
            completed = True
        finally:
            self.running.remove(stage)
            for tally in self._tallies:
                tally[name] = tally.get(name, 0.0) + stage.seconds
            self.ended(stage, completed=completed)

    @contextmanager
    def also_timing_in(self, seconds: dict[str, float]) -> Iterator[None]:
        """Also add the time of each stage that ends in the block to ``seconds``."""
        self._tallies.append(seconds)
        try:
            yield
        finally:
            self._tallies.pop()

    def began(self, stage: Stage) -> None:
        """Hook: ``stage`` starts."""

    def advanced(self, stage: Stage) -> None:
        """Hook: more of ``stage`` is done."""

    def ended(self, stage: Stage, *, completed: bool) -> None:
        """Hook: ``stage`` is over."""


class HiddenProgress(Progress):
    """Shows no stage, but stops when ``job`` does."""

    def __init__(self, job: Progress) -> None:
        super().__init__()
        self._job = job

    def pulse(self) -> None:
        self._job.pulse()
