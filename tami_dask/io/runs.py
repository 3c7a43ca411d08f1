"""Runs: some consecutive rows of a bag, which know where they were read.

Beside ``ids`` and ``labels`` they have the columns ``piece`` and ``line``, and ``is_whole`` for a
run that must be all of its bag. If they have ``groups``, ``needs_one_group`` says that the bag's
rows must agree in it, and ``mixes_groups`` that they do not.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from unicodedata import normalize

import numpy as np
import pyarrow as pa

from tami_dask.data.bags import LARGEST_BAG_BYTES, MOST_INSTANCES_PER_BAG, Array, Bags, no_groups
from tami_dask.data.classes import labels_agree
from tami_dask.data.errors import InputError
from tami_dask.data.formulas import unescaped
from tami_dask.io.formats.batches import Batch

Places = Mapping[int, tuple[str, str]]
"""Each piece's source, and the unit that its lines are."""


class _RunError(Exception):
    """Holds the run's piece and line, and the problem. Tasks do not know the pieces' names."""


@contextmanager
def naming_places(places: Places) -> Iterator[None]:
    try:
        yield
    except _RunError as error:
        piece, line, problem = error.args
        source, unit = places[piece]
        raise InputError(f"{source}{f', {unit} {line}' if line else ''}: {problem}") from None


def runs_of(batch: Batch, piece: int) -> Bags:
    bags = batch.bags
    starts = bags.offsets[:-1]
    return bags.with_columns(
        piece=np.full(len(bags), piece, dtype=np.int32),
        line=np.zeros_like(starts) if batch.lines is None else batch.lines[starts].astype(np.int64),
        is_whole=np.full(len(bags), not batch.fragments),
        needs_one_group=np.full(len(bags), batch.needs_one_group),
        mixes_groups=np.full(len(bags), False),
    )


def merged(runs: Bags) -> Bags:
    """Neighbours with one id as one run."""
    ids, labels, is_whole = (runs.columns[name] for name in ("ids", "labels", "is_whole"))
    goes_on = np.r_[False, ids[1:] == ids[:-1]]
    if not goes_on.any():
        return runs
    if (is_repeat := goes_on & (is_whole | np.roll(is_whole, 1))).any():
        run = np.argmax(is_repeat)
        raise _blame(runs, run, f"two bags have the id {ids[run]!r}. Rename one.")
    for run in np.flatnonzero(goes_on & (labels != np.roll(labels, 1))):
        earlier, label = labels[run - 1 : run + 1]
        if not labels_agree(earlier, label):
            spell = ascii if normalize("NFC", earlier) == normalize("NFC", label) else repr
            fix = (
                "Give all its rows the bag's label; if this column labels instances, name the "
                "right one with --label-column."
                if unescaped(ids[run]) == ids[run]
                else f"A .csv result writes {unescaped(ids[run])!r} so too; --raw keeps them apart."
            )
            raise _blame(
                runs,
                run,
                f"bag {ids[run]!r} has conflicting labels, {spell(earlier)} earlier and "
                f"{spell(label)} here. {fix}",
            )
    first = np.flatnonzero(~goes_on)
    columns = {name: values[first] for name, values in runs.columns.items()}
    if "groups" in columns:
        columns["groups"], columns["mixes_groups"] = _groups_of_bags(runs, np.cumsum(~goes_on) - 1)
    return replace(runs, offsets=np.append(runs.offsets[first], runs.offsets[-1]), columns=columns)


def _groups_of_bags(runs: Bags, bag_of: Array) -> tuple[Array, Array]:
    """Each bag's first group, and whether it has others. A run without one says nothing."""
    groups = runs.columns["groups"]
    filled = np.flatnonzero(groups != "")
    bags, first = np.unique(bag_of[filled], return_index=True)
    group_of = no_groups(bag_of[-1] + 1)
    group_of[bags] = groups[filled[first]]
    differing = filled[groups[filled] != group_of[bag_of[filled]]]
    for run in differing[runs.columns["needs_one_group"][differing]][:1]:
        raise _blame(
            runs,
            run,
            f"bag {runs.columns['ids'][run]!r} is in the group {group_of[bag_of[run]]!r} earlier "
            f"and {groups[run]!r} here. Give all its rows one group, or check the --group-column.",
        )
    is_mixed = np.zeros(len(group_of), dtype=bool)
    is_mixed[bag_of[differing]] = is_mixed[bag_of[runs.columns["mixes_groups"]]] = True
    return group_of, is_mixed


def gathered(runs: Bags) -> Bags:
    """All runs with one id as one, in order of first appearance."""
    ranks = np.asarray(pa.array(runs.columns["ids"], pa.large_string()).dictionary_encode().indices)
    return merged(runs.take(np.argsort(ranks, kind="stable")))


def check_sizes(runs: Bags, nbytes: Array) -> None:
    if (is_large := (runs.sizes > MOST_INSTANCES_PER_BAG) | (nbytes > LARGEST_BAG_BYTES)).any():
        ids, run = runs.columns.get("ids"), np.argmax(is_large)
        raise _blame(runs, run, too_large(None if ids is None else ids[run]))


def too_large(bag_id: str | None) -> str:
    return (
        f"{'a bag' if bag_id is None else f'bag {bag_id!r}'} is too large: a bag may have "
        f"{MOST_INSTANCES_PER_BAG:,} instances and take {LARGEST_BAG_BYTES // 2**30} GiB. Check "
        "the --bag-column, or divide the bag."
    )


def _blame(runs: Bags, run: int | np.integer, problem: str) -> _RunError:
    return _RunError(int(runs.columns["piece"][run]), int(runs.columns["line"][run]), problem)
