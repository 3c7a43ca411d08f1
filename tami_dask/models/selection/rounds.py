"""Successive halving: ever fewer candidates, validated on ever larger samples of the bags."""

import math
import time
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from tami_dask.data.errors import notify
from tami_dask.engine.engine import Engine
from tami_dask.engine.shards import coalesce
from tami_dask.methods.training_set import TrainingSet
from tami_dask.models.base import BagModel
from tami_dask.models.cuts import Aim
from tami_dask.models.folds import ranks_within_classes
from tami_dask.models.held_out import Validation
from tami_dask.models.selection.results import BASELINE, Result

GROWTH, FEWEST_BAGS, MOST_BAGS = 4, 400, 64_000
_FEWEST_PER_CLASS = 50


@dataclass
class _Record:
    """What is saved after each trial."""

    rounds: list[dict[str, Result]] = field(default_factory=list)
    seconds: float = 0.0


@dataclass(frozen=True, eq=False)
class Contest:
    candidates: Mapping[str, BagModel]
    """The most promising first."""
    baseline: BagModel
    """It is in every round, and can win only if it is a candidate too."""
    class_weight: object
    aim: Aim | None
    n_folds: int
    budget: float | None
    seed: int

    def run(self, training: TrainingSet, engine: Engine) -> list[list[Result]]:
        """The results of each round, best first."""
        checkpoint, engine = engine.checkpoints.reserve(), engine.without_checkpoints()
        (record,) = checkpoint.load() or [_Record()]
        started = time.perf_counter() - record.seconds
        names, rounds = list(self.candidates), []
        class_weights = training.class_weights(self.class_weight)
        for number, size in enumerate(sample_sizes(len(training.targets))):
            if number == len(record.rounds):
                record.rounds.append({})
            found = record.rounds[number]
            due = [name for name in dict.fromkeys([BASELINE, *names]) if name not in found]
            if number and not self._can_afford(due, record.rounds[number - 1], record.seconds):
                break
            with (
                engine.progress.stage("search", len(due), "models") as advance,
                engine.in_own_folder() as own,
            ):
                sample = _sample(training, size, self.seed, own.muted()) if due else training
                validation = Validation.of(sample, self.seed, self.n_folds)
                models = [self.candidates.get(name, self.baseline) for name in due]
                attempts = validation.attempts(models, own, share=True)
                for name in due:
                    if self._is_spent(record.seconds) and (number or self._ranked(found)):
                        break
                    found[name] = Result.of(
                        name, next(attempts), validation, class_weights, self.aim
                    )
                    record.seconds = time.perf_counter() - started
                    checkpoint.save(record)
                    advance(1)
                attempts.close()
            if len(found.keys() & set(names)) < len(names):
                notify(
                    f"The budget of {self.budget:g} s ran out after "
                    f"{len(found.keys() & set(names))} of {len(names)} models on {size:,} bags."
                )
                if number and not found.keys() >= set(names[:2]):  # The leaders have not met.
                    break
            rounds.append(sorted(found.values(), key=lambda result: result.rank))
            ranked = self._ranked(found)
            names = ranked[: max(math.ceil(len(ranked) / 2), 2)]
            if not names:
                break
        return rounds

    def _ranked(self, found: Mapping[str, Result]) -> list[str]:
        scored = [n for n, result in found.items() if n in self.candidates and not result.refusal]
        return sorted(scored, key=lambda name: found[name].rank)

    def _is_spent(self, seconds: float) -> bool:
        return self.budget is not None and seconds >= self.budget

    def _can_afford(self, due: list[str], earlier: Mapping[str, Result], seconds: float) -> bool:
        """A round is worth starting if two candidates beside the baseline may finish it."""
        expected = GROWTH * sum(earlier[name].seconds for name in due[:3])
        if due and self._is_spent(seconds + expected):
            notify(f"The budget of {self.budget:g} s leaves no time for a larger sample.")
            return False
        return True


def sample_sizes(n_bags: int) -> list[int]:
    sizes = [min(n_bags, MOST_BAGS)]
    while sizes[0] // GROWTH >= FEWEST_BAGS:
        sizes.insert(0, sizes[0] // GROWTH)
    return sizes


def _sample(training: TrainingSet, size: int, seed: int, engine: Engine) -> TrainingSet:
    """Stratified, and saved: a view would read the whole store in every pass."""
    targets = training.targets
    if size == len(targets):
        return training
    quotas = np.maximum(np.round(training.counts * size / len(targets)), _FEWEST_PER_CLASS)
    is_sampled = ranks_within_classes(targets, seed, "search") < quotas[targets]
    sample = training.at(np.flatnonzero(is_sampled))
    pieces = engine.rewrite("sample", sample.corpus.shards)
    blocks = engine.rewrite("sample", coalesce(pieces, engine.block_bytes))
    return replace(sample, corpus=sample.corpus.with_shards(blocks))
