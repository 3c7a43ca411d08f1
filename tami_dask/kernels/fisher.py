"""Fisher vectors: the gradient of a bag's log-likelihood under a diagonal Gaussian mixture."""

import math

import numpy as np

from tami_dask.data.bags import Array
from tami_dask.kernels.compiled import kernel


@kernel
def add_gradients(
    rows: Array, owners: Array, weights: Array, means: Array, deviations: Array, out: Array
) -> None:
    """Add each row's terms to ``out[bag, component]``: the weight's, the means', the spreads'."""
    n_components, width = means.shape
    z, shares, priors = np.empty(means.shape), np.empty(n_components), np.empty(n_components)
    for k in range(n_components):
        priors[k] = math.log(weights[k])
        for f in range(width):
            priors[k] -= math.log(deviations[k, f])
    for i in range(len(rows)):
        likeliest, total = -np.inf, 0.0
        for k in range(n_components):
            squared = 0.0
            for f in range(width):
                z[k, f] = (rows[i, f] - means[k, f]) / deviations[k, f]
                squared += z[k, f] ** 2
            shares[k] = priors[k] - squared / 2
            likeliest = max(likeliest, shares[k])
        for k in range(n_components):
            shares[k] = math.exp(shares[k] - likeliest)
            total += shares[k]
        for k in range(n_components):
            sums, share, root = out[owners[i], k], shares[k] / total, math.sqrt(weights[k])
            sums[0] += (share - weights[k]) / root
            pull = share / root
            for f in range(width):
                sums[1 + f] += pull * z[k, f]
                sums[1 + width + f] += pull * (z[k, f] ** 2 - 1) * math.sqrt(0.5)
