"""Time a whole job, and then the resumption of one that was killed at 90% of that time.

Run with: uv run python benchmarks/resume.py [--gigabytes N]

Both times are those of the whole command, with its imports and its cluster's start.
"""

import argparse
import shutil
import time

from watching import folder_with_room

from tests.support.cluster_processes import Rig
from tests.support.small_job import SmallJob, write_posts
from tests.support.synthetic_posts import bags_of_rows, write_rows

SHARE_DONE, TARGET = 0.9, 1 / 3
WORKERS = "--workers", 2


def timed(rig: Rig, job: SmallJob) -> float:
    start = time.perf_counter()
    said = rig.command("submit", job.file, *WORKERS).finish()
    seconds = time.perf_counter() - start
    print(said[said.index("Time: ") :].splitlines()[0], flush=True)
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gigabytes", type=float, default=0.4)
    gigabytes = parser.parse_args().gigabytes
    with folder_with_room(12 * gigabytes) as folder, Rig(folder / "processes") as rig:
        # Compiling the kernels would lengthen only the first run.
        few = write_posts(folder / "few", 100)
        warm_up = SmallJob.write(folder / "warm-up.toml", few, folder / "warm")
        rig.command("submit", warm_up.file, *WORKERS).finish()

        write_rows(posts := folder / "posts", bags_of_rows(gigabytes))
        job = SmallJob.write(folder / "job.toml", posts, folder / "results", "32MB", epochs=50)
        whole, expected = timed(rig, job), job.left()
        shutil.rmtree(job.results)

        client = rig.command("submit", job.file, *WORKERS)
        time.sleep(SHARE_DONE * whole)
        rig.kill(client.process)
        if (record := job.record)["state"] != "running":
            raise SystemExit(f"The second run was {record['state']} before the kill. Try again.")
        stages = ", ".join(stage["name"] for stage in record["stages"]) or "no stage"
        print(f"Killed after {SHARE_DONE * whole:.1f} s, in {stages}.", flush=True)
        resumed = timed(rig, job)
        if job.left() != expected:
            raise SystemExit("The resumed job left other files than the whole one.")
    print(
        f"A whole run took {whole:.1f} s, and the resumption {resumed:.1f} s: "
        f"{resumed / whole:.2f} of it. The target is under {TARGET:.2f}."
    )


if __name__ == "__main__":
    main()
