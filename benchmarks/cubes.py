"""Cubes for the benchmarks of data in blocks: simulated ones, and the real grids of the cases."""

import numpy as np
import xarray as xr
from scipy.ndimage import zoom


def _wandering(rng, n, side, scale, memory):
    """Fields of unit variance with features of about this many pixels, one after another."""
    coarse = side // scale + 3
    state = rng.normal(size=(coarse, coarse))
    spline = zoom(np.eye(coarse), (scale, 1))[:side]
    spline /= np.linalg.norm(spline, axis=1).mean()
    for _ in range(n):
        state = memory * state + np.sqrt(1 - memory**2) * rng.normal(size=state.shape)
        yield spline @ state @ spline.T


def days(n, side):
    """Each day's sea temperature, with a season, eddies and noise; and its 30 % of cloud."""
    rng = np.random.default_rng(0)
    eddies = [_wandering(rng, n, side, *how) for how in ((120, 0.97), (24, 0.9), (5, 0.7))]
    weather = [_wandering(rng, n, side, *how) for how in ((60, 0.3), (8, 0.0))]
    for day, (large, middle, small, fronts, puffs) in enumerate(
        zip(*eddies, *weather, strict=True)
    ):
        truth = 18 + 3 * np.sin(day / 58.1) + 0.8 * large + 0.4 * middle + 0.15 * small
        truth += 0.05 * rng.normal(size=truth.shape)
        yield truth.astype(np.float32), fronts + 0.5 * puffs > 0.586


def coordinates(n, side):
    return {
        "time": np.datetime64("2021-01-01", "ns") + np.arange(n).astype("m8[D]"),
        "lat": ("lat", 30 + np.arange(side) / 50, {"units": "degrees_north"}),
        "lon": ("lon", -40 + np.arange(side) / 50, {"units": "degrees_east"}),
    }


def simulated(n, side):
    """In memory, with its truth."""
    truth, clouds = map(np.array, zip(*days(n, side), strict=True))
    coords = coordinates(n, side)
    return xr.DataArray(np.where(clouds, np.nan, truth), coords, list(coords), "sst"), truth


def write(path, n, side):
    """Day by day, in chunks of one image, as publishers do."""
    import netCDF4

    xr.Dataset(coords=coordinates(n, side)).to_netcdf(path)
    with netCDF4.Dataset(path, "a") as file:
        sst = file.createVariable(
            "sst", "f4", ("time", "lat", "lon"), chunksizes=(1, side, side), fill_value=np.nan
        )
        for day, (truth, clouds) in enumerate(days(n, side)):
            sst[day] = np.where(clouds, np.nan, truth)
