import numpy as np
import pandas as pd
import pytest
from sklearn.model_selection import train_test_split
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline

from tami_dask import InputError, Notice, SimpleMI, ingest, read_bags
from tami_dask.io.api import as_corpus
from tami_dask.io.matching import in_order_of

BAGS = [np.full((1, 2), n) for n in range(8)]
Y = list("abcdefgh")
SHUFFLED = [5, 2, 7, 0, 3, 6, 1, 4]
NAMES = [f"bag{n}" for n in range(8)]


def corpus_of(ids):
    return read_bags(BAGS, ids=ids)[0]


def ordered(corpus, y):
    return list(in_order_of(corpus, y, "y"))


@pytest.mark.parametrize(
    ("ids", "index"),
    [
        (NAMES, NAMES),
        (range(1, 9), range(1, 9)),
        (range(8), pd.Index(range(8), name="bag")),
        ([f"00{n + 1}" for n in range(8)], range(1, 9)),
    ],
)
def test_a_series_or_dict_is_matched_by_id(ids, index, tmp_path):
    y = pd.Series(Y, index=index).iloc[SHUFFLED]
    pd.DataFrame({"bag": ids, "x": 0.5}).to_csv(tmp_path / "x.csv", index=False)
    for keyed in y, y.to_dict():
        assert ordered(corpus_of(ids), keyed) == Y
        assert ordered(corpus_of(ids)[[6, 1]], keyed) == ["g", "b"]
        for source, options in (BAGS, {"ids": ids}), (corpus_of(ids), {}), (tmp_path / "x.csv", {}):
            corpus, labels = read_bags(source, labels=keyed, groups=keyed, **options)
            assert labels.tolist() == corpus.groups.tolist() == Y


def test_ids_in_a_level_of_the_index_and_in_a_series_of_bags():
    y = pd.Series(Y, index=pd.MultiIndex.from_arrays([[0] * 8, NAMES])).iloc[SHUFFLED]
    assert ordered(corpus_of(NAMES), y) == Y
    bags = pd.Series(BAGS, index=NAMES)
    assert ordered(as_corpus(bags), y) == read_bags(bags, labels=y)[1].tolist() == Y


@pytest.mark.parametrize("ids", [NAMES, range(8), range(1, 9), range(8, 0, -1)])
def test_a_positional_series_stays_so_however_often_it_is_cut(ids):
    corpus, y = corpus_of(ids), pd.Series(Y)
    for _ in range(3):
        assert ordered(corpus, y) == [Y[int(bag[0, 0])] for bag in corpus]
        corpus, _, y, _ = train_test_split(corpus, y, random_state=0)


def test_a_list_of_bags_and_columns_of_one_frame_are_positional():
    y = pd.Series(Y, index=SHUFFLED)
    assert ordered(as_corpus(BAGS), y) == read_bags(BAGS, labels=y)[1].tolist() == Y
    assert read_bags(BAGS, ids=pd.Series(range(8), index=SHUFFLED), labels=y)[1].tolist() == Y
    with pytest.warns(Notice, match="taken in order"):
        assert ordered(corpus_of(NAMES), pd.Series(Y, index=Y)) == Y


@pytest.mark.parametrize("ids", [NAMES, range(1, 9)])
def test_folds_that_were_cut_from_another_order_are_refused(ids):
    y = pd.Series(Y, index=ids).iloc[::-1]
    for fold in slice(0, 6), slice(6, 8):
        with pytest.raises(InputError, match="cuts folds by position"):
            ordered(corpus_of(ids)[fold], y.iloc[fold])


@pytest.mark.parametrize(
    ("ids", "y", "message"),
    [
        (SHUFFLED, pd.Series(Y), "ids or row numbers"),
        (None, pd.Series(Y, index=SHUFFLED), "ids or row numbers"),
        (NAMES, pd.Series(Y, index=["typo", *NAMES[1:]]), "lacks 1 of the 8, such as 'bag0'"),
        (NAMES, {"bag0": "a"}, "lacks 7 of the 8"),
        (NAMES, pd.Series([*Y, "z"], index=[*NAMES, "bag0"]), "both 'a' and 'z'"),
    ],
)
def test_what_is_ambiguous_or_matches_in_part_is_refused(ids, y, message):
    with pytest.raises(InputError, match=message):
        ordered(corpus_of(ids), y)


def test_labels_for_files_name_every_bag_and_are_part_of_the_origin(tmp_path):
    (table := tmp_path / "x.csv").write_text("bag,x\na,1\nb,2")
    for labels, message in (pd.Series([0, 1]), "matched by id"), ({"a": 0}, "lacks 1 of the 2"):
        with pytest.raises(InputError, match=message):
            read_bags(table, labels=labels)
    ingest(table, tmp_path / "store", labels={"a": 0, "b": 1})
    again = ingest(table, tmp_path / "store", labels={"a": 1, "b": None}, overwrite=True)
    assert again.labels.tolist() == [1, None]


def test_a_pipeline_refuses_labels_in_another_order_and_says_how_to_order_them():
    corpus, bags = corpus_of(NAMES), pd.Series(BAGS, index=NAMES)
    shuffled = pd.Series(Y, index=NAMES).iloc[SHUFFLED]
    pipeline = make_pipeline(SimpleMI(), KNeighborsClassifier(1))
    for y in shuffled, shuffled.to_dict():
        for source, in_order in (
            (corpus, pd.Series(y).rename(str).loc[corpus.ids]),
            (bags, pd.Series(y).loc[bags.index]),
        ):
            with pytest.raises(InputError, match="not in the bags' order"):
                pipeline.fit(source, y)
            assert pipeline.fit(source, in_order).predict(source).tolist() == Y
    assert pipeline.fit(BAGS, pd.Series(Y)).predict(BAGS).tolist() == Y


def test_two_series_are_matched_by_an_unnamed_index_of_integers():
    bags, y = (pd.Series(values, index=range(100, 108)) for values in (BAGS, Y))
    shuffled = y.iloc[SHUFFLED]
    assert ordered(as_corpus(bags), shuffled) == read_bags(bags, labels=shuffled)[1].tolist() == Y
    with pytest.raises(InputError, match="before any split"):
        ordered(as_corpus(bags.iloc[:6]), shuffled.iloc[:6])
    for fold in y.iloc[[6, 1, 3]], pd.Series(["g", "b", "d"]):
        assert ordered(as_corpus(bags.iloc[[6, 1, 3]]), fold) == ["g", "b", "d"]


def test_two_series_of_which_one_may_have_been_renumbered_are_refused():
    bags, y = pd.Series(BAGS), pd.Series(Y)
    for some_bags, some_y in (bags, y.iloc[SHUFFLED]), (bags.iloc[SHUFFLED], y):
        with pytest.raises(InputError, match="ids or row numbers"):
            ordered(as_corpus(some_bags), some_y)
        with pytest.raises(InputError, match="ids or row numbers"):
            read_bags(some_bags, labels=some_y)
        assert ordered(as_corpus(some_bags), some_y.to_dict()) == y[some_bags.index].tolist()
