import os

import pytest
from typer.testing import CliRunner

from tami_dask.commands import app
from tami_dask.store.places import LocalPath
from tests.support.cluster_processes import Rig
from tests.support.small_job import SmallJob, write_posts

collect_ignore_glob = [] if os.name == "posix" else ["*.py"]


@pytest.fixture
def rig(tmp_path):
    with Rig(tmp_path / "processes") as rig:
        yield rig


@pytest.fixture
def s3_rig(tmp_path, s3_server):
    with Rig(tmp_path / "processes", s3_server.environment) as rig:
        yield rig


@pytest.fixture(scope="session")
def posts(tmp_path_factory):
    return write_posts(LocalPath(tmp_path_factory.mktemp("posts")), 300)


@pytest.fixture
def job(posts, tmp_path):
    return SmallJob.write(tmp_path / "job.toml", posts, tmp_path / "results")


@pytest.fixture(scope="session")
def undisturbed(posts, tmp_path_factory):
    """What the job leaves if it runs in one process."""
    folder = LocalPath(tmp_path_factory.mktemp("undisturbed"))
    job = SmallJob.write(folder / "job.toml", posts, folder / "results")
    outcome = CliRunner().invoke(app, ["submit", str(job.file)])
    assert outcome.exit_code == 0, outcome.output
    return job.left()
