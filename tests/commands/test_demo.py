import os
import re
import shlex
import subprocess
import sys

import numpy as np
import pytest

from tami_dask import load_model, open_store
from tami_dask.commands.demo import WARM_UP
from tami_dask.commands.digits import digit_bags


def test_training_and_test_bags_share_no_image():
    training, test = ({row.tobytes() for bag in bags for row in bag} for bags in digit_bags())
    assert min(len(training), len(test)) > 400
    assert not training & test


def run_demo(folder):
    """CI names the program of the installed wheel, which must not find the checkout."""
    command, environment = [sys.executable, "-m", "tami_dask"], dict(os.environ)
    if program := os.environ.get("TAMI_DASK_PROGRAM"):
        command = [program]
        environment.pop("PYTHONPATH", None)
    command += ["demo", "--out", folder]
    return subprocess.run(
        command, cwd=folder, env=environment, capture_output=True, text=True, check=False
    )


@pytest.mark.slow
def test_the_demo_reports_what_its_models_score_and_its_next_commands_run(cli, tmp_path):
    outcome = run_demo(tmp_path)
    assert outcome.returncode == 0, outcome.stderr
    assert "Dashboard: http://127.0.0.1:" in outcome.stderr
    assert not re.search("Traceback|RuntimeWarning", outcome.stderr)
    assert len(open_store(tmp_path / "train.zarr").shards) > 3
    test = open_store(tmp_path / "test.zarr")
    models = [load_model(tmp_path / f"{name}.model") for name in ("sum", "concat")]
    assert {model.solver_ for model in models} == {"incremental"}
    accuracies = [100 * model.score(test, test.labels) for model in models]
    printed = list(map(float, re.findall(r"(\d+\.\d)%", outcome.stdout)))
    np.testing.assert_allclose(printed, accuracies, atol=0.051)
    assert 65 < accuracies[0] < accuracies[1] - 10
    suggestions = re.findall(r"^  tami-dask (.*)", outcome.stdout, re.MULTILINE)
    assert len(suggestions) == 3
    for suggestion in suggestions:
        cli(*shlex.split(suggestion))


@pytest.mark.slow
def test_the_warm_up_runs():
    """The demo would hide its failure, and only be slower."""
    assert subprocess.run(WARM_UP, check=False).returncode == 0
