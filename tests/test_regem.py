"""What `regem` promises its callers."""

import _thread
import doctest
import signal
import threading
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st

import gapless
from gapless.api import regem as api
from tests import plain_regem
from tests.synthetic import factor_data, rms, scattered, smooth_field

CASES = Path(__file__).parents[2] / "shared" / "cases"
METHODS = [{}, {"regress": "iridge"}, {"regress": "ttls", "regpar": 3}, {"regress": "ttls"}]


@pytest.fixture
def X(rng):
    return scattered(rng, factor_data(rng, 80, 12), 0.15)


@st.composite
def tables(draw):
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    make = draw(st.sampled_from([factor_data, smooth_field]))
    data = make(rng, draw(st.integers(2, 60)), draw(st.integers(1, 60)))
    if data.shape[1] > 2 and draw(st.booleans()):
        data[:, 0], data[:, 1] = data[:, 2], 0.1
    return scattered(rng, data, draw(st.floats(0.01, 0.6)))


def test_docstring_example():
    assert doctest.testmod(api).failed == 0


@given(tables(), st.sampled_from(METHODS))
def test_observed_values_and_the_input_are_untouched(X, options):
    original, seen = X.copy(), ~np.isnan(X)
    filled, M, C, Xerr = gapless.regem(X, options, stagtol=0, maxit=3)
    np.testing.assert_array_equal(X, original)
    np.testing.assert_array_equal(filled[seen], X[seen])
    assert np.isfinite(filled).all()
    assert (Xerr[seen] == 0).all()
    assert (Xerr >= 0).all()
    np.testing.assert_allclose(M, filled.mean(axis=0), atol=1e-9 * abs(filled).max())
    np.testing.assert_allclose(C, C.T, rtol=1e-14)
    assert np.linalg.eigvalsh(C)[0] > -1e-6 * C.max() - 1e-300


@pytest.mark.parametrize("options", METHODS, ids=str)
@pytest.mark.filterwarnings("ignore::gapless.ConvergenceWarning")
def test_units_and_offsets_change_nothing(X, rng, options):
    factor = 10.0 ** rng.integers(-150, 150, X.shape[1])
    celsius = gapless.regem(X, options)
    kelvin = gapless.regem((X + 273.15) * factor, options)
    assert len(kelvin.history) == len(celsius.history) > 3
    np.testing.assert_allclose(kelvin.X / factor - 273.15, celsius.X, atol=1e-6)
    np.testing.assert_allclose(kelvin.Xerr / factor, celsius.Xerr, rtol=1e-6)


@pytest.mark.parametrize("options", METHODS[:3], ids=str)
@pytest.mark.parametrize("make", [factor_data, smooth_field])
def test_order_of_variables_and_number_of_threads(rng, monkeypatch, make, options):
    X, order = scattered(rng, make(rng, 400, 60), 0.2), rng.permutation(60)
    monkeypatch.setenv("GAPLESS_NUM_THREADS", "1")
    one = gapless.regem(X, options, stagtol=0, maxit=4)
    monkeypatch.setenv("GAPLESS_NUM_THREADS", "5")
    np.testing.assert_allclose(gapless.regem(X, options, stagtol=0, maxit=4).X, one.X, atol=1e-7)
    turned = gapless.regem(X[:, order], options, stagtol=0, maxit=4)
    np.testing.assert_allclose(turned.X, one.X[:, order], atol=1e-6)


@pytest.mark.parametrize("regress", ["mridge", "iridge"])
def test_a_record_without_values_gets_the_mean_and_the_full_variance(X, regress):
    X[7] = np.nan
    filled, M, C, Xerr = gapless.regem(X, regress=regress, stagtol=1e-6, maxit=200)
    np.testing.assert_allclose(filled[7], M, atol=1e-4)
    np.testing.assert_allclose(Xerr[7], np.sqrt(np.diag(C)), rtol=1e-4)


def test_data_without_gaps(rng):
    X = factor_data(rng, 20, 4)
    result = gapless.regem(X, C0=np.eye(4))
    np.testing.assert_array_equal(result.X, X)
    np.testing.assert_allclose(result.M, X.mean(axis=0))
    np.testing.assert_allclose(result.C, np.cov(X.T))
    assert result.converged
    assert result.history == ()
    assert not result.Xerr.any()


@pytest.mark.parametrize("shape", [(5,), (5, 1), (1, 5)])
def test_a_vector_is_one_variable(shape):
    filled, M, C, _ = gapless.regem(np.reshape([1, 2, np.nan, 4, 5], shape))
    np.testing.assert_allclose(filled, np.reshape([1, 2, 3, 4, 5], shape))
    assert (M.shape, C.shape) == ((1,), (1, 1))


def test_an_empty_column_stays_in_place_and_is_named(X):
    with pytest.warns(gapless.EmptyColumnWarning, match="stay NaN: 3"):
        result = gapless.regem(np.insert(X, 3, np.nan, axis=1), scalefac=np.ones(13))
    without = gapless.regem(X, scalefac=np.ones(12))
    assert result.empty_columns.tolist() == [3]
    np.testing.assert_array_equal(result.X, np.insert(without.X, 3, np.nan, axis=1))
    np.testing.assert_array_equal(np.delete(np.delete(result.C, 3, 0), 3, 1), without.C)
    assert np.isnan([*result.C[3], *result.C[:, 3], result.M[3]]).all()
    assert 3 not in next(result.regressions()).available


def test_other_kinds_of_array(X):
    expected = gapless.regem(X).X
    masked = np.ma.array(np.nan_to_num(X, nan=np.inf), mask=np.isnan(X))
    frozen = np.asfortranarray(X)
    frozen.flags.writeable = False
    for data in (masked, frozen, X.tolist(), pd.DataFrame(X).astype("Float64")):
        np.testing.assert_array_equal(gapless.regem(data).X, expected)
    single = gapless.regem(X.astype(np.float32))
    assert single.X.dtype == single.Xerr.dtype == np.float32
    np.testing.assert_array_equal(single.X[~np.isnan(X)], X.astype(np.float32)[~np.isnan(X)])


@pytest.mark.parametrize("name", ["Xmis0", "sparse Xmis0", "C0", "scalefac"])
def test_first_guesses_and_scales(X, rng, name):
    guess = rng.normal(size=X.shape) * np.isnan(X)
    value = {"C0": np.cov(rng.normal(size=(12, 40))), "scalefac": rng.uniform(1, 3, 12)}.get(
        name, guess
    )
    plain = plain_regem.regem(X, 2, regpar=0.5, **{name.split()[-1]: value})
    value = scipy.sparse.csr_array(value) if "sparse" in name else value
    result = gapless.regem(X, {name.split()[-1]: value}, regpar=0.5, stagtol=0, maxit=2)
    for ours, theirs in zip(result, (plain.X, plain.M, plain.C, plain.Xerr), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-10)


@pytest.mark.parametrize("regpar", [0, 1e-3, 30])
def test_extreme_ridge_parameters(X, regpar):
    result = gapless.regem(X, regress="IRidge", regpar=regpar, stagtol=0, maxit=3)
    np.testing.assert_allclose(result.X, plain_regem.regem(X, 3, regpar=regpar).X, atol=1e-9)


@pytest.mark.parametrize("options", METHODS, ids=str)
def test_regressions_reproduce_the_fill(X, options):
    X = X * np.arange(1, 13) + 100
    X[3] = np.nan
    result = gapless.regem(X, options, inflation=1.1, stagtol=0, maxit=3)
    steps = list(result.regressions())
    assert sum(step.B.shape[1] * len(step.records) for step in steps) == np.isnan(X).sum()
    for step in steps:
        records = result.X[step.records]
        fill = step.intercept + records[:, step.available] @ step.B
        np.testing.assert_allclose(fill, records[:, step.missing], atol=1e-3)
        if options != {"regress": "ttls"}:
            spread = 79 * np.sqrt(step.S.diagonal()) / (79 - step.peff)
            np.testing.assert_allclose(
                spread, result.Xerr[step.records[0], step.missing], rtol=1e-3
            )
    np.testing.assert_array_equal(result.regression(steps[4].records[0]).B, steps[4].B)
    with pytest.raises(gapless.InputError, match="has no gap"):
        result.regression(np.flatnonzero(~np.isnan(X).any(axis=1))[0])


def test_history_and_display(rng, capsys):
    truth = factor_data(rng, 80, 12) * 5
    X = scattered(rng, truth, 0.2)
    before = gapless.regem(X, stagtol=0, maxit=2)
    assert "iteration" not in capsys.readouterr().err
    result = gapless.regem(X, stagtol=0, maxit=3, Xcmp=truth, disp=1)
    gaps, last, scale = np.isnan(X), result.history[-1], np.sqrt(np.diag(before.C))
    assert last.change == pytest.approx(rms(((result.X - before.X) / scale)[gaps]))
    assert last.relative_change == pytest.approx(
        last.change / rms(((before.X - before.M) / scale)[gaps])
    )
    assert last.error == pytest.approx(rms(((result.X - truth) / np.sqrt(np.diag(result.C)))[gaps]))
    peff = [step.peff for step in result.regressions() for _ in step.records]
    assert last.peff == pytest.approx(np.concatenate(peff).mean(), rel=1e-4)
    shown = capsys.readouterr().err.splitlines()
    assert "rms error" in shown[0]
    assert f"{last.error:.4f}" in shown[3]
    assert "did not converge in 3 iterations" in shown[4]


def test_running_out_of_iterations_is_said(X):
    with pytest.warns(
        gapless.ConvergenceWarning, match=r"in 2 iterations \(last relative change 0\."
    ):
        assert not gapless.regem(X, maxit=2).converged


def test_small_cycles_end_with_the_parameters_held(rng):
    result = gapless.regem(
        scattered(rng, factor_data(rng, 150, 13), 0.2), regress="ttls", maxit=60, stagtol=1e-4
    )
    assert result.converged
    assert result.history[-1].remedy == "parameters held"


@pytest.mark.skipif(not CASES.exists(), reason="the real cases are not on this machine")
@pytest.mark.parametrize("name", ["meats", "colorado_tmax"])
def test_converges_on_real_smooth_data(name):
    with np.load(CASES / f"{name}.npz") as stored:
        for mask in (stored[key] for key in stored if key.startswith("hide_")):
            result = gapless.regem(np.where(mask, np.nan, stored["truth"]))
            assert result.converged
            assert (
                rms(((result.X - stored["truth"]) / np.nanstd(stored["truth"], axis=0))[mask])
                < 0.11
            )


def test_ctrl_c_stops_a_run_and_leaves_the_pool_usable(rng, X, request):
    endless, expected = scattered(rng, smooth_field(rng, 500, 100), 0.3), gapless.regem(X).X
    gapless.regem(endless, stagtol=0, maxit=6)  # So that the interrupt finds it compiled.
    # A shell's background jobs start with the signal ignored.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, before))
    threading.Timer(0.3, _thread.interrupt_main).start()
    with pytest.raises(KeyboardInterrupt):
        gapless.regem(endless, stagtol=0, maxit=5000)
    np.testing.assert_array_equal(gapless.regem(X).X, expected)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"regres": "ttls"}, "no option 'regres'. Did you mean 'regress'"),
        ({"kcv": 3}, "Did you mean 'Kcv'"),
        ({"colour": 3}, "no option 'colour'. It has regress, stagtol"),
        ({"regress": "lasso"}, "regress must be one of 'mridge', 'iridge', 'ttls', not 'lasso'"),
        ({"truncslct": 3}, "truncslct must be one of 'kcv'"),
        ({"maxit": 2.5}, "maxit must be a whole number from 1 up, not 2.5"),
        ({"stagtol": np.nan}, "stagtol must be a number from 0 up, not nan"),
        ({"inflation": "2"}, "inflation must be a number above 0, not '2'"),
        ({"relvar_res": 5}, "relvar_res must be a share from 0 to 1"),
        ({"regpar": [1, 2]}, r"regpar must be a number from 0 up, not \[1, 2\]"),
        ({"regress": "ttls", "regpar": [1, 0.5]}, "regpar must be a whole number"),
        ({"ncv": 81}, "ncv must be a whole number from 1 to 80"),
        ({"regress": "ttls", "ncv": 1}, "ncv must be larger than 1"),
        ({"disp": "on"}, "disp must be True or False"),
        ({"Xmis0": np.zeros((12, 80))}, r"Xmis0 must have shape \(80, 12\)"),
        ({"Xmis0": np.full((80, 12), np.nan)}, "Xmis0 must have a value for each gap"),
        ({"C0": -np.eye(12)}, "C0 must be a covariance matrix"),
        ({"scalefac": np.zeros(12)}, "scalefac must hold a number above 0"),
    ],
)
def test_bad_options(X, options, message):
    X[0, 0] = np.nan
    with pytest.raises(gapless.InputError, match=message):
        gapless.regem(X, **options)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ([[1, 2], [np.inf, 3]], r"X\[1, 0\] is infinite"),
        (np.zeros((2, 2, 2)), "3 dimensions"),
        ([], "no data"),
        ([1.0], "at least two records"),
        (np.full((3, 2), np.nan), "no value at all"),
        ([["a", "b"], ["c", "d"]], "it holds text"),
        (np.ones((3, 2), complex), "complex numbers"),
        (np.ones((2, 3_000_000)), "needs about .* GiB of memory"),
    ],
)
def test_bad_data(data, message):
    with pytest.raises(gapless.InputError, match=message):
        gapless.regem(data)


def test_matlabs_empty_options_and_endless_iterations(rng):
    X = scattered(rng, factor_data(rng, 60, 5), 0.1)
    np.testing.assert_array_equal(gapless.regem(X, []).X, gapless.regem(X).X)
    assert gapless.regem(X, maxit=np.inf, stagtol=1e-7, disp=True).converged
    with pytest.raises(gapless.InputError, match="never end"):
        gapless.regem(X, maxit=np.inf, stagtol=0)
