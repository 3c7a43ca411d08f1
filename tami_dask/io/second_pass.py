"""The second pass: whole bags labelled, their text made features, and saved as shards."""

import operator
from collections import Counter
from dataclasses import dataclass, replace
from functools import partial, reduce

from tami_dask.data.bags import Bags
from tami_dask.data.class_checks import FLAGGED, check_label_column, is_date
from tami_dask.data.classes import NO_LABEL
from tami_dask.data.errors import InputError, inform, listed, notify
from tami_dask.data.schema import TextSettings
from tami_dask.engine.engine import Engine
from tami_dask.engine.scratch import Scratch
from tami_dask.engine.shards import Shard
from tami_dask.io.first_pass import Spool
from tami_dask.io.formats.batches import NO_COLUMN, ReadOptions
from tami_dask.io.grouping import check_sizes, from_grouped, from_scattered, naming_places
from tami_dask.io.groups import MixedGroups
from tami_dask.io.labels import LabelTable, Matches
from tami_dask.io.layout import Layout
from tami_dask.io.leakage import Suspects
from tami_dask.io.messages import with_messages
from tami_dask.io.sources import as_stored
from tami_dask.store.bag_store import Written
from tami_dask.text.features import with_features


def write_shards(spool: Spool, layout: Layout, engine: Engine) -> list[Written]:
    schema, tables, options, remarks = spool.runs.schema, spool.tables, spool.options, spool.remarks
    # A model or a store has settled which columns are features.
    is_open = layout.like is None and schema.text is None and schema.n_features > 1
    is_doubtful = is_open and (bool(tables) or any(spool.kind.doubtful_columns or ()))
    finisher = _Finisher(schema.dtype, schema.text, tables, options, is_doubtful, engine.scratch)
    finish = partial(with_messages, finisher)
    name, nbytes = spool.census.largest_bag
    engine.require_memory(3 * nbytes, f"Bag {name!r}", "divide the bag")
    blocks = spool.runs, spool.saved
    if (bags := spool.census.grouped_bags()) is not None:
        results = from_grouped(*blocks, bags, layout.shard_bytes, finish, engine)
    else:
        results = from_scattered(*blocks, layout.text_settings, layout.shard_bytes, finish, engine)

    with naming_places(spool.places):
        finished = list(remarks.heard(results))
    shards = [written for written, _ in finished]
    tally = reduce(operator.add, (tally for _, tally in finished))
    if tally.suspects is not None:
        _object_to(tally.suspects, spool)
    for table, matches in zip(tables, tally.matches, strict=True):
        if table.is_by_group and tally.mixed.n_mixed:
            raise InputError(
                f"{table.name} has a label per {table.roles.bag!r}, but that differs between the "
                f"rows of bags such as {listed(tally.mixed.examples)}. List the labels by bag."
            )
        found = replace(matches, n_regrouped=0) if tally.mixed.are_most else matches
        table.report(found, tally.n_bags, options.default_label)
    if tally.n_defaults:
        inform(f"{tally.n_defaults:,} bag(s) without a label get {options.default_label!r}")
    if tally.n_dates:
        notify(f"{tally.n_dates:,} bag(s) have a date for a label, and get {FLAGGED!r}.")
    if layout.like is None:  # A store does not record what a label table called its column.
        named = [spool.kind.roles, *(table.roles for table in tables if "labels" in table.values)]
        check_label_column(named[-1].label, (name for w in shards for name in w.label_counts))
    tally.mixed.report(spool.kind.source, spool.kind.roles.group)
    if tally.mixed.are_most:  # Only all the bags together could show it.
        saved = engine.map("writing", finisher.without_own_groups, [w.shard for w in shards])
        shards = [replace(old, shard=new) for old, new in zip(shards, saved, strict=True)]
    remarks.sum_up()
    if remarks.n_skipped and not spool.kind.has_ids:
        notify("These bags have no ids. They are numbered as stored, without any that was skipped.")
    return shards


@dataclass(frozen=True)
class _Tally:
    n_bags: int
    n_defaults: int
    n_dates: int
    matches: list[Matches]
    mixed: MixedGroups
    suspects: Suspects | None

    def __add__(self, later: "_Tally") -> "_Tally":
        return _Tally(
            self.n_bags + later.n_bags,
            self.n_defaults + later.n_defaults,
            self.n_dates + later.n_dates,
            list(map(operator.add, self.matches, later.matches)),
            self.mixed + later.mixed,
            self.suspects and later.suspects and self.suspects + later.suspects,
        )


@dataclass(frozen=True)
class _Finisher:
    dtype: str
    text: TextSettings | None
    tables: list[LabelTable]
    options: ReadOptions
    looks_for_suspects: bool
    scratch: Scratch

    def __call__(self, whole_runs: Bags) -> tuple[Written, _Tally]:
        check_sizes(whole_runs, whole_runs.instance_bytes)
        bags, matches = whole_runs, []
        if self.options.group_column == NO_COLUMN:  # A store among the sources may have some.
            bags = bags.only_columns("ids", "labels")
        for table in self.tables:
            bags, found = table.applied_to(bags)
            matches.append(found)
        bags, n_defaults, n_dates = as_stored(bags), 0, 0
        if self.options.default_label is not None:
            labels = bags.columns["labels"].copy()
            are_dates = list(map(is_date, labels))  # They say when, not what.
            labels[are_dates], n_dates = FLAGGED, sum(are_dates)
            n_defaults = int((is_empty := labels == NO_LABEL).sum())
            labels[is_empty] = self.options.default_label
            bags = bags.with_columns(labels=labels)
        if self.text is not None:
            bags = with_features(bags, self.text, self.dtype) if bags.is_raw_text else bags
            bags = bags if self.text.keeps_text else replace(bags, texts=None)
        label_counts = Counter(bags.columns["labels"].tolist())
        written = Written(self.scratch.save(bags), int(bags.offsets[-1]), label_counts)
        suspects = Suspects.among(bags) if self.looks_for_suspects else None
        mixed = MixedGroups.among(whole_runs)
        return written, _Tally(len(bags), n_defaults, n_dates, matches, mixed, suspects)

    def without_own_groups(self, finished: Bags) -> Shard:
        """The bags saved again, with only the groups that the tables give."""
        bags = finished.only_columns("ids", "labels")
        for table in self.tables:
            bags = bags.with_columns(groups=table.applied_to(bags)[0].column("groups"))
        return self.scratch.save(as_stored(bags))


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
