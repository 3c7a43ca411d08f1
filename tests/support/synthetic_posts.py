"""Made-up posts in shuffled JSONL files, of any size."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

N_FILES, N_WORDS, N_TELLING_WORDS = 4, 200_000, 50
ROW_BYTES, ROWS_PER_BAG, ROWS_AT_ONCE = 238, 30, 100_000


def label_of(bags: np.ndarray) -> np.ndarray:
    return np.array(["no", "yes"])[bags % 2]


def is_held_out(bags: np.ndarray) -> np.ndarray:
    return bags % 20 < 2


def bags_of_rows(gigabytes: float) -> np.ndarray:
    n_rows = int(gigabytes * 1e9 / ROW_BYTES)
    return np.random.default_rng(0).integers(n_rows // ROWS_PER_BAG, size=n_rows)


def write_rows(folder: Path, bag_of_row: np.ndarray) -> None:
    """Posts of 10 to 50 Zipf-distributed words; 1 in 20 positive posts has a telling word."""
    folder.mkdir(parents=True)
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
