"""What the running Python knows about each code point, as a table that kernels can read."""

import functools
import re
import sys

import numpy as np

from tami_dask.data.bags import Array

# An entry is the code point in lower case, and above it these flags.
LOWER_CASE = 2**21 - 1
WORD, SPACE, CASED, CASE_IGNORABLE = 2**21, 2**22, 2**23, 2**24

# The two letters that the table cannot lower. One depends on its neighbours, and one becomes two.
CAPITAL_SIGMA, FINAL_SIGMA = 0x3A3, 0x3C2
DOTTED_CAPITAL_I, DOT_ABOVE = 0x130, 0x307

_PLANE = 2**16


@functools.cache
def character_table() -> Array:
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
