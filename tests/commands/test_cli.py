"""Help pages, and what only a process of its own can show."""

import os
import re
import signal
import subprocess
import sys
import time

import psutil
import pytest

from tami_dask import ingest
from tami_dask.commands.cli import COMMANDS
from tests.helpers import labelled_bags

COMMAND = [sys.executable, "-m", "tami_dask"]


posix_only = pytest.mark.skipif(os.name != "posix", reason="needs signals and terminals")


@pytest.fixture
def store(tmp_path):
    bags, y = labelled_bags(600)
    return ingest(bags, tmp_path / "store", labels=y, shard_size="8kB").store_path


@pytest.mark.parametrize("arguments", [["--help"], ["fit", "--help"], ["--version"]])
def test_help_does_not_import_the_numeric_stack(arguments):
    command = [sys.executable, "-X", "importtime", *COMMAND[1:], *arguments]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = set(re.findall(r"\| +(\w+)", result.stderr))
    assert "typer" in imported
    assert not imported & {"numpy", "scipy", "sklearn", "dask", "zarr", "numba", "pyarrow"}
    assert "tami-dask" in result.stdout


@pytest.mark.parametrize("command", [command.name() for command in COMMANDS])
def test_help_shows_no_python_types(cli, command):
    page = cli(command, "--help").out
    assert page.startswith("Usage: ")
    assert not set("<{") & set(page)


def test_help_has_headings_and_says_what_is_required(cli):
    page = cli("fit", "--help").out
    headings = re.findall(r"^(\w[\w ]*):$", page, re.MULTILINE)
    assert headings == ["Arguments", "Options", "Reading files", "Text", "Computing"]
    assert re.search(r"--out MODEL .*\[required\]", page)
    assert "Missing option '--out'" in cli("fit", "bags.csv", expect=2).err


@pytest.mark.slow
@posix_only
def test_a_terminated_fit_leaves_no_process_and_only_its_work(store, tmp_path, cli):
    command = [*COMMAND, "fit", store, "--out", tmp_path / "model", "--workers", "1"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        assert any(line.startswith("Dashboard") for line in process.stderr)
        while not list(tmp_path.glob(".model.run/**/checkpoints/[!.]*")):
            assert process.poll() is None
            time.sleep(0.01)
        children = psutil.Process(process.pid).children(recursive=True)
        process.terminate()
        rest = process.stderr.read()
    assert process.returncode == 128 + signal.SIGTERM
    assert "Traceback" not in rest
    _, alive = psutil.wait_procs(children, timeout=5)
    assert children
    assert all(child.status() == psutil.STATUS_ZOMBIE for child in alive)
    assert sorted(tmp_path.iterdir()) == [tmp_path / ".model.run", store]
    assert "state    interrupted" in cli("status", tmp_path / "model").out
