"""``info`` and ``verify``: what is at a path, and whether it is whole."""

from typing import Any

from tami_dask.commands.data import Data
from tami_dask.commands.runs import passing_run
from tami_dask.data.classes import NO_LABEL, Classes, spell
from tami_dask.data.errors import DamagedDataError
from tami_dask.engine.clusters import Resources, open_executor
from tami_dask.engine.progress import Progress
from tami_dask.models.saving import parameters_from_json
from tami_dask.store.bag_store import BagStore
from tami_dask.store.manifests import kind_of, read_manifest
from tami_dask.store.places import place_of
from tami_dask.store.verification import Part, parts_of


def describe(data: Data, progress: Progress) -> dict[str, Any]:
    path = place_of(data.locations[0])
    kind = kind_of(path)
    if kind == "model":
        manifest = read_manifest(path, kind)
        return _describe_model(manifest["model"]) | {"format_version": manifest["format_version"]}
    if kind == "vectors":
        manifest = read_manifest(path, kind)
        n_bags, width = manifest["shape"]
        return {"kind": kind, "bags": n_bags, "features": width, "sparse": manifest["sparse"]}
    if (store := data.store()) is None:
        with passing_run(Resources(), progress, None) as run:
            return {"kind": "file", **_describe_store(run.open(data)[0])}
    description = _describe_store(store)
    manifest = read_manifest(path, "store")
    layout = {"shards": len(manifest["shards"]), "format_version": manifest["format_version"]}
    return {"kind": kind, **description, **layout}


def verify(location: str, resources: Resources, progress: Progress) -> None:
    """Read everything at ``location``. The error names each damaged part."""
    path = place_of(location)
    parts = parts_of(path)
    nbytes = BagStore.open(path).nbytes if kind_of(path) == "store" else 0
    faults = []
    with open_executor(resources, nbytes, progress) as executor:
        executor.require_readable(path)
        executor.prepare()
        with progress.stage("verifying", len(parts), "parts") as advance:
            for fault in executor.map(_fault_of, parts):
                faults += [fault] if fault else []
                advance(1)
    if faults:
        raise DamagedDataError(
            "\n".join([f"Damage in {len(faults)} of the {len(parts)} parts of {path}:", *faults])
        )


def _fault_of(part: Part) -> str | None:
    try:
        part.check()
    except DamagedDataError as error:
        return str(error)
    return None


def _describe_store(store: BagStore) -> dict[str, Any]:
    return {
        "bags": sum(shard.n_bags for shard in store.shards),
        "instances": store.n_instances,
        **store.schema.to_json(),
        "classes": Classes.among(store.label_counts).count(store.label_counts),
        "unlabelled": store.label_counts.get(NO_LABEL, 0),
        "groups": store.has_groups,
        "bytes": store.nbytes,
    }


def _describe_model(model: dict[str, Any]) -> dict[str, Any]:
    method, svm, members = model["method"], model["svm"], model.get("members")
    owners = {method["name"]: method["parameters"], "svm": svm.get("used", svm["parameters"])}
    return {
        "kind": "model",
        "method": method["name"],
        "bags": sum(model["class_counts"]),
        **model["schema"],
        "classes": dict(zip(map(spell, model["classes"]), model["class_counts"], strict=True)),
        **{
            key: model[key] for key in ("positive", "cut", "held_out") if model.get(key) is not None
        },
        "settings": {
            f"{owner}.{name}": value
            for owner, parameters in owners.items()
            for name, value in parameters_from_json(parameters).items()
        },
        **{name.rstrip("_"): value for name, value in method["state"].items() if value is not None},
        "solver": svm["solver"],
        "epochs": svm["epochs"],
        **({"search": model["search"]} if model.get("search") else {}),
        **({"members": list(map(_describe_member, members))} if members else {}),
    }


def _describe_member(member: dict[str, Any]) -> dict[str, Any]:
    """Without what it shares with its blend."""
    shared = {"kind", "bags", "classes", "positive", *member["schema"]}
    return {key: value for key, value in _describe_model(member).items() if key not in shared}
