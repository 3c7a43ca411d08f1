import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tami_dask import MILDM, InputError, read_bags
from tami_dask.engine.engine import Engine
from tami_dask.kernels import references
from tami_dask.methods.training_set import TrainingSet
from tests.methods.cases import (
    awkward_cases,
    fewer_examples,
    gammas,
    noisy_case,
    on_real_data,
    real_case,
    similarities,
)
from tests.oracles.shared import discrimination


def assert_mildm_like_oracle(case, count, gamma, block_bytes=2**25):
    method = MILDM(count, gamma, sample_size=len(case.instances))
    corpus, _ = read_bags(case.given, dtype=case.instances.dtype)
    engine = Engine(block_bytes=block_bytes)
    method.fit_corpus(TrainingSet.of(corpus, case.y, engine).corpus, engine)
    case.assert_among_instances(method.instances_)
    expected = similarities(case, method.instances_, gamma)
    case.assert_vectors(method, expected)
    # By their scores, so that either of two instances that tie will do.
    scores = discrimination(similarities(case, case.instances, gamma), case.y, per_pair=True)
    kept = discrimination(expected, case.y, per_pair=True)
    np.testing.assert_allclose(kept, np.sort(scores)[::-1][:count], rtol=0, atol=case.tolerance)


@fewer_examples
@given(awkward_cases(), st.sampled_from([3, 1, 10]), gammas)
def test_mildm_on_awkward_bags(case, count, gamma):
    assert_mildm_like_oracle(case, min(count, len(case.instances)), gamma)


@pytest.mark.slow
@on_real_data
def test_real_data(real_data, source):
    case = real_case(real_data, *source)
    assert_mildm_like_oracle(case, 30, "scale")


@pytest.mark.parametrize("sparse", [False, True])
def test_bags_that_span_tiles_and_blocks_that_lack_a_class(monkeypatch, sparse):
    monkeypatch.setattr(references, "_TILE_ENTRIES", 1)
    case = noisy_case(20, n_classes=3, sparse=sparse)
    assert_mildm_like_oracle(case, 20, 0.05, block_bytes=3000)


def test_mildm_needs_labels():
    with pytest.raises(InputError, match="No bag has a label"):
        MILDM().fit(noisy_case().bags)
