"""The shape that all instances of a corpus share, and how other data is made to match it."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tami_dask.bags import Array, Bags, Matrix, as_csr, as_dense
from tami_dask.errors import InputError, listed


@dataclass(frozen=True)
class Schema:
    n_features: int
    dtype: str
    sparse: bool
    feature_names: tuple[str, ...] | None = None

    @classmethod
    def of(cls, rows: Matrix, feature_names: tuple[str, ...] | None = None) -> "Schema":
        return cls(
            int(rows.shape[1]), rows.dtype.name, not isinstance(rows, np.ndarray), feature_names
        )

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> "Schema":
        names = fields["feature_names"]
        return cls(fields["features"], fields["dtype"], fields["sparse"], names and tuple(names))

    def to_json(self) -> dict[str, Any]:
        return {
            "features": self.n_features,
            "dtype": self.dtype,
            "sparse": self.sparse,
            "feature_names": self.feature_names and list(self.feature_names),
        }

    @property
    def itemsize(self) -> int:
        return np.dtype(self.dtype).itemsize

    def column_name(self, index: int) -> str:
        return repr(self.feature_names[index]) if self.feature_names else str(index)

    def column_order(self, other: "Schema", *, ours: str, theirs: str) -> Array | None:
        """Where each of our features lies in ``other``; None if they already line up.

        Features are matched by name when both sides have names, and by position otherwise.
        ``ours`` and ``theirs`` say who the two sides are, for the error message.
        """
        if self.feature_names and other.feature_names:
            if self.feature_names == other.feature_names:
                return None
            places = {name: index for index, name in enumerate(other.feature_names)}
            expected = set(self.feature_names)
            missing = [name for name in self.feature_names if name not in places]
            extra = [name for name in places if name not in expected]
            if not missing and not extra:
                return np.array([places[name] for name in self.feature_names])
            faults = [f"lacks {listed(missing)}"] if missing else []
            faults += [f"has {listed(extra)} besides"] if extra else []
            raise InputError(
                f"{theirs} has other features than {ours}: it {' and '.join(faults)}. "
                "Supply the same columns, in any order; --exclude-column leaves one out."
            )
        if other.n_features != self.n_features:
            raise InputError(
                f"{theirs} has {other.n_features:,} features, but {ours} has "
                f"{self.n_features:,}. Supply the same features, in the same order."
            )
        return None

    def convert(self, rows: Matrix, order: Array | None = None) -> Matrix:
        """``rows`` in this layout and dtype, with the columns taken in ``order``."""
        if order is not None:
            rows = rows[:, order]
        with np.errstate(over="ignore"):  # `check_values` reports what does not fit.
            rows = rows.astype(self.dtype, copy=False)
        return as_csr(rows) if self.sparse else np.ascontiguousarray(as_dense(rows))

    def conform(self, bags: Bags, order: Array | None = None) -> Bags:
        return replace(bags, instances=self.convert(bags.instances, order))
