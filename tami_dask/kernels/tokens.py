"""Count the hashed word or character n-grams of UTF-8 texts, as scikit-learn does.

A text is read a few thousand tokens at a time. They are spelled in lower case, end to end, so
that every n-gram is a stretch of bytes to hash.
"""

import functools
import re
import sys
from typing import Any

import numpy as np

from tami_dask.data.bags import Array
from tami_dask.kernels.column_sets import add_column, drain, empty_set
from tami_dask.kernels.compiled import kernel, plain

# An entry of `character_table` is the code point in lower case, and above it these flags.
LOWER_CASE = 2**21 - 1
WORD, SPACE, CASED, CASE_IGNORABLE = 2**21, 2**22, 2**23, 2**24

# The two letters that the table cannot lower. One depends on its neighbours, and one becomes two.
CAPITAL_SIGMA, FINAL_SIGMA = 0x3A3, 0x3C2
DOTTED_CAPITAL_I, DOT_ABOVE = 0x130, 0x307

_PLANE = 2**16

_TOKENS_AT_ONCE = 4096
_ENTRIES_AT_ONCE = 2**20
_BLANK = ord(" ")


def count_ngrams(
    utf8: Array, offsets: Array, width: int, ngrams: tuple[int, int], *, words: bool
) -> tuple[Array, Array, Array]:
    """The counts of each text ``utf8[offsets[i]:offsets[i + 1]]``, as the three arrays of CSR."""
    utf8 = utf8.view()
    utf8.flags.writeable = False  # One signature, without a copy of a read-only buffer.
    offsets = plain(offsets, np.int64)
    sizes = np.diff(offsets)
    longest = int(sizes.max(initial=0))
    shortest_n, longest_n = (int(min(n, longest + 1)) for n in ngrams)
    most_entries = np.minimum(sizes * (longest_n - shortest_n + 1), width)

    # Lowering adds half at most. Only a word as long as its text touches all of these pages.
    spelling = np.empty(2 * longest + 8, np.uint8)
    tokens = spelling, np.zeros(_TOKENS_AT_ONCE + longest_n + 2, np.int64)
    tally = np.zeros(width, np.uint32), empty_set(width)
    capacity = int(most_entries.max(initial=0)) + _ENTRIES_AT_ONCE
    data, indices = np.empty(capacity, np.uint32), np.empty(capacity, np.int32)
    indptr = np.zeros(len(offsets), np.int64)

    texts, rule = (utf8, offsets, most_entries), (character_table(), words, shortest_n, longest_n)
    data_parts, index_parts, row = [data[:0]], [indices[:0]], 0
    while row < len(sizes):
        row, n_entries = _count_rows(texts, row, rule, tokens, tally, (data, indices, indptr))
        data_parts.append(data[:n_entries].copy())
        index_parts.append(indices[:n_entries].copy())
    return np.concatenate(data_parts), np.concatenate(index_parts), indptr


@kernel
def _count_rows(
    texts: Any, row: int, rule: Any, tokens: Any, tally: Any, out: Any
) -> tuple[int, Any]:
    """Count from ``row`` on while ``out`` has room. Return the next row and the entries written."""
    utf8, offsets, most_entries = texts
    table, words, shortest_n, longest_n = rule
    spelling, starts = tokens
    data, indices, indptr = out
    end = np.int64(0)
    while row < len(most_entries) and end + most_entries[row] <= len(data):
        text = utf8[offsets[row] : offsets[row + 1]]
        position, kept = np.int64(0), np.int64(0)
        while position < len(text):
            if words:
                position, n_tokens = _spell_words(text, position, table, spelling, starts, kept)
            else:
                position, n_tokens = _spell_letters(text, position, table, spelling, starts, kept)
            for n in range(shortest_n, min(longest_n, n_tokens) + 1):
                _tally(spelling, starts[max(kept - n + 1, 0) : n_tokens + 1], n, words, tally)
            kept = min(longest_n - 1, n_tokens)
            _keep_last(spelling, starts, n_tokens, kept)
        row_end = _append(tally, data, indices, end)
        indptr[row + 1] = indptr[row] + row_end - end
        row, end = row + 1, row_end
    return row, end


@kernel
def _spell_words(
    text: Array, position: int, table: Array, spelling: Array, starts: Array, n_tokens: int
) -> tuple[int, int]:
    """Append runs of two or more word characters, each followed by a blank."""
    size, letters, full = starts[n_tokens], 0, n_tokens + _TOKENS_AT_ONCE
    while position < len(text) and n_tokens < full:
        code, position = _decode(text, position)
        entry = table[np.uint64(code)]
        if entry & WORD:
            is_final = code == CAPITAL_SIGMA and _is_final_sigma(text, position, table)
            size = _encode(FINAL_SIGMA if is_final else entry & LOWER_CASE, spelling, size)
            letters += 1
            # The dot that lowering adds is not a word character.
            if code != DOTTED_CAPITAL_I and position < len(text):
                continue
        if letters >= 2:
            spelling[size] = _BLANK
            n_tokens += 1
            starts[n_tokens] = size + 1
        size, letters = starts[np.uint64(n_tokens)], 0
    return position, n_tokens


@kernel
def _spell_letters(
    text: Array, position: int, table: Array, spelling: Array, starts: Array, n_tokens: int
) -> tuple[int, int]:
    """Append characters. Two or more of white space become a blank, but one stays as it is."""
    full = n_tokens + _TOKENS_AT_ONCE
    while position < len(text) and n_tokens < full:
        code, position = _decode(text, position)
        lower = table[code] & LOWER_CASE
        if code == CAPITAL_SIGMA and _is_final_sigma(text, position, table):
            lower = FINAL_SIGMA
        while table[code] & SPACE and position < len(text):
            following, after = _decode(text, position)
            if not table[following] & SPACE:
                break
            lower, position = _BLANK, after
        starts[n_tokens + 1] = _encode(lower, spelling, starts[n_tokens])
        n_tokens += 1
        if code == DOTTED_CAPITAL_I:
            starts[n_tokens + 1] = _encode(np.int64(DOT_ABOVE), spelling, starts[n_tokens])
            n_tokens += 1
    return position, n_tokens


@kernel
def _is_final_sigma(text: Array, end: int, table: Array) -> bool:
    """Whether a cased letter precedes the sigma that stops at ``end``, and none follows it."""
    position, before, after = end - 2, CASE_IGNORABLE, CASE_IGNORABLE
    while position > 0 and before & CASE_IGNORABLE:
        position -= 1
        if text[position] & 0xC0 != 0x80:
            before = table[_decode(text, position)[0]]
    while end < len(text) and after & CASE_IGNORABLE:
        code, end = _decode(text, end)
        after = table[code]
    return before & CASED != 0 and after & CASED == 0


@kernel
def _decode(text: Array, position: int) -> tuple[Any, Any]:
    """The code point at ``position``, and the position of the next."""
    code = np.int64(text[np.uint64(position)])
    if code < 0x80:
        return code, position + 1
    n_more = 1 + (code >= 0xE0) + (code >= 0xF0)
    code &= 0x3F >> n_more
    for more in range(1, n_more + 1):
        code = code << 6 | text[position + more] & 0x3F
    return code, position + 1 + n_more


@kernel
def _encode(code: int, spelling: Array, size: int) -> int:
    if code < 0x80:
        spelling[np.uint64(size)] = code
        return size + 1
    n_more = 1 + (code >= 0x800) + (code >= 0x10000)
    for more in range(n_more):
        spelling[size + n_more - more] = 0x80 | code >> 6 * more & 0x3F
    spelling[size] = (0xFF80 >> n_more | code >> 6 * n_more) & 0xFF
    return size + 1 + n_more


@kernel
def _keep_last(spelling: Array, starts: Array, n_tokens: int, kept: int) -> None:
    """Move the last tokens to the front, where they begin the n-grams of those still to come."""
    shift = starts[n_tokens - kept]
    for p in range(starts[n_tokens] - shift):
        spelling[p] = spelling[shift + p]
    for token in range(kept + 1):
        starts[token] = starts[n_tokens - kept + token] - shift


@kernel
def _tally(spelling: Array, starts: Array, n: int, words: bool, tally: Any) -> None:
    """Count each n-gram in its column."""
    counts, in_use = tally
    for token in range(len(starts) - n):
        signed_hash = murmur3(spelling, starts[token], starts[token + n] - words)
        # In 64 bits, where -2**31 has an absolute value too.
        column = np.int64(np.uint32(abs(np.int64(signed_hash))) % np.uint32(len(counts)))
        counts[column] += 1
        add_column(in_use, column)


@kernel
def _append(tally: Any, data: Array, indices: Array, start: int) -> int:
    """Move the counts out, by ascending column. Returns where they end."""
    counts, in_use = tally
    end = start + drain(in_use, indices[start:])
    for entry in range(start, end):
        data[entry], counts[indices[entry]] = counts[indices[entry]], 0
    return end


@kernel
def murmur3(spelling: Array, start: int, stop: int) -> Any:
    """Austin Appleby's 32-bit MurmurHash3 with seed 0. It reads up to four bytes past ``stop``."""
    length, state = stop - start, np.int64(0)
    while start + 4 <= stop:
        state = _rotate(state ^ _scramble(_four_bytes(spelling, start)), np.int64(13))
        state = state * 5 + 0xE6546B64
        start += 4
    tail = _four_bytes(spelling, start) & (1 << 8 * (stop - start)) - 1
    state = (state ^ _scramble(tail) ^ length) & 0xFFFFFFFF
    state = (state ^ state >> 16) * 0x85EBCA6B & 0xFFFFFFFF
    state = (state ^ state >> 13) * 0xC2B2AE35 & 0xFFFFFFFF
    return np.int32(state ^ state >> 16)


@kernel
def _four_bytes(spelling: Array, start: int) -> Any:
    block = np.int64(0)
    for byte in range(4):
        block |= np.int64(spelling[np.uint64(start) + np.uint64(byte)]) << 8 * byte
    return block


@kernel
def _scramble(block: int) -> int:
    return _rotate(block * 0xCC9E2D51, np.int64(15)) * 0x1B873593


@kernel
def _rotate(value: int, bits: Any) -> int:
    """Rotate the low 32 bits to the left. What is left above them means nothing."""
    return value << bits | (value & 0xFFFFFFFF) >> 32 - bits


@functools.cache
def character_table() -> Array:
    """The lower case and the flags of every code point, as this Python has them."""
    table = np.arange(sys.maxunicode + 1, dtype=np.int32)
    table[0xD800:0xE000] = 0  # Surrogates are not valid UTF-8.
    for plane in table.reshape(-1, _PLANE):
        # Most planes are unassigned or private, so that repr escapes all of them.
        if not repr(_text(plane)).isascii():
            plane[:] = _entries(plane)
    return table


def _entries(codes: Array) -> Array:
    lowered = _text(np.where(codes == DOTTED_CAPITAL_I, ord("i"), codes)).lower()
    entries = _codes(lowered).copy()
    for pattern, flag in (r"\w+", WORD), (r"\s+", SPACE):
        for run in re.finditer(pattern, lowered):
            entries[run.start() : run.end()] |= flag

    # Python does not publish these two properties, but they show in how it lowers a sigma.
    is_either = ~_ends_word("AΣ?", codes)
    entries[is_either] |= np.where(_ends_word("AΣ? ", codes[is_either]), CASE_IGNORABLE, CASED)
    return entries


def _ends_word(probe: str, codes: Array) -> Array:
    """Whether the sigma lowers to its final form, with each code point in place of the ``?``.

    The probes are laid end to end, so a letter follows each.
    """
    probes = np.tile(_codes(probe), (len(codes), 1))
    probes[:, probe.index("?")] = np.where(codes == DOTTED_CAPITAL_I, ord("I"), codes)
    return _codes(_text(probes).lower())[probe.index("Σ") :: len(probe)] == FINAL_SIGMA


def _text(codes: Array) -> str:
    return codes.astype("<i4", copy=False).tobytes().decode("utf-32-le")


def _codes(text: str) -> Array:
    return np.frombuffer(text.encode("utf-32-le"), dtype="<i4")
