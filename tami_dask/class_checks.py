"""Whether labels are classes that a model can learn."""

from unicodedata import normalize

from tami_dask.bags import Array
from tami_dask.classes import spell, spell_all
from tami_dask.errors import InputError, listed, notify


def check_classes(classes: Array, counts: Array, n_unlabelled: int) -> None:  # noqa: ARG001
    """``counts`` has the number of bags of each class."""
    n_bags = int(counts.sum())
    if len(classes) == 0:
        raise InputError(
            "No bag has a label. Name the column of labels with --label-column, or in Python "
            "pass y."
        )
    if len(classes) == 1:
        raise InputError(
            f"Every labelled bag is of one class, {spell(classes[0])!r}. "
            "Training needs bags of at least two classes."
        )
    if len(classes) > max(20, n_bags // 2):
        raise InputError(
            f"{n_bags:,} bags have {len(classes):,} different labels, which look like ids or "
            "measurements rather than classes. Check the column of labels."
        )
    placeholders = {"na", "n/a", "#n/a", "nan", "null", "?"}
    if suspects := [name for name in spell_all(classes) if name.lower() in placeholders]:
        notify(f"{listed(suspects)} counts as a class. To mark a bag unlabelled, leave it empty.")
    spellings: dict[str, list[str]] = {}
    for name in spell_all(classes):
        spellings.setdefault(normalize("NFKC", name).casefold().rstrip("."), []).append(name)
    if alike := [names for names in spellings.values() if len(names) > 1]:
        notify(f"{listed(alike[0])} count as different classes. If they are one, write them alike.")
