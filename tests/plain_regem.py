"""Regularized EM as published: one eigendecomposition per pattern and iteration.

This is the oracle of the tests and the peer of the benchmark. It shares no code with the package.
"""

from types import SimpleNamespace

import numpy as np
from scipy.optimize import minimize_scalar

EPS = np.finfo(float).eps


def eigenpairs(C, most):
    """The largest eigenpairs of C that rise above rounding, in falling order."""
    d, V = np.linalg.eigh(C)
    d, V = d[::-1], V[:, ::-1]
    r = min(most, np.sum(d > d.max(initial=0) * len(d) * EPS))
    return d[:r], V[:, :r]


class Ridge:
    """The ridge regressions of the variables m on the variables a."""

    def __init__(self, C, a, m, dof):
        self.dof, self.Cmm = dof, C[np.ix_(m, m)]
        self.d, self.V = eigenpairs(C[np.ix_(a, a)], dof)
        self.F = self.V.T @ C[np.ix_(a, m)] / np.sqrt(self.d)[:, None]
        self.S0 = self.Cmm - self.F.T @ self.F if dof > len(self.d) else 0 * self.Cmm

    def gcv(self, columns):
        """GCV as a function of h, for these missing variables together."""
        power, rest = np.sum(self.F[:, columns] ** 2, axis=1), np.diag(self.S0)[columns].sum()

        def score(h):
            f = h**2 / (self.d + h**2)
            return (rest + f**2 @ power) / (self.dof - len(f) + f.sum()) ** 2

        return score

    def bounds(self, columns, relvar_res=0.05, minvarfrac=0.0):
        d, tau = self.d, 0.2 / np.sqrt(self.dof)
        share = np.cumsum(d) / d.sum()
        high = np.sqrt(np.interp(minvarfrac, share, d) if minvarfrac > share[0] else d[0] / tau**2)
        rest = np.diag(self.S0)[columns].sum()
        floor = relvar_res * np.diag(self.Cmm)[columns].sum()
        if rest > floor or (floor == 0 and self.dof > len(d)):
            return np.sqrt(EPS), high
        power = np.sum(self.F[:, columns] ** 2, axis=1)
        truncated = rest + power.sum() - np.cumsum(power)
        return np.sqrt(max(d[np.argmin(abs(truncated - floor))], d[-1] / self.dof)), high

    def search(self, columns, **bounds):
        if len(self.d) == 0:
            return 1.0
        low, high = self.bounds(columns, **bounds)
        if low >= high:
            return low
        options = {"xatol": 0.2 / np.sqrt(self.dof)}
        score = self.gcv(columns)
        return minimize_scalar(score, bounds=(low, high), method="bounded", options=options).x

    def solve(self, h):
        """B, S and peff at one h for all missing variables, or one for each."""
        d = self.d[:, None]
        f = h**2 / (d + h**2)
        damped = f * self.F
        B = self.V @ (np.sqrt(d) / (d + h**2) * self.F)
        return B, self.S0 + damped.T @ damped, np.sum(1 - f, axis=0)


def ridge(C, a, m, dof, regress="mridge", regpar=None, **bounds):
    problem, columns = Ridge(C, a, m, dof), np.arange(len(m))
    if regpar is not None:
        return problem.solve(regpar)
    if regress == "mridge":
        return problem.solve(problem.search(columns, **bounds))
    return problem.solve(np.array([problem.search([j], **bounds) for j in columns]))


def ttls(d, V, a, m, q):
    q = min(q, len(d), len(a))
    Va, V2 = V[a, :q], V[m, q:]
    return Va @ np.linalg.solve(Va.T @ Va, V[m, :q].T), (V2 * d[q:]) @ V2.T, q


def criterion(name, d, n, p, q):
    rest, nu = d[q:], q * (p - q / 2 + 1 / 2) + 1
    if name == "ne08":
        t = p * ((p - q) * np.sum(rest**2) / rest.sum() ** 2 - 1 - p / n) - p / n
        return (n * t / (2 * p)) ** 2 + 2 * (q + 1)
    L = n * len(rest) * (np.log(rest.sum() / (p - q)) - np.log(rest).sum() / (p - q))
    if name == "aicc":
        return L + nu + nu * (nu + 1) / (n - nu - 1) if nu < n - 1 else np.inf
    return L + (nu * np.log(n) / 2 if name == "mdl" else nu)


def patterns_of(gaps):
    """(records, available variables, missing variables) for each pattern that has a gap."""
    groups = {}
    for row in np.flatnonzero(gaps.any(axis=1)):
        groups.setdefault(gaps[row].tobytes(), []).append(row)
    return [
        (np.array(rows), np.flatnonzero(~gaps[rows[0]]), np.flatnonzero(gaps[rows[0]]))
        for rows in groups.values()
    ]


def regem(X, maxit, inflation=1, scalefac=None, Xmis0=None, C0=None, patterns=None, **options):
    """Exactly `maxit` iterations. The benchmark passes a sample of the `patterns` to time."""
    gaps, (n, p) = np.isnan(X), X.shape
    dof = n - 1
    patterns = patterns_of(gaps) if patterns is None else patterns
    X = np.where(gaps, np.nanmean(X, axis=0) if Xmis0 is None else Xmis0, X)
    M = X.mean(axis=0)
    X -= M
    C = X.T @ X / dof if C0 is None else C0
    Xerr = np.zeros_like(X)
    for _ in range(maxit):
        varies = np.diag(C) > (10 * EPS * M) ** 2
        scale = np.where(varies, np.sqrt(np.diag(C)), 1) if scalefac is None else scalefac
        X /= scale
        regression = regressions(C / np.outer(scale, scale), n, **options)
        residual = np.zeros((p, p))
        for rows, a, m in patterns:
            B, S, peff = regression(a, m)
            X[np.ix_(rows, m)] = X[np.ix_(rows, a)] @ B
            S = inflation * S * np.outer(scale[m], scale[m])
            residual[np.ix_(m, m)] += len(rows) * S
            with np.errstate(divide="ignore", invalid="ignore"):
                error = dof * np.sqrt(np.maximum(np.diag(S), 0)) / (dof - peff)
            Xerr[np.ix_(rows, m)] = np.where(peff < dof, error, np.inf)
        X *= scale
        shift = X.mean(axis=0)
        X -= shift
        M = M + shift
        C = (X.T @ X + residual) / dof
    return SimpleNamespace(X=X + M, M=M, C=C, Xerr=Xerr)


def regressions(C, n, regress="mridge", regpar=None, neigs=None, truncslct=None, **bounds):
    """The function that takes a pattern to its B, S and peff."""
    if regress != "ttls":
        return lambda a, m: ridge(C, a, m, n - 1, regress, regpar, **bounds)
    d, V = eigenpairs(C, int(neigs or n - 1))
    if regpar is not None:
        return lambda a, m: ttls(d, V, a, m, int(regpar))
    scores = [criterion(truncslct, d, n, len(C), q) for q in range(len(d))]
    return lambda a, m: ttls(d, V, a, m, int(np.argmin(scores[: len(a) + 1])))
