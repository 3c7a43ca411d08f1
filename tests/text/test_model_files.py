"""A model's configuration and fingerprint, and models on a Hub whose main branch moves.

The expected vectors are those of sentence-transformers 6.3.0 on PyTorch 2.13.0. The Hub is a small
server on loopback.
"""

import hashlib
import json
import shutil
import threading
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote, urlsplit

import numpy as np
import pytest

from tami_dask import load_model, open_store
from tami_dask.data.errors import InputError
from tami_dask.store.metadata import read_manifest, write_manifest
from tami_dask.store.results import BagStore
from tami_dask.text import encoder
from tami_dask.text.encoder import describe_encoder, encode
from tests.helpers import contents, write_json_lines
from tests.text.tiny_models import (
    LONG_TEXT,
    arrow,
    embed,
    modules,
    random_weights,
    write_model,
    write_safetensors,
)

pytestmark = pytest.mark.usefixtures("encoder_extra")

POOLING, TRANSFORMER = "1_Pooling/config.json", "sentence_bert_config.json"
OVERALL, TOKENISER = "config_sentence_transformers.json", "tokenizer_config.json"
PROMPT = {OVERALL: {"prompts": {"query": "x y "}, "default_prompt_name": "query"}}
NAME, FIRST, SECOND = "someone/tiny", "a" * 40, "b" * 40
TEXTS = [["a b", "a"], ["b a a"], ["x y"], ["y", "z x"]]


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


def test_a_model_that_is_nowhere(tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    with pytest.raises(InputError, match="is not a folder, and fetching it"):
        describe_encoder("someone/absent")
    for name in str(tmp_path / "absent"), "./absent", "", "someone/absent@", f"{tmp_path}@main":
        with pytest.raises(InputError, match=r"is not a folder\. Give"):
            describe_encoder(name)


class Hub(ThreadingHTTPServer):
    def __init__(self, folder):
        super().__init__(("127.0.0.1", 0), Requests)
        self.cache, self.refs = folder / "cache", {"main": FIRST, "refs/pr/1": SECOND}
        self.commits = {
            commit: contents(Path(write_model(folder / kind, kind)))
            for commit, kind in [(FIRST, "bert"), (SECOND, "mpnet")]
        }

    def move_main(self):
        """And leave this machine like one that has never seen the model."""
        self.refs["main"] = SECOND
        shutil.rmtree(self.cache)
        encoder._loaded.clear()


class Requests(BaseHTTPRequestHandler):
    def do_HEAD(self):
        path = unquote(urlsplit(self.path).path).removeprefix("/api/models")
        action, _, revision = path.removeprefix(f"/{NAME}").strip("/").partition("/")
        revision, _, name = revision.partition("/") if action == "resolve" else (revision, "", "")
        commit = self.server.refs.get(revision or "main", revision)
        if (files := self.server.commits.get(commit)) is None:
            return self.answer(b"", 404, {"X-Error-Code": "RevisionNotFound"})
        if action == "resolve":
            content = files[Path(name)]
            return self.answer(content, 200, {"X-Repo-Commit": commit, "ETag": oid(content)})
        tree = [
            {"type": "file", "path": str(file), "size": len(content), "oid": oid(content)}
            for file, content in files.items()
        ]
        found = tree if action == "tree" else {"id": NAME, "sha": commit}
        return self.answer(json.dumps(found).encode(), 200, {})

    def do_GET(self):
        self.wfile.write(self.do_HEAD())

    def answer(self, content, status, headers):
        self.send_response(status)
        for name, value in {**headers, "Content-Length": len(content)}.items():
            self.send_header(name, value)
        self.end_headers()
        return content

    def log_message(self, *_):
        pass


def oid(content):
    return hashlib.sha1(content).hexdigest()


@pytest.fixture
def hub(tmp_path, monkeypatch):
    from huggingface_hub import constants

    with Hub(tmp_path) as server:
        endpoint = f"http://127.0.0.1:{server.server_port}"
        template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, endpoint)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "ENDPOINT", endpoint)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(server.cache))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def posts(path):
    rows = [
        {"id": f"{path.stem}{index}", "label": index // 2, "texts": texts}
        for index, texts in enumerate(TEXTS)
    ]
    return write_json_lines(path, rows)


def test_a_model_keeps_its_encoder_when_main_moves(cli, hub, tmp_path):
    data, model = posts(tmp_path / "posts.jsonl"), tmp_path / "model"
    cli("fit", data, "--out", model, "--encoder", NAME)
    assert json.loads(cli("info", model, "--json").out)["text"]["commit"] == FIRST
    predictions, scores = (
        cli("predict", model, data).out,
        load_model(model).decision_function(TEXTS),
    )
    for options in [], ["--encoder", NAME], ["--encoder", f"{NAME}@{FIRST}"]:
        hub.move_main()
        assert cli("predict", model, data, *options).out == predictions
    hub.move_main()
    assert load_model(model).decision_function(TEXTS).tolist() == scores.tolist()
    said = cli("predict", model, data, "--encoder", f"{NAME}@main", expect=2).err
    assert f"The model was made with --encoder {NAME}@{FIRST}" in said


def test_appending_uses_the_stores_commit(cli, hub, tmp_path):
    options = "--out", tmp_path / "store", "--encoder", NAME, "--append"
    cli("ingest", posts(tmp_path / "old.jsonl"), *options)
    hub.move_main()
    cli("ingest", posts(tmp_path / "new.jsonl"), *options)
    vectors = [bag.tolist() for bag in open_store(tmp_path / "store")]
    assert vectors[4:] == vectors[:4]


def test_a_new_commit_with_the_same_files_gives_the_same_result(cli, hub, tmp_path):
    command = "ingest", posts(tmp_path / "p.jsonl"), "--out", tmp_path / "store", "--encoder", NAME
    cli(*command)
    before, hub.commits[SECOND] = contents(tmp_path / "store"), hub.commits[FIRST]
    hub.move_main()
    cli(*command)
    assert contents(tmp_path / "store") == before


@pytest.mark.usefixtures("hub")
def test_a_revision_is_recorded_as_its_commit(cli, tmp_path):
    command = "ingest", posts(tmp_path / "posts.jsonl"), "--out", tmp_path / "store", "--encoder"
    assert f"'{NAME}@v9' is not a folder, and" in cli(*command, f"{NAME}@v9", expect=2).err
    cli(*command, f"{NAME}@refs/pr/1")
    text = open_store(tmp_path / "store").schema.text
    assert (text.encoder, text.commit) == (NAME, SECOND)


def store_without_commit(cli, tmp_path):
    store = tmp_path / "store"
    cli("ingest", posts(tmp_path / "a.jsonl"), "--out", store, "--encoder", NAME)
    manifest, schema = read_manifest(store, "store"), BagStore.open(store).schema
    del manifest["digest"]
    manifest["schema"] = replace(schema, text=replace(schema.text, commit=None)).to_json()
    assert "commit" not in manifest["schema"]["text"]
    write_manifest(store, "store", manifest | {"format_version": 4})
    return store


def test_a_store_without_a_commit_works_until_main_moves_and_then_with_one(cli, hub, tmp_path):
    store = store_without_commit(cli, tmp_path)
    hub.move_main()
    command = "ingest", posts(tmp_path / "b.jsonl"), "--out", store, "--append"
    assert f"--encoder {NAME}@COMMIT" in cli(*command, expect=2).err
    cli(*command, "--encoder", f"{NAME}@{FIRST}")
    hub.move_main()
    hub.refs["main"] = FIRST
    cli("ingest", posts(tmp_path / "c.jsonl"), "--out", store, "--append")
    vectors = [bag.tolist() for bag in open_store(store)]
    assert vectors == 3 * vectors[:4]


@pytest.mark.usefixtures("hub")
def test_any_name_for_the_same_commit_gives_the_same_store(cli, tmp_path):
    command = "ingest", posts(tmp_path / "posts.jsonl"), "--out", tmp_path / "store", "--encoder"
    cli(*command, f"{NAME}@main")
    for name in f"{NAME}@{FIRST}", NAME:
        assert "already" in cli(*command, name).err
    assert "other data or settings" in cli(*command, f"{NAME}@{SECOND}", expect=2).err


@pytest.mark.parametrize("is_cached", [True, False])
def test_a_model_records_the_commit_that_its_store_lacks(cli, hub, tmp_path, is_cached):
    store = store_without_commit(cli, tmp_path)
    hub.refs["main"] = SECOND
    if not is_cached:
        hub.move_main()
    cli("fit", store, "--out", tmp_path / "model")
    commit = load_model(tmp_path / "model").method_.schema_.text.commit
    assert commit == (FIRST if is_cached else None)
