"""The files that paths, globs and folders stand for, and what their places say about them."""

import glob
import os
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from tami_dask.checks import check_choice
from tami_dask.classes import NO_LABEL
from tami_dask.errors import InputError, inform, listed, notify
from tami_dask.readers.batches import Batch, Piece, Request
from tami_dask.readers.c45 import names_file_of
from tami_dask.readers.formats import FORMATS, format_by_name, unpacked_name
from tami_dask.store.manifests import hint_of_interruption, is_zarr, local_path

Location = str | os.PathLike[str]

STORE = "store"
_WILDCARD = re.compile(r"[*?\[]")


@dataclass(frozen=True, slots=True)
class Input:
    """A file of some format, or a store."""

    path: Path
    format: str
    bag: str | None = None
    label: str = NO_LABEL

    def check_readable(self) -> None:
        if not (self.path.is_file() and os.access(self.path, os.R_OK)):
            raise InputError(f"{self.path} cannot be read. Check that it exists and is readable.")

    def pieces(self, request: Request, folder: Path) -> list[Piece]:
        self.check_readable()
        pieces = FORMATS[self.format].cut(self.path, request, folder)
        if self.bag is None:
            return pieces
        return [replace(piece, read=partial(self._named, piece)) for piece in pieces]

    def _named(self, piece: Piece) -> Iterator[Batch]:
        ids, labels = np.array([[self.bag], [self.label]], dtype=object)
        for batch in piece.read():
            yield replace(batch, bags=batch.bags.with_columns(ids=ids, labels=labels))


def find_inputs(
    locations: Sequence[Location], request: Request, label_table: Path | None = None
) -> list[Input]:
    """In the order of ``locations``; within a folder or glob, by name, with 2 before 10."""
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
    local_path(location)
    # A link's own name, not its target's, tells the format.
    path = Path(os.path.abspath(Path(location).expanduser()))  # noqa: PTH100
    if not path.exists() and _WILDCARD.search(str(location)):
        return _matching(Path(location).expanduser(), request, label_table)
    if not path.exists():
        raise InputError(f"{path} does not exist.{hint_of_interruption(path)}")
    if is_zarr(path):
        return [Input(path, STORE)]
    if path.is_dir():
        return _among(path, list(_files_under(path)), request, label_table)
    if not path.is_file():
        raise InputError(f"{path} is neither a regular file nor a folder. Save it to a file.")
    name = request.format or format_by_name(path) or (path.suffix == ".names" and "names")
    if not name:
        raise InputError(
            f"The name of {path} does not tell its format. Give --format: {', '.join(FORMATS)}."
        )
    level = FORMATS[name].bag_level if name in FORMATS else None
    return [Input(path, name) if level is None else _placed(path, path.parents[level], name)]


def _matching(pattern: Path, request: Request, label_table: Path | None) -> list[Input]:
    root = next(parent for parent in pattern.parents if not _WILDCARD.search(str(parent)))
    matches = [Path(name).absolute() for name in glob.glob(str(pattern), recursive=True)]  # noqa: PTH207
    if not matches:
        raise InputError(f"No file matches {pattern}.")
    if all(map(is_zarr, matches)):
        return [Input(path, STORE) for path in sorted(matches, key=_natural_order)]
    files = {file for path in matches for file in (_files_under(path) if path.is_dir() else [path])}
    return _among(root.absolute(), list(files), request, label_table)


def _files_under(folder: Path) -> Iterator[Path]:
    def refuse(error: OSError) -> None:
        raise InputError(f"{error.filename} cannot be listed: {error.strerror}.")

    for parent, folders, names in os.walk(folder, onerror=refuse, followlinks=True):
        here = Path(parent)
        if is_zarr(here):
            inform(f"{here} is a store or a model, and is passed over")
            folders.clear()
            continue
        if (
            here.is_symlink()
            and here != folder
            and here.parent.resolve().is_relative_to(here.resolve())
        ):
            raise InputError(f"{here} links to a folder that holds it. Remove the link.")
        folders[:] = [name for name in folders if not name.startswith((".", "__MACOSX"))]
        yield from (here / name for name in names if not name.startswith((".", "_SUCCESS")))


def _among(
    root: Path, files: list[Path], request: Request, label_table: Path | None
) -> list[Input]:
    """The data among a folder's files. Text files are bags if they outnumber the other data."""
    files.sort(key=_natural_order)
    if label_table is not None:
        files = [file for file in files if file.resolve() != label_table]
    by_name = {file: format_by_name(file) for file in files}
    plain = [file for file in files if unpacked_name(file).suffix.lower() == ".txt"]
    if request.format in ("lines", "documents"):
        inputs = _text_bags(root, plain or files, request.format)
    elif request.format is not None:
        fitting = [file for file in files if by_name[file] == request.format]
        inputs = [_placed(file, root, request.format) for file in fitting or files]
    elif 2 * len(plain) > sum(map(bool, by_name.values())) and request.bag_column is None:
        inputs = _text_bags(root, plain, None)
    else:
        known = {file: name for file, name in by_name.items() if name}
        others = known.keys() - plain or known
        inputs = [_placed(file, root, name) for file, name in known.items() if file in others]
    if not inputs:
        raise InputError(
            f"{root} holds no file of a known format, and is not a store. Check the path, or give "
            f"--format: {', '.join(FORMATS)}."
        )
    used = {found.path for found in inputs}
    used |= {names_file_of(found.path) for found in inputs if found.format == "c45"}
    if left_out := [str(file.relative_to(root)) for file in files if file not in used]:
        notify(f"{root}: left out {listed(left_out)}, unlike the files that are read.")
    if inputs[0].bag is not None:
        labels = list(dict.fromkeys(found.label for found in inputs if found.label))
        unit = "folder" if inputs[0].format == "documents" else "file"
        labelled = f"labels from the folders {listed(labels)}" if labels else "no labels"
        inform(f"{root}: {len(inputs):,} files, a bag a {unit}, {labelled}")
    return inputs


def _text_bags(root: Path, files: list[Path], chosen: str | None) -> list[Input]:
    """``label/bag.txt`` and ``label/bag/*.txt``; or, by format, those without the label."""
    depths = {file: len(file.relative_to(root).parts) for file in files}
    if chosen is None and max(depths.values()) > 1:  # Files beside the labels' folders are notes.
        depths = {file: depth for file, depth in depths.items() if depth > 1}
    if chosen is None and (too_deep := [file for file, depth in depths.items() if depth > 3]):
        raise InputError(
            f"{too_deep[0]} lies too deep in {root}. Give the folder that holds label/bag.txt or "
            "label/bag/*.txt."
        )
    return [
        _placed(file, root, chosen or ("documents" if depth == 3 else "lines"))
        for file, depth in depths.items()
    ]


def _placed(path: Path, root: Path, name: str) -> Input:
    """A file, with the bag and the label that its place below ``root`` gives it, if any."""
    level = FORMATS[name].bag_level
    if level is None:
        return Input(path, name)
    bag = path.parent.name if level else unpacked_name(path).stem
    has_label = len(path.relative_to(root).parts) > level + 1
    label = path.parents[level].name if has_label else NO_LABEL
    if not (bag + label).isprintable() and re.search("[\ud800-\udfff]", bag + label):
        raise InputError(f"The name of {str(path)!r} is not UTF-8. Rename it.")
    return Input(path, name, bag, label)


def _with_distinct_bags(inputs: list[Input]) -> list[Input]:
    """Bags in different folders may share a name. Then every id includes its folder's."""

    def home(found: Input) -> Path:
        return found.path.parents[FORMATS[found.format].bag_level or 0]

    places = {(found.bag, home(found)) for found in inputs if found.bag is not None}
    shared = [bag for bag, count in Counter(bag for bag, _ in places).items() if count > 1]
    if not shared:
        return inputs
    top = os.path.commonpath([place for _, place in places])
    notify(f"Several folders hold a bag named {min(shared)!r}, so every id begins with its folder.")
    return [
        replace(found, bag=(home(found).relative_to(top) / found.bag).as_posix())
        if found.bag
        else found
        for found in inputs
    ]


def _data_for(found: Input) -> Input:
    if found.path.suffix != ".names" or found.format not in ("names", "c45"):
        return found
    data = found.path.with_suffix(".data")
    if not data.is_file():
        raise InputError(f"{found.path} only names the columns of {data}, which is missing.")
    return Input(data, "c45")


def _natural_order(path: Path) -> list[Any]:
    return [
        (
            [int(run) if index % 2 else run for index, run in enumerate(re.split(r"(\d+)", part))],
            part,
        )
        for part in path.parts
    ]
