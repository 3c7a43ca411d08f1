"""The demo's bags of handwritten digits, and its methods. Does this bag hold a 9?"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from tami_dask.data.bags import Array
from tami_dask.engine.sampling import generator
from tami_dask.methods.tami import TAMI

N_TRAINING_BAGS, N_TEST_BAGS = 16_000, 4_000
NINE, NO_NINE = "yes", "no"
MODELS = {"sum": TAMI(), "concat": TAMI(n_representatives=20, pooling="concat")}


@dataclass(frozen=True)
class DigitBags:
    images: Array
    members: list[Array]
    """For each bag, the rows of ``images`` that it holds."""
    labels: list[str]

    def __iter__(self) -> Iterator[Array]:
        return (self.images[rows] for rows in self.members)


def digit_bags(n_training_bags: int = N_TRAINING_BAGS) -> tuple[DigitBags, DigitBags]:
    """Training and test bags of 5 to 15 images. They share none, and come sorted by label."""
    from sklearn.datasets import load_digits

    images, digits = load_digits(return_X_y=True)
    random = generator(0, "demo")
    shuffled = random.permutation(len(images))

    def draw(pool: Array, n_bags: int) -> DigitBags:
        nines, others = pool[digits[pool] == 9], pool[digits[pool] != 9]
        members = [random.choice(others, size) for size in random.integers(5, 16, n_bags)]
        for rows in members[: n_bags // 2]:
            places = random.choice(len(rows), random.integers(1, 3), replace=False)
            rows[places] = random.choice(nines, len(places))
        labels = [NINE if (digits[rows] == 9).any() else NO_NINE for rows in members]
        return DigitBags(images.astype(np.float32), members, labels)

    n_test_images = len(images) // 4
    training = draw(shuffled[n_test_images:], n_training_bags)
    return training, draw(shuffled[:n_test_images], N_TEST_BAGS)
