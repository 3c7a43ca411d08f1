"""Kernels run whatever has become of numba's cache."""

import errno
import os

import numba
import pytest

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

    assert double(21) == 42
    return bool(double.stats.cache_hits)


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
