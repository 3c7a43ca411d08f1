"""Run a tami-dask job on workers from Slurm. The scheduler and `tami-dask submit` run here.

Options that are not listed below go to `tami-dask submit`. Anything else about the workers' Slurm
jobs comes from dask-jobqueue's configuration.
"""

import argparse
import asyncio
import os
import shlex
import signal
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

MAKE_CERTIFICATES = Path(__file__).resolve().parent.parent / "make-certificates.sh"

# Dask always opens an HTTP port, and other users may share a node's loopback. So it serves nothing.
HTTP_ADDRESS = "127.0.0.1:0"
NO_SCHEDULER_PAGES = {"distributed.scheduler.http.routes": []}

# A task's error may quote the data.
PRIVATE_LOG = "[ ! -f /dev/stdout ] || chmod go= /dev/stdout"

WORKER_ENVIRONMENT = {
    "DASK_DISTRIBUTED__WORKER__HTTP__ROUTES": "[]",
    # Dask would have workers return freed memory at once, which slows this work by a third.
    "MALLOC_ARENA_MAX": "1",
    "MALLOC_MMAP_THRESHOLD_": "33554432",
    "MALLOC_TRIM_THRESHOLD_": "67108864",
}


def parse_arguments(arguments: list[str]) -> tuple[argparse.Namespace, list[str]]:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    add = parser.add_argument
    add("job", type=Path, help="the job file")
    add("--workers", type=int, default=2, help="each is a Slurm job of one core (default: 2)")
    add("--memory-limit", default="2GiB", help="for each worker (default: 2GiB)")
    add("--time", default="12:00:00", help="the workers' time limit (default: 12:00:00)")
    add("--partition", help="the workers' partition")
    add("--account", help="the workers' account")
    add("--interface", help="the network to listen on, such as ib0 (default: all)")
    add("--print-script", action="store_true", help="print a worker's job script and stop")
    options, for_submit = parser.parse_known_args(arguments)
    if not options.job.is_file():
        parser.error(f"there is no job file {options.job}")
    if options.workers < 1:
        parser.error("--workers must be at least 1")
    if "--detach" in for_submit:
        parser.error("the cluster ends with this script, so start it by sbatch, without --detach")
    return options, for_submit


def cluster_settings(options: argparse.Namespace, certificates: Path) -> dict[str, Any]:
    environment = {**WORKER_ENVIRONMENT, "DASK_CONFIG": str(certificates / "dask.yaml")}
    return {
        "job_name": "tami-worker",
        "cores": 1,
        "processes": 1,
        "memory": options.memory_limit,
        "walltime": options.time,
        "queue": options.partition,
        "account": options.account,
        "interface": options.interface,
        "protocol": "tls",
        "scheduler_options": {"dashboard": False, "dashboard_address": HTTP_ADDRESS},
        "worker_extra_args": ["--no-dashboard", "--dashboard-address", HTTP_ADDRESS],
        "job_script_prologue": [
            PRIVATE_LOG,
            *(f"export {name}={shlex.quote(value)}" for name, value in environment.items()),
        ],
    }


def check_with_slurm(script: str) -> None:
    """If sbatch refuses a real job, Dask buries the reason under tracebacks."""
    command = ["sbatch", "--test-only"]
    trial = subprocess.run(command, input=script, capture_output=True, text=True, check=False)
    if trial.returncode:
        raise RuntimeError(f"Slurm refuses the workers. {trial.stderr.strip()}")


async def wait_for_a_worker(cluster: Any) -> None:
    """The queue may take hours, while `submit` gives up on an empty cluster after two minutes."""
    jobs = ",".join(sorted((job.job_id for job in cluster.workers.values()), key=int))
    print(f"Waiting for the workers, Slurm jobs {jobs}.", flush=True)
    while not cluster.scheduler.workers:
        await asyncio.sleep(10)
        command = ["squeue", "--noheader", "--jobs", jobs]
        queue = await asyncio.to_thread(subprocess.run, command, capture_output=True, text=True)
        # A busy controller can fail to answer, which says nothing about the jobs.
        answered = queue.returncode == 0 or "Invalid job id" in queue.stderr
        if answered and not queue.stdout:
            raise RuntimeError(f"The workers ended early. See the output of Slurm jobs {jobs}.")


async def submit(arguments: list[str]) -> int:
    command = [sys.executable, "-m", "tami_dask", "submit", *arguments]
    process = await asyncio.create_subprocess_exec(*command)
    try:
        return await process.wait()
    finally:
        if process.returncode is None:
            process.terminate()
            await process.wait()


async def run(options: argparse.Namespace, for_submit: list[str], certificates: Path) -> int:
    os.environ["DASK_CONFIG"] = str(certificates / "dask.yaml")
    # Dask reads DASK_CONFIG as it is imported.
    import dask
    from dask_jobqueue import SLURMCluster

    dask.config.set(NO_SCHEDULER_PAGES)
    settings = cluster_settings(options, certificates)
    # A site's own lines, such as `module load`, stay.
    settings["job_script_prologue"][:0] = dask.config.get("jobqueue.slurm.job-script-prologue")

    # scancel and the time limit send SIGTERM. Unwinding takes the workers out of the queue.
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, asyncio.current_task().cancel)
    async with SLURMCluster(**settings, asynchronous=True) as cluster:
        if options.print_script:
            print(cluster.job_script(), end="")
            return 0
        check_with_slurm(cluster.job_script())
        cluster.scale(jobs=options.workers)
        await cluster
        await wait_for_a_worker(cluster)
        address = cluster.scheduler_address
        return await submit([str(options.job), "--scheduler", address, *for_submit])


def main() -> int:
    options, for_submit = parse_arguments(sys.argv[1:])
    # In the current folder, which the nodes share. Only its owner can enter it.
    with tempfile.TemporaryDirectory(prefix=".tami-tls-", dir=Path.cwd()) as folder:
        subprocess.run([MAKE_CERTIFICATES, folder], check=True, stdout=subprocess.DEVNULL)
        try:
            return asyncio.run(run(options, for_submit, Path(folder)))
        except (asyncio.CancelledError, KeyboardInterrupt):
            print("Stopped. The same command resumes the job.", file=sys.stderr)
        except (RuntimeError, FileNotFoundError) as error:
            print(error, file=sys.stderr)
        return 1


if __name__ == "__main__":
    sys.exit(main())
