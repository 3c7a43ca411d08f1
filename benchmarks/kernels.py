"""Prototypes plus mapping on one core, against a per-bag SciPy loop.

Run with: uv run python benchmarks/kernels.py
"""

import time
from collections.abc import Callable

import numpy as np
from scipy.spatial.distance import cdist, pdist, squareform
from threadpoolctl import threadpool_limits

from tami_dask.bags import Bags, offsets_of
from tami_dask.kernels.prototypes import prototype_rows
from tami_dask.kernels.residuals import residual_vectors

N_BAGS, N_FEATURES, N_REPRESENTATIVES, MU = 2000, 200, 3, 0.6
N_ROUNDS, TARGET = 9, 7

Answer = tuple[np.ndarray, np.ndarray]


def scipy_loop(bags: list[np.ndarray], centres: np.ndarray) -> Answer:
    prototypes, vectors = [], []
    for bag in bags:
        pairs = pdist(bag)
        density = squareform(np.exp(-((pairs / (MU * pairs.max())) ** 2))).sum(axis=1)
        affinity = (squareform(pairs) <= pairs.mean()).sum(axis=1)
        prototypes.append(bag[np.argmax(density * affinity)])
        total = (bag - centres[cdist(bag, centres).argmin(axis=1)]).sum(axis=0)
        root = np.sign(total) * np.sqrt(np.abs(total))
        vectors.append(root / np.linalg.norm(root))
    return np.array(prototypes), np.array(vectors)


def kernels(block: Bags, centres: np.ndarray) -> Answer:
    prototypes = block.instances[prototype_rows(block.instances, block.offsets, MU)]
    return prototypes, residual_vectors(block.instances, block.offsets, centres, concat=False)


def microseconds_per_bag(work: Callable[[], Answer]) -> float:
    start = time.perf_counter()
    work()
    return (time.perf_counter() - start) / N_BAGS * 1e6


def main() -> None:
    random = np.random.default_rng(0)
    offsets = offsets_of(random.integers(10, 71, N_BAGS))
    block = Bags(random.standard_normal((offsets[-1], N_FEATURES), dtype=np.float32), offsets)
    bags = [block.bag(index) for index in range(N_BAGS)]
    centres = random.standard_normal((N_REPRESENTATIVES, N_FEATURES), dtype=np.float32)
    contenders = [lambda: scipy_loop(bags, centres), lambda: kernels(block, centres)]

    with threadpool_limits(1):
        # Not all bags: the loop has no tolerance for ties.
        for name, theirs, ours in zip(
            ("prototypes", "vectors"), *(work() for work in contenders), strict=True
        ):
            agreement = np.isclose(theirs, ours, atol=1e-3).all(axis=1).mean()
            print(f"Equal {name}: {agreement:.2%} of bags")
            if agreement < 0.99:
                raise SystemExit("The two do not compute the same thing.")
        times = np.array([list(map(microseconds_per_bag, contenders)) for _ in range(N_ROUNDS)])

    ratios = times[:, 0] / times[:, 1]
    loop, ours = np.median(times, axis=0)
    print(f"SciPy loop {loop:.0f} µs a bag, kernels {ours:.1f} µs a bag")
    print(
        f"Ratio {np.median(ratios):.1f} (from {ratios.min():.1f} to {ratios.max():.1f} "
        f"in {N_ROUNDS} rounds); target {TARGET}"
    )


if __name__ == "__main__":
    main()
