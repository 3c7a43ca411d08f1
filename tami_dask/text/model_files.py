"""A sentence-transformers model's files: find them in a folder or on the Hugging Face Hub, take
their fingerprint, and read the settings that they hold.
"""

import json
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NoReturn

import xxhash

from tami_dask.data.errors import InputError, listed
from tami_dask.data.schema import TextSettings
from tami_dask.text.transformer import ARCHITECTURES, is_bert, padding_position

# Only these and one file of weights are ever fetched or read: no code, and no pickles.
_CONFIG_FILES = [
    "config.json",
    "config_sentence_transformers.json",
    "modules.json",
    "sentence_*_config.json",
    "1_Pooling/config.json",
    "2_Normalize/config.json",
    "tokenizer.json",
    "tokenizer_config.json",
]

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
class ModelFiles:
    """The folder that holds a model. ``commit`` is None unless it came from the Hub."""

    name: str
    folder: Path
    commit: str | None = None

    def read(self, pattern: str) -> Any:
        """The JSON in the first file that matches, or an empty dict."""
        for path in sorted(self.folder.glob(pattern)):
            try:
                return json.loads(path.read_bytes())
            except (OSError, ValueError) as error:
                raise InputError(f"Cannot read {path}: {error}. Get the encoder again.") from error
        return {}

    def usable_weights(self) -> list[str]:
        """The files of weights that could be run, best first: an ONNX export may be stale."""
        config = self.read("config.json")
        native = ["model.safetensors"] if isinstance(config, dict) and is_bert(config) else []
        return [*native, "onnx/model.onnx", "model.onnx"]

    def weights(self) -> Path | None:
        """The best file of weights that the folder has."""
        paths = (self.folder / name for name in self.usable_weights())
        return next(filter(Path.is_file, paths), None)

    def fingerprint(self) -> str:
        """A digest of the files that decide the vectors. Stores and models record it."""
        paths = [path for pattern in _CONFIG_FILES for path in sorted(self.folder.glob(pattern))]
        digest = xxhash.xxh3_128()
        for path in filter(None, [*paths, self.weights()]):
            digest.update(f"{path.relative_to(self.folder).as_posix()}\0".encode())
            with path.open("rb") as file:
                while block := file.read(2**20):
                    digest.update(block)
        return digest.hexdigest()


def find_model(name: str, known: TextSettings | None = None) -> tuple[ModelFiles, str]:
    """The files and fingerprint of a folder, or of ``NAME`` or ``NAME@REVISION`` on the Hub.

    If ``name`` is the encoder of ``known`` and gives no revision, it means the commit recorded
    there. Cached files with that fingerprint then need no network.
    """
    try:
        path = Path(name).expanduser()
        if name and path.is_dir():
            files = ModelFiles(str(path.resolve()), path.resolve())
        else:
            name, revision = _parse_hub_name(name)
            if known is not None and known.encoder == name and revision is None:
                for cached in _cached_revisions(name):
                    if (fingerprint := cached.fingerprint()) == known.fingerprint:
                        return cached, fingerprint
                revision = known.commit
            files = _download(name, revision)
        _check_complete(files)
        return files, files.fingerprint()
    except (OSError, RuntimeError) as error:  # The latter is for the home of an unknown ~user.
        raise InputError(f"Cannot read the encoder {name!r}: {error}.") from error


def with_commit(settings: TextSettings) -> TextSettings:
    """The settings with their encoder's commit, which stores up to format 4 do not record.

    They come back unchanged unless the cache or ``main`` has files with their fingerprint.
    """
    name = settings.encoder
    if name is not None and settings.commit is None and not Path(name).is_absolute():
        with suppress(InputError, ImportError):  # Fitting needs no encoder.
            files, fingerprint = find_model(name, settings)
            if fingerprint == settings.fingerprint:
                return replace(settings, commit=files.commit)
    return settings


def _parse_hub_name(given: str) -> tuple[str, str | None]:
    """The full name, and the revision if one is given."""
    name, at, revision = given.partition("@")
    is_path = name.startswith((".", "/", "~")) or name.count("/") > 1 or Path(given).exists()
    if is_path or not name or (at and not revision):
        raise InputError(
            f"The encoder {given!r} is not a folder. Give a model's folder that every worker can "
            "see, or its NAME or NAME@REVISION on the Hugging Face Hub."
        )
    # As in sentence-transformers, a bare name is one of that project's own models.
    return name if "/" in name else f"sentence-transformers/{name}", revision or None


def _cached_revisions(name: str) -> list[ModelFiles]:
    from huggingface_hub.constants import HF_HUB_CACHE

    snapshots = Path(HF_HUB_CACHE).expanduser() / f"models--{name.replace('/', '--')}" / "snapshots"
    return [ModelFiles(name, folder, folder.name) for folder in sorted(snapshots.glob("*"))]


def _download(name: str, revision: str | None) -> ModelFiles:
    from huggingface_hub import snapshot_download
    from huggingface_hub.utils import disable_progress_bars  # type: ignore[attr-defined]

    try:
        with disable_progress_bars():
            folder = Path(snapshot_download(name, revision=revision, allow_patterns=_CONFIG_FILES))
            files = ModelFiles(name, folder, folder.name)
            for weights in files.usable_weights():
                snapshot_download(
                    name, revision=folder.name, allow_patterns=[*_CONFIG_FILES, weights]
                )
                if (folder / weights).is_file():
                    break
    except Exception as error:  # The errors of the hub and of its HTTP client share no base.
        cause = str(error).strip().partition("\n")[0].rstrip(".")
        wanted = f"{name}@{revision}" if revision else name
        raise InputError(
            f"The encoder {wanted!r} is not a folder, and fetching it from the Hugging Face Hub "
            f"failed: {cause}. Check the name and the connection, or set HF_TOKEN if it is private."
        ) from error
    return files


def _check_complete(files: ModelFiles) -> None:
    for required in "config.json", "tokenizer.json":
        if not (files.folder / required).is_file():
            raise InputError(
                f"The encoder {files.name!r} has no {required}. Give a folder written by "
                "SentenceTransformer(...).save(folder)."
            )
    if files.weights() is None:
        raise InputError(
            f"The encoder {files.name!r} has no weights that can be run. It needs onnx/model.onnx, "
            f"or model.safetensors for the standard forms of {listed(list(ARCHITECTURES))}. "
            "Export it with SentenceTransformer(..., backend='onnx').save(folder)."
        )


@dataclass(frozen=True)
class ModelSettings:
    """How a model turns a text into a vector. ``is_assumed`` if its files do not say."""

    max_tokens: int
    is_assumed: bool = False
    lower_case: bool = False
    prompt: str = ""
    pooling: tuple[str, ...] = ("mean",)
    normalise: bool = False
    kept_width: int | None = None


def read_settings(files: ModelFiles) -> ModelSettings:
    """Read a model's configuration. Raises ``InputError`` for what cannot be honoured."""
    modules = files.read("modules.json")
    if not modules:
        return ModelSettings(_max_tokens(files, None), is_assumed=True)
    _check_modules(files, modules)

    transformer = files.read("sentence_*_config.json")
    max_tokens = _max_tokens(files, transformer.pop("max_seq_length", None))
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
        max_tokens,
        lower_case=lower_case,
        prompt=prompt,
        pooling=_pooling_modes(files, pooling),
        normalise=len(modules) == len(_MODULES),
        kept_width=overall.get("truncate_dim"),
    )


def _max_tokens(files: ModelFiles, stated: int | None) -> int:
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
    if not modes or not set(modes) <= set(_POOLING_SWITCHES.values()):
        _refuse(files, f"pools by {listed(modes) or 'no mode named in 1_Pooling/config.json'}")
    return modes


def _refuse(files: ModelFiles, problem: str) -> NoReturn:
    raise InputError(
        f"The encoder {files.name!r} {problem}, which is not supported. Choose another model, or "
        "embed the texts with sentence-transformers and ingest the vectors."
    )
