"""Against a real S3 server."""

import gzip
import itertools
import os
import pickle
import socket
import socketserver
import threading
import time
import traceback
from contextlib import contextmanager, suppress
from types import SimpleNamespace

import numpy as np
import pyarrow.csv
import pyarrow.parquet
import pytest
from scipy.io import savemat

from tami_dask import BagClassifier, InputError, JobError, ingest, load_model, open_store, read_bags
from tami_dask.store import buckets, claims, places, publishing
from tami_dask.store.places import copy_folders, entries_of, write_whole
from tami_dask.store.urls import Url
from tests.helpers import assert_same_bags, contents, labelled_bags, write_table

pytestmark = pytest.mark.slow

BAGS, Y = labelled_bags(20)


def names_in(folder):
    return sorted(entry.name for entry in entries_of(folder))


@pytest.fixture(autouse=True)
def no_bucket_is_given_up(monkeypatch):
    monkeypatch.setattr(buckets, "_given_up_at", {})


@pytest.fixture
def few_retries(monkeypatch):
    monkeypatch.setattr(buckets, "RETRY_SECONDS", 0)


def test_every_command_gives_the_bytes_that_it_gives_on_disk(s3, tmp_path, cli):
    write_table(tmp_path / "bags.csv", BAGS, Y)
    copy_folders([(tmp_path, s3)])
    for at in tmp_path, s3:
        cli("ingest", at / "bags.csv", "--out", at / "store", "--shard-size", "2kB")
        cli("fit", at / "store", "--out", at / "model")
        cli("predict", at / "model", at / "store", "--out", at / "p.parquet")
        cli("embed", at / "model", at / "store", "--out", at / "vectors")
        cli("info", at / "model", "--plot", at / "graph.svg")
        assert "already" in cli("fit", at / "store", "--out", at / "model").err
        assert "intact" in cli("verify", at / "vectors").out
    assert contents(s3) == contents(tmp_path)


def test_results_cross_between_disk_and_bucket(s3, tmp_path, cli):
    table = write_table(tmp_path / "bags.csv", BAGS, Y)
    cli("ingest", table, "--out", s3 / "store", "--work-dir", tmp_path / "work")
    cli("ingest", table, "--out", tmp_path / "store", "--work-dir", s3 / "work")
    assert contents(s3 / "store") == contents(tmp_path / "store")
    assert "state    done" in cli("status", s3 / "work").out
    assert len(contents(s3 / "work")) == 1


def test_the_python_api(s3):
    store = ingest(BAGS[:12], f"{s3}/store", labels=Y[:12])
    store = ingest(BAGS[12:], f"{s3}/store/", labels=Y[12:], append=True)
    assert_same_bags(store, BAGS)
    model = BagClassifier().fit(store)
    model.save(f"{s3}/model")
    np.testing.assert_array_equal(load_model(f"{s3}/model").predict(BAGS), model.predict(BAGS))
    assert names_in(s3) == ["model", "store"]


def many_formats(folder):
    table = write_table(folder / "odd name #1 100%25 é.csv", BAGS, Y)
    (folder / "packed.csv.gz").write_bytes(gzip.compress(table.read_bytes()))
    rows = pyarrow.csv.read_csv(table)
    pyarrow.parquet.write_table(rows, folder / "rows.parquet", row_group_size=7)
    pyarrow.parquet.write_to_dataset(rows, folder / "hive", ["label"], basename_template="{i}.pq")
    (folder / "hive/_SUCCESS").write_text("")
    cells = np.empty((len(BAGS), 2), dtype=object)
    cells[:, 0], cells[:, 1] = BAGS, Y
    savemat(folder / "cells.mat", {"data": cells})
    for number, (bag, label) in enumerate(zip(BAGS[7:13], Y[7:13], strict=True)):
        for kind in "arrays", f"texts/{label}/{number}":
            (folder / kind / str(label)).parent.mkdir(parents=True, exist_ok=True)
        (folder / f"arrays/{label}").mkdir(exist_ok=True)
        np.save(folder / f"arrays/{label}/{number}.npy", bag)
        (folder / f"texts/{label}/{number}/post.txt").write_text(f"word{number}")
    whole = [table.name, "packed.csv.gz", "rows.parquet", "cells.mat", "hive", "arrays", "texts"]
    return [*whole, "arrays/*/[0-4].npy", "**/*.gz", "arrays/?"]


@pytest.mark.filterwarnings("ignore::tami_dask.data.errors.Notice")
def test_files_folders_and_globs_are_read_as_on_disk(s3, tmp_path):
    sources = many_formats(tmp_path)
    copy_folders([(tmp_path, s3)])
    for source in sources:
        (here, labels), (there, same) = (read_bags(f"{at}/{source}") for at in (tmp_path, s3))
        assert_same_bags(there, list(here))
        assert (there.ids.tolist(), same.tolist()) == (here.ids.tolist(), labels.tolist())
    with pytest.raises(InputError, match=f"{s3}/typo.csv does not exist"):
        read_bags(f"{s3}/typo.csv")


def test_damage_is_named(s3, cli):
    ingest(BAGS, s3 / "store", shard_size=900)
    chunks = [s3 / f"store/shards/00000{n}/instances/c/0/0" for n in range(3)]
    chunks[0].unlink(missing_ok=True)
    chunks[1].write_bytes(chunks[1].read_bytes()[:-1])
    chunks[2].write_bytes(b"\1" + chunks[2].read_bytes()[1:])
    message = cli("verify", s3 / "store", expect=2).err
    assert all(f"{s3}/store/shards/00000{n}/instances is damaged" in message for n in range(3))


def test_only_a_result_is_replaced_and_only_on_request(s3):
    (s3 / "thesis/chapter.txt").write_bytes(b"Mine.")
    for place in "thesis", "thesis/chapter.txt":
        with pytest.raises(InputError, match="something else"):
            ingest(BAGS, s3 / place, overwrite=True)
    ingest(BAGS, s3 / "thes", shard_size=1500)
    with pytest.raises(InputError, match="--overwrite"):
        ingest(BAGS[:2], s3 / "thes")
    assert_same_bags(ingest(BAGS[:2], s3 / "thes", overwrite=True), BAGS[:2])
    assert names_in(s3 / "thes/shards") == ["000000.alt", "zarr.json"]
    assert names_in(s3) == ["thes", "thesis"]
    with pytest.raises(InputError, match="whole bucket"):
        ingest(BAGS, s3.bucket)


@pytest.mark.parametrize("where", ["tmp_path", "s3"])
def test_what_a_killed_writer_left_is_never_read_and_is_written_over(request, where):
    store = request.getfixturevalue(where) / "store"
    ingest(BAGS, store, shard_size=1500)
    (store / "zarr.json").unlink(missing_ok=True)
    write_whole(store / publishing.UNFINISHED_MARK / "begun", b"")
    with pytest.raises(InputError, match="is unfinished"):
        open_store(store)
    assert_same_bags(ingest(BAGS[:2], store), BAGS[:2])
    assert names_in(store) == ["shards", "zarr.json"]


def test_a_file_too_large_for_the_server_to_copy_is_uploaded(s3, monkeypatch):
    copy_from, copied = Url.copy_from, []

    def copy_within_limit(target, source):
        copied.append(source.stat().st_size)
        copy_from(target, source)

    assert places._LARGEST_SERVER_COPY <= 5 * 2**30
    monkeypatch.setattr(places, "_LARGEST_SERVER_COPY", 2000)
    monkeypatch.setattr(Url, "copy_from", copy_within_limit)
    bags = [np.ones((100, 100))]
    assert_same_bags(ingest(bags, s3 / "store"), bags)
    assert 0 < max(copied) <= 2000


@pytest.mark.parametrize(("where", "append"), [("s3", False), ("s3", True), ("tmp_path", True)])
def test_a_writer_that_wakes_up_spoils_nothing(request, monkeypatch, where, append):
    store, copy_file, naps = request.getfixturevalue(where) / "store", places.copy_file, []
    if append:
        ingest(BAGS[:2], store)

    def copy_and_sleep(source, target):
        copy_file(source, target)
        if not naps:
            naps.append(target)
            ingest(BAGS[2:4], store, append=append)

    monkeypatch.setattr(claims, "RENEWAL_SECONDS", 1e3)
    monkeypatch.setattr(claims, "EXPIRY_SECONDS", 0)
    monkeypatch.setattr(publishing, "LATEST_SECONDS", 0)
    monkeypatch.setattr(places, "copy_file", copy_and_sleep)
    with pytest.raises(JobError, match="lost its claim"):
        ingest(BAGS[10:], store, append=append)
    assert_same_bags(open_store(store), BAGS[0 if append else 2 : 4])


def test_a_silent_writer_is_waited_for_until_its_retries_have_ended(s3, monkeypatch):
    clock = itertools.count(step=10)
    fake = SimpleNamespace(monotonic=lambda: next(clock), sleep=lambda _: None, time=time.time)
    monkeypatch.setattr(claims, "time", fake)
    (s3 / ".out.unfinished/claims/elsewhere").write_bytes(b"{}")
    with publishing.drafting(s3 / "out"):
        assert next(clock) > claims.EXPIRY_SECONDS + buckets.RETRY_SECONDS + buckets.SILENCE_SECONDS


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("AWS_ENDPOINT_URL", "127.0.0.1:1"),
        ("AWS_ENDPOINT_URL", "http://me:hunter2@127.0.0.1:1"),
        ("AWS_ACCESS_KEY_ID", "hunter2\n"),
        ("AWS_SKIP_SIGNATURE", "hunter2"),
        ("AWS_SERVER_SIDE_ENCRYPTION", "hunter2"),
    ],
)
def test_a_malformed_variable_is_named(monkeypatch, name, value):
    monkeypatch.setenv(name, value)
    with pytest.raises(JobError, match=f"^{name} ") as caught:
        open_store("s3://bucket/store")
    assert "hunter2" not in str(caught.value)


def test_variables_that_are_empty_or_for_other_programs_change_nothing(s3, monkeypatch):
    (s3 / "file").write_bytes(b"content")
    variables = {
        "AWS_USE_FIPS_ENDPOINT": "false",
        "AWS_USE_DUALSTACK_ENDPOINT": "true",
        "AWS_IOT_ENDPOINT": "things.example.invalid",
        "AWS_SSH_PRIVATE_KEY": "two\nlines",
        "AZURE_STORAGE_ENDPOINT": "no URL",
        "AWS_ENDPOINT_URL_S3": "",
        "AWS_SESSION_TOKEN": "",
        "AWS_SKIP_SIGNATURE": "",
        "AWS_SERVER_SIDE_ENCRYPTION": "",
    }
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert (s3 / "file").read_bytes() == b"content"
    assert variables.items() <= os.environ.items()


def test_a_wish_for_fips_is_not_passed_over():
    with pytest.raises(JobError, match="AWS_ENDPOINT_URL"):
        buckets._check_variables({"AWS_USE_FIPS_ENDPOINT": "True"})


def test_a_servers_answer_is_told_without_keys():
    answer = "<Error><Code>Expired</Code><Token>abc</Token></Error> dummy-id-of-writer /a?sig=def"
    assert buckets._without_secrets(answer, "s3") == "Expired *** /a"


@pytest.mark.parametrize("user", ["reader", "stranger"])
def test_refused_keys_are_explained_and_never_shown(s3, s3_server, monkeypatch, user):
    for name, value in s3_server.environment_of(user).items():
        monkeypatch.setenv(name, value)
    with pytest.raises(JobError, match="AWS_ACCESS_KEY_ID") as caught:
        ingest(BAGS, s3 / "store")
    told = "".join(traceback.format_exception(caught.value)).encode() + pickle.dumps(caught.value)
    assert b"dummy-" not in told


@pytest.mark.usefixtures("few_retries")
def test_a_missing_bucket_or_server_is_no_damage(s3, monkeypatch):
    with pytest.raises(JobError, match="no bucket s3://no-such-bucket"):
        ingest(BAGS, "s3://no-such-bucket/store")
    store = ingest(BAGS, s3 / "store")
    with socket.socket() as ours:
        ours.bind(("127.0.0.1", 0))  # Held, but not listening.
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{ours.getsockname()[1]}")
        with pytest.raises(JobError, match="Check that it is running"):
            store[0]


# Unless it is told, the client may send its next request on the connection that is being closed.
SLOW_DOWN = b"HTTP/1.1 503 Slow Down\r\nconnection: close\r\ncontent-length: 0\r\n\r\n"


@contextmanager
def proxied(s3_server, meddle):
    """``meddle`` sees what the client sends. If it gives an answer, that ends the connection."""

    class Proxy(socketserver.BaseRequestHandler):
        def handle(self):
            with socket.create_connection((s3_server.host, s3_server.port)) as server:
                threading.Thread(target=self.pass_answers, args=[server], daemon=True).start()
                while sent := self.request.recv(2**16):
                    if (answer := meddle(sent)) is not None:
                        self.request.sendall(answer)
                        return self.request.shutdown(socket.SHUT_RDWR)
                    server.sendall(sent)
            return None

        def pass_answers(self, server):
            with suppress(OSError):
                while answer := server.recv(2**16):
                    self.request.sendall(answer)

    with (
        socketserver.ThreadingTCPServer(("127.0.0.1", 0), Proxy) as proxy,
        pytest.MonkeyPatch.context() as patch,
    ):
        proxy.daemon_threads, proxy.block_on_close = True, False
        threading.Thread(target=proxy.serve_forever, args=[0.05], daemon=True).start()
        patch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{proxy.server_address[1]}")
        try:
            yield
        finally:
            proxy.shutdown()


def test_passing_errors_are_retried(s3, s3_server):
    requests, spoiled = itertools.count(), []

    def spoil_some(sent):
        if b" HTTP/1.1\r\n" in sent and (turn := next(requests) % 23) in (5, 16):
            spoiled.append(turn)
            return SLOW_DOWN if turn == 5 else b""
        return None

    with proxied(s3_server, spoil_some):
        assert_same_bags(ingest(BAGS, s3 / "store"), BAGS)
    assert spoiled.count(5) > 2 < spoiled.count(16)


def test_only_time_ends_the_retries(s3):
    with buckets.reaching(s3.bucket, s3) as client:
        retries = client.retry_config
    assert retries["retry_timeout"].total_seconds() == 90
    assert retries["max_retries"] * retries["backoff"]["init_backoff"] > retries["retry_timeout"]


def test_once_a_store_is_given_up_later_requests_do_not_wait_for_it(s3, s3_server, monkeypatch):
    (s3 / "file").write_bytes(b"content")
    requests, answers = [], itertools.repeat(SLOW_DOWN)
    monkeypatch.setattr(buckets, "RETRY_SECONDS", 0.5)
    with proxied(s3_server, lambda sent: requests.append(sent) or next(answers, None)):
        with pytest.raises(JobError, match="503"):
            (s3 / "file").read_bytes()
        monkeypatch.setattr(buckets, "RETRY_SECONDS", 90)
        requests.clear()
        with pytest.raises(JobError, match="503"):
            (s3 / "file").read_bytes()
        assert len(requests) == 1
        for n_errors in 0, 2:  # After one success, errors are retried again.
            answers = iter([SLOW_DOWN] * n_errors)
            assert (s3 / "file").read_bytes() == b"content"


def test_an_upload_may_take_longer_than_a_server_may_be_silent(s3, s3_server, monkeypatch):
    content = os.urandom(2**20)
    monkeypatch.setattr(buckets, "SILENCE_SECONDS", 0.2)
    monkeypatch.setattr(buckets, "RETRY_SECONDS", 0)
    with proxied(s3_server, lambda _: time.sleep(0.04)):
        (s3 / "file").write_bytes(content)
    monkeypatch.setattr(buckets, "SILENCE_SECONDS", 30)
    assert (s3 / "file").read_bytes() == content


def test_a_silent_server_is_asked_again(s3, s3_server, monkeypatch):
    (s3 / "file").write_bytes(b"content")
    requests, done = itertools.count(), threading.Event()

    def ignore_the_first(_):
        if next(requests) == 0:
            done.wait(60)

    monkeypatch.setattr(buckets, "SILENCE_SECONDS", 0.3)
    with proxied(s3_server, ignore_the_first):
        assert (s3 / "file").read_bytes() == b"content"
        done.set()
    assert next(requests) >= 2


@pytest.mark.parametrize(
    "url",
    [
        "s3://id:hunter2@bucket/store",
        "s3://id:hunter2/more@bucket/store",
        "s3://bucket/store?X-Amz-Signature=hunter2",
        "https://id:hunter2@example.invalid/store",
    ],
)
def test_a_url_with_credentials_is_refused_without_repeating_them(cli, tmp_path, url):
    for command in ["info", url], ["fit", url, "--out", tmp_path / "m", "--work-dir", tmp_path]:
        assert "hunter2" not in cli(*command, expect=2).err
    assert b"hunter2" not in b"".join(contents(tmp_path).values())


def test_a_url_is_only_a_name():
    url = Url.parse("gs://bucket//a/./b.csv/")
    assert (str(url), url.name, str(url.parent / "c")) == (
        "gs://bucket/a/b.csv",
        "b.csv",
        "gs://bucket/a/c",
    )
    assert pickle.loads(pickle.dumps(url)) == url
