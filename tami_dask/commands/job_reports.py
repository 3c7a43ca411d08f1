"""A run's record, and a job's plan, in words."""

import time
from collections.abc import Iterator, Sequence
from datetime import timedelta
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tami_dask.commands.planning import Plan
    from tami_dask.commands.steps import Job

_MESSAGES_SHOWN = 5
_RESUME = "Run it again to resume."
_ADVICE = {
    "dead": f"its process has ended, or stopped answering, without a word. {_RESUME}",
    "cancelled": _RESUME,
    "interrupted": _RESUME,
}


def status_lines(record: dict[str, Any]) -> Iterator[str]:
    state, process = record["state"], record["process"]
    yield f"record   {record['record']}"
    yield f"state    {state}" + (f": {_ADVICE[state]}" if state in _ADVICE else "")
    yield f"process  {process['pid']} on {process['host']}"
    yield f"started  {time.strftime('%Y-%m-%d %H:%M:%S %Z', time.localtime(record['started']))}"
    yield f"updated  {_duration(time.time() - record['updated'])} ago"
    for step in record["steps"]:
        own = state if step["state"] == "running" else step["state"]
        yield f"{step['command']:<8} {own}  {', '.join(step['outputs'])}".rstrip()
        if step["seconds"]:
            times = (f"{name} {seconds:.1f} s" for name, seconds in step["seconds"].items())
            yield f"         {', '.join(times)}"
    for stage in record["stages"]:
        total = f" of {stage['total']:,}" if stage["total"] else ""
        count = f": {stage['done']:,}{total} {stage['unit']}" if total or stage["done"] else ""
        yield f"stage    {stage['name']}{count}"
    for message in record["messages"][-_MESSAGES_SHOWN:]:
        yield f"log      {message}"
    if record["error"]:
        yield f"error    {record['error']}"


def plan_lines(job: "Job", plans: Sequence["Plan"]) -> Iterator[str]:
    from dask.utils import format_bytes

    from tami_dask.store.places import free_bytes

    resources = job.resources
    local = f"{resources.workers or 'one per core'} of {resources.memory_limit or 'equal shares'}"
    by_size = "this process, or a local cluster once the data is large"
    where = resources.scheduler or (
        f"local workers, {local}" if resources.wants_local_cluster else by_size
    )
    yield f"cluster   {where}"
    yield f"work dir  {job.work_dir or 'a temporary folder'}"
    for number, plan in enumerate(plans, 1):
        step, needs = plan.step, plan.needs
        yield f"\n{number}. {step.command}"
        for data, source in zip(step.sources, plan.sources, strict=True):
            size = source.sizes.nbytes if source.file_bytes is None else source.file_bytes
            bags = "" if source.is_guessed else f", {source.sizes.n_bags:,} bags"
            yield f"   reads            {data.name} ({format_bytes(size)}{bags})"
        yield from (f"   writes           {output}" for output in step.outputs)
        if isinstance(method := step.settings().get("method"), str):
            yield f"   method           {method}"
        yield f"   memory per task  {format_bytes(needs.task_memory)}, with the libraries"
        yield (
            f"   disk             {format_bytes(needs.work_disk)} of work files, "
            f"{format_bytes(needs.output_disk)} of results"
        )
    work_disk = max(plan.needs.work_disk for plan in plans)
    yield f"\nmemory per task  {format_bytes(max(plan.needs.task_memory for plan in plans))}"
    disk = work_disk + sum(plan.needs.output_disk for plan in plans)
    free = "" if (room := free_bytes(job.work_dir)) is None else f"; {format_bytes(room)} is free"
    yield f"disk             {format_bytes(disk)}{free}"
    if any(source.is_guessed for plan in plans for source in plan.sources):
        yield "These are rough: files are taken for text until they have been ingested."


def _duration(seconds: float) -> str:
    return str(timedelta(seconds=max(round(seconds), 0)))
