"""The choice of representatives, on one core."""

import ctypes
import os
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
from synthetic_bags import noisy_bags
from threadpoolctl import threadpool_limits
from watching import folder_with_room, peak_bytes

from races.baselines import MU
from races.timing import in_turns, report, require_agreement, seconds_of
from tami_dask import TAMI, BagClassifier, ingest, read_bags
from tami_dask.commands.digits import MODELS, digit_bags
from tami_dask.data.bags import Array, Bags
from tami_dask.data.schema import Schema
from tami_dask.engine.corpus import Corpus
from tami_dask.engine.engine import Engine
from tami_dask.engine.scratch import Scratch
from tami_dask.methods.density_peaks import approximate_peaks, exact_peaks, packed

N_CLUSTERS = 20


def exact(_: Path) -> None:
    from pydpc import Cluster, core

    points = _clustered(10_000)
    wide, corpus = points.astype(np.float64), _corpus_of(points, Engine())

    def with_our_cutoff() -> Array:
        distances = core.get_distances(wide)
        found = Cluster(wide, autoplot=False, distances=distances, kernel_size=MU * distances.max())
        return np.argsort(-found.density * found.delta)[:N_CLUSTERS]

    ours = partial(_select, exact_peaks, corpus, Engine())
    contenders = partial(Cluster, wide, autoplot=False), with_our_cutoff, ours
    with threadpool_limits(1):
        require_agreement("representatives", np.isin(with_our_cutoff(), ours()).mean())
        rounds = np.array([list(map(_seconds_and_megabytes, contenders)) for _ in range(3)])
    for number, name in enumerate(["pydpc", "pydpc, given the cutoff"]):
        report(f"Exact selection, {name}", rounds[:, number, 0], rounds[:, 2, 0], "15")
        report("  memory beyond the points", rounds[:, number, 1], rounds[:, 2, 1], "5", "MB")


def approximate(_: Path) -> None:
    """The prototype stage reads one store 32 times. It stays in the cache, which favours it.

    Like that store's prototypes, the points are noise without clusters.
    """
    with folder_with_room(6) as folder, threadpool_limits(1):
        engine = Engine(scratch=Scratch(folder / "scratch"))
        store = ingest(noisy_bags(np.arange(31_250) % 2), folder / "store")
        noise = np.random.default_rng(0).standard_normal((1_000_000, 200), dtype=np.float32)
        times = in_turns(
            3,
            partial(
                _select,
                approximate_peaks,
                _corpus_of(noise, engine),
                engine,
                TAMI().n_representatives,
            ),
            partial(TAMI().with_shared_work, store.with_shards(32 * list(store.shards)), engine),
        )
    report("Approximate selection over the prototype stage", *times, "at most 3")


def agreement(_: Path) -> None:
    points = _clustered(100_000)
    corpus = _corpus_of(points, Engine())
    found = [_select(peaks, corpus, Engine()) for peaks in (exact_peaks, approximate_peaks)]
    print(f"Of {N_CLUSTERS} peaks of clusters, both selections find {np.isin(*found).sum()}")
    training, test = (read_bags(bags, labels=bags.labels)[0] for bags in digit_bags(100_000))
    for pooling, method in MODELS.items():
        models = [
            BagClassifier(TAMI(**method.get_params() | {"selection": selection})).fit(training)
            for selection in ("exact", "approximate")
        ]
        chosen = [set(map(bytes, model.method_.representatives_)) for model in models]
        scores = [f"{model.score(test, test.labels):.2%}" for model in models]
        print(
            f"Digits, {pooling}: {len(chosen[0] & chosen[1])} of {len(chosen[0])} representatives "
            f"in common; exact {scores[0]}, approximate {scores[1]}"
        )


def _clustered(n_points: int) -> Array:
    random = np.random.default_rng(0)
    points = random.standard_normal((n_points, 200), dtype=np.float32)
    centres = random.standard_normal((N_CLUSTERS, 200), dtype=np.float32)
    return points + centres[random.integers(N_CLUSTERS, size=n_points)]


def _corpus_of(points: Array, engine: Engine) -> Corpus:
    """In shards of a thousand, as the prototypes of a store are."""
    parts = np.array_split(points, len(points) // 1000)
    return Corpus([engine.scratch.save(Bags.of_rows(part)) for part in parts], Schema.of(points))


def _select(peaks: Callable, points: Corpus, engine: Engine, count: int = N_CLUSTERS) -> Array:
    return peaks(packed(points, engine), count, MU, engine, 0).positions


def _seconds_and_megabytes(work: Callable[[], object]) -> tuple[float, float]:
    """The memory is how far the process grows, and at least 1. This takes Linux and glibc."""
    ctypes.CDLL(None).malloc_trim(0)  # Or work would fit unseen into what the last round freed.
    Path("/proc/self/clear_refs").write_text("5")
    before = peak_bytes(os.getpid())
    return seconds_of(work), max((peak_bytes(os.getpid()) - before) / 1e6, 1)
