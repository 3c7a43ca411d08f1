from itertools import product

import numpy as np
import pytest
from scipy import sparse


@pytest.fixture(params=[np.asarray, sparse.csr_array], ids=["dense", "csr"])
def layout(request):
    return request.param


@pytest.fixture(
    params=list(
        product(
            [
                (1, 0, 0),
                (1, 1e6, 0),
                (1, 0, 2),
                (1, 0, 1e3),
                (1e-25, 0, 0),
                (1e19, 0, 0),
                (3e37, 0, 5),
            ],
            [1, 200],
        )
    ),
    ids=str,
)
def clusters(request):
    """Two clusters with a gap between them, scaled and moved."""
    (scale, offset, gap), n_features = request.param
    random = np.random.default_rng(0)
    sides = gap * random.choice([-1, 1, 1, 1], (300, 1))
    return (scale * (random.standard_normal((300, n_features)) + sides) + offset).astype(np.float32)
