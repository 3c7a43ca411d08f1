import numpy as np
import pytest

from tami_dask import InputError, Notice, read_bags
from tests.helpers import assert_same_bags

HEADER = """@relation shapes
@attribute id {a,b}
@attribute bag relational
  @attribute x numeric
  @attribute y numeric
@end bag
@attribute class {no,yes}
@data
"""
ROW = 'a,"1,2\\n3,4",yes\n'


@pytest.fixture
def read(tmp_path):
    def read_text(text, **options):
        (tmp_path / "bags.arff").write_text(text, encoding="utf-8")
        return read_bags(tmp_path / "bags.arff", **options)

    return read_text


def test_the_syntax_that_weka_takes(read):
    corpus, y = read(
        r"""% It's a comment.
        @RELATION Ann's shapes
        @Attribute id STRING
        @ATTRIBUTE 'the bag' Relational % and another
            @attribute "Größe, in %" REAL [0,9]
            @attribute	'it\'s'	integer
        @End 'the bag'
        @attribute class{ 'no, never' , "?", sí }
        @DATA
        007 , "1, 2\n 3 ,4e0\n" , 'no, never' % trailing
        % between
        'a \"b\" \\n',' .5\t-6\r\n\'7\',8',?
        "é"	"9,10"	'?'
        """
    )
    assert_same_bags(corpus, [[[1, 2], [3, 4]], [[0.5, -6], [7, 8]], [[9, 10]]])
    assert corpus.ids.tolist() == ["007", 'a "b" \\n', "é"]
    assert y.tolist() == ["no, never", None, "?"]
    assert corpus.schema.feature_names == ("Größe, in %", "it's")


def test_the_class_may_be_absent(read, monkeypatch):
    monkeypatch.setattr("tami_dask.io.formats.arff.BATCH_BYTES", 1)
    corpus, y = read(HEADER.replace("@attribute class {no,yes}", "") + 'a,"1,2"\nb,"3,4"')
    assert_same_bags(corpus, [[[1, 2]], [[3, 4]]])
    assert y is None


def test_a_missing_feature_is_reported_with_its_line(read):
    with pytest.raises(InputError, match="line 10: bag 'b', column 'y' is NaN or missing"):
        read(HEADER + ROW + 'b,"1,?",no')


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ('b,"1,2",maybe', "'maybe' is not among the values of 'class'.*line 7"),
        ('c,"1,2",no', "'c' is not among the values of 'id'"),
        ('?,"1,2",no', "bag id is missing"),
        ('b,"1,2"', "2 cells, but 3"),
        ('b,"1,2",no,no', "4 cells, but 3"),
        ('b,"1,2",', "a cell is empty"),
        ('b,"1,2\\n1,2,3",no', "instance 2 of bag 'b' has 3 values, but 2"),
        ('b,"1",no', "has 1 values"),
        ('b,"1,",no', "'' for 'y'"),
        ('b,"1,2%",no', "'2%' for 'y'"),
        ('b,"1_0,2",no', "'1_0' for 'x'"),
        ('b,"",no', "bag 'b' is empty"),
        ("b,?,no", "bag 'b' is empty"),
        ('b,"1,2,no', "not closed"),
    ],
)
def test_a_bad_row_is_named_or_skipped(read, caplog, row, message):
    with pytest.raises(InputError, match=rf"bags\.arff, line 10: .*{message}"):
        read(HEADER + ROW + row)
    with pytest.warns(Notice, match="Skipped 1 bad row"):
        assert_same_bags(read(HEADER + ROW + row, skip_bad_rows=True)[0], [[[1, 2], [3, 4]]])
    assert "line 10" in caplog.text


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("y numeric", "y {red,blue}", "line 5: feature 'y' is nominal"),
        ("y numeric", "x numeric", "'x' is declared more than once"),
        ("y numeric", "y numeric {0.5}", "line 5: attribute 'y' has a weight"),
        ("y numeric", "top speed numeric", "unknown type 'speed'"),
        ("y numeric", "y", "lacks a name or a type"),
        ("{no,yes}", "{no,\nyes}", "line 7: .*Keep them on one line"),
        ("@end bag\n", "", "'@end bag' is missing"),
        ("@end bag", "@end bag\n@attribute age numeric", "declares 'id', 'bag', 'age', 'class'"),
        (HEADER, "@attribute x numeric\n@data\n", "no relational attribute"),
        ("@data\n", "", "line 8: expected @relation"),
        ("@data\n", "@data ", "more after @data"),
        ("@data\n" + ROW, "", "no @data line"),
        (",yes\n", ",yes,{2}\n", "line 9: .*a weight"),
        ("3,4", "{1 4}", "line 9: .*a sparse row"),
        (ROW, ROW + ROW, "two bags have the id 'a'"),
    ],
)
def test_a_fault_of_the_whole_file_cannot_be_skipped(read, old, new, message):
    with pytest.raises(InputError, match=message):
        read((HEADER + ROW).replace(old, new), skip_bad_rows=True)


@pytest.mark.parametrize(
    ("name", "counts"),
    [("musk1", (92, 47, 476, 166)), ("mutagenesis3_atoms", (188, 125, 1618, 10))],
)
def test_published_counts(real_data, name, counts):
    corpus, y = read_bags(real_data / f"formats/{name}.arff")
    assert (len(y), sum(y == 1), *np.vstack(list(corpus)).shape) == counts


def test_musk_agrees_with_its_matlab_twin(real_data):
    corpus, y = read_bags(real_data / "formats/musk1.arff")
    twin, twin_y = read_bags(real_data / "classic/musk1.mat", keep_last_column=False)
    assert_same_bags(corpus, twin)
    np.testing.assert_array_equal(y == 1, twin_y == 1)
