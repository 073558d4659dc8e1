"""Corners of the CF conventions: what is a gap, what is a time, and what is one series."""

import netCDF4
import numpy as np
import pandas as pd
import pytest
import scipy.io
import xarray as xr
import zarr

import gapless
from tests.command import fails, succeeds
from tests.synthetic import rms
from tests.test_keep_grids import DIMS, SHAPE, field, plain_netcdf, put

pytestmark = pytest.mark.usefixtures("in_a_new_folder", "brief_fit")


def test_netcdfs_default_fill_is_a_gap_only_in_netcdf(rng):
    saturated = (field(rng)[0][:, 0] * 5400).clip(0, 65535).astype("u2")
    assert not gapless.fill(xr.DataArray(saturated, dims=("time", "k"))).filled.any()
    scipy.io.savemat("in.mat", {"X": saturated})
    assert "nothing to fill" in succeeds("fill in.mat -o out.mat")

    def unwritten(file):
        file.createVariable("n", "i8", DIMS)[:12] = 1000 + rng.integers(0, 9, (12, 3, 4))
        values, gaps = field(rng)
        raw = np.where(gaps, 255, np.rint(values * 10)).astype("u1").view("i1")
        put(file, "u", DIMS, raw, {"_Unsigned": "true", "missing_value": np.int8(-1)})

    plain_netcdf("in.nc", 0, unwritten)
    assert "24 cells of 'n' that hold NetCDF's default" in succeeds(
        "fill in.nc -o out.nc --trust-values"
    )
    with netCDF4.Dataset("out.nc") as out:
        assert not any(np.ma.is_masked(out[name][:]) for name in "nu")
        assert abs(out["n"][:] - 1004).max() < 9


def test_a_valid_range_that_arithmetic_has_made_stale(rng):
    def in_kelvin(file):
        file["sst"][:], file["sst"].valid_min = file["sst"][:] + 263.5, 0.0

    plain_netcdf("in.nc", 0, in_kelvin)
    with xr.set_options(keep_attrs=True):
        celsius = xr.load_dataset("in.nc").sst - 273.15
    result = gapless.fill(celsius)
    assert (celsius < 0).any()
    assert "valid_min of 'sst' does not fit" in repr(result)
    for values in result.values, gapless.fill(celsius.chunk()).values:
        xr.testing.assert_equal(values.where(celsius.notnull()), celsius)


def test_zarr_2s_default_of_zero_is_no_gap(rng):
    rain = rng.gamma(1, 3, SHAPE) * (rng.random(SHAPE) < 0.6)
    array = zarr.open_group("in.zarr", mode="w", zarr_format=2).create_array("rain", data=rain)
    array.attrs["_ARRAY_DIMENSIONS"] = DIMS
    assert "nothing to fill" in succeeds("fill in.zarr -o out.zarr")


def test_flags_as_characters_and_flags_that_are_missing():
    def flagged(file):
        file["sst"][3, 1, 1], file["sst"][5, 1, 1] = 15, 12.5
        put(file, "qc", DIMS, np.where(file["sst"][:] == 15, b"4", b"1"))
        bits = {"flag_masks": np.int8([1, 4]), "flag_meanings": "day cloud", "_FillValue": -1}
        put(file, "sky", DIMS, np.where(file["sst"][:] == 12.5, -1, 0).astype("i1"), bits)

    plain_netcdf("in.nc", 0, flagged)
    succeeds("fill in.nc -o out.nc --reject qc=4 --reject sky=cloud")
    status = xr.load_dataset("out.nc").sst_status
    assert (status[3, 1, 1], status[5, 1, 1]) == (1, 0)


def test_a_longest_gap_in_any_unit_of_time(rng):
    def in_milliseconds(file):
        file["time"][:], file["time"].units = file["time"][:] * 864e5, "milliseconds since 2000-1-1"
        file["sst"][4:9, 0, 0] = np.nan

    plain_netcdf("in.nc", 0, in_milliseconds)
    succeeds("fill in.nc -o out.nc --max-gap 4d")
    assert xr.load_dataset("out.nc").sst[4:9, 0, 0].isnull().all()
    scipy.io.savemat("in.mat", {"time": 737000 + np.arange(14.0), "X": field(rng)[0][:, 0]})
    assert "A duration needs dates" in fails("fill in.mat -o out.mat --max-gap 3d")


@pytest.mark.parametrize(
    "time",
    [
        xr.date_range("2000", periods=14, calendar="360_day", use_cftime=True),
        pd.date_range("2000", periods=14, tz="CET"),
        pd.period_range("2000", periods=14, freq="D"),
    ],
    ids=["360_day", "zone", "periods"],
)
def test_every_kind_of_time_that_xarray_holds(rng, time):
    array = xr.DataArray(field(rng)[0], {"time": time, "lat": range(3), "lon": range(4)})
    assert gapless.fill(array).summary.notes[0] == "Time: 'time'."
    whole = gapless.smooth(array, dim="time", bandwidth="2D").values
    some = gapless.smooth(array, dim="time", bandwidth="2D", grid={"time": time[1::2]}).values
    np.testing.assert_allclose(some, whole[1::2], atol=1e-4)


@pytest.mark.parametrize("layout", ["contiguous", "indexed", "padded"])
def test_each_station_is_a_series_of_its_own(rng, layout):
    days, station = np.tile(np.arange(60.0), 3), np.arange(3).repeat(60)
    truth = np.array([0, 30, 15])[station] + np.sin(days / 8) + rng.normal(0, 0.05, 180)
    temp = np.where((rng.random(180) < 0.1) | (np.arange(180) // 4 == 14), np.nan, truth)
    exists = days < np.array([60, 40, 50])[station]
    order = np.flatnonzero(exists)
    order = order[np.argsort(days[order], kind="stable")] if layout == "indexed" else order
    dims = ("station", "obs") if layout == "padded" else "obs"

    def laid_out(values):
        return (
            np.where(exists, values, np.nan).reshape(3, 60) if layout == "padded" else values[order]
        )

    links = {
        "contiguous": {"size": ("station", [60, 40, 50], {"sample_dimension": "obs"})},
        "indexed": {"which": ("obs", station[order], {"instance_dimension": "station"})},
        "padded": {},
    }[layout]
    places = {"lon": ("station", [1.0, 20, 40]), "lat": ("station", [1.0, 20, 40])}
    time = dims, laid_out(days), {"units": "days since 2000-01-01"}
    xr.Dataset({"temp": (dims, laid_out(temp)), "time": time} | places | links).to_netcdf("in.nc")
    succeeds("fill in.nc -o out.nc --draws 2")
    succeeds("smooth in.nc -o smooth.nc")
    for values in (
        xr.load_dataset("out.nc").temp,
        xr.load_dataset("smooth.nc").temp_smooth,
        gapless.fill(xr.open_dataset("in.nc", chunks={})).values.temp,
    ):
        np.testing.assert_allclose(values, laid_out(truth), atol=0.5)
        assert rms(np.nan_to_num(values - laid_out(truth))) < 0.1
