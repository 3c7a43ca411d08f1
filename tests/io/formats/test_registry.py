import pytest

from tami_dask import InputError
from tests.io.formats.clean_table import CLEAN, assert_is_the_clean_table


def test_an_oddly_named_file(read):
    assert_is_the_clean_table(read(CLEAN, "table.dat", format="csv"))
    with pytest.raises(InputError, match="--format"):
        read(CLEAN, "table.dat")


@pytest.mark.parametrize("name", ["t.parquet", "t.mat"])
def test_a_file_that_is_not_what_its_name_says(read, name):
    with pytest.raises(InputError, match="cannot be read as"):
        read(CLEAN, name)
