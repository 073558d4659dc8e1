"""Each path of the ridge E step against the plain form, whether or not the cost model picks it."""

import functools
import math

import numpy as np
import pytest

import gapless
from gapless.methods.regem import estimates, gcv, resolvent, spectral
from gapless.methods.regem import sample as samples
from gapless.methods.regem.settings import Settings
from tests import plain_regem
from tests.synthetic import factor_data, rms, scattered, smooth_field, staircase


def random_data(seed, shape):
    rng = np.random.default_rng(seed)
    p = int(rng.integers(*{"wide": (90, 160), "tall": (2, 12)}.get(shape, (8, 70))))
    n = {
        "long": int(p * rng.uniform(1.5, 4)),
        "square": p + int(rng.integers(-3, 4)),
        "tall": 600,
        "wide": int(rng.integers(2, 25)),
    }[shape]
    data = (
        smooth_field(rng, n, p) if seed % 3 == 0 else factor_data(rng, n, p, rng.uniform(0.02, 0.6))
    )
    if seed % 2 and p > 4:
        data[:, 1], data[:, 3] = 2 * data[:, 0] - data[:, 2], 7.0
    return scattered(rng, data, [0.01, 0.1, 0.3, 0.6][seed // 2 % 4])


def prepared(X):
    """The state after two iterations, when C holds residual covariances too."""
    before = plain_regem.regem(X, 2)
    C = before.C * np.outer(*[np.nanstd(X, axis=0) > 0] * 2)
    first_fill = np.where(np.nanstd(X, axis=0) > 0, before.X, np.nanmean(X, axis=0))
    return samples.start(X, Settings(first_fill=first_fill, first_covariance=C))


@functools.cache
def case(seed, shape):
    return prepared(random_data(seed, shape))


def run_path(path, sample, rules, h=None):
    """The estimates, and the patterns that the path solved."""
    out, available = estimates.blank(sample), len(sample.C) - sample.patterns.widths
    out.parameter[:] = h

    def advance(done):
        pass

    if path == "exact":
        which, left = np.arange(sample.patterns.size), []
        spectral.solve_exactly(sample, which, rules, out, advance)
    elif path == "projected":
        which = np.flatnonzero(available > spectral.subspace_size(sample.dof))
        left = spectral.solve_projected(sample, which, rules, out, advance)
    else:
        which = np.flatnonzero((available > 0) & (available < sample.dof))
        basis = resolvent.Eigenbasis(sample)
        window = basis.window(*((h**2, h**2) if h else (0, math.inf)), rules)
        left = (
            resolvent.solve(sample, basis, window, which, rules, out, advance) if len(which) else []
        )
    assert len(left) <= 0.3 * len(which)
    return out, np.setdiff1d(which, left)


CASES = [
    (path, shape, seed)
    for path, shapes in {
        "exact": ("long", "square", "wide"),
        "resolvent": ("long", "square", "tall"),
        "projected": ("wide",),
    }.items()
    for shape in shapes
    for seed in range(8)
]


@pytest.mark.parametrize(("path", "shape", "seed"), CASES)
def test_algebra_at_a_fixed_ridge_parameter(path, shape, seed):
    sample, h = case(seed, shape), [0.2, 0.7, 1.2][seed % 3]
    patterns, C = sample.patterns, sample.C
    out, solved = run_path(path, sample, gcv.Rules(sample.dof, False, True, 0.05, 0.0), h)
    tolerance, residual = 0.01 if path == "projected" else 1e-9, np.zeros_like(C)
    for k in solved:
        a, m = patterns.split(k, len(C))
        B, S, peff = plain_regem.ridge(C, a, m, sample.dof, regpar=h)
        spread = np.sqrt(S.diagonal()) * sample.dof / (sample.dof - peff) + 1e-3
        fills = out.fills[patterns.cells(k)].reshape(-1, len(m))
        assert rms((fills - sample.Z[patterns.records(k)][:, a] @ B) / spread) < tolerance
        np.testing.assert_allclose(
            out.variance[patterns.slots(k)], S.diagonal(), 3 * tolerance, 1e-12
        )
        np.testing.assert_allclose(out.peff[patterns.slots(k)], peff[0], tolerance, 1e-12)
        residual[np.ix_(m, m)] += len(fills) * S
    assert abs(np.tril(out.residual - residual)).max() <= tolerance * residual.max()


@pytest.mark.parametrize(
    ("individual", "relvar_res", "minvarfrac"),
    [(False, 0.05, 0.0), (True, 0.05, 0.0), (False, 0.0, 0.0), (False, 0.2, 0.7)],
)
@pytest.mark.parametrize(("path", "shape", "seed"), CASES)
def test_search_is_as_good_as_the_plain_one(path, shape, seed, individual, relvar_res, minvarfrac):
    sample = case(seed, shape)
    patterns, C, tau = sample.patterns, sample.C, 0.2 / np.sqrt(sample.dof)
    out, solved = run_path(
        path, sample, gcv.Rules(sample.dof, individual, False, relvar_res, minvarfrac)
    )
    bounds = {"relvar_res": relvar_res, "minvarfrac": minvarfrac}
    for k in solved[:: max(len(solved) // 6, 1)]:
        a, m = patterns.split(k, len(C))
        plain, h = plain_regem.Ridge(C, a, m, sample.dof), out.parameter[patterns.slots(k)]
        targets = [[j] for j in range(len(m))[:4]] if individual else [list(range(len(m)))]
        for columns in (t for t in targets if len(plain.d) and C[m[t], m[t]].any()):
            score, ours = plain.gcv(columns), h[columns[0]]
            assert score(ours) <= 1.01 * score(plain.search(columns, **bounds))
            assert ours >= 0.99 * plain.bounds(columns, **bounds)[0] - tau


@pytest.mark.parametrize("seed", range(8))
def test_individual_ridge_parameters_combine_into_one_covariance(seed):
    sample = prepared(random_data(seed, "long"))
    patterns, C = sample.patterns, sample.C
    out, solved = run_path("resolvent", sample, gcv.Rules(sample.dof, True, False, 0.05, 0.0))
    residual = np.zeros_like(C)
    for k in solved:
        a, m = patterns.split(k, len(C))
        B, S, _ = plain_regem.Ridge(C, a, m, sample.dof).solve(out.parameter[patterns.slots(k)])
        fills = sample.Z[patterns.records(k)][:, a] @ B
        np.testing.assert_allclose(out.fills[patterns.cells(k)], fills.ravel(), atol=1e-4)
        residual[np.ix_(m, m)] += len(fills) * S
    assert abs(np.tril(out.residual - residual)).max() < 1e-3 * residual.max()


WHOLE = {
    "long": lambda rng: scattered(rng, factor_data(rng, 150, 40), 0.2),
    "smooth": lambda rng: scattered(rng, smooth_field(rng, 120, 60), 0.2),
    "square": lambda rng: scattered(rng, factor_data(rng, 40, 44), 0.1),
    "wide": lambda rng: scattered(rng, factor_data(rng, 15, 300), 0.05),
    "staircase": lambda rng: staircase(factor_data(rng, 150, 70), 4),
    "one variable": lambda rng: scattered(rng, factor_data(rng, 30, 1), 0.3),
    "two records": lambda rng: np.array([[1, 2, np.nan, 4], [2, 5, 3, np.nan]]),
    "three records": lambda rng: scattered(rng, factor_data(rng, 3, 9), 0.3),
}


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"regress": "iridge"},
        {"regress": "ttls", "regpar": 2},
        {"inflation": 1.3, "regpar": 0.4},
    ],
    ids=str,
)
@pytest.mark.parametrize("name", WHOLE)
def test_the_chosen_paths_do_not_show(name, options, rng):
    X = WHOLE[name](rng)
    if name == "two records" and options.get("regress") == "ttls":
        options = {"regress": "ttls", "regpar": 1}
    result = gapless.regem(X, options, maxit=4, stagtol=0)
    plain = plain_regem.regem(X, len(result.history), **options)
    gaps = np.isnan(X) & np.isfinite(plain.Xerr)
    np.testing.assert_array_equal(np.isinf(result.Xerr), np.isinf(plain.Xerr))
    spread = plain.Xerr[gaps] + 1e-6
    assert np.linalg.norm((result.X - plain.X)[gaps] / spread) <= 0.02 * gaps.sum() ** 0.5
    assert np.linalg.norm((result.Xerr[gaps] + 1e-6) / spread - 1) <= 0.02 * gaps.sum() ** 0.5
