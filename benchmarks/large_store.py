"""Fit and predict a 4 GB store on two workers of 1 GB each, watching their processes.

Run with: uv run python benchmarks/large_store.py [--gigabytes N] [-- more options for fit]
"""

import argparse
import csv
from collections.abc import Iterator

import numpy as np
from watching import folder_with_room, watch

from tami_dask import ingest

N_FEATURES, MEAN_SIZE = 200, 40


def bags(labels: np.ndarray) -> Iterator[np.ndarray]:
    """Noise; in a positive bag, a fifth of the instances are shifted in ten features."""
    random = np.random.default_rng(0)
    for label in labels:
        bag = random.standard_normal((random.integers(10, 71), N_FEATURES), dtype=np.float32)
        bag[: len(bag) // 5, :10] += label
        yield bag


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gigabytes", type=float, default=4.0)
    parser.add_argument("fit_options", nargs="*")
    arguments = parser.parse_args()
    n_bags = int(arguments.gigabytes * 1e9 / (MEAN_SIZE * N_FEATURES * 4))
    labels = (np.arange(n_bags) >= n_bags // 2).astype(int)

    with folder_with_room(2 * arguments.gigabytes) as folder:
        store, model, table = (folder / part for part in ("store", "model", "predictions.csv"))
        corpus = ingest(bags(labels), store, labels=labels)
        print(f"{corpus.nbytes / 1e9:.2f} GB: {n_bags:,} bags sorted by label")
        if not (
            watch("1GB", "fit", store, "--out", model, *arguments.fit_options)
            and watch("1GB", "predict", model, store, "--out", table)
        ):
            raise SystemExit("A command failed, or a worker was restarted.")
        with table.open() as file:
            predictions = [int(row["prediction"]) for row in csv.DictReader(file)]
        print(f"No worker restarted. Accuracy on these bags: {np.mean(predictions == labels):.1%}")


if __name__ == "__main__":
    main()
