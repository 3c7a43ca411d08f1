"""A small table that tests save in many ways, and the corpus that each way must give."""

from tests.helpers import assert_same_bags

CLEAN = "bag,label,x,y\n007,a,1,2\n007,a,3,4.5\nNA,b,-1,1e3\n1e5,,0,0\n"
CLEAN_BAGS = [[[1, 2], [3, 4.5]], [[-1, 1000]], [[0, 0]]]


def assert_is_the_clean_table(corpus):
    assert_same_bags(corpus, CLEAN_BAGS)
    assert corpus.ids.tolist() == ["007", "NA", "1e5"]
    assert corpus.labels.tolist() == ["a", "b", None]
    assert corpus.feature_names == ["x", "y"]
