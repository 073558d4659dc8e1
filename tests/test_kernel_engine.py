"""`tol` holds at every query, on every path, against a brute-force evaluation."""

import contextlib
from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import gapless
from gapless.methods.kernel import costs, cubic, engine, estimator
from gapless.methods.kernel.gauss import direct, grid, lattice, line, window
from gapless.methods.kernel.gauss.moments import Box, Moments
from gapless.numerics.jit import kernel
from gapless.numerics.simd import SPAN, load_block, store
from tests import plain_kernel

seeds = st.integers(0, 2**32).map(np.random.default_rng)
tolerances = st.sampled_from([1e-2, 1e-4, 1e-6])

CLOUDS = {
    "uniform": lambda rng, n, d: rng.random((n, d)),
    "heavy tails": lambda rng, n, d: rng.standard_cauchy((n, d)) / 10,
    "clusters and outliers": lambda rng, n, d: (
        rng.choice([0, 0.3, 1, 1e3, -1e7], (n, 1), p=[0.4, 0.3, 0.27, 0.02, 0.01])
        + rng.normal(size=(n, d)) * rng.choice([1e-3, 0.05])
    ),
    "duplicates": lambda rng, n, d: rng.random((7, d))[rng.integers(7, size=n)],
    "near 1e9": lambda rng, n, d: 1e9 + rng.random((n, d)),
    "on a line": lambda rng, n, d: rng.random((n, 1)) * rng.integers(0, 3, d),
}
clouds = st.sampled_from(list(CLOUDS.values()))


def values_for(rng, x):
    """A signal, noise, an offset, and sometimes one wild value."""
    y = np.sin(5 * (x - x[0])).sum(axis=1) + 0.3 * rng.normal(size=len(x))
    y[0] += rng.choice([0, 1e3])
    return 1e3 + y


def queries_for(rng, x, h):
    """Samples, and points from near to very far."""
    spread = h * rng.choice([0.3, 1, 2, 3, 5, 40], (45, 1)) / np.sqrt(x.shape[1])
    return np.vstack(
        [x[:15], x[rng.integers(len(x), size=45)] + spread * rng.normal(size=(45, x.shape[1]))]
    )


@contextlib.contextmanager
def preferring_lattices():
    """Small inputs take the lattice path, as long as it stays small."""
    with (
        mock.patch.object(engine, "_SMALL_SECONDS", 0),
        mock.patch.object(costs, "direct_seconds", return_value=0.03),
    ):
        yield


def assert_within(tol, ours, exact, y, doubt=0):
    """A parabola that is carried far out magnifies rounding, in the brute-force sum too."""
    rounding = 1e-7 * abs(exact - np.nanmean(y)) + 1e-14 * abs(exact) + doubt
    assert (abs(ours - exact) <= tol * np.nanstd(y) + rounding).all()


@settings(max_examples=120)
@given(
    seeds,
    clouds,
    st.integers(1, 3),
    st.integers(0, 2),
    tolerances,
    st.sampled_from([0.02, 0.1, 0.3, 2, 1e4]),
)
def test_lattice(rng, cloud, d, degree, tol, h):
    x, h = cloud(rng, 500, d), h * rng.uniform(0.5, 2, d)
    y = values_for(rng, x)
    z = queries_for(rng, x, h)
    weights = rng.choice([None, 1]) and rng.lognormal(size=500)
    with preferring_lattices():
        ours = gapless.smooth(y, x, at=z, bandwidth=h, degree=degree, tol=tol, weights=weights)
    assert_within(
        tol, ours.values, plain_kernel.smooth(y, x, z, h, degree=degree, weights=weights), y
    )


@given(seeds, clouds, st.integers(0, 2), tolerances, st.sampled_from([0.1, 0.3, 2]))
def test_a_line_with_crowded_cells(rng, cloud, degree, tol, h):
    x = cloud(rng, 3000, 1)
    y, z = np.column_stack([values_for(rng, x), values_for(rng, x)]), queries_for(rng, x, h)
    with (
        preferring_lattices(),
        mock.patch.object(line, "_CROWDED", 0),
        mock.patch.object(costs, "_QUERIES_PER_NODE", 1e-3),
        mock.patch.object(costs, "_FEW_QUERIES", 0),
    ):
        ours = gapless.smooth(y, x, at=z, bandwidth=h, degree=degree, tol=tol).values
    for column, estimates in zip(y.T, ours.T, strict=True):
        exact = plain_kernel.smooth(column, x, z, np.array([h]), degree=degree)
        assert_within(tol, estimates, exact, column)


@settings(max_examples=12)
@given(seeds, st.integers(0, 2), tolerances, st.sampled_from([0, 1e9]))
def test_a_curve_is_interpolated_only_where_that_is_safe(rng, degree, tol, origin):
    """Tight clumps, some bandwidths apart, give steps, ridges and the rims of holes."""
    clumps = np.cumsum(rng.uniform(0.3, 8, 12))
    x = origin + rng.choice(clumps, 300) + rng.choice([0.03, 0.3]) * rng.normal(size=300)
    y, weights = rng.normal(size=300), rng.lognormal(sigma=rng.choice([0, 3]), size=300)
    z = np.linspace(x.min(), x.max(), 100_000)
    options = {"at": z, "bandwidth": 1, "degree": degree, "weights": weights}
    with preferring_lattices(), mock.patch.object(cubic, "_read", wraps=cubic._read) as read:
        ours = gapless.smooth(y, x, tol=tol, **options)
        values, stderr = ours.values, ours.stderr
    assert read.called
    with mock.patch.object(engine, "_SMALL_SECONDS", np.inf):
        exact = gapless.smooth(y, x, tol=1e-10, **options)
        assert_within(tol, values, exact.values, y)
        np.testing.assert_allclose(stderr, exact.stderr, rtol=0.03)


@settings(max_examples=100)
@given(
    seeds,
    clouds,
    st.integers(1, 20),
    st.integers(0, 2),
    st.sampled_from([1e-12, 1e-3, 0.1, 0.5, 1e8]),
)
def test_direct(rng, cloud, d, degree, h):
    x = cloud(rng, int(rng.choice([1, 2, 33, 450])), d)
    h = h * rng.uniform(0.5, 2, d)
    degree = min(degree, 1 + (d < 6))
    y, z = values_for(rng, x), queries_for(rng, x, h.clip(0, 1))[::3]
    ours = gapless.smooth(y, x, at=z, bandwidth=h, degree=degree).values
    exact, doubt = plain_kernel.smooth(y, x, z, h, degree=degree), 0
    if len(x) == 2 and degree == 2:  # It is singular. Reordering shows the oracle's own rounding.
        again = plain_kernel.smooth(y[::-1], x[::-1, ::-1], z[:, ::-1], h[::-1], degree=degree)
        doubt = 10 * abs(again - exact).max()
    assert_within(1e-6, ours, exact, y, doubt)


@pytest.mark.parametrize("cloud", CLOUDS)
@pytest.mark.parametrize(
    ("d", "h", "degree"), [(1, 1e-3, 2), (2, 0.02, 1), (3, 0.1, 0), (4, 0.5, 0)]
)
def test_large_inputs_on_the_paths_they_choose(rng, cloud, d, h, degree):
    x = CLOUDS[cloud](rng, 20_000, d)
    y, picked = values_for(rng, x), np.argsort(np.linalg.norm(x - np.median(x, axis=0), axis=1))
    picked = np.append(picked[::1500], picked[-400::20])
    ours = gapless.smooth(y, x, bandwidth=h, degree=degree, tol=1e-4).values
    assert_within(1e-4, ours[picked], plain_kernel.smooth(y, x, x[picked], h, degree=degree), y)


@given(
    seeds, clouds, st.integers(2, 3), st.integers(0, 2), tolerances, st.sampled_from([0.03, 0.2, 3])
)
def test_scattered_onto_a_grid(rng, cloud, d, degree, tol, h):
    x = cloud(rng, 300, d)
    axes = [
        rng.permutation(np.median(column) + np.linspace(-0.8, 0.8, size))
        for column, size in zip(x.T, (5, 7, 6), strict=False)
    ]
    y, z = values_for(rng, x), np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1).reshape(-1, d)
    with preferring_lattices():
        ours = gapless.smooth(y, x, grid=axes, bandwidth=h, degree=degree, tol=tol).values
    assert_within(tol, ours.ravel()[::3], plain_kernel.smooth(y, x, z[::3], h, degree=degree), y)


@settings(max_examples=80)
@given(
    seeds,
    st.sampled_from([(300,), (41, 70), (3, 90), (90, 3), (9, 14, 20), (4, 5, 6, 7)]),
    st.integers(0, 2),
    tolerances,
    st.sampled_from([0.2, 1, 4, 50]),
    st.booleans(),
)
def test_arrays(rng, shape, degree, tol, h, split):
    axes = [np.cumsum(rng.choice([1.0, rng.choice([1, 3])], size)) for size in shape]
    z = np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1).reshape(-1, len(shape))
    y, weights = values_for(rng, z / 30), rng.choice([None, 1]) and rng.lognormal(size=shape)
    known = (rng.random(len(z)) > 0.2) & (
        np.linalg.norm(z - z[len(z) // 3], axis=1) > max(shape) / 4
    )
    periodic = {0: axes[0][-1] + 2} if rng.random() < 0.3 else None
    costs_of = grid._costs
    with (
        mock.patch.object(grid, "_costs", lambda *a: (1e-4 * split, 1e-6 * costs_of(*a)[1])),
        mock.patch.object(estimator, "_LARGE_GRID", 0),
    ):
        gappy = np.where(known, y, np.nan).reshape(shape)
        ours = gapless.smooth(
            gappy,
            grid=axes,
            bandwidth=h,
            degree=degree,
            tol=tol,
            weights=weights,
            periodic=periodic,
        )
    picked = rng.integers(len(z), size=25)
    weights = None if weights is None else weights.ravel()[known]
    exact = plain_kernel.smooth(
        y[known], z[known], z[picked], h, degree=degree, weights=weights, periodic=periodic
    )
    assert_within(tol, ours.values.ravel()[picked], exact, y[known])


@given(
    seeds,
    st.sampled_from([0.01, 10, 180]),
    st.integers(0, 2),
    st.sampled_from([0.05, 0.2, 3]),
    st.booleans(),
    st.booleans(),
)
def test_sphere(rng, extent, degree, h, timed, by_lattice):
    lat = np.clip(rng.choice([0, 60, 89]) + extent * rng.uniform(-0.5, 0.5, 300), -90, 90)
    x = np.column_stack([180 + extent * rng.uniform(-1, 1, 300), lat, rng.random(300)])[
        :, : 2 + timed
    ]
    h = np.array([h * extent, h * extent, 0.3])[: 2 + timed]
    y, z = values_for(rng, x / extent), queries_for(rng, x, h)[::2]
    z[:, 1] = z[:, 1].clip(-90, 90)
    with preferring_lattices() if by_lattice else contextlib.nullcontext():
        ours = gapless.smooth(y, x, at=z, bandwidth=h, degree=degree, sphere=True, tol=1e-4)
    assert_within(1e-4, ours.values, plain_kernel.smooth(y, x, z, h, degree=degree, sphere=True), y)


@given(seeds, st.integers(0, 2), st.sampled_from([0.02, 0.2, 5]), st.booleans())
def test_periodic(rng, degree, h, by_lattice):
    x, periodic = rng.uniform(-3, 3, (200, 2)) * [1, 0.2], {0: 1.5}
    y, z = values_for(rng, x), queries_for(rng, x, h)[::2]
    with preferring_lattices() if by_lattice else contextlib.nullcontext():
        ours = gapless.smooth(y, x, at=z, bandwidth=h, degree=degree, periodic=periodic)
    assert_within(
        1e-6, ours.values, plain_kernel.smooth(y, x, z, h, degree=degree, periodic=periodic), y
    )


@settings(max_examples=80)
@given(
    seeds,
    clouds,
    st.sampled_from([1, 2, 3, 8, 20, 70]),
    st.sampled_from([1e-3, 0.05, 1e4]),
    st.booleans(),
)
def test_ksrmv(rng, cloud, d, h, by_lattice):
    x = cloud(rng, 450, d)
    y, z = values_for(rng, x), np.vstack([queries_for(rng, x, h), x[:1] + 4.9 * h])
    with preferring_lattices() if by_lattice else contextlib.nullcontext():
        ours = gapless.ksrmv(x, y, h, z).f
    np.testing.assert_allclose(ours, plain_kernel.ksrmv(x, y, h, z), 0, 1e-6 * y.std())


@pytest.mark.parametrize("step", window.STEPS[::4])
@pytest.mark.parametrize("d", [1, 2])
def test_the_lattices_bound_holds_for_a_lone_sample(rng, step, d):
    """That is its worst case, as no errors cancel."""
    terms = tuple((0, (power,) + (0,) * (d - 1)) for power in range(5))
    moments = Moments(terms, np.ones(d), np.full(d, np.nan), np.ones(d), 9.0)
    x, z = rng.random((d, 1)), rng.uniform(-6, 6, (d, 500))
    spread = lattice.spread(x, np.ones((1, 1)), Box(np.zeros(d), np.ones(d)), moments, step)
    blurred, out = lattice.Blurred(spread, Box.around(z), True), np.empty((7, 500))
    blurred.read(z, slice(0, 500), out)
    exact = (x - z)[0] ** np.arange(5)[:, None] * np.exp(-np.sum((x - z) ** 2, axis=0) / 2)
    shares = abs(out[:5] - exact) / (blurred.errors[:, None] * out[5])
    assert 0.01 < shares.max() <= 1


@kernel
def gaussians(squares):
    for i in range(0, len(squares), SPAN):
        store(squares, (i,), direct.gaussian(load_block(squares, (i,))))


def test_the_vector_exponential():
    squares = np.append(np.linspace(-20, 999, 100 * SPAN - 2), [1e300, np.inf])
    gaussians(values := squares.copy())
    np.testing.assert_allclose(values, np.exp(-squares / 2), rtol=2e-13)


def test_any_number_of_threads(rng, monkeypatch):
    x = rng.normal(size=(30_000, 3))
    y, results = values_for(rng, x), []
    for count in ("1", "7"):
        monkeypatch.setenv("GAPLESS_NUM_THREADS", count)
        results.append(gapless.smooth(y, x, bandwidth=0.6, degree=0, tol=1e-4).values)
    np.testing.assert_allclose(*results, rtol=1e-12)
