import ctypes

import numpy as np
import pytest

from tami_dask.solvers.problem import LinearModel


class Words(ctypes.Structure):
    _fields_ = (("words", ctypes.c_uint32 * 8192),)


def leave_signalling_nans_on_the_stack():
    """An argument that is passed by value is copied there."""
    ctypes.pythonapi.Py_IsInitialized(Words((0x7F800001,) * 8192))


@pytest.mark.parametrize(("n_vectors", "n_scores"), [(2, 1), (6, 1), (1, 3)])
def test_what_lies_on_the_stack_causes_no_warning(n_vectors, n_scores):
    vectors = np.ones((n_vectors, 5), dtype=np.float32)
    model = LinearModel(np.ones((n_scores, 5), dtype=np.float32), np.zeros(n_scores))
    leave_signalling_nans_on_the_stack()
    assert (model.scores(vectors) == 5).all()
