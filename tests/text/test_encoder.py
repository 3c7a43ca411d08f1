"""The expected vectors are those of sentence-transformers 6.3.0 on PyTorch 2.13.0."""

import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

from tami_dask.data.errors import InputError, Notice, held_messages
from tami_dask.text import encoder
from tami_dask.text.encoder import describe_encoder, encode
from tests.text.tiny_models import WIDTH, modules, random_weights, write_model, write_safetensors

pytestmark = pytest.mark.usefixtures("encoder_extra")

LONG_TEXT = "A b [PAD] c " + "d e F " * 50
POOLING, TRANSFORMER = "1_Pooling/config.json", "sentence_bert_config.json"
OVERALL, TOKENISER = "config_sentence_transformers.json", "tokenizer_config.json"
PROMPT = {OVERALL: {"prompts": {"query": "x y "}, "default_prompt_name": "query"}}


@pytest.fixture(autouse=True)
def nothing_loaded():
    encoder._loaded.clear()


def arrow(strings):
    return pa.array(strings, pa.large_string())


def embed(strings, model):
    with held_messages():
        settings = describe_encoder(model)
        vectors = encode(arrow(strings), settings, "float32")
    assert (vectors.shape, vectors.dtype) == ((len(strings), settings.width), np.float32)
    return vectors


def test_the_real_minilm_from_safetensors_and_from_onnx(from_hub):
    texts = ["The cat sat on the mat.", "", "Ça coûte 5 € à İstanbul: 今日は晴れ 😀"]
    expected = [
        [0.130237, -0.015773, -0.036717, 0.057986],
        [-0.118838, 0.048299, -0.002548, -0.011011],
        [0.003652, 0.102234, 0.063593, 0.003917],
        [0.045319, -0.070805, -0.016348, 0.063134],
    ]
    settings = from_hub("all-MiniLM-L6-v2")
    assert (settings.encoder, settings.width) == ("sentence-transformers/all-MiniLM-L6-v2", 384)
    assert from_hub(f"all-MiniLM-L6-v2@{settings.commit}") == settings
    with pytest.warns(Notice, match="256 tokens, and were truncated"):
        vectors = encode(arrow([*texts, "word salad " * 9000]), settings, "float64")
    np.testing.assert_allclose(vectors[:, :4], expected, atol=1e-5)

    with held_messages():
        settings = from_hub("Xenova/all-MiniLM-L6-v2")
    exported = encode(arrow(texts), settings, "float64")
    exported /= np.linalg.norm(exported, axis=1, keepdims=True)
    np.testing.assert_allclose(exported, vectors[:3], atol=1e-5)


@pytest.mark.parametrize(
    ("kind", "expected"),
    [
        ("bert", [0.43427, -0.27203, 1.96007]),
        ("distilbert", [1.84433, -1.36918, -0.69335]),
        ("mpnet", [-0.60119, -0.51824, 0.4228]),
        ("roberta", [0.41585, -0.4145, 1.94808]),
        ("xlm-roberta", [0.41585, -0.4145, 1.94808]),
    ],
)
def test_architectures(tmp_path, kind, expected):
    vector = embed([LONG_TEXT], write_model(tmp_path, kind))[0]
    np.testing.assert_allclose(vector[:3], expected, atol=2e-5)


@pytest.mark.parametrize(
    ("changes", "width", "expected"),
    [
        ({POOLING: {"pooling_mode": "cls"}}, 8, [0.45156, -0.20076]),
        ({POOLING: {"pooling_mode": "mean_sqrt_len_tokens"}}, 8, [4.91322, -3.07766]),
        ({POOLING: {"pooling_mode": "weightedmean"}}, 8, [0.43567, -0.27075]),
        ({POOLING: {"pooling_mode": "lasttoken"}}, 8, [0.38482, -0.48219]),
        ({POOLING: {"pooling_mode_max_tokens": True}}, 16, [0.46931, -0.00661]),
        (
            {
                "modules.json": modules("Transformer", "Pooling", "Normalize"),
                OVERALL: {"truncate_dim": 5},
            },
            5,
            [0.16857, -0.10559],
        ),
        ({TRANSFORMER: {"do_lower_case": True}}, 8, [0.4388, -0.04776]),
        (
            {TOKENISER: {"do_lower_case": True, "tokenizer_class": "BertTokenizer"}},
            8,
            [0.4388, -0.04776],
        ),
        ({TOKENISER: {"truncation_side": "left"}}, 8, [0.43126, -0.28367]),
        ({TOKENISER: {"model_max_length": 9}, TRANSFORMER: None}, 8, [0.37859, -0.51924]),
        (PROMPT, 8, [0.42988, -0.28848]),
        ({"modules.json": None}, 8, [0.43471, -0.26888]),
    ],
)
def test_the_configuration_is_honoured(tmp_path, changes, width, expected):
    vector = embed([LONG_TEXT], write_model(tmp_path, changes=changes))[0]
    assert len(vector) == width
    np.testing.assert_allclose(vector[:2], expected, atol=2e-5)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"modules.json": modules("Transformer", "Pooling", "Dense")}, "modules .*'Dense'"),
        ({"modules.json": modules("Transformer")}, "has the modules 'Transformer',"),
        ({POOLING: {"pooling_mode": "median"}}, "pools by 'median'"),
        ({POOLING: None}, "no mode named"),
        ({POOLING: {"include_prompt": False}, **PROMPT}, "leaves its prompt out"),
        ({TRANSFORMER: {"transformer_task": "fill-mask"}}, "sets transformer_task"),
        ({"config.json": {"model_type": "t5"}}, "no weights that can be run"),
        ({"config.json": {"hidden_act": "relu"}}, "no weights that can be run"),
        ({"config.json": {"auto_map": {"AutoModel": "own.Model"}}}, "no weights that can be run"),
        ({"config.json": {"num_hidden_layers": 3}}, "lacks 'encoder.layer.2"),
        ({"tokenizer.json": None}, "has no tokenizer.json"),
    ],
)
def test_what_cannot_be_honoured_is_refused(tmp_path, changes, message):
    with pytest.raises(InputError, match=message):
        describe_encoder(write_model(tmp_path, changes=changes))


@pytest.mark.parametrize("file", ["model.safetensors", "config.json", "tokenizer.json", POOLING])
@pytest.mark.parametrize("kept", [0, 0.02, 0.9])
def test_damaged_files_are_refused(tmp_path, file, kept):
    model = write_model(tmp_path)
    content = (tmp_path / file).read_bytes()
    (tmp_path / file).write_bytes(content[: int(kept * len(content))])
    with pytest.raises(InputError, match=r"Cannot (read|run)"):
        describe_encoder(model)


def test_half_precision_and_the_names_of_older_checkpoints(tmp_path):
    exact = embed(["a b"], write_model(tmp_path))
    weights = {
        "bert." + name.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta"): array
        for name, array in random_weights("bert").items()
    }
    narrowings = {
        "F16": lambda array: array.astype("<f2"),
        "BF16": lambda array: (array.view("<u4") >> 16).astype("<u2"),
    }
    for dtype, narrow in narrowings.items():
        folder = tmp_path / dtype
        write_model(folder)
        write_safetensors(folder, {name: narrow(array) for name, array in weights.items()}, dtype)
        np.testing.assert_allclose(embed(["a b"], str(folder)), exact, atol=0.05)


def test_a_vector_does_not_depend_on_the_other_texts(tmp_path, monkeypatch):
    monkeypatch.setattr(encoder, "_TEXTS_AT_ONCE", 7)
    monkeypatch.setattr(encoder, "_TOKENS_PER_BATCH", 10)
    model = write_model(tmp_path)
    texts = [f"{letter} " * (index % 2 + 1) for index, letter in enumerate("abcdefghijklmnop")]
    alone = [embed([text], model)[0] for text in texts]
    np.testing.assert_allclose(embed(texts, model), alone, atol=1e-5)
    assert embed([], model).shape == (0, WIDTH)


def test_words_after_a_long_blank_are_not_lost(tmp_path):
    vectors = embed([" " * 50_000 + LONG_TEXT * 500, LONG_TEXT], write_model(tmp_path))
    np.testing.assert_allclose(*vectors, atol=1e-5)


def test_assumptions_and_truncation_are_told(tmp_path):
    with pytest.warns(Notice, match="Assuming the mean of up to 130 tokens"):
        settings = describe_encoder(write_model(tmp_path, "bert", {"modules.json": None}))
    encode(arrow(["a " * 128]), settings, "float32")
    with pytest.warns(Notice, match="truncated"):
        encode(arrow(["a " * 129]), settings, "float32")


def test_the_fingerprint_follows_the_content(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    settings = describe_encoder(write_model(Path("model")))
    assert settings.encoder == str(tmp_path.resolve() / "model")
    shutil.copytree("model", "copy")
    Path("copy/README.md").write_text("It decides nothing.")
    assert describe_encoder("copy").fingerprint == settings.fingerprint

    write_safetensors(Path("copy"), {key: -array for key, array in random_weights("bert").items()})
    write_model(Path("model"), changes={POOLING: {"pooling_mode": "cls"}})
    encoder._loaded.clear()
    for changed in "copy", "model":
        with pytest.raises(InputError, match="has changed"):
            encode(arrow(["a"]), replace(settings, encoder=changed), "float32")


def test_threads_load_a_cached_revision_once_and_offline(tmp_path, monkeypatch):
    snapshots = tmp_path / "models--someone--tiny" / "snapshots"
    write_model(snapshots / "newer", "mpnet")
    settings = describe_encoder(write_model(snapshots / "older"))
    encoder._loaded.clear()
    loads, load = [], encoder._load
    monkeypatch.setattr(encoder, "_load", lambda *found: loads.append(found) or load(*found))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr("huggingface_hub.snapshot_download", None)
    with ThreadPoolExecutor(4) as threads:
        arguments = arrow(["a b"] * 50), replace(settings, encoder="someone/tiny"), "float32"
        results = [threads.submit(encode, *arguments) for _ in range(8)]
    assert len({result.result().tobytes() for result in results}) == len(loads) == 1


def test_a_model_that_is_nowhere(tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    with pytest.raises(InputError, match="is not a folder, and fetching it"):
        describe_encoder("someone/absent")
    for name in str(tmp_path / "absent"), "./absent", "", "someone/absent@", f"{tmp_path}@main":
        with pytest.raises(InputError, match=r"is not a folder\. Give"):
            describe_encoder(name)


def test_the_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    with pytest.raises(InputError, match=r'pip install "\.\[encoder\]"'):
        describe_encoder("all-MiniLM-L6-v2")
