"""MILES and MILDM, which map a bag to its likeness to training instances."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tami_dask import MILDM, MILES, BagClassifier, InputError, read_bags
from tami_dask.engine.engine import Engine
from tami_dask.kernels import references
from tami_dask.methods.training_set import TrainingSet
from tests.helpers import dense
from tests.methods.cases import awkward_cases, fewer_examples, noisy_case, on_real_data, real_case
from tests.oracles import baselines as oracle
from tests.oracles.shared import discrimination

gammas = st.sampled_from(["scale", 0.3])


def features(case, instances, gamma):
    gamma = oracle.scale_gamma(case.instances) if gamma == "scale" else gamma
    return np.array([oracle.likeness(bag, dense(instances), gamma) for bag in case.bags])


def assert_miles_like_oracle(case, gamma):
    method = MILES(gamma, sample_size=len(case.instances)).fit(case.given)
    case.assert_vectors(method, features(case, case.instances, gamma))


def assert_mildm_like_oracle(case, count, gamma, block_bytes=2**25):
    method = MILDM(count, gamma, sample_size=len(case.instances))
    corpus, _ = read_bags(case.given, dtype=case.instances.dtype)
    engine = Engine(block_bytes=block_bytes)
    method.fit_corpus(TrainingSet.of(corpus, case.y, engine).corpus, engine)
    case.assert_among_instances(method.instances_)
    expected = features(case, method.instances_, gamma)
    case.assert_vectors(method, expected)
    # By their scores, so that either of two instances that tie will do.
    scores = discrimination(features(case, case.instances, gamma), case.y, per_pair=True)
    kept = discrimination(expected, case.y, per_pair=True)
    np.testing.assert_allclose(kept, np.sort(scores)[::-1][:count], rtol=0, atol=case.tolerance)


@fewer_examples
@given(awkward_cases(), gammas)
def test_miles_on_awkward_bags(case, gamma):
    assert_miles_like_oracle(case, gamma)


@fewer_examples
@given(awkward_cases(), st.sampled_from([3, 1, 10]), gammas)
def test_mildm_on_awkward_bags(case, count, gamma):
    assert_mildm_like_oracle(case, min(count, len(case.instances)), gamma)


@pytest.mark.slow
@on_real_data
def test_real_data(real_data, source):
    case = real_case(real_data, *source)
    assert_miles_like_oracle(case, "scale")
    assert_mildm_like_oracle(case, 30, "scale")


@pytest.mark.parametrize("sparse", [False, True])
def test_bags_that_span_tiles_and_blocks_that_lack_a_class(monkeypatch, sparse):
    monkeypatch.setattr(references, "_TILE_ENTRIES", 1)
    case = noisy_case(20, n_classes=3, sparse=sparse)
    assert_miles_like_oracle(case, 0.05)
    assert_mildm_like_oracle(case, 20, 0.05, block_bytes=3000)


def test_miles_weighs_only_a_few_instances():
    case = noisy_case()
    weights = BagClassifier(MILES(), C=0.1).fit(case.bags, case.y).classifier_.weights
    assert 0 < np.count_nonzero(weights) < weights.size / 10


def test_mildm_needs_labels():
    with pytest.raises(InputError, match="No bag has a label"):
        MILDM().fit(noisy_case().bags)
