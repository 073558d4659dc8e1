"""Tables with a series in each row, and rows that have nothing to be estimated from."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import gapless
from gapless.sklearn import GapImputer
from tests.command import succeeds
from tests.synthetic import factor_data, rms, scattered

pytestmark = pytest.mark.usefixtures("brief_fit")
YEARS = np.arange(1990, 2020)


@pytest.fixture
def truth(rng):
    """Thirty countries of very different sizes, which all grow."""
    growth = rng.uniform(0.02, 0.04, (30, 1)) + 0.003 * rng.normal(size=(30, 30))
    values = 10 ** rng.uniform(3, 8, (30, 1)) * np.exp(growth.cumsum(axis=1))
    return pd.DataFrame(values, pd.Index([f"Land {k}" for k in range(30)], name="country"), YEARS)


@pytest.fixture
def wide(truth):
    gappy = truth.copy()
    gappy.iloc[0, :26] = gappy.iloc[1:9, 10:14] = gappy.iloc[20] = np.nan
    return gappy


def test_a_wide_panel_gets_the_fill_of_its_long_form(wide, truth):
    result = gapless.fill(wide)
    long = gapless.fill(wide.reset_index().melt("country", var_name="year").astype({"year": int}))
    turned = long.values.pivot(index="country", columns="year", values="value").loc[wide.index]
    np.testing.assert_allclose(result.values, turned, rtol=1e-9)
    assert rms((result.values / truth - 1).iloc[1:9, 10:14]) < 0.01
    assert result.values.loc["Land 20"].isna().all()
    assert "1 series without any value (Land 20)" in repr(result)
    assert "Land 20" in repr(long)


def test_a_short_series_follows_the_panel_far_beyond_its_ends(wide, truth):
    result = gapless.fill(wide)
    lower, upper = result.interval(0.9)
    assert result.values.iloc[0, 0] == pytest.approx(truth.iloc[0, 0], rel=0.25)  # It doubles.
    assert lower.iloc[0, 0] < truth.iloc[0, 0] < upper.iloc[0, 0] < truth.iloc[0, -1]


@pytest.mark.parametrize("heading", ["{}", "Y{}", "{0} [YR{0}]", "{}-07-01", "7/25/{}"])
def test_headings_that_are_times(wide, heading):
    frame = wide.rename(columns=heading.format).assign(area=np.arange(30) * 1.5).reset_index()
    result = gapless.fill(frame)
    assert "Each row is a series" in repr(result)
    assert result.values["area"].equals(frame["area"])
    assert result.filled.to_numpy().sum() == 26 + 32


@pytest.mark.parametrize("columns", [np.arange(30), np.arange(1100, 2600, 50), YEARS[::-1] % 7])
def test_other_numbers_are_variables(wide, columns):
    assert "Each row is a series" not in repr(gapless.fill(wide.set_axis(columns, axis=1)))


def test_the_model_of_a_panel_fills_its_own_series(wide):
    model = gapless.fill(wide).model
    assert model.mean.index.equals(wide.index)
    assert model.fill(wide.iloc[:, 5:]).values.iloc[1].notna().all()
    with pytest.raises(gapless.InputError, match="time=False"):
        model.fill(wide.iloc[:5])
    assert gapless.fill(wide, time=False).model.fill(wide.iloc[:5]).values.notna().all(axis=None)


@pytest.mark.usefixtures("in_a_new_folder")
def test_the_commands_go_along_the_years(wide, truth):
    wide.to_csv("in.csv")
    assert "(Land 20)" in succeeds("fill in.csv -o out.csv")
    np.testing.assert_allclose(pd.read_csv("out.csv", index_col=0), gapless.fill(wide).values, 5e-4)
    succeeds("smooth in.csv -o smooth.csv --bandwidth 1.5")
    np.testing.assert_allclose(
        pd.read_csv("smooth.csv")["2001_smooth"][1:9], truth[2001][1:9], 0.02
    )


def test_a_record_without_a_value_or_a_time_stays_empty(rng):
    X = scattered(rng, factor_data(rng, 60, 4) + 5, 0.05)
    X[[7, 30]] = np.nan
    result = gapless.fill(X)
    for array in result.values, result.stderr, result.draws(1)[0], result.model.fill(X).values:
        assert np.flatnonzero(np.isnan(array).any(axis=1)).tolist() == [7, 30]
    assert "2 records without any value (7, 30)" in repr(result)
    np.testing.assert_allclose(GapImputer().fit_transform(X)[7], result.model.mean)
    for options in {"time": np.arange(60)}, {"method": "regem"}:
        assert np.isfinite(gapless.fill(X, **options).values).all()


def test_a_subject_without_any_value_stays_empty(rng):
    days = np.concatenate([np.sort(rng.choice(10_000, 8, replace=False)) for _ in range(6)])
    frame = pd.DataFrame({"subject": np.repeat([*"abcdef"], 8), "day": days, "y": rng.random(48)})
    frame.loc[[3, *range(8, 16)], "y"] = np.nan
    filled = gapless.fill(frame, time="day", by="subject").values
    assert filled.index[filled.y.isna()].tolist() == list(range(8, 16))


@pytest.mark.usefixtures("small_tiles")
def test_it_stays_empty_on_dask_too(rng):
    X = scattered(rng, factor_data(rng, 900, 4), 0.05)
    X[400] = np.nan
    lazy = gapless.fill(
        xr.DataArray(X, dims=("sample", "band")).chunk(sample=200), dim="sample", time=False
    )
    assert lazy.values.chunks is not None
    assert np.flatnonzero(lazy.values.isnull().any("band")).tolist() == [400]
