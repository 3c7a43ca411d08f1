"""Texts as counts of hashed n-grams, which need no vocabulary and so no pass over the corpus."""

import pyarrow as pa
from scipy import sparse

from tami_dask.data.bags import csr, text_buffers
from tami_dask.kernels.tokens import count_ngrams


def hash_counts(
    texts: pa.Array, width: int, analyzer: str, ngrams: tuple[int, int], dtype: str
) -> sparse.csr_array:
    """Count each text's n-grams, as ``HashingVectorizer(alternate_sign=False, norm=None)`` does."""
    utf8, offsets = text_buffers(texts)
    counts, columns, indptr = count_ngrams(utf8, offsets, width, ngrams, words=analyzer == "word")
    return csr(counts.astype(dtype), columns, indptr, width)
