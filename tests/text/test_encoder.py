"""The expected vectors are those of sentence-transformers 6.3.0 on PyTorch 2.13.0."""

import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest

from tami_dask.data.errors import InputError, Notice, held_messages
from tami_dask.text import encoder
from tami_dask.text.encoder import describe_encoder, encode
from tests.text.tiny_models import LONG_TEXT, WIDTH, arrow, embed, write_model

pytestmark = pytest.mark.usefixtures("encoder_extra")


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


@pytest.mark.parametrize("module", ["onnxruntime", "onnx", "safetensors"])
def test_the_missing_extra_is_named(monkeypatch, module):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(InputError, match=r'pip install "\.\[encoder\]"'):
        describe_encoder("all-MiniLM-L6-v2")
