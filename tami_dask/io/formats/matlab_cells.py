"""MATLAB files that hold a cell array with a row per bag: its instances, then its label."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from tami_dask.data.bags import Array, Bags, as_dense
from tami_dask.data.classes import NO_CLASS, Classes, spell, spell_all
from tami_dask.data.errors import InputError, inform, notify
from tami_dask.io.formats.arrays import described, read_matrices
from tami_dask.io.formats.batches import Batch, Request
from tami_dask.store.places import Place

_LIKE_LABELS, _UNLIKE_LABELS = 0.85, 0.5


def read_cells(path: Place, cells: Array, request: Request) -> Iterator[Batch]:
    labels = [_label(path, index, cell) for index, cell in enumerate(cells[:, 1])]
    batches = list(described(read_matrices(cells[:, 0], str(path)), labels))
    keep, width = request.keep_last_column, batches[0].bags.instances.shape[1]
    if keep is None:
        last = Bags.join(
            [Bags(as_dense(b.bags.instances[:, -1:]), b.bags.offsets) for b in batches]
        )
        n_spare = None if request.usual_width is None else width - request.usual_width
        keep = _keeps_last_column(path, last, spell_all(labels), n_spare)
    if not keep and width == 1:
        raise InputError(
            f"{path} has no features besides its last column. Use it with --keep-last-column."
        )
    for batch in batches:
        instances = batch.bags.instances if keep else batch.bags.instances[:, :-1]
        yield replace(batch, bags=replace(batch.bags, instances=instances))


def is_bag_table(value: Any) -> bool:
    is_cell_array = isinstance(value, np.ndarray) and value.dtype == object
    return is_cell_array and value.ndim == 2 and value.shape[1] == 2 and len(value) > 0


def _label(path: Place, index: int, cell: Any) -> str:
    values = np.ravel(cell)
    if len(values) > 1 or values.dtype.kind not in "fiubU":
        raise InputError(
            f"{path}: the second cell of bag {index} is not one label. Put a number or text there."
        )
    return spell(values[0] if len(values) else None)


def _keeps_last_column(path: Place, last: Bags, labels: Array, n_spare: int | None) -> bool:
    """Whether the last column is a feature. In the published sets it gives the answer away.

    ``n_spare`` is how many more columns the file has than the model or store that it is for.
    """
    column = np.ravel(last.instances)
    values = np.unique(column[np.isfinite(column)])
    are_whole = bool(np.all(values == np.round(values)))
    if n_spare == 0 or (n_spare == 1 and are_whole):
        inform(
            f"{path}: {'dropped' if n_spare else 'kept'} the last column, as in the earlier data"
        )
        return n_spare == 0
    if not are_whole:
        notify(
            f"{path}: kept the last column, whose fractions are no instance labels. "
            "To leave it out, pass --drop-last-column."
        )
        return True
    label_like = {"-1", "0", "1", *labels}
    is_label_like = all(spell(value) in label_like for value in values)
    agreement = _agreement(last, labels) if is_label_like else None
    if agreement is not None and agreement >= _LIKE_LABELS:
        notify(
            f"{path}: dropped the last column, which holds instance labels. "
            "If it is a feature, pass --keep-last-column."
        )
        return False
    if agreement is not None and agreement < _UNLIKE_LABELS:
        notify(
            f"{path}: kept the last column, which does not follow the bags' labels as instance "
            "labels would. To leave it out, pass --drop-last-column."
        )
        return True
    raise InputError(
        f"{path}: the last column holds whole numbers, which may be instance labels or a "
        "feature. Say which, with --drop-last-column or --keep-last-column."
    )


def _agreement(last: Bags, labels: Array) -> float:
    """How well a column tells the bags' classes as instance labels would: 0 is chance, 1 perfect.

    Either one class has only a background value and the others have more, or each class's bags
    hold its own number. It is 1 if nothing speaks against that, as in a file of one class.
    """
    classes = Classes.among(labels)
    codes, column = classes.encode(labels), np.ravel(last.instances)
    least, most = (f.reduceat(column, last.offsets[:-1]) for f in (np.fmin, np.fmax))
    if len(classes.names) < 2 or not np.fmin.reduce(least) < np.fmax.reduce(most):
        return 1.0
    only = np.where(least == most, least, np.nan)[codes != NO_CLASS]
    peaks, codes = spell_all(most[codes != NO_CLASS]), codes[codes != NO_CLASS]
    own_shares, contrasts = [], []
    for code, name in enumerate(classes.names):
        ours, theirs = only[codes == code], only[codes != code]
        own_shares.append(np.mean(peaks[codes == code] == name))
        for value in np.unique(ours):
            contrast = np.mean(ours == value) - np.mean(theirs == value)
            # Instance labels may be known for only some of the positive bags.
            is_telling = len(ours) >= 10 and (ours == value).all() and contrast >= 0.25
            contrasts.append(max(contrast, _UNLIKE_LABELS) if is_telling else contrast)
    return float(max(*contrasts, 2 * np.mean(own_shares) - 1))
