"""What a multi-instance ARFF file declares before ``@data``."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

from tami_dask.data.errors import InputError, listed
from tami_dask.io.formats.arff_syntax import CLOSE, COMMA, OPEN, Word, words_of
from tami_dask.store.places import Place

_NUMERIC = ("numeric", "real", "integer")


@dataclass(frozen=True)
class Attribute:
    name: str
    kind: str
    line: int
    nominal_values: frozenset[str] = frozenset()
    members: list["Attribute"] = field(default_factory=list)


@dataclass(frozen=True)
class Header:
    bag_id: Attribute
    feature_names: tuple[str, ...]
    label: Attribute | None


def read_header(path: Place, lines: Iterator[tuple[int, str]]) -> Header:
    """Takes the lines up to ``@data``."""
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
    return Header(attributes[0], _feature_names(path, attributes[1]), label)


def _declarations(path: Place, lines: Iterator[tuple[int, str]]) -> list[Attribute]:
    attributes: list[Attribute] = []
    open_relations: list[Attribute] = []
    for line, text in lines:
        keyword = text.partition("%")[0].lower().split(maxsplit=1)[:1]
        try:
            if keyword == ["@attribute"]:
                attribute = _attribute(line, words_of(text)[1:])
                (open_relations[-1].members if open_relations else attributes).append(attribute)
                if attribute.kind == "relational":
                    open_relations.append(attribute)
            elif keyword == ["@end"] and open_relations:
                open_relations.pop()
            elif keyword == ["@data"] and open_relations:
                raise ValueError(f"'@end {open_relations[-1].name}' is missing. Add it above.")
            elif keyword == ["@data"]:
                if any(word != COMMA for word in words_of(text)[1:]):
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


def _attribute(line: int, words: list[Word]) -> Attribute:
    if len(words) < 2:
        raise ValueError("the attribute lacks a name or a type. Write '@attribute width numeric'.")
    name, kind = words[0].text, words[1].text.lower()
    if OPEN in words[2:]:
        raise ValueError(
            f"attribute {name!r} has a weight, or a space in its name. Remove the weight, or put "
            "the name in quotes."
        )
    if words[1] == OPEN:
        if words[-1] != CLOSE:
            raise ValueError(f"the values of {name!r} do not end in }}. Keep them on one line.")
        values = frozenset(word.text for word in words[2:-1] if word != COMMA)
        return Attribute(name, "nominal", line, values)
    if kind not in (*_NUMERIC, "string", "date", "relational"):
        raise ValueError(
            f"attribute {name!r} has the unknown type {words[1].text!r}. Use numeric, string or "
            "{a,b}, and put a name with spaces in quotes."
        )
    return Attribute(name, "numeric" if kind in _NUMERIC else kind, line)


def _feature_names(path: Place, relation: Attribute) -> tuple[str, ...]:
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
