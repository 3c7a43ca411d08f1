"""Bags of raw text as bags of features."""

import numpy as np

from tami_dask.data.bags import Array, Bags, Matrix, text_buffers
from tami_dask.data.errors import notify
from tami_dask.data.schema import TextSettings

_SCRIPT_SAMPLE_BYTES = 2**16


def with_features(bags: Bags, settings: TextSettings, dtype: str) -> Bags:
    """Bags of raw text with a row of features for each text: hashed counts or encoded vectors."""
    rows: Matrix
    if settings.encoder:
        from tami_dask.text.encoder import encode

        rows = encode(bags.texts, settings, dtype)
    else:
        from tami_dask.text.hashing import hash_counts

        assert settings.analyzer
        assert settings.ngrams
        rows = hash_counts(bags.texts, settings.width, settings.analyzer, settings.ngrams, dtype)
        if settings.analyzer == "word" and _lacks_spaces(bags):
            notify(
                "Much of the text is Chinese, Japanese or Thai, in which spaces do not part the "
                "words. Give --char-ngrams 2."
            )
    return Bags(rows, bags.offsets, bags.columns, bags.texts)


def final_bytes(bags: Bags, settings: TextSettings) -> Array:
    """The bytes that each bag will take in a store. For text, not yet hashed, it is an estimate."""
    if not bags.is_raw_text:
        return bags.instance_bytes
    text_bytes = np.diff(text_buffers(bags.texts)[1][bags.offsets])
    if settings.ngrams is None:
        # Counted eightfold: encoding is slow, and smaller shards share it out among workers.
        return 8 * (text_bytes + bags.sizes * (8 + 4 * settings.width))
    # An entry takes 8 bytes; a word is 4 bytes or more with its space, and a character 1.
    per_length = 2 if settings.analyzer == "word" else 8
    n_lengths = settings.ngrams[1] - settings.ngrams[0] + 1
    return text_bytes * (1 + per_length * n_lengths) + bags.sizes * 16


def _lacks_spaces(bags: Bags) -> bool:
    """Whether much of the text is in a script that has no spaces between words."""
    utf8, offsets = text_buffers(bags.texts)
    sample = utf8[offsets[0] : offsets[-1]][:_SCRIPT_SAMPLE_BYTES].tobytes().decode(errors="ignore")
    points = np.frombuffer(sample.encode("utf-32-le"), np.uint32)
    unspaced = ((points >= 0x3040) & (points <= 0x9FFF)) | ((points >= 0xE00) & (points <= 0xE7F))
    return bool(unspaced.sum() > 0.3 * len(points))
