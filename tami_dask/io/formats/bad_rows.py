"""What happens to a row that cannot be read."""

from dataclasses import dataclass

from tami_dask.data.errors import InputError, SkippedRow, tell


@dataclass(frozen=True)
class BadRows:
    source: str
    skip: bool
    unit: str = "line"

    def reject(self, line: int | None, problem: str) -> None:
        """Stop at this row. If bad rows are skipped, list it: the caller must leave it out."""
        place = self.source if line is None else f"{self.source}, {self.unit} {line}"
        if not self.skip:
            raise InputError(f"{place}: {problem} (--skip-bad-rows leaves such rows out.)")
        tell(SkippedRow(place, problem))
