"""The files that paths, globs and folders stand for."""

import glob
import os
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from tami_dask.checks import check_choice
from tami_dask.errors import InputError, notify
from tami_dask.readers.batches import Request
from tami_dask.readers.c45 import names_file_of
from tami_dask.readers.folders import data_among, files_under, is_litter, natural_order, placed
from tami_dask.readers.formats import FORMATS, Input, format_by_name
from tami_dask.store.manifests import hint_of_interruption, is_zarr, local_path

Location = str | os.PathLike[str]

STORE = "store"
_WILDCARD = re.compile(r"[*?\[]")


def find_inputs(
    locations: Sequence[Location], request: Request, label_table: Path | None = None
) -> list[Input]:
    """In the order of ``locations``, and by name within each. The label table is no data."""
    if request.format is not None:
        check_choice("--format", request.format, list(FORMATS))
    inputs = [found for place in locations for found in _inputs_at(place, request, label_table)]
    # A C4.5 data set is given by either of its files, or by both.
    declared = {names_file_of(found.path) for found in inputs if found.format == "c45"}
    inputs = [_data_for(found) for found in inputs if found.path not in declared]
    counts = Counter(found.path.resolve() for found in inputs)
    if repeated := [path for path, count in counts.items() if count > 1]:
        raise InputError(f"{repeated[0]} is given twice. Name each file once.")
    return _with_distinct_bags(inputs)


def _inputs_at(location: Location, request: Request, label_table: Path | None) -> list[Input]:
    # A link's own name, not its target's, tells the format.
    is_there, path = local_path(location).exists(), _absolute(Path(location).expanduser())
    if not is_there and _WILDCARD.search(str(location)):
        root, matches = _expanded(Path(location).expanduser())
    elif not is_there:
        raise InputError(f"{path} does not exist.{hint_of_interruption(path)}")
    elif path.is_dir():
        root, matches = path, [path]
    else:
        return [_single_file(path, request)]
    if all(map(is_zarr, matches)):
        return [Input(store, STORE) for store in sorted(matches, key=natural_order)]
    files = {
        file for match in matches for file in (files_under(match) if match.is_dir() else [match])
    }
    if label_table is not None:
        files = {file for file in files if file.resolve() != label_table}
    return data_among(root, list(files), request)


def _absolute(path: Path) -> Path:
    return path.resolve() if ".." in path.parts[-2:] else path.absolute()


def _expanded(pattern: Path) -> tuple[Path, list[Path]]:
    """The folder that a glob starts from, and its matches."""
    root = next(parent for parent in pattern.parents if not _WILDCARD.search(str(parent)))
    found = map(Path, glob.glob(str(pattern), recursive=True))  # noqa: PTH207
    matches = [m.absolute() for m in found if not any(map(is_litter, m.relative_to(root).parts))]
    if not matches:
        raise InputError(f"No file matches {pattern}.")
    return root.absolute(), matches


def _single_file(path: Path, request: Request) -> Input:
    if not path.is_file():
        raise InputError(f"{path} is neither a regular file nor a folder. Save it to a file.")
    if path.suffix == ".names":
        return Input(path, "names")
    name = request.format or format_by_name(path)
    if name is None:
        raise InputError(
            f"The name of {path} does not tell its format. Give --format: {', '.join(FORMATS)}."
        )
    return placed(path, path.parents[FORMATS[name].bag_level or 0], name)


def _data_for(found: Input) -> Input:
    if found.format != "names":
        return found
    data = found.path.with_suffix(".data")
    if not data.is_file():
        raise InputError(f"{found.path} only names the columns of {data}, which is missing.")
    return Input(data, "c45")


def _with_distinct_bags(inputs: list[Input]) -> list[Input]:
    """Bags in different folders may share a name. Then every id includes its folder's."""
    places = {(found.bag, found.home) for found in inputs if found.bag is not None}
    shared = [bag for bag, count in Counter(bag for bag, _ in places).items() if count > 1]
    if not shared:
        return inputs
    top = os.path.commonpath([home for _, home in places])
    notify(f"Several folders hold a bag named {min(shared)!r}, so every id begins with its folder.")

    def qualified(found: Input) -> str | None:
        return found.bag and (found.home.relative_to(top) / found.bag).as_posix()

    return [replace(found, bag=qualified(found)) for found in inputs]
