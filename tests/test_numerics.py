"""The compiled building blocks against NumPy and SciPy."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import minimize_scalar

from gapless.methods.fill.covariance import conditional
from gapless.methods.regem import brent, lanczos, rational
from gapless.numerics import (
    linalg,
    patterns,
    simd,
    sweep,
    threads,
)
from gapless.numerics.jit import kernel

seeds = st.integers(0, 2**32).map(np.random.default_rng)


@kernel
def compiled_sweep(A, m, panels, log_det):
    sweep.sweep(A, m, panels, log_det)


@pytest.mark.parametrize(
    ("run", "m"), [(sweep.sweep, 11), *((compiled_sweep, m) for m in (1, 2, 4, 9, 33, 170))]
)
def test_sweep_inverts(rng, run, m):
    factors = rng.normal(size=(simd.WIDTH, m, 2 * m))
    matrices = factors @ factors.transpose(0, 2, 1) / (20 * m)
    places = [sweep.row_start(i) + j for i, j in zip(*np.tril_indices(m), strict=True)]
    A, log_det = simd.aligned(sweep.triangle_size(m), simd.WIDTH), np.empty(simd.WIDTH)
    A[places] = matrices[:, *np.tril_indices(m)].T
    run(A, m, sweep.panel_space(m), log_det)
    np.testing.assert_allclose(
        -A[places].T, np.linalg.inv(matrices)[:, *np.tril_indices(m)], 1e-9, 1e-9
    )
    np.testing.assert_allclose(log_det, np.linalg.slogdet(matrices)[1])


@given(seeds)
def test_brent_takes_scipys_steps(rng):
    weights = rng.normal(size=3)

    def f(x, weights):
        return weights @ [np.sin(3 * x), np.cos(x), (x - 2) ** 2]

    expected = minimize_scalar(f, None, (0, 7), (weights,), "bounded", options={"xatol": 0.01}).x
    assert brent.minimize(f, weights, 0.0, 7.0, 0.01) == pytest.approx(expected, abs=1e-6)


@given(seeds)
def test_rational_interpolation_holds_its_error(rng):
    bottom, top = rng.choice([0, 1e-4, 0.2]), 10 ** rng.uniform(0, 3)
    low = 10 ** rng.uniform(-6, 1)
    window = rational.covering(bottom, top, low, low * 10 ** rng.uniform(0, 6), 1e-6)
    assert window.low <= low * (1 + 1e-9)
    d, factors = np.geomspace(bottom + 1e-12, top, 50), np.empty((2, len(window.nodes)))
    for mu in np.geomspace(window.low, min(window.high, 1e6), 15):
        rational.basis(window, mu, factors)
        at_nodes = (window.nodes + bottom) / (d[:, None] + window.nodes)
        np.testing.assert_allclose(
            at_nodes @ factors[0], (mu + bottom) / (d + mu), 3 * rational.ERROR
        )


@pytest.mark.parametrize("kind", ["spread", "graded", "singular", "repeated"])
@pytest.mark.parametrize("n", [5, 70])
def test_principal_components(rng, kind, n):
    d = {
        "spread": rng.uniform(0.1, 3, n),
        "graded": np.geomspace(1e-6, 10, n),
        "singular": np.arange(n) * (np.arange(n) > n // 2) * 1.0,
        "repeated": np.ones(n) + (np.arange(n) < 3),
    }[kind]
    V = np.linalg.qr(rng.normal(size=(n, n)))[0]
    C = (V * d) @ V.T
    found, W = linalg.principal_components(C.copy, np.eye(n), n)
    np.testing.assert_allclose(found, np.sort(d[d > 0])[::-1], rtol=1e-7)
    np.testing.assert_allclose((W * found) @ W.T, C, atol=1e-9 * d.max())
    np.testing.assert_allclose(W.T @ W, np.eye(len(found)), atol=1e-7)


def test_leading_eigenpairs(rng):
    records = rng.normal(size=(6, 400))
    C = records.T @ records + np.diag(rng.uniform(0, 3, 400))
    d, V, CV = linalg.leading_eigenpairs(C, records.T, 6, 8, 1e-9)
    np.testing.assert_allclose(d[:6], np.linalg.eigvalsh(C)[:-7:-1])
    np.testing.assert_allclose(CV, C @ V, atol=1e-9)


def test_lanczos_finds_the_spectrum_of_a_submatrix(rng):
    C = np.cov(rng.normal(size=(16, 50)))
    m = np.array([2, 5, 11])
    a = np.delete(np.arange(16), [2, 5, 11])
    eigenvalues, V = linalg.eigenpairs(C)
    space = lanczos.krylov_space(16, 3, 17)
    steps = lanczos.extend(space, np.sqrt(eigenvalues), V, m, 0, 17)
    d, W = linalg.eigenpairs(C[np.ix_(a, a)])
    assert lanczos.leading_pairs(space, 3, steps) == 13
    np.testing.assert_allclose(space.values[:13], d)
    np.testing.assert_allclose(
        space.loadings[:, :13] ** 2, (C[np.ix_(m, a)] @ W) ** 2 / d, atol=1e-7
    )


@pytest.mark.parametrize("shape", [(3, 2), (20_000, 9), (150, 700)])
def test_products(rng, shape):
    X = rng.normal(size=shape)
    np.testing.assert_allclose(linalg.mirror(linalg.lower_gram(X)), X.T @ X, atol=1e-9)
    np.testing.assert_allclose(linalg.product(X, X[:5].T), X @ X[:5].T, atol=1e-9)


@given(seeds, st.integers(1, 50), st.integers(1, 40), st.floats(0, 1))
def test_patterns_group_equal_rows(rng, n, p, share):
    gaps = rng.random((n, p)) < share**3
    grouped = patterns.group(gaps)
    np.testing.assert_array_equal(grouped.mask(p), gaps[grouped.order])
    assert grouped.size == len(np.unique(gaps[gaps.any(axis=1)], axis=0))
    assert grouped.first_cell[-1] == gaps.sum()


@given(seeds, st.integers(1, 300), st.floats(1e-7, 1e-2))
def test_tasks_cover_their_range_once(rng, length, seconds):
    for tasks in (
        threads.split(length, seconds * length),
        threads.split_unevenly(rng.random(length) * seconds),
    ):
        assert [i for part in threads.imap(range(length).__getitem__, tasks) for i in part] == [
            *range(length)
        ]


def test_any_thread_can_hold_blas_and_any_can_let_it_go():
    hold = threads.serial_blas()
    for pool in (pools := threads._blas().lib_controllers):
        pool.set_num_threads(2)
    try:
        with threads.serial_blas():
            pass
        with ThreadPoolExecutor(1) as other:
            other.submit(hold.__enter__).result()
            assert [pool.num_threads for pool in pools] == [1] * len(pools)
            hold.__exit__(None, None, None)
        assert [pool.num_threads for pool in pools] == [2] * len(pools)
    finally:
        for pool in pools:
            pool.set_num_threads(1)


@pytest.mark.parametrize("noise", [0.1, 3e-4, 1e-7])
def test_records_that_are_mostly_missing(rng, noise):
    factors = rng.normal(size=(170, 8))
    P = np.linalg.inv(factors @ factors.T + noise * np.eye(170))
    P, gaps = (P + P.T) / 2, rng.random((9, 170)) < np.linspace(0.5, 1.05, 9)[:, None]
    given, T = conditional.condition(P, conditional.Gaps(gaps)), np.zeros((9, 170, 170))
    assert (given.scant is None) == (noise < 1e-6)
    for block, m in zip(T, gaps, strict=True):
        block[np.ix_(m, m)] = np.linalg.inv(P[np.ix_(m, m)])
    np.testing.assert_allclose(given.variances(170), T.diagonal(0, 1, 2), rtol=1e-4)
    # Whitened, every direction counts, also those in which the variance is least.
    root = np.linalg.cholesky(P)
    np.testing.assert_allclose(root.T @ (given.summed(170) - T.sum(axis=0)) @ root, 0, atol=1e-3)
    x = rng.normal(size=(9, 170)) @ root.T
    np.testing.assert_allclose(
        (given.times(x) - np.einsum("nij,nj->ni", T, x)) @ root, 0, atol=1e-3
    )
