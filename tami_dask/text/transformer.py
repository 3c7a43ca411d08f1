"""Run a transformer in ONNX Runtime, on one thread of the CPU: token ids to a vector per token.

``OnnxModel`` runs a model's own ONNX file. Saved models seldom have one, so ``Bert`` builds BERT
and its close relatives from safetensors weights. The packages of the extra ``encoder`` are imported
only when a model is loaded.
"""

import math
import os
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from tami_dask.data.bags import Array

# Graphs in ONNX's text syntax. Python fills in each %(name)s; ``x_w`` and ``x_b`` are the weight
# and the bias of the part x. ``tokens`` has a row for each token of all texts in the batch.
_HEADER = '<ir_version: 9, opset_import: ["" : 20]>'
_EMBEDDING_NORM = """
embedding_norm (float[n, width] tokens) => (float[n, width] output) {
    output = LayerNormalization<epsilon = %(epsilon)e>(tokens, norm_w, norm_b)
}"""
_LAYER = """
layer (float[n, width] tokens, int64[4] by_head, float[] bias) => (float[n, width] output) {
    q = Gemm<transB = 1, alpha = %(scale).17e, beta = %(scale).17e>(tokens, query_w, query_b)
    k = Gemm<transB = 1>(tokens, key_w, key_b)
    v = Gemm<transB = 1>(tokens, value_w, value_b)
    q_split = Reshape(q, by_head)
    k_split = Reshape(k, by_head)
    v_split = Reshape(v, by_head)
    queries = Transpose<perm = [0, 2, 1, 3]>(q_split)
    keys = Transpose<perm = [0, 2, 3, 1]>(k_split)
    values = Transpose<perm = [0, 2, 1, 3]>(v_split)

    products = MatMul(queries, keys)
    scores = Add(products, bias)
    attention = Softmax(scores)
    heads = MatMul(attention, values)
    heads_by_token = Transpose<perm = [0, 2, 1, 3]>(heads)
    joined = Flatten<axis = 2>(heads_by_token)
    mixed = Gemm<transB = 1>(joined, mix_w, mix_b)
    first_sum = Add(mixed, tokens)
    attended = LayerNormalization<epsilon = %(epsilon)e>(first_sum, mix_norm_w, mix_norm_b)

    wide = Gemm<transB = 1>(attended, widen_w, widen_b)
    activated = Gelu(wide)
    narrow = Gemm<transB = 1>(activated, narrow_w, narrow_b)
    second_sum = Add(narrow, attended)
    output = LayerNormalization<epsilon = %(epsilon)e>(second_sum, output_norm_w, output_norm_b)
}"""


class _WeightNames(NamedTuple):
    """What an architecture calls the weights of a layer."""

    layer: str = "encoder.layer"
    query: str = "attention.self.query"
    key: str = "attention.self.key"
    value: str = "attention.self.value"
    mix: str = "attention.output.dense"
    mix_norm: str = "attention.output.LayerNorm"
    widen: str = "intermediate.dense"
    narrow: str = "output.dense"
    output_norm: str = "output.LayerNorm"


ARCHITECTURES = {
    "bert": _WeightNames(),
    "distilbert": _WeightNames(
        layer="transformer.layer",
        query="attention.q_lin",
        key="attention.k_lin",
        value="attention.v_lin",
        mix="attention.out_lin",
        mix_norm="sa_layer_norm",
        widen="ffn.lin1",
        narrow="ffn.lin2",
        output_norm="output_layer_norm",
    ),
    "mpnet": _WeightNames(
        query="attention.attn.q",
        key="attention.attn.k",
        value="attention.attn.v",
        mix="attention.attn.o",
        mix_norm="attention.LayerNorm",
    ),
    "roberta": _WeightNames(),
    "xlm-roberta": _WeightNames(),
}


def is_bert(config: Mapping[str, Any]) -> bool:
    """Whether ``Bert`` computes exactly what this config.json describes."""
    return (
        config.get("model_type") in ARCHITECTURES
        and config.get("hidden_act", config.get("activation", "gelu")) == "gelu"
        and config.get("position_embedding_type", "absolute") == "absolute"
        and not any(map(config.get, ("auto_map", "is_decoder", "quantization_config")))
    )


def padding_position(config: Mapping[str, Any]) -> int | None:
    """The position that some architectures give to padding. They number tokens from the next."""
    is_kept = config.get("model_type") in ("mpnet", "roberta", "xlm-roberta")
    return config.get("pad_token_id", 1) if is_kept else None


class Bert:
    """One of ``ARCHITECTURES``, from its model.safetensors and the content of its config.json.

    Each layer is a session of its own. ONNX Runtime copies the weights that it is given, so this
    way only one layer is ever in memory twice.
    """

    takes_batches = True

    def __init__(self, path: Path, config: Mapping[str, Any]) -> None:
        weights = _Weights(path)
        self._words = weights.on_disk("embeddings.word_embeddings.weight")
        self._positions = weights["embeddings.position_embeddings.weight"]
        self._token_types = weights.get("embeddings.token_type_embeddings.weight")
        self._distance_bias = weights.get("encoder.relative_attention_bias.weight")
        self._padding = padding_position(config)
        self._n_heads = config.get("num_attention_heads") or config["n_heads"]

        constants = {
            "epsilon": float(config.get("layer_norm_eps", 1e-12)),
            "scale": math.sqrt(self._n_heads / self._positions.shape[1]),
        }
        self._norm = _build(_EMBEDDING_NORM % constants, weights, {"norm": "embeddings.LayerNorm"})
        names = ARCHITECTURES[config["model_type"]]._asdict()
        prefix = names.pop("layer")
        self._layers = []
        for index in range(config.get("num_hidden_layers") or config["n_layers"]):
            parts = {part: f"{prefix}.{index}.{name}" for part, name in names.items()}
            self._layers.append(_build(_LAYER % constants, weights, parts))

    def __call__(self, ids: Array) -> Array:
        """From ids of shape (n_texts, length) to vectors of shape (n_texts, length, width)."""
        n_texts, length = ids.shape
        inputs = {
            "by_head": np.array([n_texts, length, self._n_heads, -1], np.int64),
            "bias": self._attention_bias(length),
        }
        (tokens,) = self._norm.run(None, {"tokens": self._embeddings(ids)})
        for layer in self._layers:
            (tokens,) = layer.run(None, {"tokens": tokens, **inputs})
        return tokens.reshape(n_texts, length, -1)

    def _embeddings(self, ids: Array) -> Array:
        """A row for each id. Only the rows in use of a large vocabulary are ever read."""
        positions = np.indices(ids.shape)[1]
        if (padding := self._padding) is not None:
            positions = np.cumsum(ids != padding, axis=1) * (ids != padding) + padding
        used, rows = np.unique(ids.ravel(), return_inverse=True)
        tokens = np.array([self._words[word] for word in used.tolist()], np.float32)[rows]
        if self._token_types is not None:
            tokens += self._token_types[0]
        return tokens + self._positions[positions.ravel()]

    def _attention_bias(self, length: int) -> Array:
        """What MPNet adds to a head's score for two tokens, by their distance. Others add 0."""
        if self._distance_bias is None:
            return np.zeros(1, np.float32)
        # There are 16 buckets each way: one per distance below 8, then two per doubling.
        firsts = [1, 2, 3, 4, 5, 6, 7, 8, 12, 16, 23, 32, 46, 64, 91]
        ahead = np.arange(length) - np.arange(length)[:, None]
        buckets = np.searchsorted(firsts, np.abs(ahead), side="right") + 16 * (ahead > 0)
        return np.ascontiguousarray(self._distance_bias[buckets].transpose(2, 0, 1))


class _Weights:
    """The tensors of a safetensors file as float32, by the names that a bare model gives them."""

    def __init__(self, path: Path) -> None:
        import ml_dtypes  # noqa: F401 (It gives NumPy the type bfloat16.)
        from safetensors import SafetensorError, safe_open

        try:
            self._mapped = safe_open(path, "numpy")
        except SafetensorError as error:
            problem = f"{path.name} is cut short, or is only a Git LFS pointer ({error})"
            raise ValueError(problem) from error
        self._path = path
        self._names = {_plain_name(name): name for name in self._mapped.keys()}  # noqa: SIM118

    def __getitem__(self, name: str) -> Array:
        from safetensors import safe_open

        # Mapped anew, as the pages that were read count as a worker's memory until it is closed.
        with safe_open(self._path, "numpy") as file:
            tensor = _checked(file.get_slice(self._names[name]), name)
            return tensor[:].astype(np.float32, copy=False)

    def get(self, name: str) -> Array | None:
        return self[name] if name in self._names else None

    def on_disk(self, name: str) -> Any:
        """A tensor whose rows are read when they are indexed, in their stored type."""
        return _checked(self._mapped.get_slice(self._names[name]), name)


def _checked(tensor: Any, name: str) -> Any:
    # Quantised weights would be misread without their scales.
    if tensor.get_dtype() not in ("F64", "F32", "F16", "BF16"):
        raise ValueError(f"its weight {name} has the unsupported type {tensor.get_dtype()}")
    return tensor


def _plain_name(name: str) -> str:
    """Without the prefix of a model saved with a task's head, or TensorFlow's words for a norm."""
    prefix, _, rest = name.partition(".")
    name = rest if prefix in ARCHITECTURES else name
    return name.replace("LayerNorm.gamma", "LayerNorm.weight").replace("Norm.beta", "Norm.bias")


def _build(graph: str, weights: _Weights, parts: Mapping[str, str]) -> Any:
    """A session for a graph. ``parts`` maps the graph's names for weights to the file's."""
    from onnx import TensorProto, parser

    arrays = {f"{part}_w": weights[f"{name}.weight"] for part, name in parts.items()}
    arrays |= {f"{part}_b": weights[f"{name}.bias"] for part, name in parts.items()}
    model = parser.parse_model(_HEADER + graph)
    # The data stays outside the model, because a session keeps the bytes that it was made from.
    for name, array in arrays.items():
        model.graph.initializer.add(
            name=name,
            dims=array.shape,
            data_type=TensorProto.FLOAT,
            data_location=TensorProto.EXTERNAL,
            external_data=[{"key": "location", "value": name}],
        )
    return _start_session(model.SerializeToString(), arrays)


class OnnxModel:
    """A transformer of any architecture, from an ONNX file that holds its weights."""

    def __init__(self, path: Path) -> None:
        model = path.read_bytes()
        # Dynamic quantisation takes its scale from the whole batch, so texts would sway each other.
        self.takes_batches = b"DynamicQuantize" not in model
        self._session = _start_session(model, {})
        outputs = [output.name for output in self._session.get_outputs()]
        known = [name for name in outputs if name in ("last_hidden_state", "token_embeddings")]
        self._output = (known or outputs)[0]
        if self._output == "logits":
            raise ValueError(f"{path.name} gives a task's logits, not token vectors")

    def __call__(self, ids: Array) -> Array:
        """From ids of shape (n_texts, length) to vectors of shape (n_texts, length, width)."""
        offered = {
            "input_ids": ids,
            "attention_mask": np.ones_like(ids),
            "token_type_ids": np.zeros_like(ids),
            "position_ids": np.indices(ids.shape)[1],
        }
        integers = {"tensor(int64)": np.int64, "tensor(int32)": np.int32}
        inputs = {
            wanted.name: offered[wanted.name].astype(integers[wanted.type])
            for wanted in self._session.get_inputs()
            if wanted.name in offered
        }
        tokens = self._session.run([self._output], inputs)[0]
        if tokens.shape[:-1] != ids.shape:
            raise ValueError(f"its output {self._output!r} is not a vector for each token")
        return tokens


def _start_session(model: bytes, external: Mapping[str, Array]) -> Any:
    """A session for a serialised model. It copies the ``external`` weights."""
    runtime = import_runtime()
    _share_one_arena()
    options = runtime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1  # Dask supplies the rest.
    options.enable_mem_pattern = False  # It would keep a plan for every shape of batch.
    options.add_session_config_entry("session.use_env_allocators", "1")
    options.log_severity_level = 4  # Failures are raised, so they need not be printed too.
    values = [runtime.OrtValue.ortvalue_from_numpy(array) for array in external.values()]
    if values:
        options.add_external_initializers(list(external), values)
    return runtime.InferenceSession(
        model, options, providers=["CPUExecutionProvider"], enable_fallback=False
    )


@cache
def _share_one_arena() -> None:
    """Give all layers the same buffers. Without an arena, long texts take up to twice as long."""
    runtime = import_runtime()
    arena = runtime.OrtAllocatorType.ORT_ARENA_ALLOCATOR
    memory = runtime.OrtMemoryInfo("Cpu", arena, 0, runtime.OrtMemType.DEFAULT)
    runtime.create_and_register_allocator(memory, runtime.OrtArenaCfg({}))


def import_runtime() -> ModuleType:
    """Import ONNX Runtime with its telemetry off."""
    # Its official builds report their use to Microsoft, unless this is set before they load.
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    import onnxruntime

    return onnxruntime
