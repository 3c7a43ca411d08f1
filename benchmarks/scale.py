"""From files to predictions on two workers of 1 GB: ten times the bags, and awkward shapes.

Run with: uv run python benchmarks/scale.py [NAME...]
"""

import argparse
from collections.abc import Callable
from dataclasses import astuple
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from watching import folder_with_room, watch

from tami_dask.data.bags import Array, cut_points
from tests.support.synthetic_posts import is_held_out, label_of, write_rows

Writer = Callable[[Path], Array]
"""It fills a new folder with bags numbered from 0, and returns their true labels."""


def write_table(sizes: Array, n_features: int, classes: Array, folder: Path) -> Array:
    """Noise, in which every fifth instance of a bag is shifted in a direction of its class."""
    folder.mkdir()
    random = np.random.default_rng(0)
    shifts = random.normal(0, 3 / n_features**0.5, (classes.max() + 1, n_features)).astype("f4")
    cuts = cut_points(4 * n_features * sizes, 2**25)
    for number, bags in enumerate(np.split(np.arange(len(sizes)), cuts[1:-1])):
        owners = np.repeat(bags, sizes[bags])
        rows = random.standard_normal((len(owners), n_features), dtype=np.float32)
        is_shifted = (np.arange(len(owners)) - np.searchsorted(owners, owners)) % 5 == 0
        rows[is_shifted] += shifts[classes[owners[is_shifted]]]
        columns = {"bag": owners, "label": pa.array(classes[owners], mask=is_held_out(owners))}
        table = pa.table(columns | {f"x{n}": column for n, column in enumerate(rows.T.copy())})
        pq.write_table(table, folder / f"{number:04}.parquet", use_dictionary=False)
    return classes


def dense(n_bags: int, n_features: int = 100, shares: tuple[float, ...] = (0.5, 0.5)) -> Writer:
    random = np.random.default_rng(1)
    classes = np.sort(random.choice(len(shares), n_bags, p=shares))
    return partial(write_table, random.integers(5, 16, n_bags), n_features, classes)


def text(n_bags: int) -> Writer:
    def write(folder: Path) -> Array:
        bags = np.arange(n_bags)
        write_rows(folder, np.repeat(bags, np.random.default_rng(1).integers(5, 16, n_bags)))
        return label_of(bags)

    return write


def from_files_to_predictions(write: Writer, *fit_options: str) -> Array:
    """For each command, its seconds and its peaks of memory."""
    with folder_with_room(20) as folder:
        files, store, model, table = (folder / n for n in ("files", "store", "model", "p.parquet"))
        labels, usages = write(files), []
        for command in (
            ("ingest", files, "--out", store),
            ("fit", store, "--out", model, *fit_options),
            ("predict", model, store, "--out", table),
        ):
            if (usage := watch("1GB", *command)) is None:
                raise SystemExit("A command failed, or a worker was restarted.")
            usages.append(astuple(usage))
        is_right = pd.Series(pd.read_parquet(table).prediction.astype(str) == labels.astype(str))
    is_new = is_held_out(np.arange(len(labels)))
    print(
        f"Balanced accuracy, held out: {is_right[is_new].groupby(labels[is_new]).mean().mean():.2%}"
    )
    return np.array(usages)


def tenfold(bags: Callable[[int], Writer]) -> None:
    print("A small run first, to compile the kernels:")
    from_files_to_predictions(bags(12_000))
    few, many = (from_files_to_predictions(bags(count)) for count in (100_000, 1_000_000))
    print(f"Time: {many[:, 0].sum() / few[:, 0].sum():.1f} times as long; target at most 12")
    worker, client = (many / few)[:, 1:].max(axis=0)
    print(f"Memory: {worker:.2f} times in a worker, {client:.2f} in the client; target at most 1.5")


def with_sizes(sizes: Array, n_features: int) -> None:
    from_files_to_predictions(partial(write_table, sizes, n_features, np.arange(len(sizes)) % 2))


RUNS = {
    "dense": lambda: tenfold(dense),
    "text": lambda: tenfold(text),
    "huge-bag": lambda: with_sizes(np.insert(np.full(20_000, 10), 10_005, 100_000), 100),
    "tiny-bags": lambda: with_sizes(np.ones(3_000_000, dtype=int), 20),
    "wide": lambda: from_files_to_predictions(dense(12_000, 4_096)),
    "classes": lambda: from_files_to_predictions(dense(100_000, shares=100 * (0.01,))),
    "rare": lambda: from_files_to_predictions(
        dense(500_000, shares=(0.99, 0.01)), "--set=class_weight=balanced"
    ),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"some of {', '.join(RUNS)}")
    names = parser.parse_args().names
    if unknown := set(names) - set(RUNS):
        parser.error(f"there is no run {min(unknown)}")
    for name in names or RUNS:
        print(f"== {name}", flush=True)
        RUNS[name]()


if __name__ == "__main__":
    main()
