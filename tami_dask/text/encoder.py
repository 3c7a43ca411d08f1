"""Texts as the vectors of a sentence-transformers model, without PyTorch."""

import importlib
import threading
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import pyarrow as pa

from tami_dask.data.bags import Array
from tami_dask.data.errors import InputError, inform, notify
from tami_dask.data.schema import TextSettings
from tami_dask.text.model_files import ModelFiles, find_model
from tami_dask.text.model_settings import read_settings
from tami_dask.text.model_tokens import Tokeniser
from tami_dask.text.pooling import pool
from tami_dask.text.transformer.bert import Bert
from tami_dask.text.transformer.exported import Exported
from tami_dask.text.transformer.session import import_runtime

_TEXTS_AT_ONCE = 2048
_TOKENS_PER_BATCH = 512  # On one thread, larger batches take more memory and no less time.
_MOST_LOADED = 2

_loaded: dict[str, "_Encoder"] = {}  # By fingerprint, oldest first.
_loading = threading.Lock()


def describe_encoder(name: str, known: TextSettings | None = None) -> TextSettings:
    """The settings by which it is found again. It loads the model, to fail early.

    ``known`` are those of the model or store that the texts are for, if any.
    """
    _check_installed()
    files, fingerprint = find_model(name, known)
    with _loading:
        encoder = _loaded.get(fingerprint) or _load(files, fingerprint)
    settings = encoder.settings
    if settings.is_assumed:
        notify(
            f"The encoder {files.name!r} has no sentence-transformers configuration. Assuming "
            f"the mean of up to {settings.most_tokens} tokens' vectors, not normalised."
        )
    if settings.prompt:
        inform(f"The encoder puts its default prompt {settings.prompt!r} before each text.")
    return TextSettings(encoder.width, None, None, files.name, fingerprint, commit=files.commit)


def encode(texts: pa.Array, settings: TextSettings, dtype: str) -> Array:
    """A row for each text. ``settings`` are those from ``describe_encoder``."""
    encoder = _encoder_of(settings)
    vectors = np.zeros((len(texts), encoder.width), dtype)
    any_truncated = False
    with _blaming_model(str(settings.encoder)):
        for start in range(0, len(texts), _TEXTS_AT_ONCE):
            part = slice(start, start + _TEXTS_AT_ONCE)
            any_truncated |= encoder.fill(texts[part], vectors[part])
    if any_truncated:
        notify(
            f"Some texts are longer than the encoder's {encoder.settings.most_tokens} tokens, and "
            "were truncated. Split them into shorter instances to use all of their words."
        )
    return vectors


class _Encoder:
    def __init__(self, files: ModelFiles) -> None:
        self.settings = read_settings(files)
        self._tokenise = Tokeniser(files, self.settings)
        weights = files.weights()
        assert weights is not None
        is_exported = weights.suffix == ".onnx"
        self._transform = (
            Exported(weights) if is_exported else Bert(weights, files.read("config.json"))
        )
        self.width: int = self._embed(np.zeros((1, 2), np.int64)).shape[1]

    def fill(self, texts: pa.Array, out: Array) -> bool:
        """Write the vectors, and say whether any text was truncated.

        Only texts of equal length share a batch, so there is no padding to compute or to mask.
        """
        by_length: dict[int, dict[int, Array]] = defaultdict(dict)
        any_truncated = False
        for row, text in enumerate(texts):
            ids, is_truncated = self._tokenise(text.as_py())
            any_truncated |= is_truncated
            if ids:
                by_length[len(ids)][row] = np.array(ids, np.int64)
        for length, ids_of_row in by_length.items():
            rows = list(ids_of_row)
            size = max(_TOKENS_PER_BATCH // length, 1) if self._transform.takes_batches else 1
            for start in range(0, len(rows), size):
                batch = rows[start : start + size]
                out[batch] = self._embed(np.stack([ids_of_row[row] for row in batch]))
        return any_truncated

    def _embed(self, ids: Array) -> Array:
        settings = self.settings
        vectors = pool(self._transform(ids), settings.pooling, normalise=settings.normalise)
        return vectors[:, : settings.kept_width]


def _encoder_of(settings: TextSettings) -> _Encoder:
    name, fingerprint = settings.encoder, settings.fingerprint
    assert name
    assert fingerprint
    with _loading:
        if fingerprint in _loaded:
            return _loaded[fingerprint]
        _check_installed()
        files, found = find_model(name, settings)
        if found != fingerprint:
            remedy = "Restore the files it had"
            if files.commit is not None:
                remedy = f"Name the commit it had, as in --encoder {name}@COMMIT"
            raise InputError(
                f"The encoder {name!r} has changed: its fingerprint is {found}, not {fingerprint}, "
                f"so its vectors would not match the earlier ones. {remedy}, or ingest and fit "
                "again."
            )
        return _load(files, fingerprint)


def _load(files: ModelFiles, fingerprint: str) -> _Encoder:
    with _blaming_model(files.name):
        _loaded[fingerprint] = _Encoder(files)
    if len(_loaded) > _MOST_LOADED:
        del _loaded[next(iter(_loaded))]
    return _loaded[fingerprint]


@contextmanager
def _blaming_model(name: str) -> Iterator[None]:
    try:
        yield
    except (InputError, MemoryError):
        raise
    except Exception as error:  # ONNX Runtime's errors have no narrower base.
        cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error).rstrip(". \n")
        raise InputError(
            f"Cannot run the encoder {name!r}: {cause}. Its files may be damaged or of an "
            "unsupported kind. Get them again, or choose another model."
        ) from error


def _check_installed() -> None:
    try:
        import_runtime()
        importlib.import_module("tokenizers")
        importlib.import_module("huggingface_hub")
    except ImportError as error:
        raise InputError(
            f"An encoder needs packages that are missing here ({error}). On every machine that "
            "works on the job, install tami-dask with its extra 'encoder'. In a clone: "
            'pip install ".[encoder]"'
        ) from error
