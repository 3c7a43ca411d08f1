"""Which column of a table is the bag, which is the label, and which are features."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from tami_dask.errors import InputError, did_you_mean, inform, listed, notify
from tami_dask.readers.batches import ReadOptions

# Matched against a name in lower case with all but its letters and digits removed.
_BAG = re.compile(r"bags?(id|ids|name)?")
_LABEL = re.compile(r"(bag)?(label|labels|class)|target")
_BOOKKEEPING = re.compile(
    r"unnamed\d+|index(level\d+)?|level0|idx?|row(id|number)?"
    r"|(instance|inst)(id|name|index|number|label|labels|class)?"
)


@dataclass(frozen=True)
class Columns:
    """Positions in ``names``."""

    names: Sequence[str]
    bag: int
    label: int | None
    features: list[int]

    @property
    def feature_names(self) -> tuple[str, ...]:
        return tuple(self.names[index] for index in self.features)


def choose_columns(path: Path, names: Sequence[str], options: ReadOptions) -> Columns:
    excluded = {_named(path, names, name, "--exclude-column") for name in options.exclude_columns}
    usable = [index for index in range(len(names)) if index not in excluded]

    def find(chosen: str | None, pattern: re.Pattern[str], flag: str) -> int | None:
        if chosen is not None:
            return _named(path, names, chosen, flag)
        matches = [index for index in usable if pattern.fullmatch(_plain(names[index]))]
        if len(matches) > 1:
            found = listed([names[index] for index in matches])
            raise InputError(f"{path} has the columns {found}. Say which is meant with {flag}.")
        return matches[0] if matches else None

    bag = find(options.bag_column, _BAG, "--bag-column")
    if bag is None:
        raise InputError(
            f"{path} has no column named 'bag' or 'bag_id': its columns are {listed(names)}. "
            "Name the column of bag ids with --bag-column; the first row must be the header."
        )
    usable = [index for index in usable if index != bag]
    label = find(options.label_column, _LABEL, "--label-column")
    if label == bag:
        raise InputError(f"{path}: {names[bag]!r} cannot be both the bag and the label column.")
    others = [index for index in usable if index != label]
    features = [index for index in others if not _is_no_feature(names[index])]
    if left_out := [names[index] for index in others if _is_no_feature(names[index])]:
        notify(
            f"{path}: left out {listed(left_out)}, named like ids, row numbers or labels. "
            "Rename a column that is a feature."
        )
    if not features:
        raise InputError(f"{path} has no feature columns: it has only {listed(names)}.")
    columns = Columns(names, bag, label, features)
    if repeated := [name for name, count in Counter(columns.feature_names).items() if count > 1]:
        raise InputError(f"{path} has several columns named {listed(repeated)}. Rename them.")
    labels = "no labels" if label is None else f"labels from {names[label]!r}"
    inform(
        f"{path.name}: bags from {names[bag]!r}, {labels}, "
        f"features from {listed(columns.feature_names, 3)}"
    )
    return columns


def _plain(name: str) -> str:
    return re.sub(r"[\W_]", "", name.lower())


def _is_no_feature(name: str) -> bool:
    patterns = _BAG, _LABEL, _BOOKKEEPING
    return name in ("", "#") or any(pattern.fullmatch(_plain(name)) for pattern in patterns)


def _named(path: Path, names: Sequence[str], name: str, flag: str) -> int:
    matches = [index for index, other in enumerate(names) if other == name] or [
        index for index, other in enumerate(names) if other.lower() == name.lower()
    ]
    if len(matches) != 1:
        raise InputError(
            f"{flag}: {path} has {'several columns' if matches else 'no column'} named {name!r}."
            + (did_you_mean(name, names) or f" Its columns are {listed(names)}.")
        )
    return matches[0]
