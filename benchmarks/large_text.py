"""Take 3 GB of text rows in random order from files to predictions, on two workers of 1.5 GB.

Run with: uv run python benchmarks/large_text.py [--gigabytes N] [--grouped]
"""

import argparse

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from watching import folder_with_room, watch

from tami_dask import open_store
from tests.support.synthetic_posts import N_FILES, bags_of_rows, is_held_out, label_of, write_rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gigabytes", type=float, default=3.0)
    parser.add_argument("--grouped", action="store_true", help="keep each bag's rows together")
    arguments = parser.parse_args()
    bag_of_row = bags_of_rows(arguments.gigabytes)
    if arguments.grouped:
        bag_of_row.sort()

    with folder_with_room(7 * arguments.gigabytes) as folder:
        rows, store, model, table = (folder / n for n in ("rows", "store", "model", "p.parquet"))
        write_rows(rows, bag_of_row)
        nbytes = sum(path.stat().st_size for path in rows.iterdir())
        print(f"{nbytes / 1e9:.2f} GB: {len(bag_of_row):,} rows in {N_FILES} files", flush=True)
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
