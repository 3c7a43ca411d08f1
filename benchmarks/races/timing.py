"""Contenders take turns, so that a change in the machine's load falls on all alike."""

import time
from collections.abc import Callable

import numpy as np

from tami_dask.data.bags import Array


def in_turns(n_rounds: int, *contenders: Callable[[], object]) -> Array:
    """For each contender, its seconds in each round."""
    return np.array([list(map(seconds_of, contenders)) for _ in range(n_rounds)]).T


def seconds_of(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def report(name: str, first: Array, second: Array, target: str, unit: str = "s") -> None:
    ratios = first / second
    print(
        f"{name}: {np.median(first):.3g} {unit} / {np.median(second):.3g} {unit} = "
        f"{np.median(ratios):.2f} ({ratios.min():.2f} to {ratios.max():.2f} in {len(ratios)} "
        f"rounds); target {target}",
        flush=True,
    )


def require_agreement(what: str, share: float) -> None:
    """Not all: the baselines differ on near ties."""
    print(f"  equal {what}: {share:.2%}")
    if share < 0.97:
        raise SystemExit("The two do not compute the same thing.")
