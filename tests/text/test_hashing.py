import sys
import tracemalloc

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.feature_extraction.text import HashingVectorizer
from sklearn.utils import murmurhash3_32

from tami_dask.kernels import tokens
from tami_dask.text.hashing import hash_counts

# Letters that lower by context, to two, or to more bytes; case-ignorable marks; kinds of space.
AWKWARD = "aB_1 \t\n\0'.\u03a3\u03c2\u0130\u023a\u0307\u02b0\xad\x1c\x85\u3000\U00010400\U0001f600"
TEXTS = st.lists(st.text(AWKWARD, max_size=40) | st.text(), min_size=1, max_size=6)


def arrow(strings):
    return pa.array(strings, pa.large_string())


def assert_as_scikit_learn(texts, width=2**20, analyzer="word", ngrams=(1, 1)):
    expected = HashingVectorizer(
        n_features=width, alternate_sign=False, norm=None, analyzer=analyzer, ngram_range=ngrams
    ).transform(texts.to_pylist())
    counts = hash_counts(texts, width, analyzer, ngrams, "float64")
    assert counts.shape == expected.shape
    for part in "indptr", "indices", "data":
        np.testing.assert_array_equal(getattr(counts, part), getattr(expected, part))


@pytest.mark.parametrize("analyzer", ["word", "char"])
@given(
    strings=TEXTS,
    width=st.sampled_from([1, 64, 65, 2**18 + 1, 2**24]) | st.integers(1, 2**20),
    ngrams=st.lists(st.integers(1, 4), min_size=2, max_size=2).map(sorted).map(tuple),
)
def test_counts_equal_scikit_learns(analyzer, strings, width, ngrams):
    sliced = arrow(["before", *strings, "after"])[1:-1]
    assert_as_scikit_learn(sliced, width, analyzer, ngrams)


@pytest.mark.parametrize(
    ("analyzer", "around"),
    [
        ("word", "a\u03a3{0}\u03a3 "),  # Lower case, word character, and cased or case-ignorable.
        ("word", "{0}\u03a3a\u03a3{0} "),  # Which of the last two.
        ("char", " {0}"),  # White space.
    ],
)
def test_every_code_point(analyzer, around):
    codes = np.r_[:0xD800, 0xE000 : sys.maxunicode + 1]
    letters = np.tile([ord(letter) for letter in around.format("?")], (len(codes), 1))
    letters[:, letters[0] == ord("?")] = codes[:, None]
    blocks = np.array_split(letters.astype("<u4"), 300)
    texts = arrow([block.tobytes().decode("utf-32-le") for block in blocks])
    assert_as_scikit_learn(texts, analyzer=analyzer)


@pytest.mark.parametrize("analyzer", ["word", "char"])
@pytest.mark.parametrize("ngrams", [(1, 3), (4, 4)])
def test_long_texts_and_many_rounds_of_output(analyzer, ngrams, monkeypatch):
    monkeypatch.setattr(tokens, "_ENTRIES_AT_ONCE", 1)
    random = np.random.default_rng(0)
    alphabet = [*AWKWARD, *"abcdef  "]
    picks = [random.integers(len(alphabet), size=size) for size in (70_000, 0, 9, 30_000, 30_000)]
    strings = ["".join(alphabet[pick] for pick in text) for text in picks]
    assert_as_scikit_learn(arrow([*strings, "\u023a" * 9000]), 9973, analyzer, ngrams)


def test_the_hash_without_a_32_bit_absolute_value():
    word = "akqlrggi"
    assert murmurhash3_32(word) == -(2**31)
    assert_as_scikit_learn(arrow([word]), width=1000)


def test_ngrams_longer_than_any_text():
    assert_as_scikit_learn(arrow(["ab cd", "\u0130"]), analyzer="char", ngrams=(2, 10**12))
    assert hash_counts(arrow(["ab cd"]), 8, "char", (6, 10**12), "float32").nnz == 0


@pytest.mark.parametrize("strings", [[], [""], ["", "a ."]])
def test_nothing_to_count(strings):
    counts = hash_counts(arrow(strings), 8, "word", (1, 2), "float32")
    assert (counts.shape, counts.nnz) == ((len(strings), 8), 0)
    assert (counts.dtype, counts.indices.dtype) == (np.float32, np.int32)


def test_memory_does_not_grow_with_the_number_of_ngrams():
    texts = arrow(["to be or not " * 400_000])
    hash_counts(arrow(["compiled"]), 1024, "char", (1, 3), "float32")
    tracemalloc.start()
    try:
        counts = hash_counts(texts, 1024, "char", (1, 3), "float64")
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert counts.sum() == 3 * 13 * 400_000 - 3
    assert peak < 4 * texts.nbytes  # Most of which is reserved, and never touched.
