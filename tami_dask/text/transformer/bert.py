"""BERT and its close relatives, from safetensors weights: saved models seldom have ONNX files."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tami_dask.data.bags import Array
from tami_dask.text.transformer.graph import Graph
from tami_dask.text.transformer.safetensors import read_weights
from tami_dask.text.transformer.session import start_session


class _Names(NamedTuple):
    """What an architecture calls the weights of a layer."""

    layer: str = "encoder.layer"
    query: str = "attention.self.query"
    key: str = "attention.self.key"
    value: str = "attention.self.value"
    mix: str = "attention.output.dense"
    attention_norm: str = "attention.output.LayerNorm"
    widen: str = "intermediate.dense"
    narrow: str = "output.dense"
    output_norm: str = "output.LayerNorm"


ARCHITECTURES = {
    "bert": _Names(),
    "distilbert": _Names(
        layer="transformer.layer",
        query="attention.q_lin",
        key="attention.k_lin",
        value="attention.v_lin",
        mix="attention.out_lin",
        attention_norm="sa_layer_norm",
        widen="ffn.lin1",
        narrow="ffn.lin2",
        output_norm="output_layer_norm",
    ),
    "mpnet": _Names(
        query="attention.attn.q",
        key="attention.attn.k",
        value="attention.attn.v",
        mix="attention.attn.o",
        attention_norm="attention.LayerNorm",
    ),
    "roberta": _Names(),
    "xlm-roberta": _Names(),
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
    takes_batches = True

    def __init__(self, path: Path, config: Mapping[str, Any]) -> None:
        self._config = config
        self._weights = {_plain_name(name): array for name, array in read_weights(path).items()}
        self._n_heads = config.get("num_attention_heads") or config["n_heads"]
        self._width = self._weights["embeddings.word_embeddings.weight"].shape[1]
        self._distance_bias = self._weights.get("encoder.relative_attention_bias.weight")
        self._graph = Graph()
        self._session = start_session(self._graph.serialise(self._layers()), self._graph.weights)

    def __call__(self, ids: Array) -> Array:
        """A vector for each token of some texts of equal length."""
        n_texts, length = ids.shape
        inputs = {
            "tokens": self._look_up(ids).reshape(-1, self._width),
            "by_head": np.array([n_texts, length, self._n_heads, -1], np.int64),
            "by_token": np.array([-1, self._width], np.int64),
        }
        if self._distance_bias is not None:
            bias = self._distance_bias[_distance_buckets(length)].transpose(2, 0, 1)
            inputs["distance_bias"] = np.ascontiguousarray(bias, np.float32)
        return self._session.run(None, inputs)[0].reshape(n_texts, length, -1)

    def _look_up(self, ids: Array) -> Array:
        """Outside the graph, so that only the rows in use of a large vocabulary are ever read."""
        positions = np.arange(ids.shape[1])
        if (padding := padding_position(self._config)) is not None:
            positions = np.cumsum(ids != padding, axis=1) * (ids != padding) + padding
        tokens = self._weights["embeddings.word_embeddings.weight"][ids].astype(np.float32)
        if (types := self._weights.get("embeddings.token_type_embeddings.weight")) is not None:
            tokens += types[0]
        tokens += self._weights["embeddings.position_embeddings.weight"][positions]
        return tokens

    def _layers(self) -> str:
        graph, names = self._graph, ARCHITECTURES[self._config["model_type"]]
        graph.input("by_head", "int64")
        graph.input("by_token", "int64")
        if self._distance_bias is not None:
            graph.input("distance_bias", "float32")
        tokens = self._norm("embeddings.LayerNorm", graph.input("tokens", "float32"))
        for index in range(self._config.get("num_hidden_layers") or self._config["n_layers"]):
            layer = _Names(*(f"{names.layer}.{index}.{name}" for name in names))
            attended = self._linear(layer.mix, self._attend(layer, tokens))
            tokens = self._norm(layer.attention_norm, graph.apply("Add", attended, tokens))
            wide = graph.apply("Gelu", self._linear(layer.widen, tokens))
            narrow = self._linear(layer.narrow, wide)
            tokens = self._norm(layer.output_norm, graph.apply("Add", narrow, tokens))
        return tokens

    def _attend(self, layer: _Names, tokens: str) -> str:
        apply = self._graph.apply

        def heads(name: str, order: list[int], scale: float = 1.0) -> str:
            by_head = apply("Reshape", self._linear(name, tokens, scale), "by_head")
            return apply("Transpose", by_head, perm=order)

        queries = heads(layer.query, [0, 2, 1, 3], scale=math.sqrt(self._n_heads / self._width))
        scores = apply("MatMul", queries, heads(layer.key, [0, 2, 3, 1]))
        if self._distance_bias is not None:
            scores = apply("Add", scores, "distance_bias")
        mixed = apply("MatMul", apply("Softmax", scores), heads(layer.value, [0, 2, 1, 3]))
        return apply("Reshape", apply("Transpose", mixed, perm=[0, 2, 1, 3]), "by_token")

    def _linear(self, name: str, tokens: str, scale: float = 1.0) -> str:
        inputs = tokens, *self._weight_and_bias(name)
        return self._graph.apply("Gemm", *inputs, transB=1, alpha=scale, beta=scale)

    def _norm(self, name: str, tokens: str) -> str:
        inputs = tokens, *self._weight_and_bias(name)
        epsilon = float(self._config.get("layer_norm_eps", 1e-12))
        return self._graph.apply("LayerNormalization", *inputs, epsilon=epsilon)

    def _weight_and_bias(self, name: str) -> list[str]:
        return [self._graph.weight(self._weights[f"{name}.{part}"]) for part in ("weight", "bias")]


def _plain_name(name: str) -> str:
    """Without the prefix of a model saved with a task's head, or TensorFlow's words for a norm."""
    prefix, _, rest = name.partition(".")
    name = rest if prefix in ARCHITECTURES else name
    return name.replace("LayerNorm.gamma", "LayerNorm.weight").replace("Norm.beta", "Norm.bias")


def _distance_buckets(length: int) -> Array:
    """MPNet's class for each pair of tokens: 16 each way, exact below 8, then two per doubling."""
    ahead = np.arange(length) - np.arange(length)[:, None]
    firsts = [1, 2, 3, 4, 5, 6, 7, 8, 12, 16, 23, 32, 46, 64, 91]
    return np.searchsorted(firsts, np.abs(ahead), side="right") + 16 * (ahead > 0)
