"""Every public call on a small input, a usual one and ten times that, to show what grows badly."""

import contextlib
import tempfile
import warnings
from functools import partial

import numpy as np
import pandas as pd
import scipy.io
import xarray as xr

import gapless
from benchmarks.fill import once
from benchmarks.measure import seconds
from gapless.sklearn import GapImputer, KernelRegressor, RegEMImputer
from tests.command import succeeds
from tests.synthetic import cube, factor_data, moving_field, scattered

# Each function below takes the number of records, and returns named calls that run in turn.


def _rng():
    return np.random.default_rng(7)


def _uses_of_a_fill(data, **options):
    found = {}
    return {
        "fill": lambda: found.update(result=gapless.fill(data, **options)),
        "stderr, interval, summary": lambda: (
            found["result"].stderr,
            found["result"].interval(),
            str(found["result"]),
        ),
        "20 draws": lambda: found["result"].draws(20),
        "model.fill": lambda: found["result"].model.fill(data),
        "report": lambda: found["result"].report("report.html"),
    }


def _network(n):
    field, lonlat = moving_field(rng := _rng(), n, 27)
    for station in range(0, 27, 2):
        field[(start := rng.integers(n)) : start + n // 15, station] = np.nan
    hours = pd.date_range("2010", periods=n, freq="h", name="time")
    return pd.DataFrame(scattered(rng, field, 0.05), hours).add_prefix("s").round(3), lonlat


def _table(n):
    return scattered(rng := _rng(), np.exp(factor_data(rng, n, 17) / 2), 0.12)


def stations(n):
    frame, lonlat = _network(n)
    return _uses_of_a_fill(frame, lonlat=lonlat) | {
        f"fill by {method}": partial(gapless.fill, frame, lonlat=lonlat, method=method)
        for method in ("regem", "kernel")
    }


def table(n):
    X = _table(n)
    return _uses_of_a_fill(X) | {
        "regem": partial(gapless.regem, X),
        "regem, ttls": partial(gapless.regem, X, regress="ttls"),
        "GapImputer": partial(GapImputer().fit_transform, X),
        "RegEMImputer": partial(RegEMImputer().fit_transform, X),
    }


def series(n):
    y = scattered(rng := _rng(), np.cumsum(rng.normal(size=(n, 1)), axis=0), 0.1)[:, 0]
    y += rng.normal(size=n)
    return _uses_of_a_fill(y) | {"smooth, with stderr": lambda: gapless.smooth(y).stderr}


def images(n):
    sea = cube(_rng(), (n, 23, 41), 0.35)[0]
    return _uses_of_a_fill(sea) | {"smooth, with stderr": lambda: gapless.smooth(sea).stderr}


def image(n):
    sea = cube(_rng(), (1, side := round(n**0.5), side), 0.25)[0].sst[0]
    return {
        "fill": partial(gapless.fill, sea),
        "smooth, with stderr": lambda: gapless.smooth(sea.values).stderr,
        "the same on the sphere": lambda: gapless.smooth(sea).stderr,
    }


def samples(n):
    x = (rng := _rng()).gamma(2, size=(n, 5))
    y = np.sin(x[:, 0]) + np.sqrt(x[:, 1:3]).sum(axis=1) + 0.3 * rng.normal(size=n)
    return {
        **{
            f"smooth in {d}-D, with stderr": lambda d=d: gapless.smooth(y, x[:, :d]).stderr
            for d in (1, 2, 3, 5)
        },
        "ksrmv in 3-D": partial(gapless.ksrmv, x[:, :3], y),
        "KernelRegressor in 2-D": lambda: KernelRegressor().fit(x[:, :2], y).predict(x[:, :2]),
    }


def commands(n):
    frame = _network(n)[0]
    frame.to_csv("in.csv")
    frame.melt(var_name="site", ignore_index=False).to_csv("long.csv")
    frame.to_excel("in.xlsx")
    frame.to_parquet("in.parquet")
    scipy.io.savemat("in.mat", {"X": frame.to_numpy(), "time": np.arange(n)})
    dataset = xr.DataArray(frame, dims=("time", "site")).to_dataset(name="level")
    dataset.to_netcdf("in.nc")
    dataset.to_zarr("in.zarr")
    names = "in.csv", "long.csv", "in.xlsx", "in.parquet", "in.nc", "in.zarr", "in.mat"
    lines = [f"fill {name} -o out_{name}" for name in names]
    lines += ["fill in.csv -o many.csv --draws 5", "smooth in.csv --y s1 s2 -o smooth.csv"]
    return {line: partial(succeeds, line) for line in lines}


KINDS = {
    stations: ("27 stations", 100, 2500),
    table: ("table of 17", 100, 2500),
    series: ("one series", 100, 20_000),
    images: ("images of 23 × 41", 6, 25),
    image: ("one image, in pixels", 400, 20_000),
    samples: ("skewed samples", 100, 4000),
    commands: ("commands, 27 stations", 100, 2500),
}


def _times(kind, n):
    with (
        tempfile.TemporaryDirectory() as folder,
        contextlib.chdir(folder),
        warnings.catch_warnings(action="ignore"),
    ):
        return {name: once(call)[0] for name, call in kind(n).items()}


def growth(wanted):
    for kind, (title, small, usual) in KINDS.items():
        if wanted(kind.__name__):
            _, *times = (_times(kind, n) for n in (small, small, usual, 10 * usual))
            for k, name in enumerate(times[0]):
                yield {
                    "data: small and usual size": "" if k else f"{title}: {small:,} and {usual:,}",
                    "call": name,
                    "small": seconds(times[0][name]),
                    "usual": seconds(times[1][name]),
                    "ten times": seconds(times[2][name]),
                }


TABLES = {"everything": ("Every call, timed once", growth)}
