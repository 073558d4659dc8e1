import doctest
from pathlib import Path

import numpy as np
import pytest
from scipy.io import loadmat
from scipy.spatial import KDTree

import gapless
from gapless.api import ksrmv as api

REFERENCE = loadmat(Path(__file__).parent / "reference" / "ksrmv.mat", simplify_cells=True)


def test_docstring_example():
    assert doctest.testmod(api).failed == 0


@pytest.mark.parametrize("name", ["peaks_with_gaps", "curve", "four_inputs"])
def test_agrees_with_matlab(name):
    case = REFERENCE[name]
    expected, used = case["result"], ~np.isnan(case["y"])
    result = gapless.ksrmv(case["x"], case["y"], case.get("h"), case.get("z"))
    assert result.n == expected["n"]
    np.testing.assert_array_equal(result.x, expected["x"])
    np.testing.assert_allclose(result.h, expected["h"], rtol=1e-12)
    np.testing.assert_array_equal(np.isnan(result.f), np.isnan(expected["f"]))
    x, z = (points.reshape(len(points), -1) / result.h for points in (case["x"][used], result.x))
    near = KDTree(x).query(z)[0] <= 1
    assert near.sum() > 50
    assert abs(result.f - expected["f"])[near].max() < 1e-4 * np.nanstd(case["y"])


def test_nan_beyond_five_bandwidths_however_many_samples():
    f = gapless.ksrmv(np.zeros(10**6), np.arange(10**6) % 2, 1, [4.99, 5.01, -100]).f
    np.testing.assert_allclose(f, [0.5, np.nan, np.nan])


def test_a_zero_mad_gives_way_to_the_standard_deviation():
    x, y = np.array([0, 0, 0, 0, 1.0, 3]), np.arange(6.0)
    expected = np.sqrt(x.std(ddof=1) * 1.5 / 0.6745) * (4 / 18) ** 0.2
    assert gapless.ksrmv(x, y).h == pytest.approx([expected])
    np.testing.assert_array_equal(gapless.ksrmv(np.ones(3), np.full(3, 0.1)).f, 0.1)


def test_shapes_as_matlab_gives_them(rng):
    x, y = rng.random((2, 12))
    expected = gapless.ksrmv(x, y, 0.2).f
    for shape in ((1, 12), (12, 1)):
        np.testing.assert_array_equal(
            gapless.ksrmv(x.reshape(shape), y.reshape(3, 4, order="F"), [0.2], []).f, expected
        )
        np.testing.assert_allclose(gapless.ksrmv(x, y, 0.2, x.reshape(shape)).f, expected)
    assert gapless.ksrmv(rng.random((12, 2)), y, 0.5, [0.5, 0.5]).f.shape == (1,)


def test_a_row_with_nan_in_x_is_left_out(rng):
    x, y = rng.random((20, 2)), rng.random(20)
    result = gapless.ksrmv(np.vstack([x, [np.nan, 0.5]]), np.append(y, 99))
    np.testing.assert_allclose(result.f, np.append(gapless.ksrmv(x, y).f, np.nan))
    assert result.n == 20


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([1, 2], [1, 2], 0), "h must be a number above 0, not 0"),
        (([1, 2], [1, 2], -1), "h must be a number above 0"),
        (([1, 2], [1, 2], np.nan), "h must be a number above 0, not nan"),
        (([1, 2], [1, 2], [1, 2]), "one for each of 1 axes, not 2"),
        (([1, 2, 3], [1, 2]), "x has 3 samples, but y has 2"),
        ((np.eye(2), [1, 2], 1, np.eye(3)), "z has 3 coordinates a point, but the samples have 2"),
        (([1, np.nan], [np.nan, 2]), "no valid sample"),
        (([], []), "no valid sample"),
        (([1, np.inf], [1, 2]), r"x\[1, 0\] is infinite"),
    ],
)
def test_bad_input(arguments, message):
    with pytest.raises(gapless.InputError, match=message):
        gapless.ksrmv(*arguments)


def test_a_matrix_y_is_read_column_by_column():
    east, north = np.meshgrid(np.arange(6.0), np.arange(4.0))
    x = np.column_stack([east.ravel("F"), north.ravel("F")])
    np.testing.assert_allclose(gapless.ksrmv(x, east + 10 * north, 0.1).f, x @ [1, 10], atol=1e-4)


@pytest.mark.parametrize("z", [np.empty(0), np.empty((0, 1))])
def test_no_points_give_no_estimates(z):
    assert gapless.ksrmv([0, 1, 2], [1, 2, 3], 1, z).f.shape == (0,)
