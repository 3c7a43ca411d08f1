"""Runs: some consecutive rows of a bag, which know where they were read.

Beside ``ids`` and ``labels`` they have the columns ``piece`` and ``line``, and ``is_whole`` for a
run that must be all of its bag.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from unicodedata import normalize

import numpy as np
import pyarrow as pa

from tami_dask.bags import LARGEST_BAG_BYTES, MOST_INSTANCES_PER_BAG, Array, Bags
from tami_dask.classes import labels_agree
from tami_dask.errors import InputError
from tami_dask.readers.batches import Batch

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
            raise _blame(
                runs,
                run,
                f"bag {ids[run]!r} has conflicting labels, {spell(earlier)} earlier and "
                f"{spell(label)} here. Give all its rows the bag's label; if this column labels "
                "instances, name the right one with --label-column.",
            )
    first = np.flatnonzero(~goes_on)
    columns = {name: values[first] for name, values in runs.columns.items()}
    return replace(runs, offsets=np.append(runs.offsets[first], runs.offsets[-1]), columns=columns)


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
