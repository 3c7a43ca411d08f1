"""Folders as sentence-transformers saves them, for models with a few random weights."""

import json
import string

import numpy as np
import pyarrow as pa

from tami_dask.data.errors import held_messages
from tami_dask.text.encoder import describe_encoder, encode

WIDTH, N_POSITIONS = 8, 130
SPECIAL = ["[UNK]", "[PAD]", "[CLS]", "[SEP]"]
VOCABULARY = [*SPECIAL, *string.ascii_letters]
LONG_TEXT = "A b [PAD] c " + "d e F " * 50

# The layers' prefix; the square matrices and the norm of attention; the rest.
BERT_NAMES = """encoder.layer attention.self.query attention.self.key attention.self.value
    attention.output.dense attention.output.LayerNorm intermediate.dense output.dense
    output.LayerNorm"""
NAMES = {
    "mpnet": """encoder.layer attention.attn.q attention.attn.k attention.attn.v attention.attn.o
        attention.LayerNorm intermediate.dense output.dense output.LayerNorm""",
    "distilbert": """transformer.layer attention.q_lin attention.k_lin attention.v_lin
        attention.out_lin sa_layer_norm ffn.lin1 ffn.lin2 output_layer_norm""",
}


def arrow(strings):
    return pa.array(strings, pa.large_string())


def embed(strings, model):
    with held_messages():
        settings = describe_encoder(model)
        vectors = encode(arrow(strings), settings, "float32")
    assert (vectors.shape, vectors.dtype) == ((len(strings), settings.width), np.float32)
    return vectors


def write_model(folder, kind="bert", changes=None):
    """``changes`` maps a JSON file's name to keys to set, a list to hold, or None for no file."""
    files = _json_files(kind)
    for name, change in (changes or {}).items():
        files[name] = files.get(name, {}) | change if isinstance(change, dict) else change
    for name, content in files.items():
        if content is not None:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text(json.dumps(content))
    write_safetensors(folder, random_weights(kind))
    return str(folder)


def modules(*kinds):
    return [
        {
            "idx": index,
            "name": str(index),
            "path": f"{index}_{kind}" if index else "",
            "type": f"sentence_transformers.models.{kind}",
        }
        for index, kind in enumerate(kinds)
    ]


def random_weights(kind):
    shapes = {
        "embeddings.word_embeddings.weight": (len(VOCABULARY), WIDTH),
        "embeddings.position_embeddings.weight": (N_POSITIONS, WIDTH),
        "embeddings.LayerNorm.weight": (WIDTH,),
        "embeddings.LayerNorm.bias": (WIDTH,),
    }
    if kind == "mpnet":
        shapes["encoder.relative_attention_bias.weight"] = (32, 2)
    elif kind != "distilbert":
        shapes["embeddings.token_type_embeddings.weight"] = (2, WIDTH)
    prefix, *names = NAMES.get(kind, BERT_NAMES).split()
    layer = [*[(WIDTH, WIDTH)] * 4, (WIDTH,), (12, WIDTH), (WIDTH, 12), (WIDTH,)]
    for index in range(2):
        for name, shape in zip(names, layer, strict=True):
            shapes[f"{prefix}.{index}.{name}.weight"] = shape
            shapes[f"{prefix}.{index}.{name}.bias"] = shape[:1]
    random = np.random.RandomState(0)  # Unlike a Generator's, its stream will never change.
    return {
        name: (random.normal(size=shape) / 2 + name.lower().endswith("norm.weight")).astype("<f4")
        for name, shape in shapes.items()
    }


def write_safetensors(folder, weights):
    from safetensors.numpy import save_file

    save_file(weights, folder / "model.safetensors", {"format": "pt"})


def _json_files(kind):
    sizes = ["hidden_size", "intermediate_size", "num_attention_heads", "num_hidden_layers"]
    if kind == "distilbert":
        sizes = ["dim", "hidden_dim", "n_heads", "n_layers"]
    flags = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)
    return {
        "config.json": {
            "model_type": kind,
            "vocab_size": len(VOCABULARY),
            "max_position_embeddings": N_POSITIONS,
            "pad_token_id": 1,
            **dict(zip(sizes, [WIDTH, 12, 2, 2], strict=True)),
        },
        "modules.json": modules("Transformer", "Pooling"),
        "sentence_bert_config.json": {"max_seq_length": 128, "do_lower_case": False},
        "1_Pooling/config.json": {"word_embedding_dimension": WIDTH, "pooling_mode_mean_tokens": 1},
        "tokenizer_config.json": {"tokenizer_class": "TokenizersBackend", "pad_token": "[PAD]"},
        "tokenizer.json": {
            "version": "1.0",
            "added_tokens": [
                {"id": index, "content": token, "special": True, **flags}
                for index, token in enumerate(SPECIAL)
            ],
            "normalizer": {
                "type": "BertNormalizer",
                "clean_text": True,
                "handle_chinese_chars": True,
                "strip_accents": None,
                "lowercase": False,
            },
            "pre_tokenizer": {"type": "BertPreTokenizer"},
            "post_processor": {"type": "BertProcessing", "cls": ["[CLS]", 2], "sep": ["[SEP]", 3]},
            "model": {
                "type": "WordPiece",
                "unk_token": "[UNK]",
                "continuing_subword_prefix": "##",
                "max_input_chars_per_word": 100,
                "vocab": {token: index for index, token in enumerate(VOCABULARY)},
            },
        },
    }
