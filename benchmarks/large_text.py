"""Take 3 GB of text rows in random order from files to predictions, on two workers of 1.5 GB.

Run with: uv run python benchmarks/large_text.py [--gigabytes N] [--grouped]
"""

import argparse
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from watching import folder_with_room, watch

from tami_dask import open_store

N_FILES, N_WORDS, N_TELLING_WORDS = 4, 200_000, 50
ROW_BYTES, ROWS_PER_BAG, ROWS_AT_ONCE = 238, 30, 100_000


def label_of(bags: np.ndarray) -> np.ndarray:
    return np.array(["no", "yes"])[bags % 2]


def is_held_out(bags: np.ndarray) -> np.ndarray:
    return bags % 20 < 2


def write_rows(folder: Path, bag_of_row: np.ndarray) -> None:
    """Posts of 10 to 50 Zipf-distributed words; 1 in 20 positive posts has a telling word."""
    random = np.random.default_rng(1)
    letters = np.array(list("abcdefghijklmnopqrstuvwxyz"))
    words = pa.array(["".join(random.choice(letters, n)) for n in random.integers(2, 10, N_WORDS)])
    for number, file_rows in enumerate(np.array_split(bag_of_row, N_FILES)):
        with (folder / f"part-{number}.jsonl").open("wb") as file:
            for bags in np.array_split(file_rows, len(file_rows) // ROWS_AT_ONCE + 1):
                offsets = np.r_[0, np.cumsum(random.integers(10, 51, len(bags)))].astype(np.int32)
                ranks = ((N_WORDS - N_TELLING_WORDS) ** random.random(offsets[-1])).astype(int)
                telling = offsets[:-1][(bags % 2 == 1) & (random.random(len(bags)) < 0.05)]
                ranks[telling] = N_WORDS - 1 - random.integers(N_TELLING_WORDS, size=len(telling))
                texts = pc.binary_join(pa.ListArray.from_arrays(offsets, words.take(ranks)), " ")
                labels = pa.array(np.where(is_held_out(bags), "", label_of(bags)))
                ids = pa.array(bags).cast(pa.string())
                cells = '{"bag":"', ids, '","label":"', labels, '","text":"', texts, '"}\n'
                file.write("".join(pc.binary_join_element_wise(*cells, "").to_pylist()).encode())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gigabytes", type=float, default=3.0)
    parser.add_argument("--grouped", action="store_true", help="keep each bag's rows together")
    arguments = parser.parse_args()
    n_rows = int(arguments.gigabytes * 1e9 / ROW_BYTES)
    bag_of_row = np.random.default_rng(0).integers(n_rows // ROWS_PER_BAG, size=n_rows)
    if arguments.grouped:
        bag_of_row.sort()

    with folder_with_room(7 * arguments.gigabytes) as folder:
        rows, store, model, table = (folder / n for n in ("rows", "store", "model", "p.parquet"))
        rows.mkdir()
        write_rows(rows, bag_of_row)
        nbytes = sum(path.stat().st_size for path in rows.iterdir())
        print(f"{nbytes / 1e9:.2f} GB: {n_rows:,} rows in {N_FILES} files", flush=True)
        if not (
            watch("1.5GB", "ingest", rows, "--out", store)
            and watch("1.5GB", "fit", store, "--out", model)
            and watch("1.5GB", "predict", model, store, "--out", table)
        ):
            raise SystemExit("A command failed, or a worker was restarted.")

        predictions = pq.read_table(table)
        bags = predictions["bag"].cast(pa.int64()).to_numpy()
        _, first_rows = np.unique(bag_of_row, return_index=True)
        sizes = np.concatenate([np.diff(s.column("offsets")) for s in open_store(store).shards])
        is_in_order = np.array_equal(bags, bag_of_row[np.sort(first_rows)])
        if not (is_in_order and np.array_equal(sizes, np.bincount(bag_of_row)[bags])):
            raise SystemExit("The bags are out of order, or have lost or gained rows.")
        is_right = (predictions["prediction"].to_numpy() == label_of(bags))[is_held_out(bags)]
        print(
            f"No worker restarted; {len(bags):,} bags are whole and in order. Accuracy on the "
            f"{len(is_right):,} that had no label: {is_right.mean():.1%}"
        )


if __name__ == "__main__":
    main()
