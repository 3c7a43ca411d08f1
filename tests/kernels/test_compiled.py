"""Kernels run whatever has become of numba's cache."""

import errno
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numba
import pytest
from numba.core import event

from tami_dask.kernels import compiled
from tami_dask.kernels.compiled import kernel
from tests.helpers import flip_bit

DAMAGES = {
    "emptied": lambda path: path.write_bytes(b""),
    "truncated": lambda path: path.write_bytes(path.read_bytes()[:-9]),
    "flipped": lambda path: flip_bit(path, path.stat().st_size // 4),
}


@pytest.fixture(autouse=True)
def cache_folder(tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))


def run_anew():
    """Run a kernel as a new process would. Returns whether the cache had it."""

    @kernel
    def double(number):
        return 2 * number

    with event.install_recorder("numba:compile") as compilations:
        assert double(21) == 42
    return not compilations.buffer


@pytest.mark.parametrize("damage", DAMAGES)
@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
def test_a_damaged_cache_is_made_anew(tmp_path, suffix, damage):
    run_anew()
    (file,) = tmp_path.rglob(f"*.{suffix}")
    DAMAGES[damage](file)
    assert [run_anew(), run_anew()] == [False, True]


def test_a_cache_on_a_full_disk_is_done_without(monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "replace", full)
    assert [run_anew(), run_anew()] == [False, False]


def test_without_a_writable_folder_nothing_is_cached(tmp_path, monkeypatch):
    def refuse(**_):
        raise PermissionError

    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(compiled, "TemporaryFile", refuse)
    assert [run_anew(), run_anew()] == [False, False]


def test_the_cache_folder_of_other_libraries_stays_as_it_was(tmp_path):
    run_anew()
    assert str(tmp_path) == numba.config.CACHE_DIR


@pytest.mark.slow
def test_a_change_to_a_callee_in_another_file_is_seen(tmp_path):
    (package := tmp_path / "loops").mkdir()
    shutil.copy(Path(compiled.__file__), package)
    header = "from loops.compiled import kernel\n"
    caller = "from loops.inner import inner\n@kernel\ndef outer(): return inner()\nprint(outer())"
    (package / "outer.py").write_text(header + caller)
    for value in 1, 22:
        (package / "inner.py").write_text(f"{header}@kernel\ndef inner(): return {value}")
        command = [sys.executable, "-m", "loops.outer"]
        environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}
        assert int(subprocess.check_output(command, cwd=tmp_path, env=environment)) == value
    assert len(list(tmp_path.rglob("outer*.nbc"))) == 2
