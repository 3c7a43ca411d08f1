"""``demo``: the whole job on bags of handwritten digits. Does this bag hold a 9?"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from tami_dask.commands.runs import passing_run
from tami_dask.data.bags import Array
from tami_dask.data.errors import inform
from tami_dask.engine.clusters import Resources
from tami_dask.engine.corpus import Corpus, open_store
from tami_dask.engine.engine import Engine
from tami_dask.engine.progress import Progress
from tami_dask.engine.sampling import generator
from tami_dask.io.destinations import write_source
from tami_dask.io.layout import Layout
from tami_dask.io.sources import BagsInMemory
from tami_dask.methods.tami import TAMI
from tami_dask.models.classifier import BagClassifier
from tami_dask.models.metrics import decide
from tami_dask.models.registry import load_model
from tami_dask.store.places import Place
from tami_dask.store.publishing import Destination

N_TRAINING_BAGS, N_TEST_BAGS = 16_000, 4_000
NINE, NO_NINE = "yes", "no"
MODELS = {"sum": TAMI(), "concat": TAMI(n_representatives=20, pooling="concat")}
_LAYOUT = Layout(shard_bytes=6 * 2**20)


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


def demo(
    out: Place, resources: Resources, progress: Progress, *, overwrite: bool = False
) -> dict[str, float]:
    """Write the stores and a model per pooling into ``out``. Returns held-out accuracies."""
    if resources.scheduler is None and resources.workers is None:
        resources = replace(resources, workers=2)
    with passing_run(resources, progress, out) as run:
        engine = run.engine(data_bytes=0)
        engine.executor.require_shared(out, "Give an --out that all workers share.")
        training, test = (
            _store(bags, name, out, engine, overwrite=overwrite)
            for name, bags in zip(("train", "test"), digit_bags(), strict=True)
        )
        accuracies = {}
        for name, method in MODELS.items():
            inform(f"Training with {name} pooling and {method.n_representatives} representatives")
            path = out / f"{name}.model"
            BagClassifier(method).fit_corpus(training, engine).save(path, overwrite=overwrite)
            model = load_model(path)
            codes = [decide(scores)[0] for _, scores in model.score_blocks(test, engine)]
            accuracies[name] = float(
                np.mean(model.class_order_[np.concatenate(codes)] == test.labels)
            )
    return accuracies


def _store(bags: DigitBags, name: str, out: Place, engine: Engine, *, overwrite: bool) -> Corpus:
    ids = [f"{name}-{index}" for index in range(len(bags.labels))]
    source = BagsInMemory(bags, bags.labels, ids, known_as=[rows.tolist() for rows in bags.members])
    write_source(source, Destination(out / f"{name}.zarr", "store", overwrite), _LAYOUT, engine)
    return open_store(out / f"{name}.zarr")
