"""Importing this does the set-up that numba leaves until the first kernel runs."""

import numpy as np

from tami_dask.kernels.density import gaussian

gaussian(np.zeros(1), 1.0, np.empty(1))
