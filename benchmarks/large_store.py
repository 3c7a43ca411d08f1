"""Fit and predict a 4 GB store on two workers of 1 GB each, watching their processes.

Run with: uv run python benchmarks/large_store.py [--gigabytes N] [-- more options for fit]
"""

import argparse
import csv
import shutil
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil

from tami_dask import ingest

N_FEATURES, MEAN_SIZE = 200, 40
WORKERS = ["--workers", "2", "--memory-limit", "1GB"]


def bags(labels: np.ndarray) -> Iterator[np.ndarray]:
    """Noise; in a positive bag, a fifth of the instances are shifted in ten features."""
    random = np.random.default_rng(0)
    for label in labels:
        bag = random.standard_normal((random.integers(10, 71), N_FEATURES), dtype=np.float32)
        bag[: len(bag) // 5, :10] += label
        yield bag


def watch(*arguments: object) -> bool:
    """Run a command. True if it finished with the two workers that it started with."""
    start = time.perf_counter()
    command = psutil.Popen([sys.executable, "-m", "tami_dask", *map(str, arguments), *WORKERS])
    peaks: dict[int, int] = {}
    while command.poll() is None:
        with suppress(psutil.Error):
            workers = [p for p in command.children() if "--multiprocessing-fork" in p.cmdline()]
            for process in command, *workers:
                peaks[process.pid] = max(peaks.get(process.pid, 0), process.memory_info().rss)
        time.sleep(0.1)
    client = peaks.pop(command.pid)
    print(
        f"{arguments[0]}: {time.perf_counter() - start:.1f} s, {len(peaks)} worker processes in "
        f"all; peak memory {max(peaks.values()) / 1e6:.0f} MB in a worker, "
        f"{client / 1e6:.0f} MB in the client and scheduler"
    )
    return command.returncode == 0 and len(peaks) == 2


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gigabytes", type=float, default=4.0)
    parser.add_argument("fit_options", nargs="*")
    arguments = parser.parse_args()
    n_bags = int(arguments.gigabytes * 1e9 / (MEAN_SIZE * N_FEATURES * 4))
    labels = (np.arange(n_bags) >= n_bags // 2).astype(int)

    with tempfile.TemporaryDirectory() as name:
        if shutil.disk_usage(name).free < 2e9 * arguments.gigabytes:
            raise SystemExit(f"{name} has too little free space. Set TMPDIR to another folder.")
        store, model, table = (Path(name) / part for part in ("store", "model", "predictions.csv"))
        corpus = ingest(bags(labels), store, labels=labels)
        print(f"{corpus.nbytes / 1e9:.2f} GB: {n_bags:,} bags sorted by label")
        if not (
            watch("fit", store, "--out", model, *arguments.fit_options)
            and watch("predict", model, store, "--out", table)
        ):
            raise SystemExit("A command failed, or a worker was restarted.")
        with table.open() as file:
            predictions = [int(row["prediction"]) for row in csv.DictReader(file)]
        print(f"No worker restarted. Accuracy on these bags: {np.mean(predictions == labels):.1%}")


if __name__ == "__main__":
    main()
