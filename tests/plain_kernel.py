"""Kernel regression by brute force, as docs/kernel-method.md defines it, with no package code."""

import itertools

import numpy as np


def ksrmv(x, y, h, z):
    """x is (n, d) and z is (q, d)."""
    f = np.full(len(z), np.nan)
    for i, point in enumerate(z):
        u = (x - point) / h
        if (abs(u) <= 5).all(axis=1).any():
            squares = np.sum(u**2, axis=1)
            w = np.exp((squares.min() - squares) / 2)
            f[i] = w @ y / w.sum()
    return f


def monomials(u, degree):
    """A block of columns for each degree."""
    picks = itertools.combinations_with_replacement(range(u.shape[1]), 2)
    blocks = [np.ones((len(u), 1)), u]
    if degree == 2:
        blocks.append(np.array([u[:, j] * u[:, k] * (1 if j == k else 2**0.5) for j, k in picks]).T)
    return blocks[: degree + 1 if u.shape[1] else 1]


def equivalent_kernel(w, u, at, degree):
    """The samples' weights in the fit at local coordinates `at`, and whether a ridge was needed."""
    blocks, w = monomials(u, degree), w / w.sum()
    B, ends = np.hstack(blocks), np.cumsum([block.shape[1] for block in blocks])
    M, ridged = (B.T * w) @ B, False
    for start, stop in itertools.pairwise(ends):
        low, own = slice(0, start), slice(start, stop)
        part = M[own, own] - M[own, low] @ np.linalg.solve(M[low, low], M[low, own])
        ridge = max(1e-3 - 1 / np.sum(1 / np.linalg.eigvalsh(part).clip(1e-14)), 0)
        M[own, own] += ridge * np.eye(stop - start)
        ridged |= ridge > 0
    return w * (B @ np.linalg.solve(M, np.hstack(monomials(at[None], degree))[0])), ridged


def flat_neighbourhood(x, z, h, periods):
    """Which sample each image is of, squared distances, local coordinates, and the query's own."""
    origin, span = np.arange(len(x)), np.ptp(x, axis=0).astype(float)
    middle, apart = x.min(axis=0) + span / 2, x - z
    for k, period in periods.items():
        turns = np.arange(-(most := int(12 * h[k] / period) + 1), most + 1)
        apart[:, k] = (apart[:, k] + period / 2) % period - period / 2
        origin, apart = np.tile(origin, len(turns)), np.tile(apart, (len(turns), 1))
        apart[:, k] += period * np.repeat(turns, len(apart) // len(turns))
        span[k] = np.inf
    short, varies = span <= 4 * h, span > 0
    scale = np.where(short & varies, span / 4, h)
    u = np.where(short, x[origin] - middle, apart) / scale
    at = np.where(short, z - middle, 0) / scale
    with np.errstate(over="ignore"):
        return origin, np.sum((apart / h) ** 2, axis=1), u[:, varies], at[varies]


def sphere_neighbourhood(x, z, h, periods):
    """The first two axes are longitude and latitude."""
    lon, lat = np.radians(np.vstack([x[:, :2], z[:2]]).T)
    units = np.column_stack([np.cos(lat) * np.cos(lon), np.cos(lat) * np.sin(lon), np.sin(lat)])
    points, query = np.degrees(units[:-1]), np.degrees(units[-1])
    middle = np.degrees(points.mean(axis=0) / np.linalg.norm(points.mean(axis=0)))
    span = 2 * np.linalg.norm(points - middle, axis=1).max()
    centre, scale = (middle, span / 4) if span <= 4 * h[0] else (query, h[0])
    plane = np.linalg.svd(query[None])[2][1:].T / scale
    rest = {k - 2: period for k, period in periods.items()}
    origin, squares, u, at = flat_neighbourhood(x[:, 2:], z[2:], h[2:], rest)
    squares = squares + np.sum((points - query) ** 2, axis=1)[origin] / h[0] ** 2
    return (
        origin,
        squares,
        np.hstack([((points - centre) @ plane)[origin], u]),
        np.append((query - centre) @ plane, at),
    )


def sample_weights(x, z, h, degree=1, weights=None, periodic=None, sphere=False):
    """The estimate at the one query z is these times y. Also whether the fit there is plain:
    neither ridged nor widened."""
    v = np.ones(len(x)) if weights is None else weights / weights.mean()
    h, periods = np.broadcast_to(h, x.shape[1]).astype(float), periodic or {}
    limit = [periods.get(k, np.inf) for k in range(len(h))]
    result, left, plain = np.zeros(len(x)), 1.0, True
    while left > 0:
        h = np.minimum(h, limit)
        origin, squares, u, at = (sphere_neighbourhood if sphere else flat_neighbourhood)(
            x, z, h, periods
        )
        w = v[origin] * np.exp(-squares / 2)
        share = np.clip((w.sum() - 1e-3) / (1e-2 - 1e-3), 0, 1)
        if share > 0:
            kernel, ridged = equivalent_kernel(w[w > 0], u[w > 0], at, degree)
            np.add.at(result, origin[w > 0], left * share * kernel)
            plain &= not ridged
        left, h, plain = left * (1 - share), 2 * h, plain and share == 1
    return result, plain


def smooth(y, x, z, h, **options):
    centre = y.mean(axis=0)
    return centre + np.array(
        [sample_weights(x, point, h, **options)[0] @ (y - centre) for point in z]
    )
