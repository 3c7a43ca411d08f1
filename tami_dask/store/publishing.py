"""Putting a result in its place whole or not at all, and never over something else."""

import io
import secrets
import shutil
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from types import MappingProxyType
from typing import Any, BinaryIO

from tami_dask.data.errors import (
    DamagedDataError,
    InputError,
    JobError,
    OccupiedError,
    StorageError,
)
from tami_dask.store.buckets import LATEST_SECONDS
from tami_dask.store.claims import Claim, claimed
from tami_dask.store.groups import METADATA_FILE
from tami_dask.store.manifests import (
    NOUNS,
    UNFINISHED_MARK,
    Kind,
    drafts_folder,
    kind_of,
    read_manifest,
)
from tami_dask.store.places import Place, copy_folders, entries_of, flush, names_in, writing_to
from tami_dask.store.switching import has_leftovers, is_own, remove_leftovers, switch
from tami_dask.store.urls import Url
from tami_dask.store.verification import parts_of

_LITTER = {".DS_Store", "Thumbs.db", "desktop.ini"}


@dataclass(frozen=True)
class Destination:
    """The folder that a store, model or set of vectors is to be written to."""

    path: Place
    kind: Kind
    overwrite: bool = False

    def check(self) -> None:
        """Refuse a place that holds anything but an earlier result of the same kind."""
        check_parent(self.path)
        if self.is_free():
            return
        found = kind_of(self.path)
        if found != self.kind:
            raise InputError(
                f"{self.path} already holds {NOUNS[found] if found else 'something else'}, which "
                f"is never replaced by {NOUNS[self.kind]}. Choose another path, or remove it."
            )
        if self.overwrite and (foreign := self._foreign_entries()):
            raise InputError(
                f"{self.path} also holds {min(foreign)!r}, which is no part of it, and so is not "
                "replaced. Move that away, or choose another path."
            )

    def holds(self, origin: str | None) -> bool:
        """Whether the result with this ``origin`` is already there, intact.

        False means that writing may go ahead. Anything in the way is an error.
        """
        self.check()
        if self.overwrite or self.is_free():
            return False
        try:
            is_same = origin is not None and read_manifest(self.path, self.kind)["origin"] == origin
            if is_same:
                self.accept()
        except DamagedDataError as error:
            raise OccupiedError(f"{error} With --overwrite, this command does so.") from error
        if not is_same:
            made_from = " made from other data or settings" if origin else ""
            raise OccupiedError(
                f"{self.path} already holds {NOUNS[self.kind]}{made_from}. "
                "Choose another path, or replace it with --overwrite (overwrite=True in Python)."
            )
        return True

    def accept(self) -> None:
        """Check that the result is whole, and remove what a killed writer has left around it."""
        for part in parts_of(self.path):
            part.check()
        if drafts_folder(self.path).exists() or has_leftovers(self.path, self.kind):
            # The result is there, even if this user may not write or another run is at work.
            with suppress(OSError, JobError), drafting(self.path) as (_, claim):
                remove_leftovers(self.path, self.kind, claim)

    @contextmanager
    def draft(self, adopted: Mapping[str, Place] = MappingProxyType({})) -> Iterator[Place]:
        """A folder to write in, which takes the destination's place if all goes well.

        ``adopted`` are a store's finished shards, by their names in it. They stay where they are
        too, for a run that resumes.
        """
        with drafting(self.path) as (draft, claim):
            yield draft
            claim.confirm()
            self.check()  # Hours may have passed.
            manifest = read_manifest(draft, self.kind)
            if not (self.overwrite or self.is_free()):
                self.holds(manifest["origin"])
            elif isinstance(draft, Path) and not self.path.exists():
                copy_folders((source, draft / name) for name, source in adopted.items())
                claim.confirm()
                draft.rename(str(self.path))
            else:  # The folder itself stays: it may be a mount point, or a shell's folder.
                drafted = {name: draft / name for name in names_in(draft) - {METADATA_FILE}}
                switch(self.path, manifest, adopted or drafted, claim)

    def is_free(self) -> bool:
        """Whether it holds nothing, or only what a killed run had begun to put there."""
        names = {entry.name for entry in entries_of(self.path)}
        if UNFINISHED_MARK in names and METADATA_FILE not in names:
            return not self._foreign_entries()
        return not names and not self.path.is_file()

    def _foreign_entries(self) -> set[str]:
        names = {entry.name for entry in entries_of(self.path)} - _LITTER
        return {name for name in names if not is_own(name, self.kind)}


@dataclass(frozen=True)
class FileDestination:
    """The path that a result of one file is to be written to."""

    path: Place
    overwrite: bool = field(default=False, kw_only=True)

    def check(self) -> None:
        """Refuse a path at which no file can or should be written."""
        check_parent(self.path)
        if self.path.exists() and not self.path.is_file():
            raise InputError(f"{self.path} already exists and is no file. Choose another path.")

    @property
    def is_taken(self) -> bool:
        """Whether the file holds something that may not be replaced."""
        return not self.overwrite and self.path.exists() and self.path.stat().st_size > 0

    def in_the_way(self) -> InputError:
        """The error for a file that is taken by another result."""
        return OccupiedError(
            f"{self.path} already holds something else. Choose another path, or replace it with "
            "--overwrite."
        )

    def holds(self, ending: bytes) -> bool:
        """Whether the result that ends in these bytes is there already. Any other is an error."""
        if not self.is_taken:
            return False
        if not self.path.read_bytes().endswith(ending):
            raise self.in_the_way()
        self._tidy_up()
        return True

    def write_bytes(self, content: bytes) -> bool:
        """Publish ``content``. Returns False if the file holds exactly that already."""
        return self.write(lambda file: file.write(content))

    def write(self, fill: Callable[[Any], object]) -> bool:
        """Publish what ``fill`` writes to a binary file. Returns False if that is there already."""
        if self.is_taken:
            with self.path.open("rb") as existing:
                comparison = _Comparison(existing, self.in_the_way())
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


def check_parent(path: Place) -> None:
    """Refuse a path below a file, or inside a result that a later --overwrite would delete."""
    if isinstance(path, Url):
        if not path.name:
            raise InputError(f"{path} is a whole bucket. Give a path within it.")
        path.is_dir()  # Fails if the bucket is missing or out of reach.
    for parent in path.parents:
        if isinstance(parent, Path) and parent.is_file():
            raise InputError(f"Cannot write in {parent}, which is a file. Choose another path.")
        with suppress(StorageError):  # Keys may reach only a part of a bucket.
            if (kind := kind_of(parent)) is not None:
                raise InputError(
                    f"Cannot write inside {NOUNS[kind]}, {parent}. Choose another path."
                )


@contextmanager
def drafting(path: Place) -> Iterator[tuple[Place, Claim]]:
    """The sole right to write ``path``, and an unused name near it. Nothing is left there."""
    # A writer that is cut off from the bucket still retries, and must not land in our result.
    grace_seconds = LATEST_SECONDS if isinstance(path, Url) else 0
    with claimed(drafts_folder(path), path, grace_seconds) as claim:
        claim.clear()
        # What it replaces may be private, and a draft does not have that one's permissions.
        private = claim.folder / secrets.token_hex(4)
        try:
            if isinstance(private, Path):
                private.mkdir(mode=0o700)
            yield private / "draft", claim
        finally:
            claim.clear()


@contextmanager
def _on_this_machine(draft: Place) -> Iterator[Path]:
    if isinstance(draft, Path):
        yield draft
        return
    with tempfile.TemporaryDirectory() as folder:
        yield Path(folder, draft.name)


class _NamingFile(io.FileIO):
    """A file that names itself in its errors, which those of a full disk do not."""

    def write(self, content: Any) -> int:
        with writing_to(Path(str(self.name))):
            return super().write(content)


class _Comparison(io.RawIOBase):
    """A file that raises ``error`` as soon as what is written differs from ``existing``."""

    def __init__(self, existing: BinaryIO, error: Exception) -> None:
        self._existing, self._error = existing, error

    def writable(self) -> bool:
        return True

    def write(self, new: Any) -> int:
        if self._existing.read(len(new)) != bytes(new):
            raise self._error
        return len(new)

    def finish(self) -> None:
        if self._existing.read(1):
            raise self._error
