"""The peers of `fill`. Each takes standardized columns, their places and their times."""

import contextlib
import io
import warnings

import numpy as np

import gapless


def mean(Z, lonlat, time):
    return np.nan_to_num(Z)


def linear(Z, lonlat, time):
    if time is None:
        return None
    t = time.astype(float)
    return np.transpose([np.interp(t, t[~np.isnan(z)], z[~np.isnan(z)]) for z in Z.T])


def spatial(Z, lonlat, time):
    from scipy.interpolate import RBFInterpolator

    if lonlat is None:
        return None
    out, places = np.nan_to_num(Z), lonlat * [np.cos(np.radians(lonlat[:, 1].mean())), 1]
    for record, gaps in zip(out, np.isnan(Z), strict=True):
        if gaps.any() and (~gaps).sum() > 2:
            nearest = 50 if len(places) > 5000 else None
            fitted = RBFInterpolator(places[~gaps], record[~gaps], nearest, 1e-9, "linear")
            record[gaps] = fitted(places[gaps])
    return out


def knn(Z, lonlat, time):
    from sklearn.impute import KNNImputer

    return KNNImputer(weights="distance").fit_transform(Z)


def iterative(Z, **options):
    from sklearn.impute import IterativeImputer

    nearest = 40 if Z.shape[1] > 60 else None
    with warnings.catch_warnings(action="ignore"):
        return IterativeImputer(
            n_nearest_features=nearest, random_state=0, **options
        ).fit_transform(Z)


def chained(Z, lonlat, time):
    return iterative(Z) if Z.shape[1] < 5000 else None


def forest(Z, lonlat, time):
    from sklearn.ensemble import ExtraTreesRegressor

    trees = ExtraTreesRegressor(50, random_state=0, n_jobs=-1)
    return iterative(Z, estimator=trees, max_iter=4) if Z.size < 130_000 else None


def dineof(Z, lonlat, time):
    """Up to 30 modes, as many as the shape allows, and no filter along time."""
    import pydineof
    import xarray as xr

    modes = min(30, min(Z.shape) - 7)
    if time is None or len(Z) > 1000 or modes < 1:
        return None
    days = np.datetime64("2000-01-01", "ns") + np.arange(len(Z)) * np.timedelta64(1, "D")
    # It models the logarithm of what it is given.
    data = xr.DataArray(np.exp(Z)[:, :, None], {"time": days}, ("time", "lat", "lon"))
    with contextlib.redirect_stdout(io.StringIO()):
        filled = pydineof.run_2D(data, nev=modes, ncv=modes + 6, alpha=0, rec=False, seed=0)
    return np.nan_to_num(np.log(filled.values[:, :, 0]))


def regem(Z, lonlat, time, **options):
    """The published iterations, which our own `regem` reproduces."""
    return gapless.regem(Z, maxit=10, stagtol=0, **options).X if Z.shape[1] < 5000 else None


def regem_free(Z, lonlat, time):
    return regem(Z, lonlat, time, relvar_res=0)


PEERS = mean, linear, spatial, knn, chained, forest, dineof, regem, regem_free


def run(peer, case):
    """In the data's units, or None where the peer does not apply or would take too long."""
    centre, scale = np.nanmean(case.gappy, axis=0), np.nanstd(case.gappy, axis=0)
    scale[scale == 0] = 1
    filled = peer((case.gappy - centre) / scale, case.lonlat, case.time)
    return None if filled is None else centre + scale * filled
