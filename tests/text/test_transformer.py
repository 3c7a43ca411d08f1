"""The expected vectors are those of sentence-transformers 6.3.0 on PyTorch 2.13.0."""

import numpy as np
import pytest

from tami_dask.data.errors import InputError
from tami_dask.text import transformer
from tami_dask.text.encoder import describe_encoder
from tests.text.tiny_models import LONG_TEXT, embed, random_weights, write_model, write_safetensors

pytestmark = pytest.mark.usefixtures("encoder_extra")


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


def test_half_precision_and_the_names_of_older_checkpoints(tmp_path):
    import ml_dtypes

    exact = embed(["a b"], write_model(tmp_path))
    weights = {
        "bert." + name.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta"): array
        for name, array in random_weights("bert").items()
    }
    for dtype in "float16", ml_dtypes.bfloat16:
        folder = tmp_path / np.dtype(dtype).name
        write_model(folder)
        write_safetensors(folder, {name: array.astype(dtype) for name, array in weights.items()})
        np.testing.assert_allclose(embed(["a b"], str(folder)), exact, atol=0.05)


@pytest.mark.parametrize("name", ["embeddings.word_embeddings", "encoder.layer.1.output.dense"])
def test_quantised_weights_are_refused(tmp_path, name):
    model, weights = write_model(tmp_path), random_weights("bert")
    weights[f"{name}.weight"] = weights[f"{name}.weight"].astype(np.int8)
    write_safetensors(tmp_path, weights)
    with pytest.raises(InputError, match=f"{name}.weight has the unsupported type I8"):
        describe_encoder(model)


def test_a_git_lfs_pointer_is_recognised(tmp_path):
    model = write_model(tmp_path)
    (tmp_path / "model.safetensors").write_text("version https://git-lfs.github.com/spec/v1\n")
    with pytest.raises(InputError, match="only a Git LFS pointer"):
        describe_encoder(model)


def test_a_session_copies_its_weights():
    """They are freed as soon as it has started."""
    weights = {"norm.weight": np.ones(4096, "f4"), "norm.bias": np.full(4096, 3, "f4")}
    graph = transformer._EMBEDDING_NORM % {"epsilon": 1e-12}
    session = transformer._build(graph, weights, {"norm": "norm"})
    weights["norm.bias"][:] = 0
    (output,) = session.run(None, {"tokens": np.zeros((1, 4096), "f4")})
    assert (output == 3).all()
