"""`fill` along time: trends, seasons, drivers, extrapolation, and the models behind them."""

import numpy as np
import pytest
from scipy.signal import lfilter

import gapless
from gapless.methods.fill import roughness
from gapless.methods.fill.series import kalman, lags, periods, seasons, trend
from tests.synthetic import rms

SERIES = {
    "trend": lambda rng, t: (
        rng.uniform(0.1, 5) * t + rng.choice([0.01, 3]) * rng.normal(size=len(t))
    ),
    "walk": lambda rng, t: rng.normal(size=len(t)).cumsum(),
    "smooth": lambda rng, t: rng.normal(size=len(t)).cumsum().cumsum(),
    "counter": lambda rng, t: rng.poisson(rng.uniform(1, 20), len(t)).cumsum() * 1.0,
    "season": lambda rng, t: (
        np.sin(2 * np.pi * t / rng.choice([7, 12, 50.3]) + 1) + 0.1 * rng.normal(size=len(t))
    ),
    "noise": lambda rng, t: rng.normal(size=len(t)),
}


def line(time, series):
    known = ~np.isnan(series)
    return np.interp(time, time[known], series[known])


def outages(rng, n, length, share=0.15):
    gaps = (rng.random(n // length + 1) < share).repeat(length)[:n]
    gaps[[0, 1, -1]] = False, True, False
    return gaps


@pytest.mark.parametrize("n", [4, 7, 15, 40, 150, 600, 5000])
def test_no_variable_is_clearly_worse_than_its_line_or_than_alone(n):
    """In a few gaps any estimate may be lucky, so the fewer they are, the more is allowed.

    A rival is also credited with no less than the error that it makes in the usual gap.
    """
    rng, time = np.random.default_rng(n), np.arange(n, dtype=float)
    truth = np.column_stack([SERIES[kind](rng, time) for kind in rng.permutation([*SERIES])[:4]])
    gaps = np.column_stack([outages(rng, n, 1 + n // 250) for _ in truth.T])
    X = np.where(gaps, np.nan, truth)
    together = gapless.fill(X, time=time).values
    for ours, series, true, hidden in zip(together.T, X.T, truth.T, gaps.T, strict=True):
        allowed = 1.1 + 1 / np.sqrt(np.count_nonzero(np.diff(1 * hidden) == 1))
        usual = rms(np.diff(true, 2)) / 2
        by_line, alone = (
            rms((rival - true)[hidden])
            for rival in (line(time, series), gapless.fill(series).values)
        )
        assert rms((ours - true)[hidden]) <= allowed * max(min(by_line, alone), usual * (n < 100))


@pytest.mark.parametrize("n", [3, 4, 5, 20])
def test_a_gap_in_a_straight_line(n):
    series = 10.0 * np.arange(1, n + 1)
    series[1] = np.nan
    assert gapless.fill(series).values[1] == pytest.approx(20, abs=1)


def test_very_uneven_times_count_as_they_are(rng):
    time = np.cumsum(rng.lognormal(0, 2, 300))
    truth = 3 * time + np.sin(time / 200)
    series = np.where(outages(rng, 300, 1), np.nan, truth)
    assert rms(gapless.fill(series, time=time).values - truth) < 1.2 * rms(
        line(time, series) - truth
    )


def test_a_season_on_a_trend_keeps_its_phase_across_a_long_gap(rng):
    time = np.arange(800.0)
    truth = 0.05 * time + np.sin(2 * np.pi * time / 52.18) + 0.05 * rng.normal(size=800)
    series = np.where((time // 130) == 3, np.nan, truth)
    assert rms((gapless.fill(series).values - truth)[np.isnan(series)]) < 0.15


def test_a_delayed_sensor_is_filled_from_the_one_before_it(rng):
    source = lfilter([1], [1, -0.8], rng.normal(size=1230))
    truth = np.column_stack([source[30:], source[:-30]]) + 0.05 * rng.normal(size=(1200, 2))
    X, gaps = truth.copy(), outages(rng, 1200, 20) & (np.arange(1200) > 40)
    X[gaps, 1] = np.nan
    assert (
        rms((gapless.fill(X, time=np.arange(1200)).values - truth)[gaps, 1]) < 0.15 * source.std()
    )


@pytest.mark.parametrize("timed", [False, True])
def test_intervals_widen_where_variables_start_one_after_another(rng, timed):
    time = np.arange(150.0)[:, None]
    truth = np.exp(time * rng.uniform(0.005, 0.03, 5) + 0.02 * rng.normal(size=(150, 5)).cumsum(0))
    gaps = time < np.linspace(0, 120, 5)
    result = gapless.fill(np.where(gaps, np.nan, truth), time=time[:, 0] if timed else None)
    lower, upper = result.interval(0.9)
    assert ((lower <= truth) & (truth <= upper))[gaps].mean() > 0.75
    assert result.stderr[0, 4] > 2 * result.stderr[119, 4]


def test_draws_are_as_rough_as_a_river_and_average_to_the_values(rng):
    floods = rng.exponential(5, 2000) * (rng.random(2000) < 0.03)
    truth = 1 + lfilter([1], [1, -0.95], floods)
    gaps = outages(rng, 2000, 10)
    result = gapless.fill(np.where(gaps, np.nan, truth), bounds=(None, None))
    draws, inside = result.draws(40), gaps[1:] & gaps[:-1]
    drawn, true = (np.median(abs(np.diff(own)[..., inside])) for own in (draws, truth))
    assert 0.5 < drawn / true < 2
    assert abs(np.mean((draws - result.values)[:, gaps] / result.stderr[gaps])) < 0.08


def test_draws_are_smoothed_to_their_target_and_only_within_gaps(rng):
    asked = np.ones((41, 2), bool)
    asked[20] = False
    white = rng.normal(size=(2000, 80))
    smooth = roughness.matched(white, asked, np.array([0.3, np.inf]), np.asarray)
    np.testing.assert_array_equal(smooth[:, 1::2], white[:, 1::2])
    assert np.median(abs(np.diff(smooth[:, :40:2]))) == pytest.approx(0.3, rel=0.15)
    assert abs(np.corrcoef(smooth[:, 38], smooth[:, 40])[0, 1]) < 0.1
    np.testing.assert_allclose(smooth.std(axis=0), 1, atol=0.06)


def covariance(time, model):
    """Of the Kalman model's values, with a level that starts from a very wide prior."""
    slope, decay, transient, memory, noise = model
    s, t = time[:, None] / decay, time / decay
    level = 2 * np.minimum(s, t) + np.exp(-s) + np.exp(-t) - np.exp(-abs(s - t)) - 1
    passing = transient * np.exp(-abs(time[:, None] - time) / memory)
    return 1e6 + slope * decay**2 * level + passing + noise * np.eye(len(time))


def random_models(rng, count):
    return np.exp(rng.uniform([-4, 0, -2, 0, -3], [0, 3, 1, 3, 0], (count, 5)))


def test_the_smoother_is_the_conditional_gaussian(rng):
    time, models = np.cumsum(rng.lognormal(size=40)), random_models(rng, 6)
    Y = np.where(rng.random((40, 6)) < 0.4, np.nan, rng.normal(size=(40, 6)))
    means, variances = trend.interpolate(Y, time, models)
    for j, model in enumerate(models):
        C, m = covariance(time - time[0], model), np.isnan(Y[:, j])
        gains = np.linalg.solve(C[np.ix_(~m, ~m)], C[np.ix_(~m, m)])
        np.testing.assert_allclose(means[m, j], Y[~m, j] @ gains, atol=1e-4)
        left = (C[np.ix_(m, m)] - C[np.ix_(m, ~m)] @ gains).diagonal()
        np.testing.assert_allclose(variances[m, j], left, rtol=1e-4)


def test_the_likelihood_is_that_of_the_differences(rng):
    time, y = np.cumsum(rng.choice([1.0, 2, 7], 30)), rng.normal(size=30)
    models = random_models(rng, kalman.LANES)
    deviances, factors = trend._Sample.of(y, time).deviances(models)
    D = np.diff(np.eye(30), axis=0)
    for model, deviance, factor in zip(models, deviances, factors, strict=True):
        C = D @ covariance(time - time[0], model) @ D.T
        assert factor == pytest.approx(D @ y @ np.linalg.solve(C, D @ y) / 29, rel=1e-6)
        assert deviance == pytest.approx(29 * np.log(factor) + np.linalg.slogdet(C)[1], abs=1e-5)


@pytest.mark.parametrize("period", [7, 24, 50.3])
def test_a_period_is_found_beside_noise_and_none_in_a_walk(rng, period):
    time = np.arange(1000.0)
    others = np.column_stack([rng.normal(size=1000), rng.normal(size=1000).cumsum()])
    wave = np.sin(2 * np.pi * time / period) + 0.02 * rng.normal(size=1000)
    found = periods.find(np.column_stack([others, wave]), time, 1.0)
    assert any(cycle.beat == pytest.approx(period, rel=0.003) for cycle in found)
    assert periods.find(others, time, 1.0) == []


def test_seasons_recover_a_shape_under_gaps_and_a_trend(rng):
    time, shape = np.arange(960.0), rng.normal(size=24)
    Y = np.resize(shape, 960) + time / 100 + 0.1 * rng.normal(size=960)
    Y[outages(rng, 960, 10)] = np.nan
    assert (
        rms(seasons.fit(Y[:, None], time, [24]).at(time[:24])[:, 0] - shape + shape.mean()) < 0.06
    )


def test_running_means_weigh_the_known_past(rng):
    Z = np.where(rng.random((50, 1)) < 0.3, np.nan, rng.normal(size=(50, 1)))
    Z[0] = 1
    ages = np.arange(50)[:, None] - np.arange(50)
    weights = np.exp(-ages / 4) * (ages >= 0) * ~np.isnan(Z[:, 0])
    expected = weights @ np.nan_to_num(Z) / weights.sum(axis=1, keepdims=True)
    np.testing.assert_allclose(lags.running_mean(Z, 4), expected)
