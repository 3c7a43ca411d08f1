"""Credentials, retries and errors, against a real S3 server."""

import itertools
import os
import pickle
import socket
import socketserver
import threading
import time
import traceback
from contextlib import contextmanager, suppress

import pytest

from tami_dask import JobError, ingest, open_store
from tami_dask.store import buckets
from tests.helpers import (
    assert_same_bags,
    labelled_bags,
)

pytestmark = pytest.mark.slow


BAGS, Y = labelled_bags(20)


@pytest.fixture(autouse=True)
def no_bucket_is_given_up(monkeypatch):
    monkeypatch.setattr(buckets, "_given_up_at", {})


@pytest.fixture
def few_retries(monkeypatch):
    monkeypatch.setattr(buckets, "RETRY_SECONDS", 0)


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
    with buckets.bucket_client(s3.bucket, s3) as client:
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
