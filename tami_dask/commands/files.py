"""A result that is one file: written whole or not at all, and never over something else."""

import glob
import io
import shutil
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

from tami_dask.data.errors import InputError, JobError, OccupiedError, held_messages
from tami_dask.io.formats.batches import Request
from tami_dask.io.inputs import find_inputs
from tami_dask.store.manifests import drafts_folder
from tami_dask.store.places import Place, flush, lies_in, place_of, writing_to
from tami_dask.store.publishing import check_parent, drafting
from tami_dask.store.urls import Url


@dataclass(frozen=True)
class FileOutput:
    path: Place
    suffix: str
    """In lower case, and of the name that was given: ``path`` has followed any link."""
    overwrite: bool

    @classmethod
    def at(
        cls,
        out: str,
        *,
        option: str,
        suffixes: Sequence[str],
        inputs: Sequence[str],
        overwrite: bool,
    ) -> "FileOutput":
        """Check the place that ``option`` named, before any work is done."""
        path, suffix = place_of(out), Path(out).suffix.lower()
        if suffix not in suffixes:
            choices = " or ".join(filter(None, [", ".join(suffixes[:-1]), suffixes[-1]]))
            raise InputError(f"{option} {out} must end in {choices}.")
        check_parent(path)
        if path.exists() and not path.is_file():
            raise InputError(f"{path} already exists and is no file. Choose another path.")
        if any(_is_read(path, location) for location in inputs):
            raise InputError(f"{option} {out} is the input itself. Choose another path.")
        return cls(path, suffix, overwrite)

    @property
    def is_taken(self) -> bool:
        """Whether the file holds something that may not be replaced."""
        return not self.overwrite and self.path.exists() and self.path.stat().st_size > 0

    def in_the_way(self) -> InputError:
        return OccupiedError(
            f"{self.path} already holds something else. Choose another path, or replace it with "
            "--overwrite."
        )

    def holds(self, ending: bytes) -> bool:
        """Whether it has the result that is known by ``ending``. Any other is an error."""
        if not self.is_taken:
            return False
        if not self.path.read_bytes().endswith(ending):
            raise self.in_the_way()
        self._tidy_up()
        return True

    def write_bytes(self, content: bytes) -> bool:
        """False if the file holds exactly ``content`` already."""
        return self.write(lambda file: file.write(content))

    def write(self, fill: Callable[[Any], object]) -> bool:
        """``fill`` is given a binary file. False if what it writes is there already."""
        if self.is_taken:
            with self.path.open("rb") as existing:
                comparison = _Comparison(self, existing)
                fill(comparison)
                comparison.finish()
            self._tidy_up()
            return False
        with drafting(self.path) as (place, claim), _on_this_machine(place) as draft:
            with io.BufferedWriter(_NamingFile(draft, "wb")) as file:
                fill(file)
            flush([draft])
            claim.confirm()
            if self.is_taken:  # By a run that ended just before this one took its claim.
                raise self.in_the_way()
            if isinstance(self.path, Url):
                self.path.write_bytes(draft)
            else:
                with suppress(FileNotFoundError):  # A private file stays so.
                    shutil.copymode(self.path, draft)
                draft.replace(self.path)
        return True

    def _tidy_up(self) -> None:
        """The file's writer may have been killed just as it finished."""
        if drafts_folder(self.path).exists():
            with suppress(OSError, JobError), drafting(self.path):
                pass


def _is_read(path: Place, location: str) -> bool:
    """Whether ``path`` is the file at ``location``, or among the data of that folder or glob."""
    place = place_of(location)
    if path != place and (lies_in(path, place) or glob.escape(location) != location):
        with held_messages(), suppress(InputError):  # Reading the data will tell of these.
            inputs = find_inputs([location], Request()) if path.exists() else []
            return path in (found.path.resolve() for found in inputs)
    return path == place


class _NamingFile(io.FileIO):
    """Names itself in its errors. Others that arise while it is filled are left as they are."""

    def write(self, content: Any) -> int:
        with writing_to(Path(str(self.name))):
            return super().write(content)


@contextmanager
def _on_this_machine(draft: Place) -> Iterator[Path]:
    if isinstance(draft, Path):
        yield draft
        return
    with tempfile.TemporaryDirectory() as folder:
        yield Path(folder, draft.name)


class _Comparison(io.RawIOBase):
    """Takes new bytes, and objects to the first that an existing file does not have too."""

    def __init__(self, output: FileOutput, existing: BinaryIO) -> None:
        self._output, self._existing = output, existing

    def writable(self) -> bool:
        return True

    def write(self, new: Any) -> int:
        self._require(self._existing.read(len(new)) == bytes(new))
        return len(new)

    def finish(self) -> None:
        self._require(not self._existing.read(1))

    def _require(self, same: bool) -> None:
        if not same:
            raise self._output.in_the_way()
