"""A file that a command writes: checking the path that its option gives."""

import glob
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import PurePath

from tami_dask.data.errors import InputError, held_messages
from tami_dask.io.formats.batches import Request
from tami_dask.io.inputs import find_inputs
from tami_dask.store.places import Place, place_of
from tami_dask.store.publishing import FileDestination


@dataclass(frozen=True)
class FileOutput(FileDestination):
    """A table, page or plot to write, whose suffix chooses the format."""

    suffix: str
    """In lower case. It is that of the name that was given, while ``path`` has followed links."""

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
        """Check the path ``out`` that ``option`` gave, before any work is done.

        It must end in one of ``suffixes``, and may not be among the command's ``inputs``.
        """
        output = cls(place_of(out), PurePath(out).suffix.lower(), overwrite=overwrite)
        if output.suffix not in suffixes:
            choices = " or ".join(filter(None, [", ".join(suffixes[:-1]), suffixes[-1]]))
            raise InputError(f"{option} {out} must end in {choices}.")
        output.check()
        if any(_is_read(output.path, location) for location in inputs):
            raise InputError(f"{option} {out} is the input itself. Choose another path.")
        return output


def _is_read(path: Place, location: str) -> bool:
    """Whether ``path`` is the file at ``location``, or among the data of that folder or glob."""
    place = place_of(location)
    if path != place and (path.lies_in(place) or glob.escape(location) != location):
        with held_messages(), suppress(InputError):  # Reading the data will tell of these.
            inputs = find_inputs([location], Request()) if path.exists() else []
            return path in (found.path.resolve() for found in inputs)
    return path == place
