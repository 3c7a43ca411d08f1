"""Dense bags for benchmarks."""

from collections.abc import Iterator

import numpy as np

from tami_dask.data.bags import Array


def noisy_bags(
    labels: Array, n_features: int = 200, sizes: tuple[int, int] = (10, 70), seed: int = 0
) -> Iterator[Array]:
    """Noise; in a positive bag, a fifth of the instances are shifted in ten features."""
    random = np.random.default_rng(seed)
    for label in labels:
        shape = random.integers(*sizes, endpoint=True), n_features
        bag = random.standard_normal(shape, dtype=np.float32)
        bag[: len(bag) // 5, :10] += label
        yield bag
