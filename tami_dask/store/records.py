"""A record: a group of arrays and matrices, sealed by a completion entry that is written last."""

from collections.abc import Container, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from tami_dask.data.bags import Array, Matrix, csr
from tami_dask.data.errors import DamagedDataError
from tami_dask.store.arrays import check_array, read_array, write_array
from tami_dask.store.digests import json_digest
from tami_dask.store.groups import METADATA_FILE, read_entry, write_group
from tami_dask.store.places import Place

CSR_PARTS = ("data", "indices", "indptr")


@dataclass(frozen=True)
class Record:
    """Where a record lies and what it must hash to. Small enough to send with any task."""

    path: Place
    digest: str

    @classmethod
    def write(cls, path: Place, contents: Mapping[str, Matrix]) -> "Record":
        arrays: dict[str, Array] = {}
        csr_widths = {}
        for name, value in contents.items():
            if isinstance(value, np.ndarray):
                arrays[name] = value
            else:
                arrays |= csr_parts(name, value)
                csr_widths[name] = int(value.shape[1])
        described = {name: write_array(path / name, array) for name, array in arrays.items()}
        entry = {"arrays": described, "csr_widths": csr_widths}
        write_group(path, entry)
        return cls(path, json_digest(entry))

    def read(self, names: Iterable[str] | None = None, but: Container[str] = ()) -> dict[str, Any]:
        """The named contents, or all of them, each checked against its checksum."""
        entry = self._entry()
        described, widths = entry["arrays"], entry["csr_widths"]
        if names is None:
            parts = {f"{name}_{part}" for name in widths for part in CSR_PARTS}
            names = [*widths, *(name for name in described if name not in parts)]
            names = [name for name in names if name not in but]

        def array(name: str) -> Array:
            return read_array(self.path / name, described[name])

        def matrix(name: str) -> Matrix:
            data, indices, indptr = (array(f"{name}_{part}") for part in CSR_PARTS)
            return csr(data, indices, indptr, widths[name])

        return {name: matrix(name) if name in widths else array(name) for name in names}

    def check(self) -> None:
        for name, description in self._entry()["arrays"].items():
            check_array(self.path / name, description)

    def _entry(self) -> dict[str, Any]:
        entry = read_entry(self.path)
        if entry is None or json_digest(entry) != self.digest:
            cause = f"its {METADATA_FILE} is missing or altered"
            raise DamagedDataError.at(self.path, cause if self.path.exists() else "it is missing")
        return entry


def csr_parts(name: str, rows: Any) -> dict[str, Array]:
    parts = rows.data, rows.indices.astype(np.int32, copy=False), rows.indptr.astype(np.int64)
    return {f"{name}_{part}": array for part, array in zip(CSR_PARTS, parts, strict=True)}
