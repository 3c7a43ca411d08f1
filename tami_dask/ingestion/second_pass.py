"""The second pass: whole bags labelled, their text made features, and saved as shards."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

from tami_dask.bags import Bags
from tami_dask.engine.engine import Engine
from tami_dask.engine.scratch import Scratch
from tami_dask.errors import InputError, notify
from tami_dask.ingestion.first_pass import Spool
from tami_dask.ingestion.grouping import from_grouped, from_scattered
from tami_dask.ingestion.label_table import LabelTable
from tami_dask.ingestion.layout import Layout
from tami_dask.ingestion.remarks import with_messages
from tami_dask.ingestion.runs import check_sizes, naming_places
from tami_dask.ingestion.sources import as_stored
from tami_dask.ingestion.suspects import Suspects
from tami_dask.schema import TextSettings
from tami_dask.store.bag_store import Written
from tami_dask.text.features import with_features


def write_shards(spool: Spool, layout: Layout, engine: Engine) -> Iterator[Written]:
    """Errors may come up to the very end, so no shard is final before then."""
    schema, labels, remarks = spool.runs.schema, spool.labels, spool.remarks
    # A model or a store has settled which columns are features.
    is_open = layout.like is None and schema.text is None and schema.n_features > 1
    is_doubtful = is_open and (labels is not None or any(spool.kind.doubtful_columns or ()))
    finish = partial(
        with_messages, _Finisher(schema.dtype, schema.text, labels, is_doubtful, engine.scratch)
    )
    name, nbytes = spool.census.largest_bag
    engine.require_memory(3 * nbytes, f"Bag {name!r}", "divide the bag")
    blocks = spool.runs, spool.saved
    if (bags := spool.census.grouped_bags()) is not None:
        results = from_grouped(*blocks, bags, layout.shard_bytes, finish, engine)
    else:
        results = from_scattered(*blocks, layout.text_settings, layout.shard_bytes, finish, engine)

    tally: _Tally | None = None
    with naming_places(spool.places):
        for written, shard_tally in remarks.heard(results):
            tally = tally + shard_tally if tally else shard_tally
            yield written
    assert tally
    if tally.suspects is not None:
        _object_to(tally.suspects, spool)
    if labels is not None:
        labels.report(tally.n_in_label_table, tally.n_bags, tally.first_ids)
    remarks.sum_up()
    if remarks.n_skipped and not spool.kind.has_ids:
        notify("These bags have no ids. They are numbered as stored, without any that was skipped.")


@dataclass(frozen=True)
class _Tally:
    n_bags: int
    first_ids: list[str]
    n_in_label_table: int
    suspects: Suspects | None

    def __add__(self, later: "_Tally") -> "_Tally":
        return _Tally(
            self.n_bags + later.n_bags,
            self.first_ids,
            self.n_in_label_table + later.n_in_label_table,
            self.suspects and later.suspects and self.suspects + later.suspects,
        )


@dataclass(frozen=True)
class _Finisher:
    dtype: str
    text: TextSettings | None
    labels: LabelTable | None
    looks_for_suspects: bool
    scratch: Scratch

    def __call__(self, whole_runs: Bags) -> tuple[Written, _Tally]:
        check_sizes(whole_runs, whole_runs.instance_bytes)
        bags, n_found = as_stored(whole_runs), 0
        if self.labels is not None:
            labels, n_found = self.labels.look_up(bags.columns["ids"])
            bags = bags.with_columns(labels=labels)
        if self.text is not None:
            bags = with_features(bags, self.text, self.dtype) if bags.is_raw_text else bags
            bags = bags if self.text.keeps_text else replace(bags, texts=None)
        label_counts = Counter(bags.columns["labels"].tolist())
        written = Written(self.scratch.save(bags), int(bags.offsets[-1]), label_counts)
        suspects = Suspects.among(bags) if self.looks_for_suspects else None
        return written, _Tally(len(bags), bags.columns["ids"][:3].tolist(), n_found, suspects)


def _object_to(suspects: Suspects, spool: Spool) -> None:
    source, options = spool.kind.source, spool.kind.doubtful_columns
    for index, charge in suspects.charges():
        if options is None:  # It is no table, so no option could leave the column out.
            name = spool.runs.schema.column_name(index)
            notify(f"{source}: column {name} {charge}. If it is no feature, remove it.")
        elif (option := options[index]) is not None:
            raise InputError(
                f"{source}: column {option!r} {charge}. Leave it out with --exclude-column "
                f"{option!r}, or keep it as a feature with --keep-column {option!r}."
            )
