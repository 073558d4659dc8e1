"""The limits of containers and batch jobs, and what the library leaves alone in its process."""

import os
import sys
import threading
import warnings

import numpy as np
import pytest
import xarray as xr

import gapless
from gapless.numerics import machine

MIB = 2**20
# This process's line of /proc/self/cgroup, and files under /sys/fs/cgroup.
LIMITED = {
    "a container": (
        "0::/",
        {"cpu.max": "50000 100000", "memory.max": 90 * MIB, "memory.stat": f"anon {MIB}\nfile 99"},
    ),
    "a step of a batch job": (
        "0::/slurm/job_7/step_0",
        {
            "slurm/job_7/cpu.max": "100000 100000",
            "slurm/job_7/memory.max": 90 * MIB,
            "slurm/job_7/memory.stat": f"anon {MIB}",
            "slurm/job_7/step_0/cpu.max": "max 100000",
            "slurm/job_7/step_0/memory.max": "max",
        },
    ),
    "version 1, in a container that sees only its own group": (
        "4:memory:/docker/a1\n2:cpu,cpuacct:/docker/a1",
        {
            "cpu,cpuacct/cpu.cfs_quota_us": 100000,
            "cpu,cpuacct/cpu.cfs_period_us": 100000,
            "memory/memory.limit_in_bytes": 90 * MIB,
            "memory/memory.stat": f"cache 99\ntotal_rss {MIB}",
        },
    ),
}


@pytest.fixture
def limit(tmp_path, monkeypatch):
    def apply(memberships, files):
        for name, text in (files | {"memberships": memberships}).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n")
        monkeypatch.setattr(machine, "_MEMBERSHIPS", tmp_path / "memberships")
        monkeypatch.setattr(machine, "_GROUPS", tmp_path)
        monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
        machine._cpu_quota.cache_clear()

    yield apply
    machine._cpu_quota.cache_clear()


@pytest.mark.parametrize("where", LIMITED)
def test_limits_are_respected(limit, where):
    limit(*LIMITED[where])
    assert (machine.cores(), machine.free_memory()) == (1, 89 * MIB)


def test_without_limits_the_machine_counts(limit):
    limit("1:cpu:/\n0::/", {"cpu/cpu.cfs_quota_us": -1, "cpu/cpu.cfs_period_us": 100000})
    assert machine.cores() == 64
    assert machine.free_memory() > 90 * MIB


def test_tasks_leave_the_warning_filters_alone(rng, monkeypatch):
    """Python keeps one list of them, so a change in one thread can undo or outlast another's."""
    values = np.where(rng.random((30, 4, 5)) < 0.2, np.nan, rng.normal(size=(30, 4, 5)))
    values[:, 0, 0] = np.nan
    cube = xr.DataArray(values, {"time": np.arange(30.0)}, ("time", "y", "x")).chunk(y=2)
    lazy = gapless.smooth(cube, "time", bandwidth=2).values
    enter, callers = warnings.catch_warnings.__enter__, []

    def watched(self):
        if sys._getframe(1).f_globals["__name__"].startswith("gapless"):
            callers.append(threading.current_thread())
        return enter(self)

    monkeypatch.setattr(warnings.catch_warnings, "__enter__", watched)
    assert lazy.compute(scheduler="threads").isnull().sum() == 30
    assert not callers
