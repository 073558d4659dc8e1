"""Seeded data for the tests and the benchmarks."""

import numpy as np


def factor_data(rng, n, p, noise=0.25):
    """20 factors of falling strength, plus noise that holds this share of the variance."""
    loadings = rng.normal(size=(20, p)) / np.sqrt(np.arange(1, 21))[:, None]
    loadings *= np.sqrt((1 - noise) / (loadings**2).sum(axis=0))
    return rng.normal(size=(n, 20)) @ loadings + np.sqrt(noise) * rng.normal(size=(n, p))


def smooth_field(rng, n, p, noise=1e-3):
    """Curves so smooth that the lower bound on the ridge parameter binds."""
    place, centres = np.linspace(0, 1, p), np.linspace(0, 1, 25)
    bumps = np.exp(-0.5 * ((place - centres[:, None]) / 0.08) ** 2)
    return rng.normal(size=(n, 25)) @ bumps + np.sqrt(noise) * rng.normal(size=(n, p))


def scattered(rng, data, share):
    """Hide this share of the cells, but leave every column two values."""
    gaps = rng.random(data.shape) < share
    for column in np.flatnonzero((~gaps).sum(axis=0) < 2):
        gaps[rng.permutation(len(data))[:2], column] = False
    return np.where(gaps, np.nan, data)


def staircase(data, patterns):
    """Half of the variables start late, in equal steps, as in a reconstruction."""
    (n, p), gappy = data.shape, data.copy()
    for step in range(1, patterns):
        gappy[: n * (patterns - step) // patterns, p - p * step // (2 * (patterns - 1)) :] = np.nan
    return gappy


def rms(values):
    return np.sqrt(np.mean(np.square(values)))


def peaks(side):
    """MATLAB's example surface, on [−3, 3]²."""
    x, y = np.meshgrid(*[np.linspace(-3, 3, side)] * 2)
    return (
        3 * (1 - x) ** 2 * np.exp(-(x**2) - (y + 1) ** 2)
        - 10 * (x / 5 - x**3 - y**5) * np.exp(-(x**2) - y**2)
        - np.exp(-((x + 1) ** 2) - y**2) / 3
    )


def moving_field(rng, n, p, memory=0.9, noise=0.1):
    """Smooth waves over a lattice of places, whose strengths wander in time; and the places."""
    side = int(np.ceil(np.sqrt(p)))
    lonlat = np.column_stack(np.divmod(np.arange(p), side)) * 0.1 + [10, 40]
    waves = np.cos(lonlat @ rng.normal(size=(2, 60)) * 2.5 + rng.uniform(0, 7, 60)).T / np.sqrt(30)
    strengths = rng.normal(size=(n, 60))
    for i in range(1, n):
        strengths[i] = memory * strengths[i - 1] + np.sqrt(1 - memory**2) * strengths[i]
    return strengths @ waves + noise * rng.normal(size=(n, p)), lonlat


def cube(rng, shape=(30, 6, 8), share=0.2):
    """A Dataset by the CF conventions with gaps in "sst", and the truth."""
    import xarray as xr

    n, rows, columns = shape
    lat, lon = np.linspace(44, 40, rows), np.linspace(-3, 3, columns)
    places = np.dstack(np.meshgrid(lon, lat)).reshape(-1, 2)
    waves = np.cos(places @ rng.normal(size=(2, 30)) * 0.5 + rng.uniform(0, 7, 30)).T / np.sqrt(15)
    strengths = rng.normal(size=(n, 30))
    for i in range(1, n):
        strengths[i] = 0.9 * strengths[i - 1] + 0.44 * strengths[i]
    truth = (15 + strengths @ waves + 0.05 * rng.normal(size=(n, len(places)))).reshape(shape)
    attrs = {"units": "degC", "standard_name": "sea_surface_temperature"}
    coords = {
        "time": np.datetime64("2020-01-01", "ns") + np.arange(n).astype("m8[D]"),
        "lat": ("lat", lat, {"units": "degrees_north", "standard_name": "latitude"}),
        "lon": ("lon", lon, {"units": "degrees_east", "standard_name": "longitude"}),
    }
    gappy = np.where(rng.random(shape) < share, np.nan, truth).astype(np.float32)
    return xr.Dataset({"sst": (list(coords), gappy, attrs)}, coords, {"title": "Waves"}), truth
