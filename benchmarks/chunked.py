"""Data in blocks: their values beside those in memory, memory, growth, workers and pydineof."""

import contextlib
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil
import xarray as xr

import gapless
from benchmarks import cubes, fill_peers
from benchmarks.fill import once
from benchmarks.measure import Target, seconds
from tests.synthetic import rms

SIDES = 100, 300, 450, 700, 1000


def parity(wanted):
    """A cube that is large enough to be filled in pieces, in memory and in small Dask blocks."""
    import dask

    array, truth = cubes.simulated(200, 110)
    took, whole = once(gapless.fill, array)
    with dask.config.set({"gapless.side": 32}):
        lazily, values = once(lambda: gapless.fill(array.chunk(time=50, lat=37)).values.compute())
    gaps = array.isnull().values
    yield {
        "cube": " × ".join(map(str, array.shape)),
        "in memory": seconds(took),
        "on Dask": seconds(lazily),
        "error": f"{rms((whole.values.values - truth)[gaps]):.3f}",
        "largest difference": f"{float(abs(values - whole.values).max()):.1g}",
    }


def watched(*arguments):
    """The command's time, and the most memory that it and its workers held together."""
    start, most = time.perf_counter(), 0
    process = psutil.Popen(
        [sys.executable, "-m", "gapless", *map(str, arguments)], stdout=subprocess.DEVNULL
    )
    while process.poll() is None:
        with contextlib.suppress(psutil.NoSuchProcess):
            family = [process, *process.children(recursive=True)]
            most = max(most, sum(member.memory_info().rss for member in family))
        time.sleep(0.05)
    if process.returncode:
        raise SystemExit(process.returncode)
    return time.perf_counter() - start, most


def large_cubes(wanted):
    before = None
    for side in filter(lambda side: wanted(str(side)), (316, 1000)):
        with tempfile.TemporaryDirectory() as folder:
            source, output = Path(folder, "in.nc"), Path(folder, "out.zarr")
            cubes.write(source, 365, side)
            took, memory = watched("fill", source, "-o", output, "--memory", "3GiB")
            with xr.open_dataset(output) as out:
                days = [
                    (truth - out.sst[day].values)[clouds] * [[1], [0]]
                    + out.sst_stderr[day].values[clouds] * [[0], [1]]
                    for day, (truth, clouds) in enumerate(cubes.days(365, side))
                    if day % 30 == 15
                ]
        misses, errors = np.hstack(days)
        yield {
            "cube": f"365 × {side} × {side}",
            "time": seconds(took),
            "cells a second": Target(
                365 * side**2 / took, at_least=1e6 if side == 1000 else None, unit=""
            ),
            "memory": Target(memory / 2**30, at_most=3, unit=" GiB"),
            "error": f"{rms(misses):.3f}",
            "error / stderr": f"{rms(misses) / rms(errors):.2f}",
            "time's growth": Target(took / before[0], at_most=12) if before else "",
            "memory's": Target(memory / before[1], at_most=1.5) if before else "",
        }
        before = took, memory


# As docs/large-data.md advises.
KEEP_FREED_MEMORY = {
    "distributed.nanny.pre-spawn-environ.MALLOC_TRIM_THRESHOLD_": 2**26,
    "distributed.nanny.pre-spawn-environ.MALLOC_MMAP_THRESHOLD_": 2**25,
}


def workers(wanted):
    import dask
    from dask.distributed import Client, LocalCluster

    with dask.config.set({"gapless.side": 48}):
        array, times = cubes.simulated(365, 96)[0].chunk(lat=48, lon=48), []
        values = gapless.fill(array).values
    for count in 1, 2:
        options = {"n_workers": count, "threads_per_worker": 1, "dashboard_address": None}
        with (
            dask.config.set(KEEP_FREED_MEMORY),
            LocalCluster(**options) as cluster,
            Client(cluster),
        ):
            times.append(min(once(values.compute)[0] for _ in range(3)))
    yield {
        "cube": "365 × 96 × 96, in four blocks",
        "one worker": seconds(times[0]),
        "two": seconds(times[1]),
        "ratio": Target(times[0] / times[1], at_least=1.7),
    }


def against_pydineof(wanted):
    """Sides rise until pydineof takes more than ten minutes, or would by its growth so far."""
    for side in filter(lambda side: wanted(str(side)), SIDES):
        array, truth = cubes.simulated(365, side)
        gaps, X = array.isnull().values, array.values.reshape(365, -1).astype(float)
        centre, scale = np.nanmean(X, axis=0), np.nanstd(X, axis=0)
        theirs, Z = once(fill_peers.dineof, (X - centre) / scale, None, array.time)
        with tempfile.TemporaryDirectory() as folder:
            array.to_netcdf(source := Path(folder, "in.nc"))
            ours = watched("fill", source, "-o", Path(folder, "out.nc"), "--memory", "3GiB")[0]
            values = xr.load_dataset(Path(folder, "out.nc")).sst.values
        errors = [
            rms((found.reshape(truth.shape) - truth)[gaps])
            for found in (values, centre + scale * Z)
        ]
        yield {
            "cube": f"365 × {side} × {side}",
            "ours": seconds(ours),
            "pydineof": seconds(theirs),
            "share of its time": Target(ours / theirs, at_most=0.2),
            "our error": f"{errors[0]:.3f}",
            "share of its error": Target(errors[0] / errors[1], at_most=0.5),
        }
        if theirs > 400:
            return


def tall_table(wanted):
    import pandas as pd

    from tests.synthetic import factor_data, scattered

    rng = np.random.default_rng(0)
    truth = factor_data(rng, 10**7, 10)
    with tempfile.TemporaryDirectory() as folder:
        source, output = Path(folder, "in.parquet"), Path(folder, "out.parquet")
        pd.DataFrame(X := scattered(rng, truth, 0.1)).add_prefix("v").to_parquet(source)
        took, memory = watched("fill", source, "-o", output, "--memory", "2GiB")
        misses = (pd.read_parquet(output).to_numpy() - truth)[np.isnan(X)]
    some = gapless.fill(X[:50_000])
    yield {
        "table": "10⁷ × 10, a tenth missing",
        "time": seconds(took),
        "memory": Target(memory / 2**30, at_most=2, unit=" GiB"),
        "error": f"{rms(misses):.3f}",
        "of 50,000 rows in memory": f"{rms((some.values - truth[:50_000])[some.filled]):.3f}",
    }


TABLES = {
    "blocks": ("The same cube in memory and on Dask", parity),
    "blocks-workers": ("Workers of a LocalCluster, after the fit", workers),
    "batches": ("A tall Parquet table through the command", tall_table),
}
SLOW_TABLES = {
    "blocks-cube": ("Cubes with 30 % cloud through the command", large_cubes),
    "blocks-pydineof": ("The command against pydineof", against_pydineof),
}
