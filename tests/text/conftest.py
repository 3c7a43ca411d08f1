import os

import pytest

from tami_dask.data.errors import InputError
from tami_dask.text import encoder


def skip_unless_required(error):
    if os.environ.get("TAMI_DASK_REQUIRE_ENCODER"):
        raise error
    pytest.skip(str(error))


@pytest.fixture(autouse=True)
def nothing_loaded():
    encoder._loaded.clear()


@pytest.fixture(scope="session")
def encoder_extra():
    try:
        encoder._check_installed()
    except InputError as error:
        skip_unless_required(error)


@pytest.fixture
def from_hub():
    """``describe_encoder``, for a model that has to be downloaded."""

    def describe(name):
        try:
            return encoder.describe_encoder(name)
        except InputError as error:
            if "Hugging Face Hub failed" not in str(error):
                raise
            skip_unless_required(error)

    return describe
