"""`regem`: regularized EM under its MATLAB name."""

import contextlib
import functools
import sys
import warnings
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from gapless.api import regem_options
from gapless.data import checks
from gapless.errors import ConvergenceWarning, EmptyColumnWarning, InputError
from gapless.methods.regem import em
from gapless.numerics.arrays import Bools, Floats, Ints

# Given the most iterations that there may be, it opens something that watches them.
Watcher = Callable[[int], contextlib.AbstractContextManager[em.Monitor | None]]


@dataclass(frozen=True)
class Regression:
    """How one pattern was filled in the last iteration, in the data's units.

    `X[records][:, missing] == intercept + X[records][:, available] @ B`
    """

    records: Ints
    available: Ints
    missing: Ints
    intercept: Floats
    B: Floats
    S: Floats
    """The residual covariance of the missing variables, inflation included."""
    peff: Floats
    """The effective number of parameters, for each missing variable."""
    regpar: Floats
    """The ridge parameter h or the truncation q, for each missing variable."""


@dataclass(frozen=True, eq=False, repr=False)
class RegemResult:
    """What `regem` found. It unpacks as `X, M, C, Xerr`."""

    X: NDArray[Any]
    """The data with the gaps filled."""
    M: Floats
    """The mean of each variable."""
    Xerr: NDArray[Any]
    """The standard error of each filled value; 0 where observed."""
    history: tuple[em.Iteration, ...]
    converged: bool
    empty_columns: Ints
    """The variables without any value. They are NaN in every output."""
    _fit: em.Fit = field(repr=False)
    _kept: Bools = field(repr=False)

    @functools.cached_property
    def C(self) -> Floats:
        """The covariance matrix."""
        C = self._fit.scaled_covariance * np.outer(self._fit.scale, self._fit.scale)
        return _widen(_widen(C, self._kept).T, self._kept).T

    def __iter__(self) -> Iterator[NDArray[Any]]:
        return iter((self.X, self.M, self.C, self.Xerr))

    def __repr__(self) -> str:
        return f"<RegemResult of shape {self.X.shape}: {self.outcome}>"

    @property
    def outcome(self) -> str:
        """Whether it converged, in words."""
        return self._fit.outcome

    def fill(self, X: ArrayLike) -> NDArray[Any]:
        """Fill new records, each on its own, by one more regression on M and C.

        Under "ttls", every pattern gets the median truncation of the last iteration.
        """
        values = checks.floats("X", X)
        if values.ndim != 2 or values.shape[1] != len(self._kept):
            raise InputError(f"X must have shape (n, {len(self._kept)}), not {values.shape}.")
        filled = values.copy()
        filled[:, self._kept] = em.apply(self._fit, values.compress(self._kept, axis=1))
        return checks.like(X, filled)

    def regression(self, record: int) -> Regression:
        """The regression that filled this record, and all others with the same gaps."""
        last = self._fit.last_step
        record = checks.whole("record", record, 0, len(self._fit.values) - 1)
        if last is None or (k := last.patterns.of_record(record)) < 0:
            raise InputError(f"Record {record} has no gap, so it has no regression.")
        return self._regression(last, k)

    def regressions(self) -> Iterator[Regression]:
        """The regression of each pattern of gaps, computed as it is asked for."""
        if last := self._fit.last_step:
            yield from (self._regression(last, k) for k in range(last.patterns.size))

    def _regression(self, last: em.LastStep, k: int) -> Regression:
        a, m, B, S, peff = last.regression(k)
        records = last.patterns.order[last.patterns.records(k)]
        columns = np.flatnonzero(self._kept)
        intercept = last.mean[m] - last.mean[a] @ B
        regpar = last.parameter[last.patterns.slots(k)].copy()
        return Regression(records, columns[a], columns[m], intercept, B, S, peff.copy(), regpar)


def regem(X: ArrayLike, options: Mapping[str, Any] | None = None, **keywords: Any) -> RegemResult:
    """Fill the gaps of X by regularized EM (Schneider 2001), and estimate its mean and covariance.

    Parameters
    ----------
    X : (n, p) array
        Records by variables, with NaN or a mask for each gap. A vector is one variable.
    options : dict, optional
        Any of the options below. A keyword overrides the same name here.
    regress : {"mridge", "iridge", "ttls"}, default "mridge"
        Ridge regression with one parameter for each pattern of gaps, or one for each missing
        variable, or truncated total least squares.
    stagtol : float, default 5e-3
        Stop when the relative change of the filled values falls to this. With 0, it runs exactly
        `maxit` iterations of the published algorithm.
    maxit : int, default 30
    inflation : float, default 1
        A factor on the residual covariances.
    disp : bool, default on in a terminal
        Show each iteration on standard error.
    regpar : float, or for "ttls" int or list of int, optional
        A fixed ridge parameter; or the truncation, or truncations to choose from.
    relvar_res, minvarfrac : float, default 0.05 and 0
        The least share of the variance that a regression leaves, which bounds the ridge parameter
        from below; and the least share that it keeps, which bounds it from above.
    Xmis0, C0 : (n, p) and (p, p) arrays, optional
        First guesses of the missing values and of the covariance.
    Xcmp : (n, p) array, optional
        The complete truth. The history then has each iteration's error against it.
    scalefac : (p,) array, optional
        A fixed scale for each variable, in place of its standard deviation.
    neigs : int, default min(n - 1, p)
        Eigenpairs that "ttls" keeps.
    truncslct : {"kcv", "mdl", "aic", "aicc", "ne08"}, default "kcv"
        How "ttls" chooses the truncation.
    Kcv, cv_norm, ncv, seed : default 5, 2, n and 0
        For "kcv": the folds, the error's norm, how many leading records may be held out, and the
        seed of the split.

    Examples
    --------
    >>> X = [[1.0, 2.1], [2.0, 3.9], [3.0, np.nan], [4.0, 8.2], [5.0, 9.8], [7.0, 14.0]]
    >>> X, M, C, Xerr = regem(X)
    >>> print(X[2].round())
    [3. 6.]
    """
    given = regem_options.gather(options, keywords)
    shown = given.get("disp", sys.stderr is not None and sys.stderr.isatty())
    if not (np.ndim(shown) == 0 and shown in (0, 1)):
        raise InputError(f"disp must be True or False, not {shown!r}.")
    result = run(X, given, _table if shown else unwatched)
    if len(empty := result.empty_columns):
        listed = ", ".join(map(str, empty[:10])) + (f" and {len(empty) - 10} more") * (
            len(empty) > 10
        )
        message = f"These columns have no value and stay NaN: {listed}."
        warnings.warn(message, EmptyColumnWarning, stacklevel=2)
    if not result.converged and given.get("stagtol", 1) > 0:
        message = f"regem {result.outcome}. Raise maxit to let it go on."
        warnings.warn(message, ConvergenceWarning, stacklevel=2)
    if shown:
        print(f"regem: {result.outcome}.", file=sys.stderr)
    return result


def run(data: ArrayLike, given: Mapping[str, Any], watcher: Watcher) -> RegemResult:
    """`regem` without its messages, for callers that make their own."""
    values = checks.floats("X", data)
    X = _as_matrix(values)
    kept = ~np.isnan(np.fmax.reduce(X, axis=0))
    if not kept.any():
        raise InputError("X has no value at all: every entry is NaN.")
    settings = regem_options.settings(given, X, kept)
    n, p = len(X), int(kept.sum())
    checks.fits_in_memory(f"regem on {n:,} records of {p:,} variables", em.peak_bytes(n, p))
    with watcher(settings.most_iterations) as monitor:
        fit = em.fit(X if kept.all() else X.compress(kept, axis=1), settings, monitor)
    filled, errors = (
        checks.like(data, _widen(part, kept).reshape(values.shape))
        for part in (fit.values, fit.errors)
    )
    mean, empty = _widen(fit.mean, kept), np.flatnonzero(~kept)
    return RegemResult(filled, mean, errors, fit.history, fit.converged, empty, fit, kept)


def unwatched(most_iterations: int) -> contextlib.AbstractContextManager[None]:
    return contextlib.nullcontext()


def _table(most_iterations: int) -> contextlib.AbstractContextManager[em.Monitor]:
    from gapless.api.display import Display

    return Display(most_iterations, table=True)


def _as_matrix(values: Floats) -> Floats:
    if values.ndim > 2:
        raise InputError(f"X must be records by variables, but it has {values.ndim} dimensions.")
    if values.size == 0:
        raise InputError(f"X has no data: its shape is {values.shape}.")
    X = values.reshape(-1, 1) if values.ndim < 2 or len(values) == 1 else values
    if len(X) < 2:
        raise InputError("X must have at least two records.")
    return X


def _widen(values: Floats, kept: Bools) -> Floats:
    """Put NaN back along the last axis where columns were left out."""
    if kept.all():
        return values
    wide = np.full((*values.shape[:-1], len(kept)), np.nan)
    wide[..., kept] = values
    return wide
