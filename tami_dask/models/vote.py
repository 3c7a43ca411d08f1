"""A weighted vote among SVMs that each see some columns of the vectors."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tami_dask.data.bags import Array, Matrix
from tami_dask.models.metrics import decide
from tami_dask.solvers.problem import Machines


@dataclass(frozen=True, eq=False)
class Vote:
    members: Sequence[Machines]
    columns: Sequence[Sequence[int]]
    votes: Array
    """A whole number for each member."""
    intercepts: Array | float = 0.0

    def scores(self, vectors: Matrix) -> Array:
        """The votes for a class less those against it, as a share of all.

        The members' margins add less than half a vote. So they only break ties, and rank the
        bags that got the same votes.
        """
        total, tally = self.votes.sum(), 0.0
        for member, columns, votes in zip(self.members, self.columns, self.votes, strict=True):
            margins = member.scores(vectors[:, columns])
            chosen = decide(margins)[0][:, None]
            is_for = chosen == (np.arange(margins.shape[1]) if margins.shape[1] > 1 else 1)
            leaning = margins / (1 + np.abs(margins)) / (2 * total)
            tally = tally + votes * (np.where(is_for, 1.0, -1.0) + leaning)
        return tally / total + self.intercepts

    def lowered(self, cut: Array) -> "Vote":
        return replace(self, intercepts=self.intercepts - cut)

    @property
    def nbytes(self) -> int:
        return sum(member.nbytes for member in self.members)

    def state(self) -> dict[str, Any]:
        state = {"columns": self.columns, "votes": self.votes, "intercepts": self.intercepts}
        for number, member in enumerate(self.members):
            state |= {f"{number}.{name}": value for name, value in member.state().items()}
        return state

    @classmethod
    def from_state(cls, state: Mapping[str, Any]) -> "Vote":
        def member(prefix: str) -> Machines:
            mine = {k.removeprefix(prefix): v for k, v in state.items() if k.startswith(prefix)}
            return Machines.from_state(mine)

        members = [member(f"{number}.") for number in range(len(state["votes"]))]
        return cls(members, state["columns"], state["votes"], state.get("intercepts", 0.0))
