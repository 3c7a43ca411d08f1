"""What only a process of its own can show."""

import os
import re
import signal
import subprocess
import sys
import time
from contextlib import suppress

import psutil
import pytest

from tami_dask import ingest
from tami_dask.commands import display
from tami_dask.engine.progress import Stage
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


@posix_only
def test_a_terminal_gets_bars_with_a_rate_and_the_time_left(store, tmp_path):
    controller, terminal = os.openpty()
    command = [*COMMAND, "fit", store, "--out", tmp_path / "model"]
    environment = {**os.environ, "TERM": "xterm", "COLUMNS": "120"}
    with subprocess.Popen(command, stderr=terminal, env=environment) as process:
        os.close(terminal)
        screen = b""
        with suppress(OSError):  # How Linux says that the other side has closed.
            while chunk := os.read(controller, 4096):
                screen += chunk
    os.close(controller)
    assert process.returncode == 0
    assert re.search(r"━.*/600 bags, [\d,.]+/s, 0:\d\d:\d\d left", screen.decode())


def test_a_long_stage_writes_lines_to_a_log_as_it_goes(monkeypatch, capsys):
    monkeypatch.setattr(Stage, "seconds", 20.0)
    monkeypatch.setattr(display, "_LOG_INTERVAL_SECONDS", -1)
    with display.LogDisplay().stage("vectors", 8000) as advance:
        advance(2000)
        assert capsys.readouterr().err == "vectors: 2,000/8,000 bags, 100/s, 0:01:00 left\n"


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
