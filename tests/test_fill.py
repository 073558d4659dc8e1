"""What `fill` promises for any array."""

import doctest

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.ndimage import gaussian_filter

import gapless
from gapless.api import fill as api
from gapless.methods.fill import problem
from tests.synthetic import factor_data, moving_field, rms, scattered

KINDS = "table", "series", "stations", "field", "image"


def example(kind, rng):
    """The truth, and what is known about it."""
    if kind == "table":
        return factor_data(rng, 150, 8), {}
    if kind == "series":
        return np.sin(np.arange(400) / 7) + 0.1 * rng.normal(size=400), {}
    n, p = {"stations": (200, 12), "field": (8, 100), "image": (1, 400)}[kind]
    truth, lonlat = moving_field(rng, n, p)
    return (
        (truth[0], {"lonlat": lonlat})
        if n == 1
        else (truth, {"lonlat": lonlat, "time": np.arange(n)})
    )


def hide(rng, truth, share=0.2):
    return np.where(rng.random(truth.shape) < share, np.nan, truth)


@pytest.fixture
def X(rng):
    return scattered(rng, factor_data(rng, 100, 6), 0.15)


def test_docstring_example():
    failed, tried = doctest.testmod(api)
    assert failed == 0 < tried


@settings(max_examples=150)
@given(
    st.integers(0, 2**32),
    st.integers(1, 25),
    st.integers(1, 9),
    st.floats(0, 0.9),
    st.booleans(),
    st.booleans(),
    st.sampled_from(["auto", "auto", "regem", "kernel"]),
)
@pytest.mark.filterwarnings("ignore::gapless.ConvergenceWarning")
def test_any_small_array(seed, n, p, share, timed, placed, method):
    rng = np.random.default_rng(seed)
    data = rng.choice([factor_data(rng, n, p), rng.poisson(1, (n, p)), rng.lognormal(0, 2, (n, p))])
    if p > 3:
        data[:, 0], data[:, 1] = data[:, 2], 0.1
    X = hide(rng, data, share)
    X[0, 0] = data[0, 0]
    known = {
        "time": rng.permutation(3 * n)[:n] if timed else None,
        "lonlat": rng.integers(0, 4, (p, 2)) if placed else None,
    }
    if (method == "regem" and n < 2) or (method == "kernel" and not (timed or placed)):
        method = "auto"
    original, seen = X.copy(), ~np.isnan(X)
    result = gapless.fill(X, method=method, **known)
    np.testing.assert_array_equal(X, original)
    lower, upper = result.interval(0.9)
    for array in (result.values, lower, upper, *result.draws(2), result.model.fill(X).values):
        np.testing.assert_array_equal(array[seen], X[seen])
    np.testing.assert_array_equal(result.filled, ~seen & ~np.isnan(result.values))
    assert (result.stderr[seen] == 0).all()
    assert (result.stderr[result.filled] >= 0).all()
    assert ((lower <= result.values) & (result.values <= upper))[result.filled].all()
    if method == "auto":
        fillable = seen.any(axis=0) & (seen.any(axis=1, keepdims=True) | timed)
        assert np.isfinite((result.draws(1)[0] + result.stderr)[fillable]).all()
        assert np.isnan(result.values[~seen.any(axis=1) & (not timed)]).all()
    assert result.model.covariance.shape == (p, p)
    assert (str(result.validation) in repr(result)) == result.filled.any()


@pytest.mark.parametrize("kind", KINDS)
def test_fills_well_and_knows_how_well(rng, kind):
    truth, known = example(kind, rng)
    X = hide(rng, truth)
    result, gaps = gapless.fill(X, **known), np.isnan(X)
    error, (lower, upper) = rms((result.values - truth)[gaps]), result.interval(0.9)
    assert error < (0.9 if kind == "table" else 0.25) * truth.std()
    assert result.validation.rmse == pytest.approx(error, rel=0.25)
    assert ((lower <= truth) & (truth <= upper))[gaps].mean() == pytest.approx(0.9, abs=0.08)
    assert result.validation.coverage == pytest.approx(0.9, abs=0.08)
    scores = ((result.draws(20) - result.values) / np.where(gaps, result.stderr, 1))[:, gaps]
    assert rms(scores) == pytest.approx(1, abs=0.15)


@pytest.mark.parametrize("kind", KINDS)
def test_units_order_and_threads(rng, monkeypatch, kind):
    truth, known = example(kind, rng)
    X = hide(rng, truth)
    result = gapless.fill(X, **known)
    factor = 10.0 ** rng.integers(-100, 100, 8) if kind == "table" else 1.8
    converted = gapless.fill((X + 273.15) * factor, **known)
    np.testing.assert_allclose(converted.values / factor - 273.15, result.values, atol=1e-5)
    np.testing.assert_allclose(converted.stderr / factor, result.stderr, atol=1e-5)
    np.testing.assert_array_equal(
        gapless.fill(X, **known).draws(2, seed=1), result.draws(2, seed=1)
    )
    monkeypatch.setenv("GAPLESS_NUM_THREADS", "5")
    np.testing.assert_allclose(gapless.fill(X, **known).values, result.values, atol=1e-7)
    if kind != "series":
        order = rng.permutation(X.shape[-1])
        turned = gapless.fill(
            X[..., order], **known | {k: known[k][order] for k in known.keys() & {"lonlat"}}
        )
        assert (
            rms(
                (turned.values - result.values[..., order])[turned.filled]
                / turned.stderr[turned.filled]
            )
            < 0.1
        )


@pytest.mark.parametrize("known", [{}, {"time": np.arange(300)}])
def test_a_variable_with_few_values_is_learnt_from_those(rng, known):
    truth = rng.normal(size=(300, 3)) @ rng.normal(size=(3, 30)) + 0.1 * rng.normal(size=(300, 30))
    X = hide(rng, truth, 0.1)
    X[:-20, :3] = np.nan
    X[rng.random(300) > 0.07, 3:6] = np.nan
    result, gaps = gapless.fill(X, **known), np.isnan(X) & (np.arange(30) < 6)
    lower, upper = result.interval(0.9)
    assert rms((result.values - truth)[gaps]) < 0.25  # The column mean misses by 1.7.
    assert ((lower <= truth) & (truth <= upper))[gaps].mean() == pytest.approx(0.9, abs=0.08)
    assert rms((result.draws(3) - result.values)[:, gaps]) < 0.4


@pytest.mark.parametrize("seed", range(12))
def test_errors_stay_in_proportion_when_nearly_all_is_missing(seed):
    rng = np.random.default_rng(seed)
    result = gapless.fill(scattered(rng, factor_data(rng, 8, 8), 0.9))
    assert np.nanmax(result.stderr) < 20
    assert np.nanmax(abs(result.draws(1))) < 200


def test_a_lone_event_does_not_blow_up_a_short_series():
    X = np.full((30, 2), np.nan)
    X[17:, 0], X[27, 0], X[28:, 1] = 0, 1, (1, 0)
    result = gapless.fill(X, time=np.arange(30))
    assert abs(result.values).max() < 2
    assert result.stderr.max() < 10


def test_similar_records_find_what_a_line_cannot(rng):
    a = rng.uniform(-2, 2, 400)
    truth = np.column_stack([a, a**2, np.sin(3 * a)]) + 0.05 * rng.normal(size=(400, 3))
    X = truth.copy()
    X[::4, 1] = X[1::4, 2] = np.nan
    assert rms(gapless.fill(X).values - truth) < 0.25 * rms(
        gapless.fill(X, method="regem").values - truth
    )


@pytest.mark.parametrize("curved", [True, False])
def test_a_long_table_uses_similar_records_only_if_they_help(rng, curved):
    a = rng.normal(size=4500)
    X = hide(
        rng, np.column_stack([a, a**2 if curved else a]) + 0.3 * rng.normal(size=(4500, 2)), 0.1
    )
    assert (
        "similar records" in gapless.fill(X)._outcome.method.estimate.calibration.stages
    ) == curved


@pytest.mark.parametrize("placed", [True, False])
def test_many_variables_go_in_tiles(rng, placed):
    truth, lonlat = moving_field(rng, 6 if placed else 70, 700, memory=0)
    X = hide(rng, truth)
    result = gapless.fill(X, lonlat=lonlat if placed else None)
    known = ~np.isnan(result.values)
    assert rms((result.values - truth)[result.filled]) < 0.2
    assert np.isfinite(result.draws(1)[0][known]).all()
    assert rms((result.model.fill(X[:2]).values - truth[:2])[result.filled[:2]]) < 0.2


def test_intervals_hold_under_clouds_on_a_few_days_that_are_alike(rng):
    lonlat = np.dstack(np.meshgrid(np.arange(20) / 10, np.arange(16) / 10))
    held = []
    for _ in range(3):
        truth, weather = (
            gaussian_filter(rng.normal(size=(12, 16, 20)), (days, 3, 3), mode="wrap")
            for days in (2, 0)
        )
        truth = truth / truth.std() + 0.05 * rng.normal(size=truth.shape)
        clouds = weather > np.quantile(weather, 0.7)
        result = gapless.fill(np.where(clouds, np.nan, truth), lonlat=lonlat, time=np.arange(12))
        lower, upper = result.interval(0.9)
        held.append(((lower <= truth) & (truth <= upper))[clouds].mean())
    assert 0.86 < np.mean(held) < 0.95


def test_intervals_hold_beyond_the_end_of_series_that_wander(rng):
    held = []
    for _ in range(12):
        truth = rng.normal(size=(120, 6)).cumsum(axis=0)
        X = truth.copy()
        X[90:, ::2] = np.nan
        lower, upper = gapless.fill(X, time=np.arange(120)).interval(0.9)
        held.append(((lower <= truth) & (truth <= upper))[np.isnan(X)].mean())
    assert 0.83 < np.mean(held) < 0.97


def test_lost_records_and_skipped_steps(rng):
    truth, _ = moving_field(rng, 300, 5, memory=0.98, noise=0.02)
    X, days = truth.copy(), np.datetime64("2020-01-01") + np.arange(300)
    X[[50, 120, 121, 200]] = X[170:199] = np.nan
    result = gapless.fill(X, time=days)
    lost = [50, 120, 121]
    assert rms((result.values - truth)[lost]) < 0.5 * rms(np.nanmean(X, axis=0) - truth[lost])
    assert (result.stderr[185] > 2 * result.stderr[50]).all()
    # Records that are left out are gaps too, and not neighbours; and their order is immaterial.
    kept = rng.permutation(np.r_[:170, 199:300])
    shuffled = gapless.fill(X[kept], time=days[kept])
    moved = (shuffled.values - result.values[kept])[shuffled.filled]
    assert rms(moved / shuffled.stderr[shuffled.filled]) < 0.5


def test_a_cycle_is_carried_through_a_long_gap(rng):
    truth = np.sin(2 * np.pi * np.arange(720) / 12) + 0.2 * rng.normal(size=720)
    series = truth.copy()
    series[300:340] = np.nan
    assert rms((gapless.fill(series).values - truth)[300:340]) < 0.3


def test_draws_keep_neighbours_together(rng):
    series = np.cumsum(rng.normal(size=500))
    series[100:130] = series[300:320] = np.nan
    draws = gapless.fill(series).draws(40)
    assert np.corrcoef(draws[:, 114], draws[:, 115])[0, 1] > 0.7
    assert abs(np.corrcoef(draws[:, 114], draws[:, 310])[0, 1]) < 0.5


def test_draws_carry_the_uncertainty_of_the_mean(rng):
    X = rng.normal(size=(400, 2))
    X[40:, 0] = np.nan
    # Noise alone would make the filled mean vary by 1 / √360; its estimate varies by 1 / √40.
    assert gapless.fill(X).draws(30)[:, 40:, 0].mean(axis=1).std() > 1.4 / np.sqrt(360)


def test_a_variable_never_observed(rng):
    truth, lonlat = moving_field(rng, 60, 49)
    X, land = hide(rng, truth), np.arange(49) == 0
    X[:, [0, 24]] = np.nan
    plain = gapless.fill(X, lonlat=lonlat)
    assert plain.empty_columns.tolist() == [0, 24]
    assert np.isnan([plain.values[:, 24], plain.stderr[:, 24]]).all()
    assert "2 variables never observed" in repr(plain)
    wanted = gapless.fill(X, lonlat=lonlat, mask=land)
    assert wanted.empty_columns.tolist() == [0]
    assert rms(wanted.values[:, 24] - truth[:, 24]) < min(0.3, 2 * rms(wanted.stderr[:, 24]))


def test_an_image_keeps_its_shape_and_its_mask(rng):
    truth, lonlat = moving_field(rng, 1, 400)
    image, land = hide(rng, truth).reshape(20, 20), np.arange(400).reshape(20, 20) < 40
    result = gapless.fill(image, lonlat=lonlat.reshape(20, 20, 2), mask=land)
    np.testing.assert_array_equal(result.filled, np.isnan(image) & ~land)


def test_max_gap_leaves_long_gaps_whole(rng):
    series, hours = np.sin(np.arange(100) / 5), np.arange(100).astype("M8[h]")
    series[:3] = series[10:12] = series[20:23] = series[98:] = series[49] = np.nan
    hours[50:] += np.timedelta64(2, "h")  # The gap at 49 is now three steps long.
    for most in (2, np.timedelta64(2, "h"), pd.Timedelta("150min"), "2h"):
        assert np.flatnonzero(gapless.fill(series, time=hours, max_gap=most).filled).tolist() == [
            10,
            11,
            98,
            99,
        ]


def test_bounds(rng):
    rain = np.maximum(factor_data(rng, 300, 6), 0) ** 2
    X = hide(rng, rain)
    for result, low, high in (
        (gapless.fill(X), 0, np.inf),
        (gapless.fill(X, bounds=(0.1, [1] * 6)), 0.1, 1),
    ):
        for array in (result.values, *result.interval(0.99), *result.draws(3)):
            assert low <= array[result.filled].min() <= array[result.filled].max() <= high
    assert gapless.fill(X, kinds="continuous", bounds=(None, None)).interval(0.99)[0].min() < 0


def test_kinds_of_array(X):
    expected = gapless.fill(X.round())
    counts = np.ma.masked_array(np.nan_to_num(X).round().astype(np.int16), np.isnan(X))
    assert np.ma.isMaskedArray(gapless.fill(counts).values)
    for data in (counts, X.round().tolist()):
        np.testing.assert_array_equal(gapless.fill(data).values, expected.values)
    single = gapless.fill(X.astype(np.float32))
    assert single.values.dtype == single.stderr.dtype == single.draws(1).dtype == np.float32
    np.testing.assert_array_equal(
        gapless.fill(X.reshape(100, 2, 3)).values.reshape(100, 6), gapless.fill(X).values
    )


@pytest.mark.parametrize("n", [3, 4, 6])
def test_a_handful_of_records_of_more_variables(rng, n):
    for _ in range(8):
        X = scattered(rng, factor_data(rng, n, 9), 0.2)
        X[:, 0], X[n // 2] = X[:, 1], np.nan
        assert np.nanmax(abs(gapless.fill(X).values)) < 10


def test_a_handful_of_values():
    result = gapless.fill([1.0, 2, np.nan, 4, 5])
    lower, upper = result.interval(0.9)
    assert result.values[2] == pytest.approx(3, abs=0.5)
    assert upper[2] - lower[2] > 3
    assert not result.validation.validated
    assert "Unvalidated" in repr(result)


@pytest.mark.parametrize("method", ["auto", "regem"])
def test_the_model_fills_new_records_one_by_one(rng, method):
    truth = factor_data(rng, 900, 10, noise=0.05) @ rng.normal(size=(10, 10)) + 50
    X = hide(rng, truth, 0.1)
    fitted = gapless.fill(X[:600], method=method)
    new = fitted.model.fill(X[600:])
    assert rms((new.values - truth[600:])[new.filled] / new.stderr[new.filled]) == pytest.approx(
        1, abs=0.3
    )
    assert rms(new.values - truth[600:]) < 1.3 * rms(fitted.values - truth[:600])
    row = np.flatnonzero(new.filled.any(axis=1))[0]
    np.testing.assert_allclose(fitted.model.fill(X[600 + row]).values, new.values[row])
    np.testing.assert_allclose(fitted.model.mean, truth[:600].mean(axis=0), atol=0.1)
    np.testing.assert_allclose(
        fitted.model.covariance, np.cov(truth[:600].T), atol=0.15 * truth.var(axis=0).max()
    )


def test_the_model_uses_the_times_of_new_records(rng):
    truth, _ = moving_field(rng, 700, 3, memory=0.98, noise=0.02)
    X = hide(rng, truth)
    model = gapless.fill(X[:500], time=np.arange(500)).model
    timed, alone = model.fill(X[500:], time=np.arange(200)), model.fill(X[500:])
    misses = [(result.values - truth[500:])[alone.filled] for result in (timed, alone)]
    assert rms(misses[0]) < 0.6 * rms(misses[1])


def test_the_classic_methods(rng, X):
    result = gapless.fill(X, method="regem")
    np.testing.assert_array_equal(result.values, gapless.regem(X).X)
    np.testing.assert_array_equal(result.stderr, gapless.regem(X).Xerr)
    series = hide(rng, example("series", rng)[0])
    result = gapless.fill(series, method="kernel")
    np.testing.assert_allclose(
        result.values[result.filled], gapless.smooth(series).values[result.filled]
    )
    assert result.validation.coverage == pytest.approx(0.9, abs=0.1)


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        ([[1, np.inf], [2, 3]], {}, r"data\[0, 1\] is infinite"),
        ([], {}, "no data"),
        ([np.nan] * 3, {}, "every value is missing"),
        (["a", "b"], {}, "it holds text"),
        (np.eye(3), {"method": "best"}, "method must be one of"),
        (np.eye(3), {"method": "kernel"}, "needs lonlat or time"),
        (np.eye(3), {"lonlat": np.zeros((2, 2))}, r"lonlat must have shape \(3, 2\)"),
        (np.eye(3), {"lonlat": [[0, 0], [0, 95], [0, 0]]}, r"lonlat\[1\] is \[0.0, 95.0\]"),
        (np.eye(3), {"time": [1, 2]}, r"time must have shape \(3,\)"),
        (np.eye(3), {"time": [1, 2, 1]}, r"time\[0\] and time\[2\] are equal"),
        (np.eye(3), {"time": [1, np.nan, 3]}, r"time\[1\] is missing"),
        (np.eye(3), {"bounds": (1, 0)}, "the lower one at most the upper"),
        (np.eye(3), {"bounds": 0}, r"bounds must be \(lower, upper\)"),
        (np.eye(3), {"max_gap": -1}, "max_gap must be a whole number"),
        (np.eye(3), {"mask": np.eye(3)}, "mask must be boolean"),
        (np.eye(3), {"mask": np.ones(2, bool)}, "mask must have the data's shape"),
        (np.eye(3), {"seed": 0.5}, "seed must be a whole number"),
    ],
)
def test_bad_input(data, options, message):
    with pytest.raises(gapless.InputError, match=message):
        gapless.fill(data, **options)


def test_a_job_too_large_is_refused_at_once(X, monkeypatch):
    monkeypatch.setattr(problem, "peak_bytes", lambda *_: 2.0**60)
    with pytest.raises(gapless.InputError, match=r"100 records of 6 variables needs about .* GiB"):
        gapless.fill(X)
