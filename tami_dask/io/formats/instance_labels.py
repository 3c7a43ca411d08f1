"""Bag labels from files that label each instance."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from tami_dask.data.classes import NO_LABEL, Classes, as_number
from tami_dask.data.errors import InputError, listed, notify


@dataclass
class InstanceLabels:
    source: str
    unit: str
    _first_lines: dict[tuple[str, str], int] = field(default_factory=dict)
    """Where each pair of bag and label first stands."""

    @classmethod
    def of_rows(cls, source: str, ids: Iterable[str], labels: Iterable[str]) -> "InstanceLabels":
        seen = cls(source, "row")
        for row, (bag, label) in enumerate(zip(ids, labels, strict=True), 1):
            seen.add(bag, label, row)
        return seen

    def add(self, bag: str, label: str, line: int) -> None:
        self._first_lines.setdefault((bag, label), line)

    def by_bag(self, rule: str = "presence") -> dict[str, str]:
        """The label that a bag's instances share. If they differ, it is positive if any is."""
        classes = Classes.among(label for _, label in self._first_lines)
        positive = _positive_class(classes)
        label_of: dict[str, str] = {}
        mixed_bags = set()
        for (bag, label), line in self._first_lines.items():
            earlier = label_of.setdefault(bag, label)
            if classes.code_of[earlier] == classes.code_of[label]:
                continue
            if NO_LABEL in (earlier, label) or positive is None or rule != "presence":
                raise InputError(
                    f"{self.source}, {self.unit} {line}: bag {bag!r} has instances labelled "
                    f"{earlier!r} and {label!r}, "
                    f"{_obstacle(classes, rule, NO_LABEL in (earlier, label))}. "
                    "Give all its instances the bag's label."
                )
            label_of[bag] = positive
            mixed_bags.add(bag)
        if mixed_bags:
            notify(
                f"{self.source}: the instances' labels differ within {len(mixed_bags):,} of "
                f"{len(label_of):,} bags. A bag is labelled {positive!r} if any instance is."
            )
        return label_of


def _positive_class(classes: Classes) -> str | None:
    if len(classes.names) != 2:
        return None
    if all(as_number(name) is not None for name in classes.names):
        return classes.names[1]
    named = [name for name in classes.names if name.lower() == "positive"]
    return named[0] if len(named) == 1 else None


def _obstacle(classes: Classes, rule: str, is_partly_labelled: bool) -> str:
    if is_partly_labelled:
        return "so only some have a label"
    if rule != "presence":
        return f"and the file combines them by the rule {rule!r}, not by presence"
    if len(classes.names) > 2:
        return f"and the file has more than two labels: {listed(classes.names)}"
    return "and which is positive is clear only for numbers or the name 'positive'"
