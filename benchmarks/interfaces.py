"""What labels and files cost, beside bare arrays and each format's own library."""

import contextlib
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np

import gapless
from benchmarks.measure import Target, seconds, timed
from gapless.api.filling import fitting
from gapless.api.filling.options import Options
from gapless.data.matrix import Hints
from gapless.files import document, opening
from tests.command import succeeds
from tests.synthetic import cube, factor_data, moving_field, scattered


def labelled_calls():
    import pandas as pd
    import xarray as xr

    rng = np.random.default_rng(0)
    field, lonlat = moving_field(rng, 3000, 40)
    X, days = scattered(rng, field, 0.2), pd.date_range("2000", periods=3000)
    frame, sea = pd.DataFrame(X, days), cube(rng, (120, 16, 20))[0]
    rows = frame.melt(var_name="site", ignore_index=False).astype({"site": str})
    places = np.dstack(np.meshgrid(sea.lon, sea.lat))
    image = xr.DataArray(scattered(rng, rng.normal(size=(2000, 2000)), 0.2), dims=("y", "x"))
    stations = dict(zip(map(str, frame), lonlat, strict=True))
    return {
        "fill, DataFrame 3000 × 40": (
            lambda: gapless.fill(frame, lonlat=lonlat),
            lambda: gapless.fill(X, lonlat=lonlat, time=days),
        ),
        "fill, the same as a long table": (
            lambda: gapless.fill(rows, lonlat=stations),
            lambda: gapless.fill(X, lonlat=lonlat, time=days),
        ),
        "fill, Dataset 120 × 16 × 20": (
            lambda: gapless.fill(sea),
            lambda: gapless.fill(sea.sst.values, lonlat=places, time=sea.time.values),
        ),
        "smooth, DataFrame 3000 × 40": (
            lambda: gapless.smooth(frame),
            lambda: gapless.smooth(X, days),
        ),
        "smooth, DataArray 2000 × 2000": (
            lambda: gapless.smooth(image, bandwidth=3),
            lambda: gapless.smooth(image.values, bandwidth=3),
        ),
    }


def labels(wanted):
    for name, calls in labelled_calls().items():
        if wanted(name):
            ours, bare = np.min(
                [[timed(lambda c=call: c().values, 1.0)[0] for call in calls] for _ in range(3)],
                axis=0,
            )
            yield {
                "call": name,
                "labelled": seconds(ours),
                "bare": seconds(bare),
                "ratio": Target(ours / bare, at_most=1.1),
            }


def through_gapless(source, output):
    """The time to read a file and to write all outputs. Column means stand in for the fill."""
    from gapless.methods.fill.calibration import Estimate, normal

    def means(matrix, job, *_):
        X = matrix.X[:, job.modelled]
        noise = np.random.default_rng(0).random((2, np.count_nonzero(np.isnan(X))))
        guess = np.broadcast_to(np.nanmean(X, axis=0), X.shape)[np.isnan(X)] + noise[0]
        return mock.Mock(estimate=Estimate(guess, noise[1], normal()), hidden=None, plan=None)

    reading, found = timed(lambda: opening.read([source], document.Reading(), Hints()), 3.0)
    with mock.patch.object(fitting, "_fit", means):
        result = fitting.run(found.data, found.hints(Hints()), Options())
    assert result.values is not result.stderr  # Reading them computes them.
    paths = [output, *document.companions(output, document.fill_parts(0))]
    target = document.Target(output, {path: path for path in paths}, "benchmark")

    def write():
        found.prepare(target, Hints(), False)
        found.write_fill(target, result, 0)

    return reading, timed(write, 3.0)[0], result


def csv_file(folder):
    import pandas as pd
    import pyarrow as pa
    import pyarrow.csv

    rng, source = np.random.default_rng(0), folder / "in.csv"
    X = scattered(rng, 50 + 10 * factor_data(rng, 400_000, 40), 0.2).round(3)
    hours = pd.date_range("1980", periods=len(X), freq="h", name="time", unit="s")
    frame = pd.DataFrame(X, hours).add_prefix("s").reset_index()
    pyarrow.csv.write_csv(pa.Table.from_pandas(frame), source)
    *ours, result = through_gapless(source, folder / "out.csv")
    flags = result.filled.astype(np.int8).assign(time=frame.time)
    outputs = [
        pa.Table.from_pandas(part.round({name: 5 for name in frame if name != "time"}))
        for part in (result.values, result.stderr, flags)
    ]
    reading = timed(lambda: pyarrow.csv.read_csv(source))[0]
    writing = timed(lambda: [pyarrow.csv.write_csv(part, folder / "peer.csv") for part in outputs])[
        0
    ]
    return source, ours, "pyarrow.csv", (reading, writing)


def netcdf_file(folder, **how):
    import netCDF4

    source = folder / "in.nc"
    cube(np.random.default_rng(0), (100, 500, 500))[0].to_netcdf(source, **how)
    *ours, result = through_gapless(source, folder / "out.nc")
    arrays = (
        result.values.sst.values,
        result.stderr.sst.values,
        result.filled.sst.values.astype("i1"),
    )

    def read():
        with netCDF4.Dataset(source) as file:
            return [variable[:] for variable in file.variables.values()]

    def write():
        with netCDF4.Dataset(folder / "peer.nc", "w", format=how.get("format", "NETCDF4")) as file:
            dims = [file.createDimension(*pair) for pair in result.values.sst.sizes.items()]
            for k, array in enumerate(arrays):
                file.createVariable(f"v{k}", array.dtype, dims)[:] = array

    return source, ours, "netCDF4", (timed(read)[0], timed(write)[0])


FILES = {
    "CSV": csv_file,
    "NetCDF-4": netcdf_file,
    "NetCDF-3": lambda folder: netcdf_file(folder, format="NETCDF3_64BIT"),
}


def files(wanted):
    for name, run in FILES.items():
        if wanted(name):
            with tempfile.TemporaryDirectory() as folder:
                source, ours, library, theirs = run(Path(folder))
                yield {
                    "file": f"{name}, {source.stat().st_size / 1e6:.0f} MB",
                    "we read, write": ", ".join(map(seconds, ours)),
                    "library": library,
                    "it reads, writes": ", ".join(map(seconds, theirs)),
                    "ratio": Target(sum(ours) / sum(theirs), at_most=3),
                }


def commands(wanted):
    """Whole commands, but for Python's start."""
    import pandas as pd
    import xarray as xr

    rng = np.random.default_rng(0)
    hours = pd.date_range("2000", periods=25_000, freq="h", name="time")
    frame = pd.DataFrame(scattered(rng, moving_field(rng, 25_000, 27)[0], 0.2).round(3), hours)
    frame = frame.add_prefix("s")
    parts = pd.DataFrame({part: getattr(hours, part) for part in ("year", "month", "day", "hour")})
    levels = np.arange(500.0) * [[2], [2.1]]
    profiles = {
        f"v{k}": (
            ("cast", "level"),
            scattered(rng, np.cos(levels * k / 900), 0.1) + rng.normal(0, 0.01, (2, 500)),
        )
        for k in range(1, 21)
    }
    argo = xr.Dataset(profiles | {"PRES": (("cast", "level"), levels, {"axis": "Z"})})
    spaced = np.hstack([parts, frame.fillna(-999)])[:4000]
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        for what, save, command, most in (
            ("fill, a workbook of 675,000 cells", frame.to_excel, "fill in.xlsx -o out.xlsx", 6),
            (
                "fill, 2 profiles of 21 variables on 500 levels",
                argo.to_netcdf,
                "fill in.nc -o out.nc",
                10,
            ),
            ("inspect, 1 MB of CSV", frame[:5800].to_csv, "inspect in.csv", 1),
            (
                "inspect, 1 MB between spaces, no header",
                lambda path: np.savetxt(path, spaced, "%7g"),
                "inspect in.txt",
                1,
            ),
        ):
            if wanted(what):
                save(command.split()[1])
                time = timed(lambda c=command: succeeds(c + " --force" * ("-o" in c)))[0]
                yield {"command": what, "time": Target(time, at_most=most, unit=" s")}


def starts(wanted):
    """Whole processes. A first run has an empty cache of compiled code."""

    def python(*arguments, **environment):
        command = [sys.executable, *map(str, arguments)]
        return lambda: subprocess.run(
            command, env=os.environ | environment, check=True, capture_output=True
        )

    with tempfile.TemporaryDirectory() as folder:
        source = Path(folder, "in.csv")
        np.savetxt(
            source,
            scattered(rng := np.random.default_rng(0), factor_data(rng, 100, 5), 0.1),
            "%.3f",
            ",",
        )
        fill = "-m", "gapless", "fill", source, "-o", Path(folder, "out.csv"), "--force"
        numpy = timed(python("-c", "import numpy"))[0]
        yield {
            "what": "import gapless, to import numpy",
            "time": Target(timed(python("-c", "import gapless"))[0] / numpy, at_most=2),
        }
        for what, call, least, most in (
            ("gapless fill --help", python("-m", "gapless", "fill", "--help"), 3, 0.3),
            ("a CSV of 100 × 5", python(*fill), 4, 2),
            ("the same as a first run", python(*fill, NUMBA_CACHE_DIR=folder), 1, 20),
        ):
            yield {"what": what, "time": Target(timed(call, 0, least)[0], at_most=most, unit=" s")}


TABLES = {
    "start": ("Starting", starts),
    "labels": ("Labelled data against bare arrays", labels),
    "commands": ("Commands", commands),
    "files": ("Reading a file, and writing values, standard errors and flags", files),
}
