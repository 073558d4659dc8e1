"""The statistics of `smooth`, and what it promises its callers."""

import datetime
import doctest

import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter
from statsmodels.nonparametric.kernel_regression import KernelReg

import gapless
from gapless.api import smooth as api
from tests import plain_kernel
from tests.synthetic import peaks, rms


def ar1(rng, shape, phi):
    return lfilter(
        [np.sqrt(1 - phi**2)], [1, -phi], rng.normal(size=(*shape[:-1], shape[-1] + 200))
    )[..., 200:]


def test_docstring_example():
    assert doctest.testmod(api).failed == 0


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize(("degree", "kind"), [(0, "lc"), (1, "ll")])
@pytest.mark.parametrize("h", [[0.05], [0.15, 0.3], [0.3, 0.3, 2.0]])
def test_agrees_with_statsmodels(rng, degree, kind, h):
    x, z = rng.random((150, len(h))), rng.random((30, len(h)))
    y = np.sin(5 * x).sum(axis=1) + 0.3 * rng.normal(size=150)
    expected = KernelReg(y, x, "c" * len(h), kind, bw=h).fit(z)[0]
    np.testing.assert_allclose(
        gapless.smooth(y, x, at=z, bandwidth=h, degree=degree).values, expected, atol=1e-6
    )


@pytest.mark.parametrize("degree", [1, 2])
@pytest.mark.parametrize(("n", "h"), [(400, 0.15), (400, 100), (40_000, 0.03)])
def test_reproduces_polynomials_up_to_the_edges(rng, degree, n, h):
    def truth(a, b):
        return 3 + 2 * a - b + (degree == 2) * (a * a - 3 * a * b + b * b / 2)

    x, axis = rng.random((n, 2)), np.linspace(0, 1, 40)
    on_grid = truth(*np.meshgrid(axis, axis, indexing="ij"))
    scattered = gapless.smooth(truth(*x.T), x, grid=(axis, axis), bandwidth=h, degree=degree)
    gappy = np.where(rng.random(on_grid.shape) < 0.1, np.nan, on_grid)
    array = gapless.smooth(gappy, bandwidth=max(39 * h, 2), degree=degree)
    for result in (scattered, array):
        np.testing.assert_allclose(result.values, on_grid, rtol=0, atol=1e-6 * on_grid.std())


def test_singular_fits_fall_back_to_the_lower_degree():
    x, y = np.repeat([0.0, 1.0], 5), np.repeat([1.0, 3.0], 5)
    np.testing.assert_allclose(
        gapless.smooth(y, x, at=[0.25, 0.5], bandwidth=0.5, degree=2).values, [1.5, 2]
    )
    np.testing.assert_allclose(gapless.smooth(y, np.zeros(10), at=[0.3], bandwidth=1).values, 2)


SIMULATED = {
    "curve": (lambda rng: rng.random((500, 1)), lambda x: np.sin(12 * x[:, 0]), 0.0),
    "fine detail": (lambda rng: rng.random((1500, 1)), lambda x: np.sin(150 * x[:, 0]), 0.0),
    "repeated x": (
        lambda rng: rng.integers(0, 60, (600, 1)) / 60,
        lambda x: np.sin(9 * x[:, 0]),
        0.0,
    ),
    "correlated": (
        lambda rng: np.linspace(0, 1, 1500)[:, None],
        lambda x: np.sin(12 * x[:, 0]),
        0.8,
    ),
    "surface": (
        lambda rng: rng.random((800, 2)),
        lambda x: np.sin(8 * x[:, 0]) * np.cos(3 * x[:, 1]),
        0.0,
    ),
}


@pytest.mark.parametrize("name", SIMULATED)
def test_chosen_bandwidth_is_near_the_best(rng, name):
    places, signal, phi = SIMULATED[name]
    x, ratios = places(rng), []
    factors = 2 ** np.stack(np.meshgrid(*[np.linspace(-1.2, 1.2, 9)] * x.shape[1]), -1).reshape(
        -1, x.shape[1]
    )
    for _ in range(12 // x.shape[1] ** 2):
        y = signal(x) + 0.3 * ar1(rng, (len(x),), phi)
        chosen = gapless.smooth(y, x)
        others = (gapless.smooth(y, x, bandwidth=chosen.bandwidth * f).values for f in factors)
        ratios.append(rms(chosen.values - signal(x)) / min(rms(v - signal(x)) for v in others))
    assert np.mean(ratios) < 1.1


@pytest.mark.parametrize("degree", [0, 1, 2])
@pytest.mark.parametrize("name", ["curve", "correlated", "surface"])
def test_standard_errors_match_the_spread(rng, name, degree):
    places, signal, phi = SIMULATED[name]
    x = places(rng)
    noise = 0.2 + 0.3 * x[:, 0]
    y = (signal(x) + noise * ar1(rng, (150, len(x)), phi)).T
    result = gapless.smooth(
        y, x, bandwidth=[0.025, 0.05][x.shape[1] - 1] * (1 + degree // 2), degree=degree
    )
    ratio = result.stderr.mean(axis=1) / result.values.std(axis=1, ddof=1)
    for third in range(3):
        assert ratio[(3 * x[:, 0]).astype(int) == third].mean() == pytest.approx(1, abs=0.1)


def test_standard_errors_of_arrays_and_weighted_samples(rng):
    weights = rng.choice([1.0, 9.0], (40, 50))
    weights[rng.random(weights.shape) < 0.2] = 0
    z, x = np.array([[0.0, 0], [20, 25], [39, 10]]), np.argwhere(weights > 0)
    kernels = [
        plain_kernel.sample_weights(x, point, 3, weights=weights[weights > 0])[0] for point in z
    ]
    exact = np.sqrt(np.square(kernels) @ (1 / weights[weights > 0]))
    noise = rng.normal(size=(30, 40, 50)) / np.sqrt(weights.clip(1))
    errors = np.mean(
        [gapless.smooth(y, weights=weights, bandwidth=3).stderr for y in noise], axis=0
    )
    np.testing.assert_allclose(errors[*z.astype(int).T], exact, rtol=0.1)


def test_a_hole_is_filled_from_a_wider_kernel_with_an_error_to_match(rng):
    truth = peaks(120)
    gappy = truth + 0.1 * rng.normal(size=truth.shape)
    gappy[40:75, 50:85] = np.nan
    result, middle = gapless.smooth(gappy, bandwidth=1.5), np.s_[50:65, 60:75]
    assert abs(result.values).max() < 1.5 * abs(truth).max()
    assert result.stderr[middle].min() > 5 * np.median(result.stderr)
    assert rms((result.values - truth)[middle] / result.stderr[middle]) < 2


def test_peaks_with_a_fifth_missing_is_restored(rng):
    truth = peaks(50)
    gaps = rng.random(truth.shape) < 0.2
    assert (
        rms((gapless.smooth(np.where(gaps, np.nan, truth), degree=2).values - truth)[gaps])
        < 0.01 * truth.std()
    )


def test_the_choice_is_the_same_in_any_units(rng):
    x = rng.random((300, 2))
    y = np.sin(6 * x[:, 0]) * x[:, 1] + 0.2 * rng.normal(size=300)
    one = gapless.smooth(y, x)
    other = gapless.smooth(y * 1e-120 + 3e-118, x * [1e6, 1e-9] + [1e9, 0])
    np.testing.assert_allclose(other.bandwidth, one.bandwidth * [1e6, 1e-9], rtol=1e-5)
    np.testing.assert_allclose(other.stderr * 1e120, one.stderr, rtol=1e-4)


def test_duplicated_rows_and_correlated_noise_do_not_shrink_the_bandwidth(rng):
    x = np.linspace(0, 1, 600)
    y = np.sin(7 * x) + 0.3 * rng.normal(size=600)
    h = gapless.smooth(y, x).bandwidth
    assert gapless.smooth(np.tile(y, 3), np.tile(x, 3)).bandwidth == pytest.approx(h)
    moving_mean = np.convolve(rng.normal(size=609), np.full(10, 0.1), "valid")
    for noise in (0.3 * ar1(rng, (600,), 0.9), moving_mean):
        assert gapless.smooth(np.sin(7 * x) + noise, x).bandwidth > h / 2


@pytest.mark.parametrize(
    ("y", "x"),
    [
        ([4.0], [1.0]),
        ([1.0, 2], [0.0, 1]),
        ([1.0, 2, 6], [5.0, 5, 5]),
        ([0.1] * 9, range(9)),
        ([1.0, 2, 4], [[0, 1], [1, 1], [2, 1]]),
        (np.ones((1, 8)), None),
    ],
)
def test_hardly_any_data(y, x):
    result = gapless.smooth(y, x)
    assert np.isfinite(result.values).all()
    assert ((result.bandwidth > 0) & np.isfinite(result.bandwidth)).all()
    assert (result.stderr >= 0).all()


def test_several_columns_with_their_own_gaps(rng):
    x, y = rng.random(80), rng.normal(size=(80, 4)) * [1, 1e6, 1, 1]
    y[:9, 2], y[:, 3], x[40] = np.nan, np.nan, np.nan
    with pytest.warns(gapless.EmptyColumnWarning, match=r"\[3\]"):
        result = gapless.smooth(y, x, bandwidth=0.1)
    for c in range(3):
        np.testing.assert_allclose(
            result.values[:, c], gapless.smooth(y[:, c], x, bandwidth=0.1).values
        )
    assert np.isnan(result.values).sum() == np.isnan(result.stderr).sum() == 80 + 3


def test_the_callers_arrays_may_change_before_stderr_is_read(rng):
    x, y, at = rng.random((3, 60))
    expected, result = gapless.smooth(y, x, at=at).stderr, gapless.smooth(y, x, at=at)
    x[:] = y[:] = at[:] = result.values[:] = result.bandwidth[:] = 0
    np.testing.assert_array_equal(result.stderr, expected)


def test_masks_and_single_precision(rng):
    y = np.ma.masked_less(rng.random((20, 30), np.float32), 0.2)
    result = gapless.smooth(y, bandwidth=2)
    assert result.values.dtype == result.stderr.dtype == np.float32
    np.testing.assert_allclose(
        result.values, gapless.smooth(y.astype(float).filled(np.nan), bandwidth=2).values, 1e-6
    )


def test_time_axes(rng):
    days, y = np.sort(rng.choice(300, 100, replace=False)), rng.normal(size=100)
    dates = np.datetime64("2020-01-01") + days
    expected = gapless.smooth(y, days, bandwidth=10).values
    aware = pd.DatetimeIndex(dates).tz_localize("UTC").tz_convert("Europe/Berlin")
    for x in (
        dates,
        dates.astype("M8[ns]"),
        dates.tolist(),
        aware,
        pd.Series(aware),
        days.astype("m8[D]"),
    ):
        for h in (np.timedelta64(10, "D"), datetime.timedelta(hours=240), pd.Timedelta("10D")):
            np.testing.assert_allclose(
                gapless.smooth(y, x, bandwidth=h).values, expected, atol=1e-9
            )
    frame = pd.DataFrame({"when": dates, "depth": rng.random(100)})
    chosen = gapless.smooth(y, frame)
    assert isinstance(chosen.bandwidth[0], np.timedelta64)
    again = gapless.smooth(y, (dates, frame.depth), at=frame[:5], bandwidth=chosen.bandwidth)
    np.testing.assert_allclose(again.values, chosen.values[:5], atol=1e-6)
    on_axis = gapless.smooth(y, grid=[dates], bandwidth=np.timedelta64(10, "D"))
    np.testing.assert_allclose(on_axis.values, expected, atol=1e-9)


def test_the_date_line_and_the_poles_are_not_special(rng):
    lon, lat = np.arange(0, 360, 6.0), np.arange(90, -91, -6.0)
    truth = np.cos(np.radians(lat))[:, None] * np.sin(np.radians(lon))
    noisy = truth + 0.1 * rng.normal(size=truth.shape)
    result = gapless.smooth(noisy, grid=(lat, lon), sphere=(1, 0))
    turned = gapless.smooth(noisy, grid=(lat, lon - 533), sphere=(1, 0), bandwidth=result.bandwidth)
    np.testing.assert_allclose(turned.values, result.values, atol=1e-5)
    assert np.ptp(result.values[0]) < 1e-5
    assert rms(result.values - truth) < 0.03
    assert 0.3 < rms((result.values - truth) / result.stderr) < 2


def test_a_periodic_axis_chooses_its_bandwidth_too(rng):
    hour = rng.uniform(0, 240, 400)
    truth = np.sin(2 * np.pi * hour / 24)
    result = gapless.smooth(truth + 0.3 * rng.normal(size=400), hour, periodic=24)
    assert rms(result.values - truth) < 0.08
    assert np.median(result.stderr) == pytest.approx(0.045, rel=0.3)


DATES = np.arange(3).astype("M8[D]")


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        *(
            (([1, 2, 3],), {"bandwidth": h}, "bandwidth must be a number above 0")
            for h in (0, -1, np.nan, np.inf, "a")
        ),
        (([1, 2, 3],), {"bandwidth": [1, 2]}, "one for each of 1 axes"),
        (([1, 2, 3],), {"degree": 3}, "degree must be a whole number from 0 to 2"),
        (([1, 2, 3],), {"tol": 0}, "tol must be a number from"),
        (([1, 2, 3], [1, 2]), {}, r"x has 2 samples, so y must have shape \(2,\)"),
        (([1, 2], ([1, 2], [1, 2, 3])), {}, "different lengths"),
        (([1, 2], np.eye(2)), {"at": np.eye(3)}, "at has 3 coordinates"),
        (([1, 2], np.eye(2)), {"grid": [[1, 2]]}, "grid must be 2 vectors"),
        (([1, 2], [1, 2]), {"grid": [1], "at": [1]}, "either at or grid"),
        ((np.eye(2),), {"grid": [[1, 2], [1]]}, "must have lengths"),
        (([np.nan, 2], [1, np.nan]), {}, "no valid sample"),
        (([1, 2],), {"weights": [0, 0]}, "no valid sample"),
        (([],), {}, "no valid sample"),
        (([1, np.inf],), {}, r"y\[1\] is infinite"),
        ((np.where(np.eye(9), -np.inf, np.nan),), {}, r"y\[0, 0\] is infinite"),
        (([1, 2],), {"weights": [1, -1]}, r"weights\[1\] is negative"),
        (([1, 2, 3], DATES), {"bandwidth": 2}, "must be a duration"),
        (([1, 2, 3], DATES), {"at": [1.5]}, "at must hold dates"),
        (([1, 2], [[0, 100], [1, 0]]), {"sphere": True}, "taken for latitude, but holds 100"),
        (([1, 2], np.eye(2)), {"sphere": True, "bandwidth": [1, 2]}, "the same bandwidth"),
        (([1, 2], np.eye(2)), {"periodic": 5}, "periodic must map axes"),
        ((np.ones(50), np.eye(50)), {"degree": 2}, "too many terms"),
        (([1, 2], np.eye(2)), {"grid": [np.arange(10**6)] * 2}, "needs about"),
    ],
)
def test_bad_input(arguments, options, message):
    with pytest.raises(gapless.InputError, match=message):
        gapless.smooth(*arguments, **options)
