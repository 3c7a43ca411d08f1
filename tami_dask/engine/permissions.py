"""Who may enter a run's folders, which hold the data: their owner, and on request a group."""

import os
import stat
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from tami_dask.data.errors import InputError
from tami_dask.store.places import Place

PRIVATE, FOR_GROUP = 0o700, 0o770
SHARING_HINT = (
    "For workers that run as another user, make it beforehand with their group and chmod 2770, "
    "and give everyone umask 002."
)
_SHARED_BITS = stat.S_ISGID | stat.S_IWGRP


def mode_in(work_dir: Place | None) -> int:
    """The widest mode for a run's folder in the work dir that the user has chosen, if any.

    A folder that its group may write in, and that hands its group down, is meant to be shared.
    """
    if not (isinstance(work_dir, Path) and work_dir.is_dir()):
        return PRIVATE
    return FOR_GROUP if work_dir.stat().st_mode & _SHARED_BITS == _SHARED_BITS else PRIVATE


@contextmanager
def naming_other_users(work_dir: Place | None) -> Iterator[None]:
    """Explain a refusal that comes from another user's work dir, or their folder or file in it."""
    try:
        yield
    except PermissionError as error:
        if isinstance(work_dir, Path) and (file := Path(str(error.filename))).is_relative_to(
            work_dir
        ):
            closed = next(up for up in (file, *file.parents) if os.path.exists(up))  # noqa: PTH110
            if closed.is_relative_to(work_dir) and (owner := closed.stat().st_uid) != os.geteuid():
                raise InputError(
                    f"{closed} belongs to another user (id {owner}), and is closed to you, as a "
                    "run's files are to all but its owner. Ask that user, or give your run another "
                    "--work-dir. To share runs, give one that has a common group and chmod 2770."
                ) from error
        raise


def restrict(folder: Place, mode: int) -> None:
    """Take from a folder, which may be left from earlier, any permission that ``mode`` lacks."""
    if not isinstance(folder, Path):
        return
    found = folder.lstat()
    if mode == PRIVATE:
        # Not our user id: NFS and CIFS may give our files another.
        with tempfile.TemporaryFile(dir=folder) as ours:
            if found.st_uid != os.fstat(ours.fileno()).st_uid:
                raise InputError(
                    f"{folder} belongs to another user, who could read the data in it. Remove it, "
                    "or give another --work-dir."
                )
    with suppress(PermissionError):  # FAT has no modes, and a group's folder may be another's.
        folder.chmod(stat.S_IMODE(found.st_mode) & (0o7000 | mode))
