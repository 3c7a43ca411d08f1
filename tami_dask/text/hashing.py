"""Texts as counts of hashed n-grams, which need no vocabulary and so no pass over the corpus."""

import pyarrow as pa
from scipy import sparse

from tami_dask.bags import csr
from tami_dask.checks import check_choice, check_count
from tami_dask.errors import InputError
from tami_dask.kernels.tokens import count_ngrams
from tami_dask.text.buffers import text_buffers

ANALYZERS = ("word", "char")
WIDEST = 2**24


def hash_counts(
    texts: pa.Array, width: int, analyzer: str, ngrams: tuple[int, int], dtype: str
) -> sparse.csr_array:
    """What ``HashingVectorizer(alternate_sign=False, norm=None)`` gives: a row for each text."""
    check_hashing(width, analyzer, ngrams)
    utf8, offsets = text_buffers(texts)
    counts, columns, indptr = count_ngrams(utf8, offsets, width, ngrams, words=analyzer == "word")
    return csr(counts.astype(dtype), columns, indptr, width)


def check_hashing(width: int, analyzer: str, ngrams: tuple[int, int]) -> None:
    check_choice("analyzer", analyzer, ANALYZERS)
    check_count("The hash width", width)
    if width > WIDEST:
        raise InputError(f"The hash width must be at most {WIDEST:,}, not {width:,}.")
    check_count("The shortest n-gram's length", ngrams[0])
    check_count("The longest n-gram's length", ngrams[1], least=ngrams[0])
