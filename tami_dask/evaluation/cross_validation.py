"""Every model on every split of every data set, spread over the engine.

The folds of a small data set are tasks, and run side by side. Those of a large one run in turn,
each over all workers. Both go through the same code.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from tami_dask.data.errors import InputError, JobError, Notice, inform, notify
from tami_dask.engine.engine import Engine
from tami_dask.engine.executors import InProcess
from tami_dask.engine.scratch import Scratch, SpillingScratch
from tami_dask.evaluation.datasets import Dataset, Split
from tami_dask.evaluation.results import Evaluation, Protocol
from tami_dask.evaluation.significance import compare
from tami_dask.evaluation.summary import summarise
from tami_dask.evaluation.trials import Outcome, Trial, distinct_messages
from tami_dask.models.base import BagModel
from tami_dask.solvers.svm import is_small

_TASKS_WANTED, _MOST_FOLDS_PER_TASK = 64, 25

Failure = InputError | JobError


@dataclass(eq=False)
class _Job:
    """A trial, and what has come of it so far."""

    dataset: Dataset
    trial: Trial
    outcomes: list[Outcome] = field(default_factory=list)
    failure: Failure | None = None

    @property
    def is_small(self) -> bool:
        corpora = [part.corpus for part in (self.dataset.labelled, self.dataset.test) if part]
        return is_small(len(corpora[0]), sum(corpus.nbytes for corpus in corpora))


@dataclass(frozen=True, eq=False)
class _Batch:
    trial: Trial
    splits: Sequence[Split]

    def __len__(self) -> int:
        return len(self.splits)


def cross_validate(
    datasets: Sequence[Dataset], models: Sequence[BagModel], protocol: Protocol, engine: Engine
) -> tuple[Evaluation, list[Failure]]:
    """A trial that is refused costs the others nothing, except that they are not compared."""
    jobs = [
        _Job(dataset, Trial.of(model, dataset, engine)) for dataset in datasets for model in models
    ]
    if small := [job for job in jobs if job.is_small]:
        _run_side_by_side(small, engine)
    results = []
    for job in jobs:
        if not job.is_small:
            _run_in_turn(job, engine)
        for message in distinct_messages(job.outcomes):
            (notify if isinstance(message, Notice) else inform)(f"{job.trial.name}: {message}")
        if job.failure is None:
            results.append(summarise(job.dataset, job.trial, job.outcomes, protocol))
    failures = [job.failure for job in jobs if job.failure]
    return Evaluation(protocol, results, None if failures else compare(results)), failures


def _run_side_by_side(jobs: list[_Job], engine: Engine) -> None:
    within_task = Engine(InProcess(engine.executor.memory_per_task()))
    prepare = partial(_prepare, within_task, engine.scratch)
    prepared = engine.run("preparing", prepare, [job.trial for job in jobs], "trials", lambda _: 1)
    for trial, job in zip(prepared, jobs, strict=True):
        job.trial = trial

    n_folds = sum(len(job.dataset.splits) for job in jobs)
    size = min(max(n_folds // _TASKS_WANTED, 1), _MOST_FOLDS_PER_TASK)
    batches = [
        (job, _Batch(job.trial, job.dataset.splits[start : start + size]))
        for job in jobs
        for start in range(0, len(job.dataset.splits), size)
    ]
    task = partial(_run_batch, replace(within_task, scratch=engine.scratch))
    done = engine.run("folds", task, [batch for _, batch in batches], "folds")
    for found, (job, _) in zip(done, batches, strict=True):
        if isinstance(found, list):
            job.outcomes += found
        else:
            job.failure = job.failure or found


def _prepare(engine: Engine, shared: Scratch, trial: Trial) -> Trial:
    loaded = trial.in_memory()
    loaded.warm_up(engine)
    if (prepared := loaded.prepared(engine)) is loaded:
        return trial
    corpus = prepared.labelled.corpus
    saved = corpus.with_shards([shared.save(shard.load()) for shard in corpus.shards])
    return replace(prepared, labelled=replace(prepared.labelled, corpus=saved))


def _run_batch(engine: Engine, batch: _Batch) -> list[Outcome] | Failure:
    trial, outcomes = batch.trial.in_memory(), []
    trial.warm_up(Engine(engine.executor))
    try:
        for split in batch.splits:
            with engine.in_own_folder(SpillingScratch) as own:
                outcomes.append(trial.divided(split).in_memory().run(own))
    except (InputError, JobError) as failure:
        return failure
    return outcomes


def _run_in_turn(job: _Job, engine: Engine) -> None:
    engine.executor.prepare()
    try:
        job.trial = job.trial.prepared(engine)
        with engine.progress.stage(job.trial.name, len(job.dataset.splits), "folds") as advance:
            for split in job.dataset.splits:
                with engine.in_own_folder() as own:
                    job.outcomes.append(job.trial.divided(split).run(own))
                advance(1)
    except (InputError, JobError) as failure:
        job.failure = failure
