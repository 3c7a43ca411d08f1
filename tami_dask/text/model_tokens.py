"""Texts as the token ids that a model takes."""

import json
from typing import Any

from tami_dask.text.model_files import ModelFiles
from tami_dask.text.model_settings import ModelSettings

_BERT_OPTIONS = {
    "do_lower_case": "lowercase",
    "strip_accents": "strip_accents",
    "tokenize_chinese_chars": "handle_chinese_chars",
}
_CHARACTERS_PER_TOKEN = 64  # Far more than any language needs.


class Tokeniser:
    def __init__(self, files: ModelFiles, settings: ModelSettings) -> None:
        import tokenizers

        tokenizers.set_max_threads(1)  # Dask supplies the parallelism.
        config, definition = files.read("tokenizer_config.json"), files.read("tokenizer.json")
        definition["normalizer"] = _normaliser(definition.get("normalizer"), config, settings)
        self._tokenizer = tokenizers.Tokenizer.from_str(json.dumps(definition)).compile()
        self._prompt, self._side = settings.prompt, config.get("truncation_side", "right")
        self._most_tokens = settings.most_tokens

    def __call__(self, text: str) -> tuple[list[int], bool]:
        """The ids, and whether the text had to be truncated."""
        text = self._needed_part(self._prompt + text)
        ids = self._ids(text, self._most_tokens + 1)
        if len(ids) <= self._most_tokens:
            return ids, False
        return self._ids(text, self._most_tokens), True

    def _needed_part(self, text: str) -> str:
        """Tokenising all of a huge text, only to drop most of it, takes time and memory."""
        size, ample = _CHARACTERS_PER_TOKEN * self._most_tokens, 2 * self._most_tokens + 100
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
    is_generic = config.get("tokenizer_class") in ("PreTrainedTokenizerFast", "TokenizersBackend")
    if normaliser and normaliser["type"] == "BertNormalizer" and not is_generic:
        # Where the two files disagree, transformers follows tokenizer_config.json.
        normaliser |= {name: config[key] for key, name in _BERT_OPTIONS.items() if key in config}
    if not settings.lower_case:
        return normaliser
    steps = [{"type": "Lowercase"}, normaliser] if normaliser else [{"type": "Lowercase"}]
    return {"type": "Sequence", "normalizers": steps}
