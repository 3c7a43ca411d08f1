"""A job that passes through every stage of ingest, fit and predict in a few seconds."""

import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tami_dask.commands.job_files import record_of_job
from tami_dask.commands.records import Record, RecordFile
from tami_dask.store.places import Place

N_FILES, ROWS_PER_BAG = 4, 10


def write_posts(folder: Place, n_bags: int, padding: int = 0) -> Place:
    """Rows in random order. ``padding`` spaces a row make for more pieces at little cost."""
    random = np.random.default_rng(0)
    bag_of_row = random.integers(n_bags, size=n_bags * ROWS_PER_BAG)
    for number, bags in enumerate(np.array_split(bag_of_row, N_FILES)):
        lines = []
        for bag in bags.tolist():
            words = [f"word{n}" for n in (5000 ** random.random(30)).astype(int)]
            label = ["rain", "tea"][bag % 2]
            text = " ".join(words + [label] * (random.random() < 0.3))
            row = json.dumps({"bag": f"b{bag}", "label": label, "text": text})
            lines.append(f"{row}{' ' * padding}\n")
        (folder / f"part-{number}.jsonl").write_whole("".join(lines).encode())
    return folder


@dataclass(frozen=True)
class SmallJob:
    file: Path
    results: Place

    @classmethod
    def write(
        cls, file: Path, posts: Place, results: Place, shard_size: str = "400kB", epochs: int = 3
    ) -> "SmallJob":
        file.write_text(
            f"[ingest]\nsources = '{posts}'\nshard_size = '{shard_size}'\n"
            f"out = '{results / 'store'}'\n"
            f"[fit]\nsettings = {{ solver = 'incremental', max_epochs = {epochs} }}\n"
            f"out = '{results / 'model'}'\n"
            f"[predict]\ndata = '{results / 'store'}'\nout = '{results / 'predictions.csv'}'\n"
        )
        return cls(file, results)

    @property
    def work_dir(self) -> Place:
        return self.results / f"{self.file.stem}.run"

    @property
    def record_file(self) -> RecordFile:
        return RecordFile(record_of_job(str(self.file)))

    @property
    def record(self) -> Record:
        return self.record_file.read() or {}

    def left(self) -> dict[str, bytes]:
        """Every file but the record, so that a work file shows as a difference."""
        files = (file for file in self.results.files() if file != self.record_file.place)
        return {"/".join(file.parts_below(self.results)): file.read_bytes() for file in files}
