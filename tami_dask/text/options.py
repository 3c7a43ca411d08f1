"""What the user asks for text, and the settings that come of it."""

import re
from dataclasses import dataclass, replace
from typing import Any

from tami_dask.data.checks import check_choice, check_count
from tami_dask.data.errors import InputError
from tami_dask.data.schema import TextSettings
from tami_dask.text.splitting import UNITS

DEFAULT_WIDTH = 2**18
_WIDEST = 2**24
_LONGEST_NGRAM = 10

Ngrams = int | str | tuple[int, int]
"""``3`` is 1 to 3; ``"2-3"`` and ``(2, 3)`` are 2 to 3."""


@dataclass(frozen=True)
class TextOptions:
    """The user's options for text. None keeps the default, or what a model or store has."""

    split: str | None = None
    hash_width: int | str | None = None
    word_ngrams: Ngrams | None = None
    char_ngrams: Ngrams | None = None
    encoder: str | None = None
    keep_text: bool | None = None

    def __post_init__(self) -> None:
        if self.split is not None:
            check_choice("--split", self.split, [*UNITS, "none"])
        kinds = self.word_ngrams, self.char_ngrams, self.encoder
        if sum(kind is not None for kind in kinds) > 1:
            raise InputError("Give only one of --word-ngrams, --char-ngrams and --encoder.")
        if self.encoder is not None and self.hash_width is not None:
            raise InputError("--hash-width does not apply to an --encoder. Leave one out.")

    def settings(self, inherited: TextSettings | None = None) -> TextSettings:
        """Apply the options to the ``inherited`` settings of a model or store, or to defaults."""
        settings = inherited or TextSettings(DEFAULT_WIDTH)
        hashing = self.hash_width, self.word_ngrams, self.char_ngrams
        changes: dict[str, Any] = {}
        if settings.encoder and hashing != (None, None, None):
            settings = TextSettings(DEFAULT_WIDTH, split=settings.split)
        if self.hash_width is not None:
            changes["width"] = _parse_width(self.hash_width)
        for analyzer, ngrams in ("word", self.word_ngrams), ("char", self.char_ngrams):
            if ngrams is not None:
                changes |= {"analyzer": analyzer, "ngrams": _parse_ngrams(analyzer, ngrams)}
        if self.encoder is not None:
            from tami_dask.text.encoder import describe_encoder

            settings = replace(describe_encoder(str(self.encoder), inherited), split=settings.split)
        if self.split is not None:
            changes["split"] = None if self.split == "none" else self.split
        if self.keep_text is not None:
            changes["keeps_text"] = bool(self.keep_text)
        return replace(settings, **changes)


def _parse_width(width: Any) -> int:
    if written := re.fullmatch(r"(?:2\^|2\*\*)(\d{1,3})|(\d{1,30})", str(width)):
        width = 2 ** int(written[1]) if written[1] else int(written[2])
    check_count("--hash-width", width, least=2)
    if width > _WIDEST:
        raise InputError(f"--hash-width is {width:,} columns, but at most 2^24 are supported.")
    return int(width)


def _parse_ngrams(analyzer: str, ngrams: Ngrams) -> tuple[int, int]:
    spelled = "-".join(map(str, ngrams)) if isinstance(ngrams, tuple | list) else str(ngrams)
    written = re.fullmatch(r"(?:(\d\d?)-)?(\d\d?)", spelled)
    shortest, longest = (int(written[1] or 1), int(written[2])) if written else (0, 0)
    if not 1 <= shortest <= longest <= _LONGEST_NGRAM:
        raise InputError(
            f"--{analyzer}-ngrams must be a length up to {_LONGEST_NGRAM}, such as 3 for 1 to 3, "
            f"or a range such as 2-3, not {ngrams!r}."
        )
    return shortest, longest
