"""The second pass, on the workers: whole bags labelled, their text made features, and saved."""

from collections import Counter
from dataclasses import dataclass, replace

from tami_dask.bags import Bags
from tami_dask.engine.scratch import Scratch
from tami_dask.ingestion.label_table import LabelTable
from tami_dask.ingestion.runs import check_sizes
from tami_dask.ingestion.suspects import Suspects
from tami_dask.schema import TextSettings
from tami_dask.store.bag_store import Written
from tami_dask.text.features import with_features


@dataclass(frozen=True)
class Finished:
    written: Written
    n_in_label_table: int
    suspects: Suspects | None


@dataclass(frozen=True)
class Finisher:
    dtype: str
    text: TextSettings | None
    labels: LabelTable | None
    looks_for_suspects: bool
    target: Scratch

    def __call__(self, whole_runs: Bags) -> Finished:
        check_sizes(whole_runs, whole_runs.instance_bytes)
        bags, n_found = whole_runs.only_columns("ids", "labels"), 0
        if self.labels is not None:
            labels, n_found = self.labels.look_up(bags.columns["ids"])
            bags = bags.with_columns(labels=labels)
        if self.text is not None:
            bags = with_features(bags, self.text, self.dtype) if bags.is_raw_text else bags
            bags = bags if self.text.keeps_text else replace(bags, texts=None)
        label_counts = Counter(bags.columns["labels"].tolist())
        written = Written(self.target.save(bags), int(bags.offsets[-1]), label_counts)
        return Finished(written, n_found, Suspects.among(bags) if self.looks_for_suspects else None)
