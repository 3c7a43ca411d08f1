"""Weka's relational ARFF: a line per bag, with its id, its instances in quotes, and its class.

scipy.io.arff does not serve: it drops surplus cells silently, fails on names outside ASCII and on
mixed quotes, and reports no line numbers.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from tami_dask.data.bags import Array, Bags, offsets_of
from tami_dask.data.classes import NO_LABEL, as_number
from tami_dask.data.errors import InputError, listed
from tami_dask.io.formats.batches import BATCH_BYTES, BadRows, Batch, ReadOptions
from tami_dask.io.formats.text_files import TextFile
from tami_dask.store.places import Place

_BAG_OVERHEAD_BYTES = 400
_UNSUPPORTED = (
    "braces mark a sparse row or a weight, and neither is read. Remove the weights, or write "
    "every value, as Weka's SparseToNonSparse filter does."
)
_NUMERIC = ("numeric", "real", "integer")


def read_arff(path: Place, options: ReadOptions) -> Iterator[Batch]:
    """Read the header, then yield the bags in batches."""
    bad_rows = BadRows(str(path), options.skip_bad_rows)
    lines = TextFile.at(path, options).lines(bad_rows)
    header = _read_header(path, lines)
    held: list[_Bag] = []
    nbytes = 0
    for line, text in lines:
        try:
            if tokens := _tokenize(text):
                held.append(_parse_bag(line, tokens, header))
                nbytes += held[-1].instances.nbytes + _BAG_OVERHEAD_BYTES
        except InputError as error:  # Not the fault of one row, so it is never skipped.
            raise InputError(f"{path}, line {line}: {error}") from None
        except ValueError as problem:
            bad_rows.reject(line, str(problem))
        if nbytes >= BATCH_BYTES:
            yield _batch(path, held, header)
            held, nbytes = [], 0
    if held:
        yield _batch(path, held, header)


def _batch(path: Place, bags: list[_Bag], header: _Header) -> Batch:
    lines, ids, instances, labels = zip(*bags, strict=True)
    sizes = [len(bag) for bag in instances]
    columns = {"ids": np.array(ids, dtype=object), "labels": np.array(labels, dtype=object)}
    return Batch(
        Bags(np.concatenate(instances), offsets_of(sizes), columns),
        str(path),
        header.feature_names,
        lines=np.repeat(np.array(lines, dtype=np.int64), sizes),
    )


# The header: the declarations before @data.


@dataclass(frozen=True)
class _Attribute:
    name: str
    kind: str
    line: int
    nominal_values: frozenset[str] = frozenset()
    members: list[_Attribute] = field(default_factory=list)


@dataclass(frozen=True)
class _Header:
    bag_id: _Attribute
    feature_names: tuple[str, ...]
    label: _Attribute | None


def _read_header(path: Place, lines: Iterator[tuple[int, str]]) -> _Header:
    """Consume ``lines`` up to ``@data``, and check that they declare bags."""
    attributes = _declarations(path, lines)
    are_relational = [attribute.kind == "relational" for attribute in attributes]
    if not any(are_relational):
        raise InputError(
            f"{path} has no relational attribute, so it holds no bags. Convert it with Weka's "
            "PropositionalToMultiInstance filter, or save it as CSV with a bag column."
        )
    if are_relational not in ([False, True], [False, True, False]):
        raise InputError(
            f"{path} declares {listed([attribute.name for attribute in attributes])}, but only a "
            "bag id, one relational attribute and a class are read, in that order. Remove other "
            "attributes, or move them into the relational one."
        )
    label = attributes[2] if len(attributes) == 3 else None
    return _Header(attributes[0], _feature_names(path, attributes[1]), label)


def _declarations(path: Place, lines: Iterator[tuple[int, str]]) -> list[_Attribute]:
    attributes: list[_Attribute] = []
    open_relations: list[_Attribute] = []
    for line, text in lines:
        keyword = text.partition("%")[0].lower().split(maxsplit=1)[:1]
        try:
            if keyword == ["@attribute"]:
                attribute = _parse_attribute(line, _tokenize(text)[1:])
                (open_relations[-1].members if open_relations else attributes).append(attribute)
                if attribute.kind == "relational":
                    open_relations.append(attribute)
            elif keyword == ["@end"] and open_relations:
                open_relations.pop()
            elif keyword == ["@data"] and open_relations:
                raise ValueError(f"'@end {open_relations[-1].name}' is missing. Add it above.")
            elif keyword == ["@data"]:
                if any(token != COMMA for token in _tokenize(text)[1:]):
                    raise ValueError("there is more after @data. Begin the bags on the next line.")
                return attributes
            elif keyword not in ([], ["@relation"]):
                raise ValueError(
                    f"expected @relation, @attribute or @data, not {text[:40]!r}. Begin a comment "
                    "with %, and keep each declaration on one line."
                )
        except ValueError as problem:
            raise InputError(f"{path}, line {line}: {problem}") from None
    raise InputError(f"{path} has no @data line. Check that it is a whole ARFF file.")


def _parse_attribute(line: int, tokens: list[_Token]) -> _Attribute:
    if len(tokens) < 2:
        raise ValueError("the attribute lacks a name or a type. Write '@attribute width numeric'.")
    name, kind = tokens[0].text, tokens[1].text.lower()
    if OPEN in tokens[2:]:
        raise ValueError(
            f"attribute {name!r} has a weight, or a space in its name. Remove the weight, or put "
            "the name in quotes."
        )
    if tokens[1] == OPEN:
        if tokens[-1] != CLOSE:
            raise ValueError(f"the values of {name!r} do not end in }}. Keep them on one line.")
        values = frozenset(token.text for token in tokens[2:-1] if token != COMMA)
        return _Attribute(name, "nominal", line, values)
    if kind not in (*_NUMERIC, "string", "date", "relational"):
        raise ValueError(
            f"attribute {name!r} has the unknown type {tokens[1].text!r}. Use numeric, string or "
            "{a,b}, and put a name with spaces in quotes."
        )
    return _Attribute(name, "numeric" if kind in _NUMERIC else kind, line)


def _feature_names(path: Place, relation: _Attribute) -> tuple[str, ...]:
    if not relation.members:
        raise InputError(
            f"{path}, line {relation.line}: {relation.name!r} has no attributes. Declare the "
            "features between this line and @end."
        )
    counts = Counter(member.name for member in relation.members)
    for member in relation.members:
        place = f"{path}, line {member.line}: feature {member.name!r}"
        if member.kind != "numeric":
            raise InputError(
                f"{place} is {member.kind}, but features must be numeric. Declare it numeric if "
                "its values are numbers, or encode it, as Weka's NominalToBinary filter does."
            )
        if counts[member.name] > 1:
            raise InputError(f"{place} is declared more than once. Give each its own name.")
    return tuple(counts)


# The data: a line per bag.


class _Bag(NamedTuple):
    line: int
    id: str
    instances: Array
    label: str


def _parse_bag(line: int, tokens: list[_Token], header: _Header) -> _Bag:
    if OPEN in tokens:
        raise InputError(_UNSUPPORTED)
    if (COMMA, COMMA) in pairwise([COMMA, *tokens, COMMA]):
        raise ValueError("a cell is empty. Remove the extra comma, or write ? for a missing class.")
    cells = [token for token in tokens if token != COMMA]
    n_declared = 3 if header.label else 2
    if len(cells) != n_declared:
        raise ValueError(
            f"it has {len(cells):,} cells, but {n_declared} are declared. Put the instances, and "
            "any value with a space, in quotes, and write ? for a missing class."
        )
    if cells[0] == MISSING or not cells[0].text.strip():
        raise ValueError("the bag id is missing. Give the bag one.")
    bag_id = _declared_value(cells[0], header.bag_id)
    label = NO_LABEL
    if header.label and cells[2] != MISSING:
        label = _declared_value(cells[2], header.label)
    rows = [] if cells[1] == MISSING else list(filter(str.strip, cells[1].text.split("\n")))
    if not rows:
        raise ValueError(f"bag {bag_id!r} is empty. Remove it: a bag needs at least one instance.")
    instances = np.empty((len(rows), len(header.feature_names)))
    for index, row in enumerate(rows):
        name = f"instance {index + 1} of bag {bag_id!r}"
        instances[index] = _parse_instance(row, header.feature_names, name)
    return _Bag(line, bag_id, instances, label)


def _declared_value(cell: _Token, attribute: _Attribute) -> str:
    if attribute.kind == "nominal" and cell.text not in attribute.nominal_values:
        raise ValueError(
            f"{cell.text[:40]!r} is not among the values of {attribute.name!r}: "
            f"{listed(sorted(attribute.nominal_values))}. Correct it, or declare it on line "
            f"{attribute.line}."
        )
    if attribute.kind == "numeric" and as_number(cell.text) is None:
        raise ValueError(
            f"{attribute.name!r} is numeric, but holds {cell.text[:40]!r}. Correct it, or declare "
            f"it a string on line {attribute.line}."
        )
    return cell.text


def _parse_instance(row: str, features: tuple[str, ...], name: str) -> list[float]:
    if "{" in row:
        raise InputError(_UNSUPPORTED)
    cells = row.split("," if "," in row else None)
    if len(cells) != len(features):
        raise ValueError(
            f"{name} has {len(cells):,} values, but {len(features):,} features are declared. "
            r"Separate values with commas, and instances with \n."
        )
    if "_" not in row:  # Python would read 1_0 as 10.
        with suppress(ValueError):
            return list(map(float, cells))
    return [
        _parse_number(cell, feature, name) for cell, feature in zip(cells, features, strict=True)
    ]


def _parse_number(cell: str, feature: str, name: str) -> float:
    text = cell.strip().strip("'\"")
    if text == MISSING.text:
        return np.nan
    if as_number(text) is None:
        raise ValueError(f"{name} has {text[:40]!r} for {feature!r}. Write a number there.")
    return float(text)


# The tokens of a line.


_TOKEN = re.compile(
    r"""
      (?P<quoted> "[^"\\]*(?:\\.[^"\\]*)*" | '[^'\\]*(?:\\.[^'\\]*)*' )
    | (?P<unclosed> ["'] )
    | (?P<comment> %.* )
    | [,{}]
    | [^\s,{}%]+
    """,
    re.VERBOSE,
)
_ESCAPE = re.compile(r"\\(u(?![dD][89a-fA-F])[0-9a-fA-F]{4}|[nrt\\'\"%])")
_CONTROLS = {"n": "\n", "r": "\r", "t": "\t"}


class _Token(NamedTuple):
    text: str
    is_quoted: bool = False


COMMA, OPEN, CLOSE, MISSING = _Token(","), _Token("{"), _Token("}"), _Token("?")


def _tokenize(line: str) -> list[_Token]:
    """Split a line into values, commas and braces. Raises ValueError for an unclosed quote."""
    tokens = []
    for token in _TOKEN.finditer(line):
        if token.lastgroup == "unclosed":
            raise ValueError(
                f"the quote at character {token.start() + 1} is not closed. Close it on this "
                r"line; \n separates a bag's instances."
            )
        if token.lastgroup == "quoted":
            tokens.append(_Token(_ESCAPE.sub(_unescaped, token[0][1:-1]), is_quoted=True))
        elif token.lastgroup != "comment":
            tokens.append(_Token(token[0]))
    return tokens


def _unescaped(escape: re.Match[str]) -> str:
    code = escape[1]
    return chr(int(code[1:], 16)) if code[0] == "u" else _CONTROLS.get(code, code)
