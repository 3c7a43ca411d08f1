"""The data on which methods are compared with their oracles."""

from collections import Counter
from dataclasses import dataclass

import numpy as np
import pytest
from hypothesis import settings
from hypothesis import strategies as st

from tami_dask import read_bags
from tests.helpers import as_sparse, dense, labelled_bags
from tests.oracles import baselines as oracle

fewer_examples = settings(max_examples=settings().max_examples * 2 // 3)


@dataclass
class Case:
    bags: list
    y: np.ndarray
    sparse: bool = False

    @property
    def given(self):
        """The bags as the method gets them. The oracle gets them dense."""
        return as_sparse(self.bags) if self.sparse else self.bags

    @property
    def instances(self):
        return np.concatenate(self.bags)

    @property
    def tolerance(self):
        return {"float32": 1e-6, "float64": 1e-10}[self.bags[0].dtype.name]

    def assert_vectors(self, method, expected, scale=1.0):
        found = dense(method.transform(self.given))
        assert found.dtype == self.bags[0].dtype
        np.testing.assert_allclose(found, expected, rtol=0, atol=self.tolerance * scale)

    def assert_among_instances(self, rows):
        """Each row is a training instance, and no instance is taken twice."""
        assert Counter(map(tuple, dense(rows))) <= Counter(map(tuple, self.instances))


@st.composite
def awkward_cases(draw):
    """On a small grid, distances tie and instances repeat or are all zeros."""
    random = np.random.default_rng(draw(st.integers(0, 2**32)))
    sizes = random.choice([1, 1, 2, 3, 6], random.integers(3, 15))
    shape = sizes.sum(), random.choice([1, 2, 3, 9])
    rows = random.integers(-2, 3, shape) if random.random() < 0.6 else random.normal(size=shape)
    rows = rows * (random.random(shape) < random.choice([0.4, 1])) + random.choice([0, 0, 0, 1000])
    bags = np.split(rows.astype(draw(st.sampled_from(["float32", "float64"]))), sizes.cumsum()[:-1])
    y = random.permutation(len(bags)) % draw(st.sampled_from([2, 3]))
    return Case(bags, y, draw(st.booleans()))


def noisy_case(n_bags=40, n_classes=2, dtype="float64", sparse=False, seed=0):
    """No ties, and classes that overlap."""
    bags, y = labelled_bags(n_bags, n_classes=n_classes, seed=seed)
    random = np.random.default_rng(seed)
    return Case([(b + 2 * random.normal(size=5)).astype(dtype) for b in bags], y, sparse)


def real_case(folder, name, dtype, sparse):
    corpus, y = read_bags(folder / name, dtype=dtype)
    return Case(list(corpus), np.unique(y, return_inverse=True)[1], sparse)


def on_real_data(test):
    """Parametrise ``source``, the arguments of `real_case`."""
    sources = [
        pytest.param(("classic/musk1.mat", "float32", False), id="musk1"),
        pytest.param(
            ("paper/elephant.mat", "float64", True), id="elephant", marks=pytest.mark.slow
        ),
    ]
    quiet = pytest.mark.filterwarnings("ignore:.*dropped the last column")
    return quiet(pytest.mark.parametrize("source", sources)(test))


gammas = st.sampled_from(["scale", 0.3])


def similarities(case, instances, gamma):
    """The oracle's vectors for MILES and MILDM."""
    gamma = oracle.scale_gamma(case.instances) if gamma == "scale" else gamma
    return np.array([oracle.likeness(bag, dense(instances), gamma) for bag in case.bags])
