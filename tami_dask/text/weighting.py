"""Sublinear TF-IDF: ``(1 + ln tf) · (1 + ln((1 + N) / (1 + df)))``, then rows of length 1."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from tami_dask.data.bags import Array, Bags, csr
from tami_dask.data.errors import InputError

Frequencies = tuple[int, Array, Array]
"""A number of instances, the columns that they use, and how many of them use each."""


def frequencies(bags: Bags) -> Frequencies:
    """The document frequencies of a block of hashed bags, in which a document is an instance."""
    counts: Any = bags.instances
    df = np.bincount(counts.indices)
    columns = np.flatnonzero(df)
    return counts.shape[0], columns, df[columns]


def inverse_frequencies(blocks: Iterable[Frequencies], width: int) -> Array:
    """The weight of each column, ``1 + ln((1 + N) / (1 + df))``, from all blocks' frequencies."""
    n_instances, df = 0, np.zeros(width, dtype=np.int64)
    for count, columns, block_df in blocks:
        n_instances += count
        df[columns] += block_df
    if not df.any():
        raise InputError(
            "No text has a token, so the bags cannot be told apart. A word needs two letters or "
            "digits: check --text-column, or for symbols and single letters use --char-ngrams 1-3."
        )
    return 1 + np.log((1 + n_instances) / (1 + df))


def weighted(bags: Bags, idf: Array) -> Bags:
    """The bags with each count ``tf`` as ``(1 + ln tf) · idf``, and each row scaled to length 1."""
    counts: Any = bags.instances
    values = (1 + np.log(counts.data)) * idf[counts.indices].astype(counts.dtype, copy=False)
    lengths = np.diff(counts.indptr)
    filled = np.flatnonzero(lengths)
    norms = np.sqrt(np.add.reduceat(np.square(values, dtype=np.float64), counts.indptr[filled]))
    values /= np.repeat(norms.astype(values.dtype), lengths[filled])
    return replace(bags, instances=csr(values, counts.indices, counts.indptr, counts.shape[1]))
