"""A text's vector from its tokens' vectors. Axes are text, token and feature, with no padding."""

from collections.abc import Callable

import numpy as np

from tami_dask.data.bags import Array

POOLINGS: dict[str, Callable[[Array], Array]] = {
    "cls": lambda tokens: tokens[:, 0],
    "max": lambda tokens: tokens.max(axis=1),
    "mean": lambda tokens: tokens.mean(axis=1),
    "mean_sqrt_len_tokens": lambda tokens: tokens.sum(axis=1) / np.sqrt(tokens.shape[1]),
    "weightedmean": lambda tokens: np.average(tokens, 1, np.arange(1, tokens.shape[1] + 1)),
    "lasttoken": lambda tokens: tokens[:, -1],
}


def pool(tokens: Array, modes: tuple[str, ...], *, normalise: bool) -> Array:
    tokens = tokens.astype(np.float64)
    vectors = np.hstack([POOLINGS[mode](tokens) for mode in modes])
    if normalise:
        vectors /= np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-12)
    return vectors
