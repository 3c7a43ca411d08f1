"""Which column of a table is the bag, which is the label, and which are text or features."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tami_dask.errors import InputError, inform, listed, notify
from tami_dask.readers import column_names as named
from tami_dask.readers.batches import Column, Request
from tami_dask.readers.numbers import has_decimal_commas, is_number

MOST_COLUMNS = 200_000
_SPELLED_LIST = re.compile(r"""\[['"].*['"]\]""", re.DOTALL)


@dataclass(frozen=True)
class Sample:
    """The columns of a table, with the values of its first rows."""

    path: Path
    names: Sequence[str]
    values: Sequence[Sequence[Any]]
    has_header: bool = True

    def first_list(self, index: int) -> list[Any]:
        return next((cell for cell in self.values[index] if cell and isinstance(cell, list)), [])

    def holds_words(self, index: int) -> bool:
        """Whether it is not mostly numbers."""
        cells = self.first_list(index) or self.values[index]
        filled = [cell for cell in cells if cell not in (None, "")]
        words = [cell for cell in filled if type(cell) is str and not is_number(cell)]
        return 2 * len(words) >= len(filled)

    def spell(self, indices: Iterable[int], limit: int = 6) -> str:
        return listed([self.names[index] for index in indices], limit)


@dataclass(frozen=True)
class Columns:
    """Indices into ``names``. Without a bag column, each row is a bag."""

    names: Sequence[str]
    bag: int | None
    label: int | None
    text: int | None = None
    features: Sequence[int] = ()
    list_lengths: dict[int, int] = field(default_factory=dict)
    """For the features that hold a list of numbers in each cell."""
    feature_names: tuple[str, ...] | None = None
    decimal_comma: bool = False
    doubtful: tuple[str | None, ...] | None = None

    @property
    def used(self) -> list[int]:
        roles = [index for index in (self.bag, self.label, self.text) if index is not None]
        return [*roles, *self.features]


def check_column_count(path: Path, count: int) -> None:
    if count > MOST_COLUMNS:
        raise InputError(
            f"{path} has {count:,} columns; a table may have {MOST_COLUMNS:,}. Check its line "
            "breaks, or save wider data in a sparse format."
        )


def choose_columns(sample: Sample, request: Request) -> Columns:
    check_column_count(sample.path, len(sample.names))
    choice = _Choice(sample)
    columns = choice.of_label_table(request) if request.is_label_table else choice.of_data(request)
    chosen = [
        "a bag a row" if columns.bag is None else f"bags from {sample.spell([columns.bag])}",
        "no labels" if columns.label is None else f"labels from {sample.spell([columns.label])}",
    ]
    if columns.text is not None:
        chosen.append(f"text from {sample.spell([columns.text])}")
    if columns.features:
        commas = ", with decimal commas" if columns.decimal_comma else ""
        chosen.append(f"features from {sample.spell(columns.features, 3)}{commas}")
    inform(f"{sample.path}: {', '.join(chosen)}")
    return columns


class _Choice:
    """Hands out a table's columns, each to one role."""

    def __init__(self, sample: Sample) -> None:
        self._sample, self._path, self._names = sample, sample.path, sample.names
        self._flag_of: dict[int, str] = {}

    def of_data(self, request: Request) -> Columns:
        bag = self._given(request.bag_column, "--bag-column")
        label_column = None if request.has_label_table else request.label_column
        label = self._given(label_column, "--label-column")
        text = self._given(request.text_column, "--text-column")
        kept = [self._given(column, "--keep-column") for column in request.keep_columns]
        for column in request.exclude_columns:
            self._given(column, "--exclude-column")
        if request.has_label_table:
            for index in named.columns_called(request.label_column, self._names):
                self._flag_of.setdefault(index, "--label-column")
        elif label is None:
            label = self._found(named.LABEL, "--label-column")
        bag = self._found(named.BAG, "--bag-column") if bag is None else bag
        text = self._found_text() if text is None and not kept else text
        if bag is None:
            rows_are_bags = text is not None and (
                request.splits_text or self._sample.first_list(text)
            )
            if not rows_are_bags:
                raise self._missing_bag_column(has_text=text is not None)
            bag = self._found(named.ROW_ID, "--bag-column")
        if text is not None:
            self._remark_on_text(text)
            return Columns(self._names, bag, label, text)
        return self._with_features(bag, label, kept, request.decimal_comma)

    def of_label_table(self, request: Request) -> Columns:
        label = self._given(request.label_column, "--label-column")
        is_here = named.columns_called(request.bag_column, self._names)
        bag = self._given(request.bag_column if is_here else None, "--bag-column")
        for pattern in named.BAG, named.ROW_ID:
            bag = self._found(pattern, "--bag-column") if bag is None else bag
        label = self._found(named.LABEL, "--label-column") if label is None else label
        rest = [index for index in self._free() if self._names[index]]
        if len(rest) == [bag, label].count(None):
            bag = rest.pop(0) if bag is None else bag
            label = rest.pop(0) if label is None else label
        if bag is None or label is None:
            raise InputError(
                f"{self._path} has the columns {listed(self._names)}. Name the one with the "
                + ("bag ids with --bag-column." if bag is None else "labels with --label-column.")
            )
        return Columns(self._names, bag, label)

    def _free(self) -> list[int]:
        return [index for index in range(len(self._names)) if index not in self._flag_of]

    def _given(self, column: Column | None, flag: str) -> int | None:
        if column is None:
            return None
        index = named.find_column(self._path, self._names, column, flag)
        if self._flag_of.setdefault(index, flag) != flag:
            raise InputError(
                f"{self._path}: {self._names[index]!r} cannot be both the {self._flag_of[index]} "
                f"and the {flag}."
            )
        return index

    def _matching(self, pattern: re.Pattern[str]) -> list[int]:
        return [index for index in self._free() if named.is_named(self._names[index], pattern)]

    def _found(self, pattern: re.Pattern[str], flag: str) -> int | None:
        return self._only(self._matching(pattern), flag)

    def _only(self, matches: list[int], flag: str) -> int | None:
        if len(matches) > 1:
            raise InputError(
                f"{self._path} has the columns {self._sample.spell(matches)}. "
                f"Say which is meant with {flag}."
            )
        self._flag_of |= dict.fromkeys(matches, flag)
        return matches[0] if matches else None

    def _found_text(self) -> int | None:
        holds_words = self._sample.holds_words
        others = [index for index in self._free() if not named.is_no_feature(self._names[index])]
        plain = [index for index in self._matching(named.TEXT) if holds_words(index)]
        if plain or (others and others == self._matching(named.TEXT)):
            return self._only(plain or others, "--text-column")
        alike = [i for i in self._matching(named.TEXT_LIKE) if i in others and holds_words(i)]
        numeric = [index for index in others if not holds_words(index)]
        if len(alike) == 1 and numeric and not self._sample.first_list(alike[0]):
            name = self._names[alike[0]]
            raise InputError(
                f"{self._path} has text in {name!r} and numbers in {self._sample.spell(numeric)}. "
                f"Learn from the text with --text-column {name}, or from the numbers with "
                f"--exclude-column {name}."
            )
        return self._only(alike, "--text-column")

    def _missing_bag_column(self, *, has_text: bool) -> InputError:
        documents = " If each row is a whole document, cut it up with --split." if has_text else ""
        return InputError(
            f"{self._path} has no column named 'bag' or 'bag_id': its columns are "
            f"{listed(self._names)}. Give the column of bag ids with --bag-column, by name or, if "
            f"there is no header, by position.{documents}"
        )

    def _remark_on_text(self, text: int) -> None:
        if rest := self._free():
            inform(f"{self._path}: beside the text, {self._sample.spell(rest)} is not used")
        cells = self._sample.values[text]
        if cells and all(isinstance(cell, str) and _SPELLED_LIST.fullmatch(cell) for cell in cells):
            notify(
                f"{self._path}: each cell of {self._names[text]!r} looks like a list, but is read "
                "as one text. Save lists as JSONL or Parquet."
            )

    def _with_features(
        self, bag: int | None, label: int | None, kept: list[Any], decimal_comma: bool | None
    ) -> Columns:
        sample, names = self._sample, self._names
        left_out = [index for index in self._free() if named.is_no_feature(names[index])]
        if left_out:
            notify(
                f"{self._path}: left out {sample.spell(left_out)}, named like ids, row numbers or "
                "labels. --keep-column makes one a feature."
            )
        features = sorted({*self._free(), *kept} - {*left_out})
        if not features:
            raise InputError(f"{self._path} has no feature columns: it has only {listed(names)}.")
        lengths = {index: n for index in features if (n := len(sample.first_list(index)))}
        feature_names = tuple(
            f"{names[index]}[{place}]" if index in lengths else names[index]
            for index in features
            for place in range(lengths.get(index, 1))
        )
        if repeated := [name for name, count in Counter(feature_names).items() if count > 1]:
            raise InputError(
                f"{self._path} has several columns named {listed(repeated)}. Rename them."
            )
        if decimal_comma is None:
            decimal_comma = has_decimal_commas(c for i in features for c in sample.values[i])
        known_names = feature_names if sample.has_header else None
        flags = names if sample.has_header else [str(i + 1) for i in range(len(names))]
        doubtful = tuple(
            None if index in kept or index in lengths else flags[index]
            for index in features
            for _ in range(lengths.get(index, 1))
        )
        return Columns(
            names, bag, label, None, features, lengths, known_names, decimal_comma, doubtful
        )
