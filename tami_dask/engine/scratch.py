"""Where tasks leave blocks for later tasks."""

import secrets
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from tami_dask.data.bags import BLOCK_BYTES, Bags
from tami_dask.data.errors import StorageError
from tami_dask.engine.permissions import PRIVATE, naming_other_users
from tami_dask.engine.shards import MemoryShard, Shard
from tami_dask.store.blobs import require_work_folder
from tami_dask.store.places import Place, make_folder, missing_folders, remove, remove_if_empty
from tami_dask.store.publishing import check_parent
from tami_dask.store.shards import StoredShard
from tami_dask.store.urls import Url

WORK_PREFIX = ".tami-dask-work-"


@dataclass(frozen=True)
class Scratch:
    """A folder that all workers share; memory if there is none."""

    folder: Place | None = None

    def __post_init__(self) -> None:
        if self.folder is not None:
            make_folder(self.folder)

    def save(self, bags: Bags) -> Shard:
        if self.folder is None:
            return MemoryShard(bags)
        require_work_folder(self.folder)
        # A new name for every attempt: Dask may run a task twice, even at the same time.
        return StoredShard.write(self.folder / secrets.token_hex(8), bags)

    def spill_folder(self) -> Path | None:
        """On this machine's disk, for what no other process needs."""
        return Path(tempfile.gettempdir()) if isinstance(self.folder, Url) else self.folder

    def discard(self, shard: Shard) -> None:
        """Free the disk that a saved block takes, once no task needs it."""
        if isinstance(shard, StoredShard):
            remove(shard.record.path)


@dataclass(frozen=True)
class SpillingScratch(Scratch):
    """Memory for the first blocks, and the folder for the rest. For use within one process."""

    held: list[Shard] = field(default_factory=list)

    def save(self, bags: Bags) -> Shard:
        shard = MemoryShard(bags)
        if sum(block.nbytes for block in self.held) + shard.nbytes > BLOCK_BYTES:
            return super().save(bags)
        self.held.append(shard)
        return shard


@contextmanager
def work_folder(parent: Place | None, mode: int = PRIVATE) -> Iterator[Place]:
    """A new folder in ``parent``, or among the temporary files, removed afterwards."""
    folder = (parent or Path(tempfile.gettempdir())) / f"{WORK_PREFIX}{secrets.token_hex(4)}"
    with naming_other_users(parent):
        check_parent(folder)
        new_folders = missing_folders(folder)
        if isinstance(folder, Path):
            folder.mkdir(mode, parents=True)
    try:
        yield folder.resolve()
    finally:
        with suppress(StorageError):  # It must not hide the error that ended the work.
            remove(folder)
        remove_if_empty(new_folders)
