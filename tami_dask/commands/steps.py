"""A job: steps that run in turn on one cluster. A command is a job of one step."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

from tami_dask.commands.data import Data
from tami_dask.commands.runs import Run
from tami_dask.engine.clusters import Resources
from tami_dask.store.digests import json_digest
from tami_dask.store.manifests import work_dir_beside
from tami_dask.store.places import Place, place_of


@dataclass(frozen=True, kw_only=True)
class Step(ABC):
    command: ClassVar[str]
    overwrite: bool = False

    @property
    @abstractmethod
    def sources(self) -> list[Data]: ...

    @property
    def inputs(self) -> list[str]:
        """As they were given."""
        return [location for data in self.sources for location in data.all_locations]

    @property
    @abstractmethod
    def outputs(self) -> list[Place]: ...

    @property
    def resumes(self) -> bool:
        """Whether its tasks leave checkpoints."""
        return False

    @abstractmethod
    def settings(self) -> dict[str, Any]:
        """JSON, for the run's record."""

    @abstractmethod
    def check(self) -> None:
        """Refuse what can be refused without the inputs, which an earlier step may yet write."""

    @abstractmethod
    def carry_out(self, run: Run) -> bool:
        """False if the outputs were there already."""

    def describe(self) -> dict[str, Any]:
        outputs = list(map(str, self.outputs))
        places = {"command": self.command, "inputs": self.inputs, "outputs": outputs}
        return {**places, "settings": self.settings()}

    @property
    def key(self) -> str:
        """The same for other settings, so that a run with those clears this one's work."""
        return f"{self.command}-{json_digest(list(map(str, self.outputs)) or self.describe())[:8]}"


@dataclass(frozen=True)
class DataStep(Step):
    """From one DATA to one result."""

    data: Data
    out: str | None
    """None for standard output."""

    @property
    def sources(self) -> list[Data]:
        return [self.data]

    @property
    def outputs(self) -> list[Place]:
        return [] if self.out is None else [place_of(self.out)]

    @property
    def resumes(self) -> bool:
        """Rows that have been printed cannot be taken back if a work file proves damaged."""
        return self.out is not None

    def settings(self) -> dict[str, Any]:
        return self.data.settings()


@dataclass(frozen=True)
class Job:
    steps: Sequence[Step]
    resources: Resources = field(default_factory=Resources)
    name: str | None = None
    """Of its file, if it has one."""
    replaces: bool = False
    """Whether other results in its way are replaced. Its own are kept, so that it resumes."""

    @property
    def key(self) -> str:
        return key_of_job(self.name, self.outputs) if self.name else self.steps[0].key

    @property
    def outputs(self) -> list[Place]:
        return [output for step in self.steps for output in step.outputs]

    @property
    def work_dir(self) -> Place | None:
        """None if it has no place to lie beside."""
        if self.resources.work_dir is not None or not self.outputs:
            return self.resources.work_dir
        first = self.outputs[0]
        return work_dir_of_job(self.name, first) if self.name else work_dir_beside(first)

    @property
    def keeps_record(self) -> bool:
        """A plain command that ends well leaves nothing but its result."""
        return self.name is not None or self.resources.work_dir is not None


def key_of_job(name: str, outputs: Sequence[Place]) -> str:
    """Files of one name in different folders may share a work dir."""
    return f"{name}-{json_digest(list(map(str, outputs)))[:8]}"


def work_dir_of_job(name: str, first_output: Place) -> Place:
    return first_output.with_name(f"{name}.run")
