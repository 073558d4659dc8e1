"""Each stage of the default fill against dense linear algebra."""

import numpy as np
import pytest
import scipy.fft

from gapless.methods.fill import space, tiling, validation
from gapless.methods.fill.covariance import em, terms
from gapless.methods.fill.covariance.conditional import Gaps
from gapless.methods.fill.covariance.gaussian import Gaussian
from gapless.methods.fill.stages import kriging, spectra
from gapless.numerics.inverses import inverses
from gapless.numerics.patterns import group


def random_covariance(rng, p):
    return np.cov(rng.normal(size=(p, p)) @ rng.normal(size=(p, 3 * p))) / p + 0.01 * np.eye(p)


@pytest.mark.parametrize(
    ("n", "p", "share"),
    [(60, 7, 0.4), (11, 40, 0.3), (2, 300, 0.7), (30, 101, 0.55), (9, 70, 0.99)],
)
def test_conditional_gaussians(rng, n, p, share):
    C, mean, gaps = random_covariance(rng, p), rng.normal(size=p), rng.random((n, p)) < share
    Z, summed = np.where(gaps, np.nan, rng.normal(size=(n, p))), np.zeros((p, p))
    x, given = Gaussian(mean, C).complete(Z, Gaps(gaps))
    for i, m in enumerate(gaps):
        B = np.linalg.solve(C[np.ix_(~m, ~m)], C[np.ix_(~m, m)])
        S = C[np.ix_(m, m)] - C[np.ix_(m, ~m)] @ B
        np.testing.assert_allclose(x[i, m], (Z[i] - mean)[~m] @ B, atol=1e-8)
        np.testing.assert_allclose(given.variances(p)[i, m], S.diagonal())
        summed[np.ix_(m, m)] += S
    np.testing.assert_allclose(given.summed(p), summed, atol=1e-9)


@pytest.mark.parametrize("placed", [True, False])
def test_the_weights_follow_the_likelihoods_gradient(rng, placed):
    p, gaps = 9, rng.random((20, 9)) < 0.3
    prior = terms.Prior(
        space.kernels(rng.random((p, 3))) if placed else None, rng.uniform(1, 2, p), False
    )
    R = random_covariance(rng, p)
    L = np.ones((p, p))
    Z = np.where(gaps, np.nan, rng.normal(size=gaps.shape))

    def model(w):
        return terms.covariance(R, L, terms.mix(w, prior), prior)

    def log_likelihood(w):
        parts = ((model(w)[np.ix_(~m, ~m)], z[~m]) for z, m in zip(Z, gaps, strict=True))
        return -sum(np.linalg.slogdet(C)[1] + z @ np.linalg.solve(C, z) for C, z in parts) / 2

    w = rng.uniform(0.1, 1, 39 if placed else 6)
    gaussian = Gaussian(np.zeros(p), model(w))
    x, given = gaussian.complete(Z, Gaps(gaps))
    fits, expected = terms.gradient(R, L, gaussian.precision, x, given.summed(p), prior)
    slopes = [
        (log_likelihood(w + step) - log_likelihood(w - step)) / 2e-6
        for step in 1e-6 * np.eye(len(w))
    ]
    np.testing.assert_allclose((fits - expected) / 2, slopes, rtol=1e-4, atol=1e-6)


def test_the_folds_settle_on_long_gaps_in_trending_data(rng):
    truth = rng.normal(size=(50, 120)).cumsum(axis=0).cumsum(axis=0)
    truth = (truth - truth.mean(axis=0)) / truth.std(axis=0)
    Z = truth + 0.001 * rng.normal(size=truth.shape)
    Z[:20, ::2] = np.nan
    parts = [Z[rows] for rows in em.split(50, 10, True, rng)]
    prior, weights = terms.Prior(None, np.ones(120), False), np.array([1, 1e-4, 0, 0, 0, 0])
    model = em.fit(parts, prior, em.Schedule(0, 60, False), weights)
    assert model.overall.covariance.diagonal().max() < 10


def test_the_time_stage_is_a_conditional_gaussian(rng):
    n, p, C = 14, 3, random_covariance(rng, 3)
    d, modes = np.linalg.eigh(C)
    power, gaps = rng.lognormal(size=(n, p)), rng.random((n, p)) < 0.4
    turn = np.kron(scipy.fft.dct(np.eye(n), axis=0, norm="ortho"), (modes / np.sqrt(d)).T)
    A, m, x = turn.T @ (turn / power.reshape(-1, 1)), gaps.ravel(), rng.normal(size=(n, p))
    series = spectra.Series(
        gaps, [(np.arange(f, n, 2), Gaussian(np.zeros(p), C)) for f in range(2)], modes
    )
    series.use(power)
    T = np.linalg.inv(A[np.ix_(m, m)])
    mean = series.solve(x, -series.times(x), tolerance=1e-10)
    np.testing.assert_allclose(mean[gaps], -T @ A[np.ix_(m, ~m)] @ x[~gaps], atol=1e-7)
    # Draws are linear in the white noise, so unit vectors give their covariance.
    draws = [
        series.solve(0 * x, series.push(unit.reshape(n, p)), 1e-10)[gaps] for unit in np.eye(n * p)
    ]
    np.testing.assert_allclose(np.transpose(draws) @ draws, T, atol=1e-7)


def test_similar_records_are_kriged(rng):
    n, p = 70, 12
    values = rng.normal(size=(n, p))
    gaps = rng.random((n, p)) < 0.2
    P = np.linalg.inv(random_covariance(rng, p))
    gaps[0] = np.arange(p) < 10
    variances = gaps * rng.uniform(0.1, 1, (n, p))
    donors = kriging.Donors(values.T.copy(), variances.T.copy(), values @ P, np.arange(n))
    found = kriging.corrections(
        np.where(gaps, np.nan, values), inverses(P, group(gaps)), donors, 48
    )
    for i in np.flatnonzero(gaps.any(axis=1))[:4]:
        m = gaps[i]
        squares = ((values[:, None] - values) ** 2 + variances[:, None] + variances)[..., ~m]
        r, sharp = np.sqrt(1.3 * squares.mean(axis=2)), np.log1p(squares / 0.03**2).mean(axis=2)
        residuals = (values @ P)[:, m] @ np.linalg.inv(P[np.ix_(m, m)])
        for kind, (K, nugget) in enumerate(
            [((1 + r) * np.exp(-r), 0.2), (np.exp(-sharp / 4), 0.1)]
        ):
            np.fill_diagonal(K, 1 + nugget)
            nearest = np.argsort(-K[i])[1:49]
            for slot, j in enumerate(np.flatnonzero(m)):
                seen = nearest[~gaps[nearest, j]]
                weights = np.linalg.solve(K[np.ix_(seen, seen)], K[i, seen])
                assert found[kind, i, j] == pytest.approx(weights @ residuals[seen, slot])
                assert found[2 + kind, i, j] == pytest.approx(weights @ values[seen, j])


def test_tiles_fill_each_variable_once(rng):
    tiles = tiling.cut(rng.random((2345, 3)), placed=True, local=False)
    assert sorted(np.concatenate([tile.columns[: tile.core] for tile in tiles])) == list(
        range(2345)
    )
    assert all(len(set(tile.columns)) == len(tile.columns) < 250 for tile in tiles)


def test_hidden_values_come_in_the_shapes_of_the_gaps(rng):
    gaps = np.zeros((200, 5), bool)
    gaps[20:60, 1] = gaps[100:140, 3] = True
    for mask in validation.rounds(gaps, np.ones(200, bool), True, None, rng):
        assert not (mask & gaps).any()
        assert mask.any(axis=0).tolist() == [False, True, False, True, False]
        assert validation.persist(mask)


def test_validation_leaves_each_variable_some_values(rng):
    gaps = np.zeros((200, 5), bool)
    gaps[:100, 1] = True
    masks = validation.rounds(gaps, np.ones(200, bool), True, None, rng)
    assert masks[0][:, 1].nonzero()[0].tolist() == list(range(130, 200))
    assert all(mask[:, 1].sum() <= 70 for mask in masks)
