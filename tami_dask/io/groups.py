"""Checks of the column of groups: that it exists, and is the same within each bag."""

from dataclasses import dataclass

from tami_dask.data.bags import Bags
from tami_dask.data.errors import InputError, listed, notify
from tami_dask.io.formats.batches import Column


def no_such_groups(source: str, column: Column) -> InputError:
    return InputError(
        f"--group-column: there is no column {column!r} in {source}. It belongs in a table of "
        "instances, or in the --labels table."
    )


@dataclass(frozen=True)
class MixedGroups:
    """Counts the bags whose rows name several groups, in a column that was found by its name."""

    n_mixed: int
    n_long: int
    """The number of bags that have a group and several instances, and so could be mixed."""
    examples: list[str]

    @classmethod
    def from_bags(cls, runs: Bags) -> "MixedGroups":
        if "groups" not in runs.columns:
            return cls(0, 0, [])
        ids = runs.columns["ids"][runs.columns["mixes_groups"]]
        is_long = (runs.sizes > 1) & (runs.columns["groups"] != "")
        return cls(len(ids), int(is_long.sum()), ids[:3].tolist())

    def __add__(self, later: "MixedGroups") -> "MixedGroups":
        examples = (self.examples + later.examples)[:3]
        return MixedGroups(self.n_mixed + later.n_mixed, self.n_long + later.n_long, examples)

    @property
    def are_most(self) -> bool:
        """Whether most bags are mixed. The column then describes instances, and gives no groups."""
        return 2 * self.n_mixed > self.n_long

    def report(self, source: str, column: str | None) -> None:
        if not self.n_mixed:
            return
        outcome = (
            "so it gives no groups, and is not used"
            if self.are_most
            else "so each of those has the group of its first row"
        )
        notify(
            f"{source}: {repr(column) if column else 'the column of groups'} differs between the "
            f"rows of {self.n_mixed:,} bag(s), such as {listed(self.examples)}, {outcome}. "
            "--group-column names another column, or none."
        )
