import numpy as np
import pytest
from hypothesis import given

from tami_dask import MILES, BagClassifier
from tami_dask.kernels import references
from tests.methods.cases import (
    awkward_cases,
    fewer_examples,
    gammas,
    noisy_case,
    on_real_data,
    real_case,
    similarities,
)


def assert_miles_like_oracle(case, gamma):
    method = MILES(gamma, sample_size=len(case.instances)).fit(case.given)
    case.assert_vectors(method, similarities(case, case.instances, gamma))


@fewer_examples
@given(awkward_cases(), gammas)
def test_miles_on_awkward_bags(case, gamma):
    assert_miles_like_oracle(case, gamma)


@pytest.mark.slow
@on_real_data
def test_real_data(real_data, source):
    case = real_case(real_data, *source)
    assert_miles_like_oracle(case, "scale")


@pytest.mark.parametrize("sparse", [False, True])
def test_bags_that_span_tiles(monkeypatch, sparse):
    monkeypatch.setattr(references, "_TILE_ENTRIES", 1)
    case = noisy_case(20, n_classes=3, sparse=sparse)
    assert_miles_like_oracle(case, 0.05)


def test_miles_weighs_only_a_few_instances():
    case = noisy_case()
    weights = BagClassifier(MILES(), C=0.1).fit(case.bags, case.y).classifier_.weights
    assert 0 < np.count_nonzero(weights) < weights.size / 10
