"""A place in an object store, with as much of `pathlib.Path`'s interface as applies to one."""

import io
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import Any, BinaryIO

from tami_dask.data.errors import InputError
from tami_dask.store.buckets import SCHEMES, reaching

_BUFFER_BYTES = 2**20


@dataclass(frozen=True)
class Stat:
    st_size: int


@dataclass(frozen=True)
class Url:
    """Only a name: it holds no client and no credential, so tasks and records may carry it."""

    bucket: str
    """With its scheme, as in ``s3://corpora``."""
    key: PurePosixPath
    listed_as: Stat | None = field(default=None, compare=False, repr=False)
    """What a listing said of the object, which saves a request for each of many files."""

    @classmethod
    def parse(cls, text: str) -> "Url":
        scheme, _, rest = text.partition("://")
        name, _, key = rest.partition("/")
        # Not quoted back: it may hold a password or a signature.
        if scheme not in SCHEMES:
            known = ", ".join(f"{known}://" for known in SCHEMES)
            raise InputError(f"{scheme}:// URLs are not supported. Give a path, or one of {known}.")
        if (
            ("@" in rest and ":" in rest.partition("@")[0])
            or "@" in name
            or "=" in key.partition("?")[2]
        ):
            raise InputError(
                f"An {scheme}:// URL takes no credentials or options. Set them in the environment."
            )
        if not name or ".." in key.split("/"):
            raise InputError(f"{text} must have the form {scheme}://BUCKET/PATH, without '..'.")
        return cls(f"{scheme}://{name}", PurePosixPath(key.lstrip("/")))

    def __str__(self) -> str:
        return "/".join(self.parts)

    def __truediv__(self, name: str | PurePosixPath) -> "Url":
        return Url(self.bucket, self.key / name)

    @property
    def parts(self) -> tuple[str, ...]:
        return (self.bucket, *self.key.parts)

    @property
    def name(self) -> str:
        return self.key.name

    @property
    def stem(self) -> str:
        return self.key.stem

    @property
    def suffix(self) -> str:
        return self.key.suffix

    @property
    def parent(self) -> "Url":
        return Url(self.bucket, self.key.parent)

    @property
    def parents(self) -> list["Url"]:
        return [Url(self.bucket, key) for key in self.key.parents]

    def with_name(self, name: str) -> "Url":
        return self.parent / name

    def resolve(self) -> "Url":
        return self

    def stat(self) -> Stat:
        if self.listed_as is not None:
            return self.listed_as
        with self._client() as client:
            return _stat_of(client.head(str(self.key)))

    def is_file(self) -> bool:
        with suppress(FileNotFoundError):
            return bool(self.name and self.stat())
        return False

    def is_dir(self) -> bool:
        """A folder exists for as long as any object lies below it."""
        if self.listed_as is not None and self.listed_as.st_size:
            return False
        with self._client() as client:
            pages = client.list(self._prefix, chunk_size=2)
            return any(self._listed(next(pages, []))) or not self.name

    def exists(self) -> bool:
        return self.is_file() or self.is_dir()

    def files(self) -> Iterator["Url"]:
        """Every object below this place, at any depth."""
        with self._client() as client:
            for page in client.list(self._prefix, chunk_size=1000):
                yield from self._listed(page)

    def iterdir(self) -> Iterator["Url"]:
        with self._client() as client:
            found = client.list_with_delimiter(self._prefix)
        yield from self._listed(found["objects"])
        # Some servers go on listing a folder after its last object has gone.
        folders = (Url(self.bucket, PurePosixPath(key)) for key in found["common_prefixes"])
        yield from filter(Url.is_dir, folders)

    def read_bytes(self) -> bytes:
        with self._client() as client:
            return bytes(client.get(str(self.key)).bytes())

    def read_range(self, start: int, length: int) -> bytes:
        with self._client() as client:
            return bytes(client.get_range(str(self.key), start=start, length=length))

    def open(self, mode: str) -> BinaryIO:
        assert mode == "rb"
        return io.BufferedReader(_Reader(self), _BUFFER_BYTES)

    def write_bytes(self, content: bytes | memoryview | Path) -> None:
        """The object appears whole or not at all. ``content`` may be a file to upload."""
        nbytes = content.stat().st_size if isinstance(content, Path) else len(content)
        with reaching(self.bucket, self, nbytes) as client:
            client.put(str(self.key), content, chunk_size=16 * 2**20, max_concurrency=4)

    def copy_from(self, source: "Url") -> None:
        """Within a bucket, where the server does the work."""
        with reaching(self.bucket, source, source.stat().st_size) as client:
            client.copy(str(source.key), str(self.key))

    def unlink(self, *, missing_ok: bool) -> None:
        assert missing_ok  # S3 does not say whether the object was there.
        with suppress(FileNotFoundError), self._client() as client:
            client.delete(str(self.key))

    def remove_tree(self) -> None:
        assert self.name
        if keys := [str(file.key) for file in self.files()]:
            with suppress(FileNotFoundError), self._client() as client:
                client.delete(keys)

    @property
    def _prefix(self) -> str | None:
        return str(self.key) if self.name else None

    def _client(self) -> AbstractContextManager[Any]:
        return reaching(self.bucket, self)

    def _listed(self, entries: Iterable[Any]) -> Iterator["Url"]:
        urls = (Url(self.bucket, PurePosixPath(e["path"]), _stat_of(e)) for e in entries)
        return (url for url in urls if url != self)  # A console marks a folder with an object.


def _stat_of(entry: Any) -> Stat:
    return Stat(entry["size"])


class _Reader(io.RawIOBase):
    """A request for each read. obstore's own reader would raise its errors past `reaching`."""

    def __init__(self, url: Url) -> None:
        self._url, self._size, self._position = url, url.stat().st_size, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def readinto(self, buffer: Any) -> int:
        length = min(len(buffer), self._size - self._position)
        found = self._url.read_range(self._position, length) if length > 0 else b""
        buffer[: len(found)] = found
        self._position += len(found)
        return len(found)
