"""Putting a result in its place whole or not at all, and never over something else."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from tami_dask.errors import InputError
from tami_dask.store.groups import METADATA_FILE
from tami_dask.store.manifests import NOUNS, Kind, draft_prefix, kind_of, read_manifest
from tami_dask.store.verification import own_entries, parts_of

_FILE_MANAGER_LITTER = {".DS_Store", "Thumbs.db", "desktop.ini"}


@dataclass(frozen=True)
class Destination:
    """The folder that a store, model or set of vectors is to be written to."""

    path: Path
    kind: Kind
    overwrite: bool = False

    def check(self) -> None:
        """Refuse a place that holds anything but an earlier result of the same kind."""
        check_parent(self.path)
        if self._is_free():
            return
        found = kind_of(self.path)
        if found != self.kind:
            raise InputError(
                f"{self.path} already holds {NOUNS[found] if found else 'something else'}, which "
                f"is never replaced by {NOUNS[self.kind]}. Choose another path, or remove it."
            )
        expected = own_entries(self.kind) | {METADATA_FILE} | _FILE_MANAGER_LITTER
        foreign = sorted({entry.name for entry in self.path.iterdir()} - expected)
        if foreign and self.overwrite:
            raise InputError(
                f"Replacing {self.path} would delete {foreign[0]!r}, which is no part of it. "
                "Move that away, or choose another path."
            )

    def holds(self, origin: str | None) -> bool:
        """Whether the result with this ``origin`` is already there, intact.

        False means that writing may go ahead. Anything in the way is an error.
        """
        self.check()
        if self.overwrite or self._is_free():
            return False
        if origin is None or read_manifest(self.path, self.kind)["origin"] != origin:
            made_from = " made from other data or settings" if origin else ""
            raise InputError(
                f"{self.path} already holds {NOUNS[self.kind]}{made_from}. "
                "Choose another path, or replace it with --overwrite (overwrite=True in Python)."
            )
        try:
            for part in parts_of(self.path):
                part.check()
        except InputError as error:
            raise type(error)(f"{error} With --overwrite, this command does so.") from error
        return True

    @contextmanager
    def draft(self) -> Iterator[Path]:
        """A folder to write in, which takes the destination's place if all goes well."""
        with draft_path(self.path) as draft:
            draft.mkdir()
            yield draft
            self.check()  # Hours may have passed.
            if not self.path.exists():
                draft.rename(self.path)
            elif self.overwrite or self._is_free():
                self._refill_from(draft)
            else:
                self.holds(read_manifest(draft, self.kind)["origin"])

    def _refill_from(self, draft: Path) -> None:
        """Swap the contents, not the folder: it may be a mount point, or a shell's folder."""
        if not self._is_free():
            flush(draft)  # The old result goes only once the new one would survive a power cut.
        old = self.path / f".replaced-{secrets.token_hex(4)}"
        # The manifest leaves first and arrives last, so that a mixture is never read.
        moves = [(entry, old / entry.name) for entry in _manifest_last(self.path)[::-1]]
        moves += [(entry, self.path / entry.name) for entry in _manifest_last(draft)]
        old.mkdir()
        done = []
        try:
            for source, target in moves:
                shutil.move(source, target)
                done.append((source, target))
        except BaseException:
            for source, target in reversed(done):
                shutil.move(target, source)
            old.rmdir()
            raise
        shutil.rmtree(old)

    def _is_free(self) -> bool:
        return not self.path.exists() or (self.path.is_dir() and not any(self.path.iterdir()))


def check_parent(path: Path) -> None:
    """Refuse a path below a file, or inside a result that a later --overwrite would delete."""
    for parent in path.parents:
        if parent.is_file():
            raise InputError(f"Cannot write in {parent}, which is a file. Choose another path.")
        if (kind := kind_of(parent)) is not None:
            raise InputError(f"Cannot write inside {NOUNS[kind]}, {parent}. Choose another path.")


@contextmanager
def draft_path(path: Path) -> Iterator[Path]:
    """An unused name beside ``path``. Whatever is left under it is removed afterwards."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(draft_prefix(path) + secrets.token_hex(4))
    try:
        yield draft
    finally:
        if draft.is_dir():
            shutil.rmtree(draft, ignore_errors=True)
        else:
            draft.unlink(missing_ok=True)


def _manifest_last(folder: Path) -> list[Path]:
    return sorted(folder.iterdir(), key=lambda entry: entry.name == METADATA_FILE)


def flush(folder: Path) -> None:
    for path in folder.rglob("*"):
        if path.is_file():
            with path.open("r+b") as file:
                os.fsync(file.fileno())
