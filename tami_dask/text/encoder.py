"""Embed texts with a sentence-transformers model, without PyTorch: tokenise, transform and pool.

A process loads each model once, and its threads share it.
"""

import threading
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from typing import Any

import numpy as np
import pyarrow as pa

from tami_dask.data.bags import Array
from tami_dask.data.errors import InputError, inform, notify
from tami_dask.data.schema import TextSettings
from tami_dask.text.model_files import ModelFiles, ModelSettings, find_model, read_settings
from tami_dask.text.transformer import Bert, OnnxModel, import_runtime

_TEXTS_AT_ONCE = 2048
_TOKENS_PER_BATCH = 512  # On one thread, larger batches take more memory and no less time.
_MAX_LOADED = 2
_CHARACTERS_PER_TOKEN = 64  # Far more than any language needs.

# From (n_texts, length, width), with no padding, to (n_texts, width).
_POOLINGS: dict[str, Callable[[Array], Array]] = {
    "cls": lambda tokens: tokens[:, 0],
    "max": lambda tokens: tokens.max(axis=1),
    "mean": lambda tokens: tokens.mean(axis=1),
    "mean_sqrt_len_tokens": lambda tokens: tokens.sum(axis=1) / np.sqrt(tokens.shape[1]),
    "weightedmean": lambda tokens: np.average(tokens, 1, np.arange(1, tokens.shape[1] + 1)),
    "lasttoken": lambda tokens: tokens[:, -1],
}

# Keys of tokenizer_config.json, and what BertNormalizer calls them.
_BERT_OPTIONS = {
    "do_lower_case": "lowercase",
    "strip_accents": "strip_accents",
    "tokenize_chinese_chars": "handle_chinese_chars",
}

_loaded: dict[str, "_Encoder"] = {}  # By fingerprint, oldest first.
_loading = threading.Lock()


def describe_encoder(name: str, known: TextSettings | None = None) -> TextSettings:
    """Load the model ``name``, and return the settings that a store records to find it again.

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
            f"the mean of up to {settings.max_tokens} tokens' vectors, not normalised."
        )
    if settings.prompt:
        inform(f"The encoder puts its default prompt {settings.prompt!r} before each text.")
    return TextSettings(encoder.width, None, None, files.name, fingerprint, commit=files.commit)


def encode(texts: pa.Array, settings: TextSettings, dtype: str) -> Array:
    """Vectors of shape (n_texts, width). ``settings`` come from ``describe_encoder``."""
    encoder = _get_encoder(settings)
    vectors = np.zeros((len(texts), encoder.width), dtype)
    any_truncated = False
    with _as_input_error(str(settings.encoder)):
        for start in range(0, len(texts), _TEXTS_AT_ONCE):
            part = slice(start, start + _TEXTS_AT_ONCE)
            any_truncated |= encoder.fill(texts[part], vectors[part])
    if any_truncated:
        notify(
            f"Some texts are longer than the encoder's {encoder.settings.max_tokens} tokens, and "
            "were truncated. Split them into shorter instances to use all of their words."
        )
    return vectors


class _Encoder:
    """A loaded model."""

    def __init__(self, files: ModelFiles) -> None:
        self.settings = read_settings(files)
        self._tokenise = _Tokeniser(files, self.settings)
        weights = files.weights()
        assert weights is not None
        is_exported = weights.suffix == ".onnx"
        self._transform = (
            OnnxModel(weights) if is_exported else Bert(weights, files.read("config.json"))
        )
        self.width: int = self._embed(np.zeros((1, 2), np.int64)).shape[1]

    def fill(self, texts: pa.Array, out: Array) -> bool:
        """Write the texts' vectors to ``out``, and return whether any text was truncated.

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
        tokens = self._transform(ids).astype(np.float64)
        vectors = np.hstack([_POOLINGS[mode](tokens) for mode in self.settings.pooling])
        if self.settings.normalise:
            vectors /= np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-12)
        return vectors[:, : self.settings.kept_width]


class _Tokeniser:
    """Turns a text into a model's token ids, with its prompt and within its length limit."""

    def __init__(self, files: ModelFiles, settings: ModelSettings) -> None:
        import tokenizers

        tokenizers.set_max_threads(1)  # Dask supplies the parallelism.
        config = files.read("tokenizer_config.json")
        tokenizer = tokenizers.Tokenizer.from_file(str(files.folder / "tokenizer.json"))
        tokenizer.normalizer = _normaliser(tokenizer.normalizer, config, settings)
        self._tokenizer = tokenizer.compile()
        self._prompt, self._side = settings.prompt, config.get("truncation_side", "right")
        self._max_tokens = settings.max_tokens

    def __call__(self, text: str) -> tuple[list[int], bool]:
        """The ids, and whether the text had to be truncated."""
        text = self._needed_part(self._prompt + text)
        ids = self._ids(text, self._max_tokens + 1)
        if len(ids) <= self._max_tokens:
            return ids, False
        return self._ids(text, self._max_tokens), True

    def _needed_part(self, text: str) -> str:
        """Enough of a text to fill the limit, so that a huge one is not tokenised whole."""
        size, ample = _CHARACTERS_PER_TOKEN * self._max_tokens, 2 * self._max_tokens + 100
        while size < len(text):
            part = text[:size] if self._side == "right" else text[-size:]
            if len(self._ids(part, ample)) == ample:
                return part
            size *= 4
        return text

    def _ids(self, text: str, most: int) -> list[int]:
        from tokenizers import Truncation

        truncation = Truncation(most, direction=self._side)
        return self._tokenizer.encode(text, padding=None, truncation=truncation).ids


def _normaliser(normaliser: Any, config: dict[str, Any], settings: ModelSettings) -> Any:
    """The normaliser of tokenizer.json, changed as the model's other files ask."""
    from tokenizers.normalizers import BertNormalizer, Lowercase, Sequence

    is_generic = config.get("tokenizer_class") in ("PreTrainedTokenizerFast", "TokenizersBackend")
    if isinstance(normaliser, BertNormalizer) and not is_generic:
        # Where the two files disagree, transformers follows tokenizer_config.json.
        for key in config.keys() & _BERT_OPTIONS:
            setattr(normaliser, _BERT_OPTIONS[key], config[key])
    if not settings.lower_case:
        return normaliser
    return Lowercase() if normaliser is None else Sequence([Lowercase(), normaliser])


def _get_encoder(settings: TextSettings) -> _Encoder:
    """The model with the fingerprint of ``settings``, loaded unless it is already."""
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
    with _as_input_error(files.name):
        _loaded[fingerprint] = _Encoder(files)
    if len(_loaded) > _MAX_LOADED:
        del _loaded[next(iter(_loaded))]
    return _loaded[fingerprint]


@contextmanager
def _as_input_error(name: str) -> Iterator[None]:
    """Report a failure to load or run the model ``name`` as a fault of its files."""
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
        # Not imported yet: onnx is slow to load, and a model's own ONNX file does without it.
        for module in "huggingface_hub", "onnx", "safetensors", "tokenizers":
            if find_spec(module) is None:
                raise ImportError(f"No module named {module!r}")
    except ImportError as error:
        raise InputError(
            f"An encoder needs packages that are missing here ({error}). On every machine that "
            "works on the job, install tami-dask with its extra 'encoder'. In a clone: "
            'pip install ".[encoder]"'
        ) from error
