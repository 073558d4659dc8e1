import numpy as np
import pytest

import gapless
from gapless.methods.regem import validation
from gapless.methods.regem.settings import Settings
from tests import plain_regem
from tests.synthetic import factor_data, scattered


@pytest.mark.parametrize("truncslct", ["mdl", "aic", "aicc", "ne08"])
@pytest.mark.parametrize(("n", "p", "neigs"), [(300, 12, None), (90, 30, 20), (30, 60, None)])
def test_criteria_match_the_plain_form(rng, truncslct, n, p, neigs):
    X = scattered(rng, factor_data(rng, n, p), 0.15)
    options = {"regress": "ttls", "truncslct": truncslct, "neigs": neigs}
    if (plain_regem.regem(X, 3, **options).X.std(axis=0) > 30 * np.nanstd(X, axis=0, ddof=1)).any():
        with pytest.raises(gapless.DivergenceError):
            gapless.regem(X, options, maxit=3, stagtol=0)
        return
    result = gapless.regem(X, options, maxit=3, stagtol=0)
    plain = plain_regem.regem(X, len(result.history), **options)
    np.testing.assert_allclose(result.X, plain.X, rtol=1e-4, atol=1e-6)
    np.testing.assert_allclose(result.Xerr, plain.Xerr, atol=1e-6)


def plain_validation(X, before, candidates, settings):
    """One iteration's truncation and error for each pattern, from the state `before`."""
    gaps, scale = np.isnan(X), np.sqrt(np.diag(before.C))
    Z, S = (before.X - before.M) / scale, np.zeros((len(X), *before.C.shape))
    for step in before.regressions():
        block = np.ix_(step.records, step.missing, step.missing)
        S[block] = step.S / np.outer(scale[step.missing], scale[step.missing])
    folds = []
    for held in validation.folds(len(X), settings):
        others = np.delete(np.arange(len(X)), held)
        C = np.cov(Z[others].T) + S[others].sum(axis=0) / (len(others) - 1)
        folds.append(
            (Z[held] - Z[others].mean(axis=0), ~gaps[held], plain_regem.eigenpairs(C, len(C)))
        )
    for rows, a, m in plain_regem.patterns_of(gaps):
        tried, sums = np.minimum(candidates, len(a)), np.zeros((len(candidates), len(m)))
        for values, observed, (d, V) in folds:
            for i, q in enumerate(tried):
                miss = values[:, m] - values[:, a] @ plain_regem.ttls(d, V, a, m, q)[0]
                sums[i] += np.sum(observed[:, m] * abs(miss) ** settings.norm, axis=0)
        best, count = sums.sum(axis=1).argmin(), sum(fold[1][:, m].sum(axis=0) for fold in folds)
        yield rows[0], m, tried[best], scale[m] * (sums[best] / count) ** (1 / settings.norm)


@pytest.mark.parametrize(
    ("n", "p", "options", "settings"),
    [
        (80, 12, {}, Settings()),
        (400, 5, {"inflation": 1.2}, Settings()),  # So tall that the folds are compressed.
        (80, 12, {"Kcv": 3, "cv_norm": 1, "seed": 4}, Settings(folds=3, norm=1, seed=4)),
        (80, 12, {"ncv": 50, "cv_norm": 3, "regpar": [6, 2, 4]}, Settings(held_out=50, norm=3)),
    ],
)
def test_cross_validation_matches_the_plain_form(rng, n, p, options, settings):
    X = scattered(rng, factor_data(rng, n, p), 0.15)
    before, after = (gapless.regem(X, options, regress="ttls", stagtol=0, maxit=i) for i in (1, 2))
    candidates = sorted(options.get("regpar", range(1, p)))
    for record, m, q, error in plain_validation(X, before, candidates, settings):
        assert after.regression(record).regpar[0] == q
        np.testing.assert_allclose(after.Xerr[record, m], error, rtol=1e-6)


def test_cross_validation_finds_the_rank(rng):
    truth = rng.normal(size=(200, 3)) @ rng.normal(size=(3, 40))
    result = gapless.regem(
        scattered(rng, truth + 0.3 * rng.normal(size=truth.shape), 0.1), regress="ttls"
    )
    assert min(step.regpar[0] for step in result.regressions()) == 3
    assert np.median(result.Xerr[result.Xerr > 0]) == pytest.approx(0.3, rel=0.1)


@pytest.mark.parametrize("options", [{"regpar": 6}, {"truncslct": "mdl"}, {}], ids=str)
def test_collinear_columns(rng, options):
    base = factor_data(rng, 100, 3)
    truth = np.column_stack([base, base[:, 0], base @ [1, 2, -1], np.full(100, 5.0)])
    X = truth.copy()
    X[:5, 0] = X[5:10, 4] = X[10:15, [1, 5]] = np.nan
    result = gapless.regem(X, options, regress="ttls", stagtol=0, maxit=30)
    assert np.isfinite(result.X).all()
    assert (result.X[:, 5] == 5).all()
    if options != {"regpar": 6}:
        assert abs(result.X - truth).max() < (1e-6 if options else 1.0)


def test_an_iteration_that_diverges_in_the_plain_form_too_gives_no_values(rng):
    X = factor_data(rng, 400, 44) + rng.normal(size=(400, 44)) * np.repeat([0, 2], [12, 32])
    X[np.arange(400)[:, None] < np.r_[[340] * 12, np.linspace(-30, 250, 32)]] = np.nan
    options = {"regress": "ttls", "truncslct": "ne08"}
    assert abs(plain_regem.regem(X, 8, **options).X).max() > 1000 * np.nanmax(abs(X))
    with pytest.raises(gapless.DivergenceError, match=r"diverged.*smaller truncation"):
        gapless.regem(X, options)
    assert abs(gapless.regem(X, regress="ttls", regpar=2, stagtol=0).X).max() < 3 * np.nanmax(X)


@pytest.mark.parametrize("options", [{"regpar": 2}, {"truncslct": "mdl"}, {}])
def test_new_records_after_a_fit_without_gaps(rng, options):
    X = rng.normal(size=(200, 2)) @ rng.normal(size=(2, 8)) + 0.1 * rng.normal(size=(200, 8))
    new = np.where(np.arange(8) == 3, np.nan, X[:5])
    d, V = plain_regem.eigenpairs(np.corrcoef(X.T), 8)
    a, Z = np.delete(np.arange(8), 3), (new - X.mean(axis=0)) / X.std(axis=0)
    plain = [Z[:, a] @ plain_regem.ttls(d, V, a, [3], q)[0][:, 0] for q in range(8)]
    filled = gapless.regem(X, options, regress="ttls").fill(new)[:, 3]
    misses = abs(np.array(plain) * X[:, 3].std() + X[:, 3].mean() - filled).max(axis=1)
    assert misses.min() < 1e-6
    assert misses.argmin() == 2 if "regpar" in options else misses.argmin() >= 2
