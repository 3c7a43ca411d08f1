"""The manifest: the last thing written to a store, model or set of vectors."""

from typing import Any, Literal

from tami_dask.data.errors import DamagedDataError, InputError
from tami_dask.store.digests import json_digest
from tami_dask.store.groups import METADATA_FILE, read_entry, write_group
from tami_dask.store.places import Place

FORMAT_VERSION = 5
SHARDS_FOLDER = "shards"
UNFINISHED_MARK = ".tami-dask-unfinished"
"""A folder within a result's, while its first contents arrive."""

Kind = Literal["store", "model", "vectors"]
Manifest = dict[str, Any]

NOUNS = {"store": "a store", "model": "a model", "vectors": "a set of bag vectors"}


def write_manifest(
    path: Place, kind: Kind, fields: Manifest, consolidated: dict[str, Any] | None = None
) -> None:
    manifest = {"kind": kind, "format_version": FORMAT_VERSION, **fields}
    write_group(path, {**manifest, "digest": digest_of(manifest)}, consolidated, sync=True)


def digest_of(manifest: Manifest) -> str:
    return json_digest({key: value for key, value in manifest.items() if key != "digest"})


def kind_of(path: Place) -> Kind | None:
    """What ``path`` claims to be, finished or not; None for anything foreign."""
    entry = read_entry(path) or read_entry(path / SHARDS_FOLDER) or {}
    kind: Any = entry.get("kind")
    return kind if kind in tuple(NOUNS) else None


def is_zarr(path: Place) -> bool:
    """Whether it is a result, whole or damaged, and so no folder of files to read."""
    return any((folder / METADATA_FILE).exists() for folder in (path, path / SHARDS_FOLDER))


def read_manifest(path: Place, kind: Kind) -> Manifest:
    if not path.exists():
        raise InputError(f"{path} does not exist.{hint_of_interruption(path)}")
    if read_entry(path) is None and (hint := hint_of_interruption(path)):
        raise DamagedDataError(f"{path} is unfinished.{hint}")
    found = kind_of(path)
    if found is None and (path / METADATA_FILE).exists():
        raise DamagedDataError(
            f"{path} is not {NOUNS[kind]} of tami-dask, or its {METADATA_FILE} is damaged. "
            "Check the path, or restore that file from a copy."
        )
    if found != kind:
        instead = f", but {NOUNS[found]}" if found else f", or its {METADATA_FILE} is missing"
        raise InputError(f"{path} is not {NOUNS[kind]}{instead}. Check the path.")
    manifest = read_entry(path)
    if manifest is None:
        raise DamagedDataError(
            f"{path} is an unfinished or damaged store: its manifest, {METADATA_FILE}, is "
            "missing or unreadable. Ingest it again with --overwrite."
        )
    version = manifest.get("format_version")
    if isinstance(version, int) and version > FORMAT_VERSION:
        raise InputError(
            f"{path} has format version {version}, but this tami-dask reads versions up to "
            f"{FORMAT_VERSION}. Upgrade tami-dask."
        )
    if digest_of(manifest) != manifest.get("digest"):
        raise DamagedDataError(
            f"{path / METADATA_FILE} is damaged: it does not match its checksum. "
            "Restore it from a copy, or make it anew."
        )
    return manifest


def drafts_folder(path: Place) -> Place:
    """Where the one run that may write ``path`` has its claim and its draft."""
    return path.with_name(f".{path.name}.unfinished")


def work_dir_beside(path: Place) -> Place:
    """The default of the command that writes ``path``."""
    return path.with_name(f".{path.name}.run")


def hint_of_interruption(path: Place) -> str:
    traces = path.name and (path / UNFINISHED_MARK, drafts_folder(path), work_dir_beside(path))
    if any(trace.exists() for trace in traces or ()):
        return " The command that writes it is still running, or was stopped: run that again."
    return ""
