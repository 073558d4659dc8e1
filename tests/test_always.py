"""What holds for any data holds through every interface."""

import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import pytest
import scipy.io
import xarray as xr
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

import gapless
from gapless.sklearn import GapImputer
from tests.command import succeeds
from tests.synthetic import factor_data, scattered

pytestmark = pytest.mark.filterwarnings("ignore::gapless.EmptyColumnWarning")


def framed(X):
    return pd.DataFrame(X).add_prefix("v")


def labelled(X):
    return xr.DataArray(X, dims=("sample", "analyte"), name="v")


def through_a_file(suffix, write, read):
    def fill(X):
        with tempfile.TemporaryDirectory() as folder:
            source, output = Path(folder, f"in{suffix}"), Path(folder, f"out{suffix}")
            write(X, source)
            succeeds(f"fill {source} -o {output}")
            return np.asarray(read(output), float)

    return fill


INTERFACES = {
    "masked array": lambda X: gapless.fill(np.ma.masked_invalid(X)).values.filled(np.nan),
    "DataFrame": lambda X: gapless.fill(framed(X)).values.to_numpy(),
    "DataArray": lambda X: gapless.fill(labelled(X)).values.values,
    "Dataset": lambda X: gapless.fill(framed(X).to_xarray()).values.to_pandas().to_numpy(),
    "Dask": lambda X: gapless.fill(labelled(X).chunk(3)).values.values,
    "CSV": through_a_file(
        ".csv",
        lambda X, path: framed(X).rename_axis("id").to_csv(path),
        lambda path: pd.read_csv(path, index_col=0, dtype=str).astype(float),
    ),
    "Parquet": through_a_file(
        ".parquet", lambda X, path: framed(X).to_parquet(path), pd.read_parquet
    ),
    "NetCDF": through_a_file(
        ".nc", lambda X, path: labelled(X).to_netcdf(path), lambda path: xr.load_dataset(path).v
    ),
    "MATLAB": through_a_file(
        ".mat",
        lambda X, path: scipy.io.savemat(path, {"X": X}),
        lambda path: scipy.io.loadmat(path)["X"],
    ),
}


@st.composite
def awkward_tables(draw):
    """With a constant, a duplicated and an empty column, and a lost record, in any unit."""
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    n, p = draw(st.sampled_from([(4, 9), (12, 5), (40, 5)]))
    X = scattered(rng, factor_data(rng, n, p), 0.2) * draw(st.sampled_from([1e-9, 1, 1e12]))
    X[:, 0], X[:, 1], X[:, 2], X[n // 2] = 0.25, X[:, 3], np.nan, np.nan
    return X


@settings(max_examples=4, phases=[Phase.generate])
@given(awkward_tables())
def test_every_interface_gives_the_arrays_fill(X):
    before, known, expected = X.copy(), ~np.isnan(X), gapless.fill(X).values
    rows, columns = np.indices(X.shape)
    np.testing.assert_array_equal(np.isnan(expected), (rows == len(X) // 2) | (columns == 2))
    for name, fill in INTERFACES.items():
        found = fill(X)
        np.testing.assert_array_equal(found[known], X[known], name)
        np.testing.assert_allclose(
            found, expected, 0, 1e-5 * np.nanmax(abs(X[:, 3:])), err_msg=name
        )
    imputed = GapImputer().fit_transform(X)
    np.testing.assert_array_equal(imputed[known], X[known])
    assert np.isfinite(imputed).all()
    np.testing.assert_array_equal(X, before)


def everything(X):
    return gapless.fill(X).values, gapless.regem(X, maxit=2, stagtol=0).X, gapless.smooth(X).values


def test_threads_and_joblib_give_the_same_results(rng):
    tables = [scattered(rng, factor_data(rng, 80, 12), 0.2) for _ in range(3)]
    expected = list(map(everything, tables))
    with ThreadPoolExecutor(3) as pool:
        np.testing.assert_allclose(list(pool.map(everything, tables)), expected, atol=1e-9)
    with joblib.Parallel(2) as parallel:
        found = parallel(map(joblib.delayed(everything), tables))
    np.testing.assert_allclose(found, expected, atol=1e-9)
