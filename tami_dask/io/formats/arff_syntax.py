"""The words of a line of ARFF."""

import re
from typing import NamedTuple

_TOKEN = re.compile(
    r"""
      (?P<quoted> "[^"\\]*(?:\\.[^"\\]*)*" | '[^'\\]*(?:\\.[^'\\]*)*' )
    | (?P<unclosed> ["'] )
    | (?P<comment> %.* )
    | [,{}]
    | [^\s,{}%]+
    """,
    re.VERBOSE,
)
_ESCAPE = re.compile(r"\\(u(?![dD][89a-fA-F])[0-9a-fA-F]{4}|[nrt\\'\"%])")
_CONTROLS = {"n": "\n", "r": "\r", "t": "\t"}


class Word(NamedTuple):
    text: str
    is_quoted: bool = False


COMMA, OPEN, CLOSE, MISSING = Word(","), Word("{"), Word("}"), Word("?")


def words_of(line: str) -> list[Word]:
    """Values, commas and braces, up to any comment. Raises ValueError for an unclosed quote."""
    words = []
    for token in _TOKEN.finditer(line):
        if token.lastgroup == "unclosed":
            raise ValueError(
                f"the quote at character {token.start() + 1} is not closed. Close it on this "
                r"line; \n separates a bag's instances."
            )
        if token.lastgroup == "quoted":
            words.append(Word(_ESCAPE.sub(_unescaped, token[0][1:-1]), is_quoted=True))
        elif token.lastgroup != "comment":
            words.append(Word(token[0]))
    return words


def _unescaped(escape: re.Match[str]) -> str:
    code = escape[1]
    return chr(int(code[1:], 16)) if code[0] == "u" else _CONTROLS.get(code, code)
