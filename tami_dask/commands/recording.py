"""Keeping a run's record up to date, and listening for a request to stop."""

import logging
import secrets
import threading
import time
import traceback
from collections import Counter, deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from tami_dask.commands.run_records import RECORD_VERSION, SUFFIX, Record, RecordFile
from tami_dask.commands.steps import Job, Step
from tami_dask.data.errors import CancelledError, InputError, JobError
from tami_dask.engine.progress import Progress
from tami_dask.engine.software import versions
from tami_dask.store import claims
from tami_dask.store.places import Place, entries_of, write_whole
from tami_dask.store.processes import this_process

_MESSAGES_KEPT, _ROOM_BYTES = 200, 2**17
_CLUSTER_OPTIONS = "scheduler", "workers", "memory_limit"


@dataclass
class StepEntry:
    """A step's part of the record."""

    earlier: Record
    """As the last attempt left it, or blank."""
    state: str = "waiting"
    input_digests: dict[str, str] = field(default_factory=dict)
    seconds: dict[str, float] = field(default_factory=dict)
    wrote: bool = False

    @classmethod
    def of(cls, step: Step, before: Record | None) -> "StepEntry":
        described = step.describe()
        for entry in before["steps"] if before else ():
            if described.items() <= entry.items():
                return cls(entry)
        return cls({**described, "state": "waiting", "input_digests": {}, "seconds": {}})

    def to_json(self) -> Record:
        was_done = self.earlier["state"] == "done"
        if self.state == "waiting" or (self.state == "done" and was_done and not self.wrote):
            return self.earlier | {"state": self.state}
        # The times of a step that was interrupted add up over its attempts.
        seconds = Counter({} if was_done else self.earlier["seconds"]) + Counter(dict(self.seconds))
        rounded = {stage: round(total, 3) for stage, total in seconds.items()}
        digests = dict(self.input_digests)
        return self.earlier | {"state": self.state, "input_digests": digests, "seconds": rounded}


class Recorder(logging.Handler):
    def __init__(self, job: Job, file: RecordFile, progress: Progress) -> None:
        super().__init__()
        self._file, self._progress, self._before = file, progress, file.read()
        self.is_kept = job.keeps_record
        self._steps = {step.key: StepEntry.of(step, self._before) for step in job.steps}
        self._messages: deque[str] = deque(maxlen=_MESSAGES_KEPT)
        self._writing = threading.Lock()
        self._record: Record = {
            "record_version": RECORD_VERSION,
            "state": "running",
            "error": None,
            "attempt": secrets.token_hex(8),
            "process": this_process(),
            "started": time.time(),
            "cluster": {option: getattr(job.resources, option) for option in _CLUSTER_OPTIONS},
            "versions": versions(),
        }

    def open(self) -> None:
        place = self._file.place
        if isinstance(place, Path):  # Given back at the end, so that a full disk gets on record.
            write_whole(place.with_name(f".{place.name}.room"), secrets.token_bytes(_ROOM_BYTES))
        self.write()

    def emit(self, record: logging.LogRecord) -> None:
        self._messages.append(record.getMessage())

    @contextmanager
    def step(self, step: Step, input_digests: dict[str, str]) -> Iterator[StepEntry]:
        entry = self._steps[step.key]
        entry.state, entry.input_digests = "running", input_digests
        with self._progress.also_timing_in(entry.seconds):
            yield entry
        entry.state = "done"
        self.write()

    def write(self) -> None:
        with self._writing:
            stages = [
                {"name": stage.name, "done": stage.done, "total": stage.total, "unit": stage.unit}
                for stage in list(self._progress.running)
            ]
            news = {"stages": stages, "messages": list(self._messages), "updated": time.time()}
            self._file.write({**self._record, "steps": self._steps_as_json(), **news})

    def beat(self) -> None:
        with suppress(FileNotFoundError):
            if self._file.cancellation.read_bytes() == self._record["attempt"].encode():
                self._progress.reason_to_stop = CancelledError("The run was cancelled.")
        self.write()

    def close_with(self, error: BaseException | None) -> None:
        for place in entries_of(self._file.place.parent):  # The room, a request, half a record.
            if place.name.startswith(f".{self._file.place.name}."):
                place.unlink(missing_ok=True)
        state, message = _outcome_of(error)
        self._record |= {"state": state, "error": message}
        for entry in self._steps.values():
            entry.state = state if entry.state == "running" else entry.state
        if not self.is_kept:
            self._file.place.unlink(missing_ok=True)
        elif not error and self._before and self._before["steps"] == self._steps_as_json():
            # A repeat changes nothing.
            self._file.write({**self._before, "state": "done", "error": None, "stages": []})
        else:
            self.write()

    def _steps_as_json(self) -> list[Record]:
        return [entry.to_json() for entry in self._steps.values()]


@contextmanager
def recording(
    job: Job, work_dir: Place, progress: Progress, claim: claims.Claim, mode: int
) -> Iterator[Recorder]:
    """The record may be read by those whom ``mode`` lets into the run's folder."""
    recorder = Recorder(job, RecordFile(work_dir / f"{job.key}{SUFFIX}", mode & 0o666), progress)
    logger, done = logging.getLogger("tami_dask"), threading.Event()

    def keep_beating() -> None:
        while not done.wait(claims.RENEWAL_SECONDS):
            if claim.is_lost:
                progress.reason_to_stop = claim.loss()
                return
            with suppress(OSError, JobError):  # The job will meet the same trouble, and tell.
                recorder.beat()

    recorder.open()
    heart = threading.Thread(target=keep_beating, daemon=True)
    heart.start()
    logger.addHandler(recorder)
    failure = None
    try:
        yield recorder
    except BaseException as error:
        failure = error
        raise
    finally:
        logger.removeHandler(recorder)
        done.set()
        heart.join()
        if not claim.is_lost:  # Otherwise the record is another run's.
            with suppress(OSError, JobError):
                recorder.close_with(failure)


def _outcome_of(error: BaseException | None) -> tuple[str, str | None]:
    if error is None:
        return "done", None
    if isinstance(error, CancelledError):
        return "cancelled", None
    if isinstance(error, KeyboardInterrupt | SystemExit):
        return "interrupted", None
    if isinstance(error, InputError | JobError | OSError):
        return "failed", str(error)
    return "failed", "".join(traceback.format_exception(error))
