"""The files that paths, globs and folders stand for."""

import glob
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from itertools import takewhile
from pathlib import Path

from tami_dask.data.checks import check_choice
from tami_dask.data.errors import InputError, notify
from tami_dask.io.folders import data_among, files_under, is_litter, natural_order, placed
from tami_dask.io.formats.batches import Request
from tami_dask.io.formats.c45 import names_file_of
from tami_dask.io.formats.registry import FORMATS, Input, format_by_name
from tami_dask.store.manifests import hint_of_interruption, is_zarr
from tami_dask.store.places import Location, Place, is_url, parts_below, place_of
from tami_dask.store.urls import Url

STORE = "store"
_WILDCARD = re.compile(r"[*?\[]")


def find_inputs(
    locations: Sequence[Location], request: Request, label_table: Place | None = None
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


def _inputs_at(location: Location, request: Request, label_table: Place | None) -> list[Input]:
    is_there, path = place_of(location).exists(), _as_named(location)
    if not is_there and _WILDCARD.search(str(location)):
        root, matches = _expanded(
            path if isinstance(path, Url) else Path(str(location)).expanduser()
        )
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


def _as_named(location: Location) -> Place:
    """A link's own name, not its target's, tells the format."""
    if is_url(location):
        return place_of(location)
    path = Path(str(location)).expanduser()
    return path.resolve() if ".." in path.parts[-2:] else path.absolute()


def matches_of(pattern: Location) -> list[Place]:
    return sorted(_expanded(place_of(pattern))[1], key=natural_order)


def _expanded(pattern: Place) -> tuple[Place, list[Place]]:
    """The folder that a glob starts from, and its matches."""
    root = next((up for up in pattern.parents if not _WILDCARD.search(str(up))), pattern.parent)
    found: Iterable[Place]
    if isinstance(root, Url):
        below = {place for file in root.files() for place in (file, *file.parents)}
        found = (place for place in below if _fits(place.parts, pattern.parts))
    else:
        found = map(Path, glob.glob(str(pattern), recursive=True))  # noqa: PTH207
    matches = [match for match in found if not any(map(is_litter, parts_below(root, match)))]
    if not matches:
        raise InputError(f"No file matches {pattern}.")
    return _absolute(root), list(map(_absolute, matches))


def _absolute(place: Place) -> Place:
    return place if isinstance(place, Url) else place.absolute()


def _fits(parts: tuple[str, ...], pattern: tuple[str, ...]) -> bool:
    if pattern[:1] == ("**",):
        return any(_fits(parts[skipped:], pattern[1:]) for skipped in range(len(parts) + 1))
    if not parts or not pattern:
        return parts == pattern
    return fnmatchcase(parts[0], pattern[0]) and _fits(parts[1:], pattern[1:])


def _single_file(path: Place, request: Request) -> Input:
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
    data = found.path.with_name(f"{found.path.stem}.data")
    if not data.is_file():
        raise InputError(f"{found.path} only names the columns of {data}, which is missing.")
    return Input(data, "c45")


def _with_distinct_bags(inputs: list[Input]) -> list[Input]:
    """Bags in different folders may share a name. Then every id includes its folder's."""
    places = {(found.bag, found.home) for found in inputs if found.bag is not None}
    shared = [bag for bag, count in Counter(bag for bag, _ in places).items() if count > 1]
    if not shared:
        return inputs
    levels = zip(*(home.parts for _, home in places), strict=False)
    n_common = len(list(takewhile(lambda names: len(set(names)) == 1, levels)))
    notify(f"Several folders hold a bag named {min(shared)!r}, so every id begins with its folder.")

    def qualified(found: Input) -> str | None:
        return found.bag and "/".join([*found.home.parts[n_common:], found.bag]).lstrip("/")

    return [replace(found, bag=qualified(found)) for found in inputs]
