"""Places on a file system or in an object store, and the operations in which the two differ."""

import errno
import os
import re
import secrets
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext, suppress
from itertools import chain
from pathlib import Path
from typing import TypeVar

from tami_dask.data.errors import DamagedDataError, InputError
from tami_dask.store.urls import Url

Place = Path | Url
Location = str | os.PathLike[str] | Url
"""A place as a user writes it."""

_Item = TypeVar("_Item")
_THREADS = 16
_LARGEST_SERVER_COPY = 5 * 10**9
"""In bytes. S3 copies no more in one request."""


def is_url(location: Location) -> bool:
    return "://" in str(location)


def place_of(location: Location) -> Place:
    """Absolute, so that a worker with another working folder finds the same files."""
    if isinstance(location, Url) or is_url(location):
        return Url.parse(str(location))
    try:
        return Path(location).expanduser().resolve()
    except (RuntimeError, ValueError) as error:  # An unknown ~user, links in a loop, or a NUL.
        raise InputError(f"{location} is no usable path: {error}") from error


def lies_in(place: Place, folder: Place) -> bool:
    return place.parts[: len(folder.parts)] == folder.parts


def parts_below(folder: Place, place: Place) -> tuple[str, ...]:
    return place.parts[len(folder.parts) :]


def entries_of(folder: Place) -> list[Place]:
    """Empty if there is no such folder."""
    try:
        return list(folder.iterdir())
    except (FileNotFoundError, NotADirectoryError):
        return []


def names_in(folder: Place) -> set[str]:
    """Those of `entries_of`. In an object store it takes a request per thousand files."""
    found = folder.files() if isinstance(folder, Url) else entries_of(folder)
    return {parts_below(folder, place)[0] for place in found}


def files_in(folder: Place) -> Iterator[Place]:
    if isinstance(folder, Url):
        return folder.files()
    return (Path(parent, name) for parent, _, names in os.walk(folder) for name in names)


@contextmanager
def writing_to(place: Place) -> Iterator[None]:
    """Put ``place`` into an error that names no file, as that of a full disk does not."""
    try:
        yield
    except OSError as error:
        if error.errno is not None and error.filename is None:
            error.filename = str(place)
        raise


def is_partial(name: str) -> bool:
    """Whether it names what `write_whole` leaves if it is killed."""
    return bool(re.fullmatch(r"\..+\.[0-9a-f]{8}\.partial", name))


def write_whole(place: Place, content: bytes, *, sync: bool = False, mode: int = 0o666) -> None:
    """A reader sees the old content or the new; with ``sync``, even after a power cut.

    A file that is replaced keeps those of its permissions that ``mode`` has.
    """
    if isinstance(place, Url):
        place.write_bytes(content)
        return
    with _replacing(place) as partial:
        try:
            kept = place.stat().st_mode & mode
        except FileNotFoundError:
            kept = None
        partial.touch(mode if kept is None else kept | 0o600)
        with writing_to(place), partial.open("wb") as file:
            if kept is not None:
                with suppress(PermissionError):  # Past the umask. FAT has no modes.
                    partial.chmod(kept)
            file.write(content)
            if sync:
                file.flush()
                os.fsync(file.fileno())


@contextmanager
def _replacing(file: Path) -> Iterator[Path]:
    """An unused name, whose file takes the place of ``file`` if all goes well."""
    file.parent.mkdir(parents=True, exist_ok=True)
    partial = file.with_name(f".{file.name}.{secrets.token_hex(4)}.partial")
    try:
        yield partial
        partial.replace(file)
    except BaseException:
        partial.unlink(missing_ok=True)
        raise


def remove(place: Place) -> None:
    """A file, or a folder with all that it holds; nothing if there is neither."""
    if isinstance(place, Url):
        place.remove_tree()
    elif place.is_dir() and not place.is_symlink():
        shutil.rmtree(place, ignore_errors=True)
        return
    place.unlink(missing_ok=True)


def make_folder(folder: Place) -> None:
    """An object store needs none."""
    if isinstance(folder, Path):
        folder.mkdir(parents=True, exist_ok=True)


def remove_if_empty(folders: Iterable[Place]) -> None:
    for folder in folders:
        if isinstance(folder, Path):
            with suppress(OSError):
                folder.rmdir()


def missing_folders(folder: Place) -> list[Path]:
    """Those that writing in ``folder`` would create, the deepest first."""
    if isinstance(folder, Url):
        return []
    return [path for path in (folder, *folder.parents) if not path.exists()]


def free_bytes(folder: Place | None) -> int | None:
    """On the file system that the folder is or would be on."""
    if not isinstance(folder, Path):
        return None
    return shutil.disk_usage(next(up for up in (folder, *folder.parents) if up.exists())).free


def in_threads(
    act: Callable[[_Item], object], items: Iterable[_Item], guard: Callable[[], None] = lambda: None
) -> None:
    """Call ``guard`` and then ``act`` for each item, several at once, until one fails."""

    def guarded(item: _Item) -> None:
        guard()
        act(item)

    pool = ThreadPoolExecutor(_THREADS)
    try:
        list(pool.map(guarded, items))
    finally:
        pool.shutdown(cancel_futures=True)


def copy_folders(
    pairs: Iterable[tuple[Place, Place]], guard: Callable[[], None] = lambda: None
) -> None:
    """Each source to its target, with ``guard`` called before each file.

    Within a file system they share their files, by hard links.
    """

    def copy_folder(pair: tuple[Place, Place]) -> None:
        source, target = pair
        if not (files := list(files_in(source))):
            raise DamagedDataError.at(source, "it is missing")
        for file in files:
            guard()
            copy_file(file, target / "/".join(parts_below(source, file)))

    in_threads(copy_folder, pairs)


def copy_file(source: Place, target: Place) -> None:
    if isinstance(target, Url):
        if (
            isinstance(source, Url)
            and source.bucket == target.bucket
            and source.stat().st_size <= _LARGEST_SERVER_COPY
        ):
            target.copy_from(source)
        else:
            with local_copy(source) as path:
                target.write_bytes(path)
        return
    target.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(source, Path):
        with suppress(OSError):  # Another file system, or one without links.
            os.link(source, target)
            return
    with source.open("rb") as reading, writing_to(target), target.open("xb") as writing:
        shutil.copyfileobj(reading, writing, 8 * 2**20)


def copy_over(source: Place, target: Place) -> None:
    """`copy_file`, where a file at ``target`` is replaced in one step."""
    with _replacing(target) if isinstance(target, Path) else nullcontext(target) as place:
        copy_file(source, place)


@contextmanager
def local_copy(file: Place) -> Iterator[Path]:
    """The file itself, or a temporary download of it."""
    if isinstance(file, Path):
        yield file
        return
    with tempfile.TemporaryDirectory() as folder:
        copy_file(file, path := Path(folder, file.name))
        yield path


def flush(places: Iterable[Place]) -> None:
    """Make files and folders survive a power cut. An object does once it is written."""
    tops = [place for place in places if isinstance(place, Path) and place.exists()]
    folders = {top.parent for top in tops}
    for path in chain(*(top.rglob("*") for top in tops), tops, folders):
        descriptor = os.open(path, os.O_RDONLY)
        try:
            with writing_to(path):
                os.fsync(descriptor)
        except OSError as error:
            if error.errno != errno.EINVAL:  # Some file systems cannot flush a folder.
                raise
        finally:
            os.close(descriptor)
