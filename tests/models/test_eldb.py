import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from tami_dask import ELDB, BagClassifier, InputError
from tami_dask.engine.sampling import sample_positions
from tami_dask.kernels import references
from tami_dask.models.eldb import base_and_stream
from tests.helpers import poor_model
from tests.methods.cases import Case, awkward_cases, noisy_case, on_real_data, real_case
from tests.oracles import eldb as oracle
from tests.oracles.shared import distance_table

modes, distances = ["a", "r"], ["hausdorff", "means"]


def eldb(mode="a", distance="hausdorff", **settings):
    paper = {"alpha": 0.75, "n_batches": 2, "sample_size": 1000, "C": 0.1, "scaling": "columns"}
    return ELDB(mode, distance, **{**paper, "random_state": 0, **settings})


def table_of(model, bags, case):
    return distance_table(bags, case.bags, oracle.DISTANCES[model.distance])


def split_of(model, case):
    return base_and_stream(case.y, model.alpha, model.random_state)


def oracle_sets(model, case, scores, lead=0.0):
    base, stream = split_of(model, case)
    return oracle.sets(scores, base, stream, model.psi, model.mode, model.n_batches, lead)


def sets_of(model):
    return [sorted(map(int, ids)) for ids in model.sets_]


def assert_like_oracle(model, case, new_bags):
    model.fit(case.given, case.y)
    table, (base, stream) = table_of(model, case.bags, case), split_of(model, case)
    sets = oracle_sets(model, case, oracle.scores(table, case.y, base))
    assert sets_of(model) == sets
    assert len(sets) > 1, "or there is no vote to test"
    case.assert_vectors(model.method_, table[:, sorted(set().union(*sets))], scale=table.max())

    classifiers, weights = oracle.ensemble(table, case.y, base, stream, sets, model.C)
    np.testing.assert_allclose(model.weights_, weights)
    new_table = table_of(model, new_bags, case)
    shares = oracle.vote(new_table, sets, classifiers, weights)
    margins = [c.decision_function(new_table[:, s]) for c, s in zip(classifiers, sets, strict=True)]
    # The solver's tolerance decides for a bag that lies on one of the borders.
    clear = np.all([lead_of(margin) > 0.01 for margin in margins], axis=0)
    assert clear.mean() > 0.8
    won = shares[np.arange(len(shares)), model.predict(new_bags)]
    np.testing.assert_allclose(won[clear], shares.max(axis=1)[clear])
    balance = 2 * (shares[:, 1] if shares.shape[1] == 2 else shares) - 1
    half_a_vote = 0.5 / model.classifier_.votes.sum()
    found = model.decision_function(new_bags)
    np.testing.assert_allclose(found[clear], balance[clear], rtol=0, atol=half_a_vote)


def lead_of(margins):
    return abs(margins) if margins.ndim == 1 else np.diff(np.sort(margins))[:, -1]


@pytest.mark.parametrize("mode", modes)
@pytest.mark.parametrize("distance", distances)
@pytest.mark.parametrize(
    ("n_classes", "dtype", "sparse"), [(2, "float32", True), (3, "float64", False)]
)
def test_the_whole_procedure(mode, distance, n_classes, dtype, sparse):
    model = eldb(mode, distance, psi=8, alpha=0.5, n_batches=4)
    new = noisy_case(40, n_classes, dtype, seed=1)
    assert_like_oracle(model, noisy_case(48, n_classes, dtype, sparse), new.bags)


@pytest.mark.slow
@on_real_data
@pytest.mark.parametrize(("mode", "distance"), [("a", "hausdorff"), ("r", "means")])
def test_real_data(real_data, source, mode, distance):
    whole = real_case(real_data, *source)
    bags = [bag for index, bag in enumerate(whole.bags) if index % 4]
    case = Case(bags, np.delete(whole.y, np.s_[::4]), whole.sparse)
    assert_like_oracle(eldb(mode, distance, psi=40), case, whole.bags[::4])


def test_bags_that_span_tiles(monkeypatch):
    monkeypatch.setattr(references, "_TILE_ENTRIES", 1)
    assert_like_oracle(eldb(psi=12), noisy_case(), noisy_case(20, seed=1).bags)


@poor_model
@given(
    awkward_cases(),
    st.builds(
        eldb,
        st.sampled_from(modes),
        st.sampled_from(distances),
        psi=st.integers(1, 4),
        alpha=st.sampled_from([0.5, 0.1, 0.75]),
        n_batches=st.sampled_from([2, 1, 20]),
    ),
)
def test_the_sets_of_awkward_bags(case, model):
    base, _ = split_of(model, case)
    model.set_params(psi=min(model.psi, len(base)))
    table = table_of(model, case.bags, case)
    scores = oracle.scores(table, case.y, base)
    # A mean is rounded to the data's dtype, so an offset costs precision.
    scale = max(table.max(), abs(case.instances).max() * (model.distance == "means"))
    slack = case.tolerance * scale * table.max() * len(base) ** 2
    sets = oracle_sets(model, case, scores, slack)
    assume(sets == oracle_sets(model, case, scores, -slack))
    found = sets_of(model.fit(case.given, case.y))
    assert list(map(len, found)) == list(map(len, sets))
    for ours, theirs in zip(found, sets, strict=True):  # Either of two bags that tie will do.
        np.testing.assert_allclose(sorted(scores[ours]), sorted(scores[theirs]), atol=slack)
    case.assert_vectors(model.method_, table[:, sorted(set().union(*found))], scale=scale)


@pytest.mark.parametrize("mode", modes)
def test_a_copy_does_not_beat_the_lowest_score(mode):
    model = eldb(mode, psi=2).fit([[[0.0, 1]], [[4.0, 1], [5, 3]]] * 8, [0, 1] * 8)
    assert (len(model.sets_), model.weights_.tolist()) == (1, [1])


def test_on_large_data_bags_are_scored_against_a_sample_of_the_base():
    case, model = noisy_case(160), eldb("r", "means", psi=20, sample_size=90, random_state=3)
    table, (base, _) = table_of(model, case.bags, case), split_of(model, case)
    judges = base[sample_positions(len(base), 90, 3, "sample")]
    sampled, exact = (
        oracle_sets(model, case, oracle.scores(table, case.y, among)) for among in (judges, base)
    )
    assert sets_of(model.fit(case.bags, case.y)) == sampled != exact


def test_the_split_is_seeded_shuffled_and_leaves_no_class_out_of_the_base():
    y = np.repeat([0, 1, 2], [60, 40, 1])
    base, stream = base_and_stream(y, 0.25, 0)
    assert sorted([*base, *stream]) == list(range(101))
    assert np.bincount(y[base]).tolist() == [15, 10, 1]
    assert set(y[stream[:10]]) == set(y[stream[-10:]]) == {0, 1}
    assert base.tolist() == base_and_stream(y, 0.25, 0)[0].tolist()
    assert base.tolist() != base_and_stream(y, 0.25, 1)[0].tolist()


@pytest.mark.parametrize(("n_bags", "psi"), [(40, 36), (110, 90)])
def test_without_a_stream_there_is_one_set_of_nine_tenths_of_the_base(n_bags, psi):
    case = noisy_case(n_bags)
    assert list(map(len, eldb(alpha=1).fit(case.bags, case.y).sets_)) == [psi]


def test_it_is_no_method_for_another_classifier():
    case = noisy_case()
    with pytest.raises(InputError, match="It is a classifier by itself"):
        BagClassifier(ELDB()).fit(case.bags, case.y)
