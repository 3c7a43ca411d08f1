"""A cluster of separate hosts that share only an S3 server, and speak TLS."""

import socket
import ssl
import subprocess
from dataclasses import replace

import pytest

from tami_dask.store.places import Url
from tests.helpers import ROOT
from tests.processes.networks import separate_hosts
from tests.support.cluster_processes import Cluster, Host, Rig, is_alive, wait_for
from tests.support.s3_server import running_s3_server
from tests.support.small_job import SmallJob

pytestmark = pytest.mark.slow


def certificates(folder):
    subprocess.run(["bash", ROOT / "deploy/make-certificates.sh", folder], check=True)
    return folder


def with_tls(host, folder):
    return replace(host, environment={"DASK_CONFIG": str(folder / "dask.yaml")})


def tls_options(authority, holder):
    own = "--tls-cert", holder / "client.pem", "--tls-key", holder / "client.key"
    return "--tls-ca-file", authority / "ca.pem", *own


@pytest.fixture
def network():
    with separate_hosts(3) as found:
        yield found


@pytest.fixture
def bridged_s3(network, tmp_path, monkeypatch):
    (tmp_path / "s3").mkdir()
    with running_s3_server(tmp_path / "s3", network[0]) as server:
        for name, value in {**server.environment, "NO_PROXY": server.host}.items():
            monkeypatch.setenv(name, value)
        yield server


def test_a_detached_job_gives_the_local_model_and_shows_no_key(
    network, bridged_s3, posts, undisturbed, tmp_path, cli
):
    folder, bucket = certificates(tmp_path / "tls"), Url.parse(bridged_s3.bucket)
    for file in posts.iterdir():
        (bucket / "posts" / file.name).write_bytes(file.read_bytes())
    job = SmallJob.write(tmp_path / "job.toml", bucket / "posts", bucket / "results")
    scheduler, *workers = (with_tls(host, folder) for host in network[1])
    stored = {}
    with Rig(tmp_path / "processes", bridged_s3.environment) as rig:
        cluster = Cluster(rig, workers, scheduler, "tls")
        options = "--scheduler", cluster.address, *tls_options(folder, folder)
        rig.command("submit", job.file, "--detach", *options).finish()
        driver = rig.adopt(job.record["process"]["pid"])
        assert driver.ppid() == cluster.scheduler.process.pid
        # Work files are gone by the end, so they are read while the job is held.
        wait_for(lambda: job.record["steps"][1]["seconds"] or not is_alive(driver), "the fit", 0.1)
        driver.suspend()
        stored |= {file: file.read_bytes() for file in job.work_dir.files()}
        driver.resume()
        wait_for(lambda: not is_alive(driver), "the job to end")
        assert "state    done" in cli("status", job.work_dir).out
        # Each worker did some of the work: only tasks load the compiled kernels' runtime.
        for worker in cluster.workers:
            assert any("numba" in part.path for part in worker.process.memory_maps())
    assert job.left() == undisturbed

    assert any("checkpoints" in str(file) for file in stored)
    stored |= {file: file.read_bytes() for file in job.results.files()}
    stored |= {file: file.read_bytes() for file in rig.folder.files()}
    assert job.record_file.place in stored
    for key in "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY":
        secret = bridged_s3.environment[key].encode()
        assert not [file for file, content in stored.items() if secret in content]


def test_a_client_without_our_certificate_is_refused(rig, job, tmp_path):
    ours, others = certificates(tmp_path / "ours"), certificates(tmp_path / "others")
    cluster = Cluster(rig, [], with_tls(Host(), ours), "tls")

    def greeting(holder=None):
        context = ssl.create_default_context(cafile=ours / "ca.pem")
        if holder:
            context.load_cert_chain(holder / "client.pem", holder / "client.key")
        with (
            socket.create_connection(("127.0.0.1", cluster.port), timeout=60) as plain,
            context.wrap_socket(plain, server_hostname="localhost") as connection,
        ):
            return connection.recv(1)  # TLS 1.3 tells of a refusal only after the handshake.

    assert greeting(ours)
    for holder in None, others:
        with pytest.raises((ssl.SSLError, ConnectionError)):
            greeting(holder)

    submit = "submit", job.file, "--scheduler", cluster.address
    hasty = Host(environment={"DASK_DISTRIBUTED__COMM__TIMEOUTS__CONNECT": "2s"})
    without_any = rig.command(*submit)
    refused = rig.command(*submit, *tls_options(ours, others), host=hasty)
    assert "needs certificates" in without_any.finish(expect=2)
    assert "Check the address, the certificates" in refused.finish(expect=1)
    assert not job.left()
