"""Plain files of bytes that a run leaves for itself, checked as they are read."""

import secrets
from dataclasses import dataclass
from pathlib import Path

from tami_dask.data.errors import DamagedDataError
from tami_dask.store.digests import bytes_digest
from tami_dask.store.places import Place, write_whole


def require_work_folder(folder: Place) -> None:
    """For a task, before it writes. If it made the folder anew, that would not be private."""
    if isinstance(folder, Path) and not folder.is_dir():
        error = DamagedDataError(
            f"The work folder {folder} has been removed, or a worker that joined later does not "
            "see it. Check that all workers share it, and run this again."
        )
        error.place = folder
        raise error


@dataclass(frozen=True)
class Blob:
    path: Place
    digest: str

    @classmethod
    def write_in(cls, folder: Place, content: bytes) -> "Blob":
        require_work_folder(folder)
        blob = cls(folder / secrets.token_hex(8), bytes_digest(content))
        write_whole(blob.path, content)
        return blob

    def read(self) -> bytes:
        try:
            content = self.path.read_bytes()
        except FileNotFoundError:
            raise DamagedDataError.at(self.path, "it is missing") from None
        if bytes_digest(content) != self.digest:
            raise DamagedDataError.at(self.path, "it does not match its checksum")
        return content
