"""A saved model: a JSON description in the manifest, and one record of arrays."""

from collections.abc import Mapping
from typing import Any

from tami_dask.data.bags import Matrix
from tami_dask.store.digests import json_digest
from tami_dask.store.manifests import Manifest, digest_of, read_manifest, write_manifest
from tami_dask.store.places import Place
from tami_dask.store.records import Record

ARRAYS_FOLDER = "arrays"


def write_model(
    path: Place, description: dict[str, Any], arrays: Mapping[str, Matrix], origin: str | None
) -> None:
    """Without an ``origin``, the model's own contents identify it."""
    record = Record.write(path / ARRAYS_FOLDER, arrays)
    fields = {"model": description, "arrays": {"path": ARRAYS_FOLDER, "digest": record.digest}}
    write_manifest(path, "model", {**fields, "origin": origin or json_digest(fields)})


def read_model(path: Place) -> tuple[dict[str, Any], dict[str, Matrix]]:
    manifest = read_manifest(path, "model")
    return manifest["model"], record_of_model(path, manifest).read()


def model_digest(path: Place) -> str:
    """Identifies the model, whichever name its record has been given in replacing another."""
    manifest = read_manifest(path, "model")
    return digest_of(manifest | {"arrays": manifest["arrays"] | {"path": ARRAYS_FOLDER}})


def record_of_model(path: Place, manifest: Manifest) -> Record:
    return Record(path / manifest["arrays"]["path"], manifest["arrays"]["digest"])
