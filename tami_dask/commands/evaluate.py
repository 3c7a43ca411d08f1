"""``evaluate``: data sets and models to their scores, and to a report."""

import json
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

from tami_dask.commands.data import Data, Input
from tami_dask.commands.files import FileOutput
from tami_dask.commands.runs import Run
from tami_dask.commands.steps import Step
from tami_dask.data.checks import check_count
from tami_dask.data.classes import spell
from tami_dask.data.errors import InputError, blaming, listed
from tami_dask.engine.corpus import Corpus
from tami_dask.engine.engine import Engine
from tami_dask.evaluation.cross_validation import cross_validate
from tami_dask.evaluation.datasets import Dataset
from tami_dask.evaluation.report import html_report
from tami_dask.evaluation.results import Evaluation, Protocol
from tami_dask.models.base import BagModel
from tami_dask.models.registry import settings_digest, settings_of
from tami_dask.models.saving import parameters_to_json
from tami_dask.store.bag_store import BagStore
from tami_dask.store.digests import json_digest
from tami_dask.store.places import Place, place_of

DEFAULT_FOLDS = 10
_BYTES_WORTH_ONE_FOLD = 2**20
"""However little data a fold has, it takes about as long as this much."""


def protocol_for(
    folds: int | None, repeats: int, seed: int, test: str | None, *, shuffled_labels: bool
) -> Protocol:
    if test is not None and folds is not None:
        raise InputError(
            "--folds splits the data, while --test is held out. Give one or the other."
        )
    if test is None:
        folds = DEFAULT_FOLDS if folds is None else folds
        check_count("--folds", folds, least=2)
    check_count("--repeats", repeats)
    return Protocol(folds, repeats, seed, test, shuffled_labels)


@dataclass(frozen=True)
class Evaluate(Step):
    command = "evaluate"

    models: Sequence[BagModel]
    data: Sequence[Data]
    test: Data | None
    protocol: Protocol
    out: str | None = None
    """For the results as JSON."""
    report: str | None = None
    show: Callable[[Evaluation], None] | None = None
    """Gets the results before any file is written."""
    always_shows: bool = True
    """Whether they are computed again for that, if the files hold them already."""

    @property
    def sources(self) -> list[Data]:
        return [*self.data, *filter(None, [self.test])]

    @property
    def outputs(self) -> list[Place]:
        return [file.output.path for file in self._files()]

    @property
    def resumes(self) -> bool:
        return True

    def settings(self) -> dict[str, Any]:
        methods = {m.method_name: parameters_to_json(settings_of(m)) for m in self.models}
        return {**asdict(self.protocol), "methods": methods, **self.data[0].settings()}

    def check(self) -> None:
        _names(self.data)
        self._positive()
        self._files()

    def carry_out(self, run: Run) -> bool:
        datasets, digests, engine = self._datasets(run)
        settings = [settings_digest(model) for model in self.models]
        origin = json_digest([digests, settings, asdict(self.protocol), version("tami-dask")])
        due = [file for file in self._files() if not file.holds(origin)]
        if self._files() and not due and not self.always_shows:
            return False
        engine = engine.resuming("evaluation", origin)
        evaluation, failures = cross_validate(datasets, self.models, self.protocol, engine)
        if evaluation.results and self.show is not None:
            self.show(evaluation)
        if failures:
            raise type(failures[0])("\n".join(map(str, failures)))
        for file in due:
            file.output.write_bytes((file.body(evaluation) + file.ending.format(origin)).encode())
        return bool(due)

    def _datasets(self, run: Run) -> tuple[list[Dataset], list[Any], Engine]:
        inputs, test = [Input.of(each) for each in self.data], self.test
        n_fits = len(self.models) * self.protocol.repeats * (self.protocol.folds or 1)
        work = n_fits * sum(max(each.work_bytes, _BYTES_WORTH_ONE_FOLD) for each in inputs)
        engine = run.engine(work + (Input.of(test).work_bytes if test else 0))
        datasets, digests = [], []
        for name, each, source in zip(_names(self.data), self.data, inputs, strict=True):
            store = _open(each, source, engine)
            run.input_digests[each.name] = store.digest
            held_out = (
                Input.of(test, store.schema).open(engine, f"test set of {name}") if test else None
            )
            if test and held_out:
                run.input_digests[test.name] = held_out.digest
            with blaming(name):
                corpora = Corpus.of_store(store), Corpus.of_store(held_out) if held_out else None
                datasets.append(Dataset.of(name, *corpora, self.protocol, engine, self._positive()))
            digests.append([name, store.digest, held_out and held_out.digest])
        return datasets, digests, engine

    def _positive(self) -> Any:
        """The class that any of the models names. Their figures must be of the same one."""
        named = {spell(m.positive): m.positive for m in self.models if m.positive is not None}
        if len(named) > 1:
            raise InputError(f"The methods name {listed(list(named))} as positive. Name one class.")
        return next(iter(named.values()), None)

    def _files(self) -> list["_StampedFile"]:
        at = partial(FileOutput.at, inputs=self.inputs, overwrite=self.overwrite)
        files = []
        if self.out is not None:
            output = at(self.out, option="--out", suffixes=[".json"])
            files.append(_StampedFile(output, _open_json, ', "origin": "{}"}}\n'))
        if self.report is not None:
            output = at(self.report, option="--report", suffixes=[".html"])
            files.append(_StampedFile(output, html_report, "<!-- origin {} -->\n"))
        return files


@dataclass(frozen=True)
class _StampedFile:
    """The times differ from run to run, so a result is known by its ending, not by its bytes."""

    output: FileOutput
    body: Callable[[Evaluation], str]
    ending: str

    def holds(self, origin: str) -> bool:
        """Anything else in its way is an error now, not later."""
        return self.output.holds(self.ending.format(origin).encode())


def _open_json(evaluation: Evaluation) -> str:
    return json.dumps(asdict(evaluation)).removesuffix("}")


def _names(data: Sequence[Data]) -> list[str]:
    """Each file's name without its suffixes, or its whole path where two would be alike."""
    for place, count in Counter(place_of(each.name) for each in data).items():
        if count > 1:
            raise InputError(f"{place} is given twice. Give each data set once.")
    stems = [Path(Path(each.name).name.removesuffix(".gz")).stem for each in data]
    names = [
        stem if stems.count(stem) == 1 and stem.strip("*.") else each.name
        for stem, each in zip(stems, data, strict=True)
    ]
    return names if len(set(names)) == len(names) else [each.name for each in data]


def _open(data: Data, source: Input, engine: Engine) -> BagStore:
    try:
        return source.open(engine, f"ingest of {data.name}")
    except InputError as error:
        if source.store is None and place_of(data.name).is_dir():
            folder = data.name.rstrip("/")
            hint = f"A folder is one data set. If its files are several, write {folder}/*"
            raise type(error)(f"{error} {hint}") from error
        raise
