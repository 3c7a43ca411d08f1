import os
import secrets
import shutil
import socket
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings
from typer.testing import CliRunner

from tami_dask.commands import app
from tami_dask.store.places import LocalPath, Url
from tests.helpers import Outcome
from tests.support.s3_server import S3Server, running_s3_server

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=int(os.environ.get("TAMI_DASK_EXAMPLES", "60")),
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def no_real_object_store():
    """A stray URL must reach neither a developer's account nor a metadata service."""
    with socket.socket() as ours, pytest.MonkeyPatch.context() as patch:
        ours.bind(("127.0.0.1", 0))  # Held, but not listening.
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            patch.delenv(name)
        for name, value in S3Server(*ours.getsockname()).environment.items():
            patch.setenv(name, value)
        yield


@pytest.fixture
def tmp_path(tmp_path):
    """As a Place, which the package's inner functions take. It is still a pathlib.Path."""
    return LocalPath(tmp_path)


@pytest.fixture(scope="session")
def real_data():
    folder = os.environ.get("TAMI_DASK_DATA")
    if not folder:
        pytest.skip("TAMI_DASK_DATA does not name the folder of public data sets")
    return Path(folder)


@pytest.fixture(scope="session")
def cluster():
    from distributed import LocalCluster

    with LocalCluster(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0"
    ) as local_cluster:
        yield local_cluster


@pytest.fixture
def client(cluster):
    from distributed import Client

    with Client(cluster) as connected:
        yield connected


@pytest.fixture(scope="session")
def s3_server(tmp_path_factory):
    if not (shutil.which("weed") or os.environ.get("TAMI_DASK_REQUIRE_S3")):
        pytest.skip("SeaweedFS's program, weed, is not on the PATH")
    with running_s3_server(tmp_path_factory.mktemp("s3")) as server:
        yield server


@pytest.fixture
def s3(s3_server, monkeypatch):
    """A new folder in a real server's bucket, which this process and its children can reach."""
    for name, value in s3_server.environment.items():
        monkeypatch.setenv(name, value)
    return Url.parse(f"{s3_server.bucket}/{secrets.token_hex(4)}")


@pytest.fixture
def cli():
    """Run a command in this process. A traceback fails the test."""

    def run(*arguments, expect=0):
        result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
        assert result.exit_code == expect, result.stderr
        return Outcome(result.stdout_bytes.decode(), result.stderr)

    return run
