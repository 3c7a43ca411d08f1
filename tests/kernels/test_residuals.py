import numpy as np

from tami_dask.kernels.residuals import residual_vectors
from tests.helpers import dense


def test_the_residue_of_a_true_zero_is_not_normalised_into_a_unit_vector(layout):
    centre = np.array([[0.1, 0.7]])
    for rows in np.repeat(centre, 10, axis=0), np.array([[0.3, 0.7], [-0.1, 0.7]]):
        offsets = np.array([0, len(rows)])
        found = residual_vectors(layout(rows), offsets, layout(centre), concat=False)
        assert dense(found).tolist() == [[0, 0]]
