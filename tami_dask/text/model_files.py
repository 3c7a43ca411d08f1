"""Find an encoder's files, in a folder or on the Hugging Face Hub, and take their fingerprint."""

import json
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import xxhash

from tami_dask.data.errors import InputError, listed
from tami_dask.data.schema import TextSettings
from tami_dask.text.transformer.bert import ARCHITECTURES, is_bert

# Only these and one file of weights are ever fetched or read: no code, and no pickles.
_SETTINGS = [
    "config.json",
    "config_sentence_transformers.json",
    "modules.json",
    "sentence_*_config.json",
    "1_Pooling/config.json",
    "2_Normalize/config.json",
    "tokenizer.json",
    "tokenizer_config.json",
]


@dataclass(frozen=True)
class ModelFiles:
    name: str
    folder: Path
    commit: str | None = None
    """Of files from the Hub."""

    def read(self, pattern: str) -> Any:
        """The JSON in the first file that matches, or an empty dict."""
        for path in sorted(self.folder.glob(pattern)):
            try:
                return json.loads(path.read_bytes())
            except (OSError, ValueError) as error:
                raise InputError(f"Cannot read {path}: {error}. Get the encoder again.") from error
        return {}

    def usable_weights(self) -> list[str]:
        """Best first. An ONNX file beside safetensors may be older than they are."""
        config = self.read("config.json")
        native = ["model.safetensors"] if isinstance(config, dict) and is_bert(config) else []
        return [*native, "onnx/model.onnx", "model.onnx"]

    def weights(self) -> Path | None:
        paths = (self.folder / name for name in self.usable_weights())
        return next(filter(Path.is_file, paths), None)

    def fingerprint(self) -> str:
        paths = [path for pattern in _SETTINGS for path in sorted(self.folder.glob(pattern))]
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
            name, revision = _on_the_hub(name)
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
    """Up to format 4, a store has no commit. The cache or ``main`` may still have its files."""
    name = settings.encoder
    if name is not None and settings.commit is None and not Path(name).is_absolute():
        with suppress(InputError, ImportError):  # Fitting needs no encoder.
            files, fingerprint = find_model(name, settings)
            if fingerprint == settings.fingerprint:
                return replace(settings, commit=files.commit)
    return settings


def _on_the_hub(given: str) -> tuple[str, str | None]:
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
    from huggingface_hub.utils.tqdm import disable_progress_bars

    try:
        with disable_progress_bars():
            folder = Path(snapshot_download(name, revision=revision, allow_patterns=_SETTINGS))
            files = ModelFiles(name, folder, folder.name)
            for weights in files.usable_weights():
                snapshot_download(name, revision=folder.name, allow_patterns=[*_SETTINGS, weights])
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
