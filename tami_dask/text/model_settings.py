"""What a model's sentence-transformers configuration asks for, or why that cannot be honoured."""

from dataclasses import dataclass
from typing import Any, NoReturn

from tami_dask.data.errors import InputError, listed
from tami_dask.text.model_files import ModelFiles
from tami_dask.text.pooling import POOLINGS
from tami_dask.text.transformer.bert import padding_position

_MODULES = [("Transformer", ""), ("Pooling", "1_Pooling"), ("Normalize", "2_Normalize")]

# Older models have a switch for each mode. The modes that are on are joined in this order.
_POOLING_SWITCHES = {
    "pooling_mode_cls_token": "cls",
    "pooling_mode_max_tokens": "max",
    "pooling_mode_mean_tokens": "mean",
    "pooling_mode_mean_sqrt_len_tokens": "mean_sqrt_len_tokens",
    "pooling_mode_weightedmean_tokens": "weightedmean",
    "pooling_mode_lasttoken": "lasttoken",
}
_PLAIN_TRANSFORMER = {
    "transformer_task": "feature-extraction",
    "modality_config": {"text": {"method": "forward", "method_output_name": "last_hidden_state"}},
    "module_output_name": "token_embeddings",
}
_PLAIN_NORMALIZE = dict.fromkeys(["module_input_name", "module_output_name"], "sentence_embedding")
_NO_LIMIT = 10**9  # transformers writes 1e30 for a tokeniser without one.


@dataclass(frozen=True)
class ModelSettings:
    most_tokens: int
    is_assumed: bool = False
    lower_case: bool = False
    prompt: str = ""
    pooling: tuple[str, ...] = ("mean",)
    normalise: bool = False
    kept_width: int | None = None


def read_settings(files: ModelFiles) -> ModelSettings:
    modules = files.read("modules.json")
    if not modules:
        return ModelSettings(_most_tokens(files, None), is_assumed=True)
    _check_modules(files, modules)

    transformer = files.read("sentence_*_config.json")
    most_tokens = _most_tokens(files, transformer.pop("max_seq_length", None))
    lower_case = bool(transformer.pop("do_lower_case", False))
    transformer.pop("unpad_inputs", None)  # It changes only the speed.
    _check_plain(files, transformer, _PLAIN_TRANSFORMER)
    _check_plain(files, files.read("2_Normalize/config.json"), _PLAIN_NORMALIZE)

    overall = files.read("config_sentence_transformers.json")
    prompt_name = overall.get("default_prompt_name")
    prompt = (overall["prompts"][prompt_name] or "") if prompt_name else ""
    pooling = files.read("1_Pooling/config.json")
    if prompt and not pooling.get("include_prompt", True):
        _refuse(files, "leaves its prompt out of the pooling")
    return ModelSettings(
        most_tokens,
        lower_case=lower_case,
        prompt=prompt,
        pooling=_pooling_modes(files, pooling),
        normalise=len(modules) == len(_MODULES),
        kept_width=overall.get("truncate_dim"),
    )


def _most_tokens(files: ModelFiles, stated: int | None) -> int:
    config = files.read("config.json")
    limit = stated or files.read("tokenizer_config.json").get("model_max_length") or _NO_LIMIT
    if (n_positions := config.get("max_position_embeddings", 0)) > 0:
        padding = padding_position(config)
        limit = min(limit, n_positions if padding is None else n_positions - padding - 1)
    if limit >= _NO_LIMIT:
        _refuse(files, "has no max_seq_length or other limit to a text's length")
    return int(limit)


def _check_modules(files: ModelFiles, modules: list[dict[str, Any]]) -> None:
    kinds = [
        kind.rpartition(".")[2] if kind.startswith("sentence_transformers.") else kind
        for kind in (module["type"] for module in modules)
    ]
    expected_kinds, expected_paths = zip(*_MODULES[: max(len(modules), 2)], strict=True)
    if tuple(kinds) != expected_kinds:
        _refuse(files, f"has the modules {listed(kinds)}, not Transformer, Pooling and Normalize")
    if (paths := tuple(module["path"] for module in modules)) != expected_paths:
        _refuse(files, f"keeps its modules in the folders {listed(paths)}")


def _check_plain(files: ModelFiles, config: dict[str, Any], plain: dict[str, Any]) -> None:
    for key, value in config.items():
        if value and value != plain.get(key):
            _refuse(files, f"sets {key} to {value!r}")


def _pooling_modes(files: ModelFiles, pooling: dict[str, Any]) -> tuple[str, ...]:
    switched_on = [mode for switch, mode in _POOLING_SWITCHES.items() if pooling.get(switch)]
    stated = pooling.get("pooling_mode") or switched_on
    modes = (stated,) if isinstance(stated, str) else tuple(stated)
    if not modes or not set(modes) <= set(POOLINGS):
        _refuse(files, f"pools by {listed(modes) or 'no mode named in 1_Pooling/config.json'}")
    return modes


def _refuse(files: ModelFiles, problem: str) -> NoReturn:
    raise InputError(
        f"The encoder {files.name!r} {problem}, which is not supported. Choose another model, or "
        "embed the texts with sentence-transformers and ingest the vectors."
    )
