"""A job file as a job. Its tables are the commands, and their keys the commands' options."""

import os
import tomllib
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from itertools import permutations
from typing import Any

from tami_dask.commands.evaluate import Evaluate, protocol_for
from tami_dask.commands.explain import Explain
from tami_dask.commands.fit import Fit
from tami_dask.commands.ingest import Ingest
from tami_dask.commands.job_tables import checked, flattened, types_of
from tami_dask.commands.options import Computing, Reading
from tami_dask.commands.predict import Predict
from tami_dask.commands.printing import print_evaluation
from tami_dask.commands.run_records import SUFFIX
from tami_dask.commands.steps import Job, Step, key_of_job, work_dir_of_job
from tami_dask.data.checks import check_count
from tami_dask.data.errors import InputError, blaming, did_you_mean
from tami_dask.io.inputs import matches_of
from tami_dask.models.base import BagModel
from tami_dask.models.registry import build_models
from tami_dask.store.places import Place, is_url, lies_in, place_of

_READING = types_of(Reading)
_LEARNING = {"settings": dict, "seed": int}
_KEYS: dict[str, dict[str, Any]] = {
    "ingest": {"sources": list[str], "out": str, "shard_size": str, "keep_text": bool},
    "fit": {"data": str, "out": str, "method": str, "keep_text": bool, **_LEARNING},
    "predict": {"model": str, "data": str, "out": str, "raw": bool},
    "explain": {"model": str, "data": str, "out": str, "raw": bool, "top": int, "report": str},
    "evaluate": {
        **dict.fromkeys(["data", "each", "methods"], list[str]),
        **_LEARNING,
        "folds": int,
        "repeats": int,
        "shuffle_labels": bool,
        **dict.fromkeys(["test", "test_labels", "out", "report"], str),
    },
}
_PLACES = {"sources", "data", "each", "model", "labels", "test", "test_labels", "out", "report"}
_PLACES |= {"work_dir", "tls_ca_file", "tls_cert", "tls_key"}
_WHICH_CLUSTER = "workers", "memory_limit", "scheduler", "tls_ca_file", "tls_cert", "tls_key"


def read_job(location: str, options: Computing, *, overwrite: bool = False) -> Job:
    """Steps run in the order of `_KEYS`. ``options`` win over the file's."""
    file = place_of(location)
    with blaming(location):
        document = _document(file)
        reader = _Reader(file.parent, checked({"seed": document.get("seed", 0)}, _LEARNING)["seed"])
        for command in _KEYS:
            for name, table in _tables(document, command):
                with blaming(name):
                    reader.add(command, table)
        if not reader.steps:
            raise InputError(f"it has no step. Add one of [{'], ['.join(_KEYS)}].")
        _check_outputs(reader.steps)
        with blaming("[cluster]"):
            cluster = reader.values(_cluster_table(document), types_of(Computing))
    given = {key: value for key, value in asdict(options).items() if value is not None}
    if (given.keys() & {"workers", "memory_limit"} and "scheduler" in cluster) or options.scheduler:
        keeps = _WHICH_CLUSTER[3:] if (options.scheduler or "").startswith("tls://") else ()
        cluster = {k: v for k, v in cluster.items() if k not in _WHICH_CLUSTER or k in keeps}
    return Job(reader.steps, Computing(**cluster | given).resources(), file.stem, overwrite)


def record_of_job(location: str) -> Place:
    """From its paths alone: a run can be followed without its inputs or certificates."""
    file = place_of(location)
    with blaming(location):
        document, reader = _document(file), _Reader(file.parent, 0)
        tables = [table for command in _KEYS for _, table in _tables(document, command)]
        outputs = [place for table in tables for place in reader.places(table, "out", "report")]
        chosen = reader.places(_cluster_table(document), "work_dir", "work-dir")
        if not chosen and not outputs:
            raise InputError("it has no output and no work_dir, so its runs leave no record.")
    work_dir = chosen[0] if chosen else work_dir_of_job(file.stem, outputs[0])
    return work_dir / f"{key_of_job(file.stem, outputs)}{SUFFIX}"


@dataclass
class _Reader:
    folder: Place
    seed: int
    steps: list[Step] = field(default_factory=list)

    def add(self, command: str, table: dict[str, Any]) -> None:
        values = self.values(table, _KEYS[command] | _READING)
        reading = Reading(**{key: values.pop(key) for key in _READING if key in values})
        build: Callable[[dict[str, Any], Reading], Step] = getattr(self, f"_{command}")
        self.steps.append(build(values, reading))

    def values(self, table: dict[str, Any], kinds: dict[str, Any]) -> dict[str, Any]:
        values = checked(table, kinds)
        for key in values.keys() & _PLACES:
            is_list = isinstance(values[key], list)
            values[key] = list(map(self._at, values[key])) if is_list else self._at(values[key])
        if "encoder" in values and place_of(folder := self._at(values["encoder"])).is_dir():
            values["encoder"] = folder
        return values

    def places(self, table: dict[str, Any], *keys: str) -> list[Place]:
        return [place_of(self._at(str(table[key]))) for key in keys if key in table]

    def _ingest(self, values: dict[str, Any], reading: Reading) -> Step:
        sources = _required(values, "sources")
        data = reading.data(sources, values.get("shard_size"), values.get("keep_text"))
        return Ingest(data, _required(values, "out"))

    def _fit(self, values: dict[str, Any], reading: Reading) -> Step:
        (model,) = self._models([values.get("method", "tami")], values)
        data = reading.data([values.get("data") or self._only_output(Ingest, "data")])
        return Fit(data, _required(values, "out"), model, values.get("keep_text", False))

    def _predict(self, values: dict[str, Any], reading: Reading) -> Step:
        model = values.get("model") or self._only_output(Fit, "model")
        data = reading.data([_required(values, "data")])
        return Predict(data, _required(values, "out"), model, values.get("raw", False))

    def _explain(self, values: dict[str, Any], reading: Reading) -> Step:
        model = values.get("model") or self._only_output(Fit, "model")
        data = reading.data([_required(values, "data")])
        if "top" in values:
            check_count("top", values["top"])
        options = {key: values[key] for key in values.keys() & {"top", "report", "raw"}}
        return Explain(data, _required(values, "out"), model, **options)

    def _evaluate(self, values: dict[str, Any], reading: Reading) -> Step:
        matches = [
            str(place) for pattern in values.get("each", ()) for place in matches_of(pattern)
        ]
        locations = [*values.get("data", ()), *matches] or [self._only_output(Ingest, "data")]
        seed, test = values.get("seed", self.seed), values.get("test")
        folds = values.get("folds"), values.get("repeats", 1)
        return Evaluate(
            self._models(values.get("methods", ["tami"]), values),
            [reading.data([location]) for location in locations],
            reading.test_data(test, values.get("test_labels")),
            protocol_for(*folds, seed, test, shuffled_labels=values.get("shuffle_labels", False)),
            values.get("out"),
            values.get("report"),
            print_evaluation,
            always_shows=False,
        )

    def _models(self, names: list[str], values: dict[str, Any]) -> list[BagModel]:
        check_count("seed", seed := values.get("seed", self.seed), least=0)
        return build_models(names, flattened(values.get("settings", {})), seed)

    def _only_output(self, kind: type[Step], key: str) -> str:
        earlier = [step for step in self.steps if isinstance(step, kind)]
        if len(earlier) != 1:
            raise InputError(
                f"{key} is missing. Leave it out only after a single [{kind.command}]."
            )
        return str(earlier[0].outputs[0])

    def _at(self, location: str) -> str:
        if not location:
            raise InputError("a path is empty.")
        if is_url(location):
            return str(place_of(location))
        if location.startswith(("~", "/")):
            return os.path.expanduser(location)  # noqa: PTH111
        return str(self.folder / location)


def _document(file: Place) -> dict[str, Any]:
    if not file.is_file():
        raise InputError("there is no such file.")
    try:
        document = tomllib.loads(file.read_bytes().decode("utf-8-sig"))
    except ValueError as error:
        raise InputError(f"it is not TOML in UTF-8: {error}.") from error
    known = [*_KEYS, "cluster", "seed"]
    for key in document.keys() - known:
        homes = [name for name, keys in _KEYS.items() if key in keys or key in _READING]
        homes = ["cluster"] if key in types_of(Computing) else homes
        advice = (
            f" It belongs under [{'] or ['.join(homes)}]." if homes else did_you_mean(key, known)
        )
        raise InputError(f"unknown key {key!r}.{advice} A job has {', '.join(known)}.")
    return document


def _tables(document: dict[str, Any], command: str) -> list[tuple[str, dict[str, Any]]]:
    if command not in document:
        return []
    tables = checked({command: document[command]}, {command: list[dict]})[command]  # type: ignore[type-arg]
    if len(tables) == 1:
        return [(f"[{command}]", tables[0])]
    return [(f"[[{command}]] number {n}", table) for n, table in enumerate(tables, 1)]


def _cluster_table(document: dict[str, Any]) -> dict[str, Any]:
    return checked({"cluster": document.get("cluster", {})}, {"cluster": dict})["cluster"]


def _required(values: dict[str, Any], key: str) -> Any:
    if key not in values:
        raise InputError(f"{key} is missing.")
    return values[key]


def _check_outputs(steps: list[Step]) -> None:
    outputs = [output for step in steps for output in step.outputs]
    for first, second in permutations(outputs, 2):
        if lies_in(first, second):
            raise InputError(f"two steps write to {second}. Give each an output of its own.")
    read: set[Place] = set()
    for step in steps:
        read |= set(map(place_of, step.inputs))
        if lost := read.intersection(step.outputs):
            raise InputError(f"{lost.pop()} is an input, and [{step.command}] would replace it.")
