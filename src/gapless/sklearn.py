"""Estimators for scikit-learn's pipelines and searches."""

import warnings
from collections.abc import Mapping
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, OneToOneFeatureMixin, RegressorMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted, check_random_state, validate_data

from gapless.api import regem
from gapless.api.fill import fill
from gapless.api.smooth import smooth
from gapless.data import checks
from gapless.data.kinds import is_direction
from gapless.data.matrix import library_of
from gapless.data.pandas import categories
from gapless.errors import ConvergenceWarning, EmptyColumnWarning, InputError
from gapless.wording import listed

__all__ = ["GapImputer", "KernelRegressor", "RegEMImputer"]

_WITH_GAPS = {"dtype": [np.float64, np.float32], "ensure_all_finite": "allow-nan"}


def _seed(random_state: Any) -> int:
    if isinstance(random_state, int | np.integer):
        return int(random_state)
    return int(check_random_state(random_state).randint(2**31))


class _Imputer(OneToOneFeatureMixin, TransformerMixin, BaseEstimator):  # type: ignore[misc]
    def _fit(self, X: NDArray[Any]) -> None:
        raise NotImplementedError

    def _fill(self, X: NDArray[Any]) -> NDArray[Any]:
        raise NotImplementedError

    def fit(self, X: ArrayLike, y: Any = None) -> Self:
        data = validate_data(self, X, ensure_min_samples=2, **_WITH_GAPS)
        self.empty_columns_ = np.flatnonzero(np.isnan(data).all(axis=0))
        self._fit(data)
        if len(self.empty_columns_):
            names = listed(self.get_feature_names_out()[self.empty_columns_].tolist())
            message = f"These columns have no value, and their gaps will be 0: {names}."
            warnings.warn(message, EmptyColumnWarning, stacklevel=2)
        return self

    def transform(self, X: ArrayLike) -> NDArray[Any]:
        """Fill each row on its own. A column that `fit` saw empty is kept, with 0 in its gaps."""
        check_is_fitted(self)
        return self._transformed(X)

    def _transformed(self, X: ArrayLike) -> NDArray[Any]:
        filled = self._fill(validate_data(self, X, reset=False, **_WITH_GAPS))
        filled[:, self.empty_columns_] = np.nan_to_num(filled[:, self.empty_columns_])
        return filled

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


class GapImputer(_Imputer):
    """`gapless.fill` as a transformer. Rows are in no order, so the stage along time is off.

    A DataFrame may have columns of text, categories or booleans. It then comes back as a DataFrame,
    with labels in their gaps.

    Parameters
    ----------
    lonlat : (n_features, 2) array, optional
        Each feature's place, if the features are stations or pixels.
    kinds : dict of kinds by feature, or one kind for all, optional
    bounds : (lower, upper), optional
    random_state : int, RandomState or None, default 0

    Attributes
    ----------
    model_ : the fitted model, with `mean`, `covariance` and `fill`
    validation_ : the error and the coverage on values that were hidden from the fit
    empty_columns_ : the features that had no value
    levels_ : the labels of each column that holds some, by its number
    """

    def __init__(
        self, *, lonlat: Any = None, kinds: Any = None, bounds: Any = None, random_state: Any = 0
    ) -> None:
        self.lonlat = lonlat
        self.kinds = kinds
        self.bounds = bounds
        self.random_state = random_state

    def _numbers(self, X: Any, is_fit: bool) -> Any:
        """A frame with each label as the number of its level. One that `fit` never saw is a gap."""
        is_frame = library_of(X) == "pandas" and X.ndim == 2
        if is_fit:
            self.levels_ = categories.of_all_labels(X) if is_frame else {}
        if not (is_frame and self.levels_):
            return X
        numbers = X.copy()
        for j, levels in self.levels_.items():
            if j < X.shape[1]:
                numbers.isetitem(j, categories.coded(pd.Index(X.iloc[:, j]), levels)[0])
        return numbers

    def fit(self, X: ArrayLike, y: Any = None) -> Self:
        return super().fit(self._numbers(X, True))

    def transform(self, X: Any) -> Any:
        """Fill each row on its own. A column that `fit` saw empty is kept, with 0 in its gaps."""
        check_is_fitted(self)
        filled = self._transformed(self._numbers(X, False))
        if not (self.levels_ and library_of(X) == "pandas"):
            return filled
        out = pd.DataFrame(filled, X.index, X.columns)
        for j, levels in self.levels_.items():
            column = X.iloc[:, j]
            gaps = categories.cleaned(pd.Index(column)).isna() & (len(levels) > 0)
            out.isetitem(j, categories.with_labels(column, levels, filled[:, j], gaps))
        return out

    def _fit(self, X: NDArray[Any]) -> None:
        kinds, names = self.kinds, list(getattr(self, "feature_names_in_", ()))
        if kinds is None or isinstance(kinds, Mapping):
            found = {
                j: "ordinal" if categories.are_ordered(own) else "category"
                for j, own in self.levels_.items()
            }
            found |= {j: "circular" for j, name in enumerate(names) if is_direction(name, X[:, j])}
            found |= {names.index(k) if k in names else k: v for k, v in (kinds or {}).items()}
            # A matrix with places, or with one column, is one variable.
            is_one = self.lonlat is not None or X.shape[1] == 1
            kinds = next(iter(found.values()), None) if is_one else found
        result = fill(
            X,
            lonlat=self.lonlat,
            kinds=kinds,
            bounds=self.bounds,
            trust_values=True,
            seed=_seed(self.random_state),
        )
        self.model_, self.validation_ = result.model, result.validation

    def _fill(self, X: NDArray[Any]) -> NDArray[Any]:
        filled = self.model_.fill(X).values if np.isnan(X).any() else X.copy()
        # `fill` leaves a row without any value empty, but a pipeline needs every row.
        return np.where(np.isnan(filled), self.model_.typical.astype(filled.dtype), filled)


class RegEMImputer(_Imputer):
    """`gapless.regem` as a transformer. Its parameters are that function's options.

    Attributes
    ----------
    mean_, covariance_ : the estimated moments
    result_ : all that `gapless.regem` returned
    empty_columns_ : the features that had no value
    """

    def __init__(
        self,
        *,
        regress: str = "mridge",
        regpar: Any = None,
        stagtol: float = 5e-3,
        maxit: int = 30,
        inflation: float = 1.0,
        relvar_res: float = 0.05,
        minvarfrac: float = 0.0,
        truncslct: str = "kcv",
        random_state: Any = 0,
    ) -> None:
        self.regress = regress
        self.regpar = regpar
        self.stagtol = stagtol
        self.maxit = maxit
        self.inflation = inflation
        self.relvar_res = relvar_res
        self.minvarfrac = minvarfrac
        self.truncslct = truncslct
        self.random_state = random_state

    def _fit(self, X: NDArray[Any]) -> None:
        options = {name: value for name, value in self.get_params().items() if value is not None}
        options["seed"] = _seed(options.pop("random_state", None))
        self.result_ = regem.run(X, options, regem.unwatched)
        self.mean_, self.covariance_ = self.result_.M, self.result_.C
        if not self.result_.converged and self.stagtol > 0:
            warnings.warn(f"regem {self.result_.outcome}.", ConvergenceWarning, stacklevel=3)

    def _fill(self, X: NDArray[Any]) -> NDArray[Any]:
        return self.result_.fill(X)


def _merged(x: NDArray[Any], y: NDArray[Any], weights: NDArray[Any]) -> tuple[NDArray[Any], ...]:
    """Samples at one point made into one, so that repeating a sample is the same as weighing it."""
    order = np.lexsort(x.T)
    x, y, weights = x[order], y[order], weights[order]
    starts = np.flatnonzero(np.append(True, (x[1:] != x[:-1]).any(axis=1)))
    totals = np.add.reduceat(weights, starts)
    return x[starts], (np.add.reduceat(y.T * weights, starts, axis=-1) / totals).T, totals


class KernelRegressor(RegressorMixin, BaseEstimator):  # type: ignore[misc]
    """`gapless.smooth` as a regressor.

    A row with a missing feature is left out of the fit, and is predicted from the features that
    it has.

    Parameters
    ----------
    bandwidth : float or (n_features,) array, optional
        By default cross-validated in `fit`.
    degree : {0, 1, 2}, default 1
    tol : float, default 1e-6

    Attributes
    ----------
    bandwidth_ : (n_features,) array
    """

    def __init__(self, *, bandwidth: Any = None, degree: int = 1, tol: float = 1e-6) -> None:
        self.bandwidth = bandwidth
        self.degree = degree
        self.tol = tol

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """`sample_weight` is each sample's 1 / variance."""
        how = {"dtype": np.float64, "ensure_all_finite": "allow-nan"}
        x, targets = validate_data(self, X, y, multi_output=True, y_numeric=True, **how)
        weights = (
            np.ones(len(x))
            if sample_weight is None
            else checks.floats("sample_weight", sample_weight)
        )
        if weights.shape != (len(x),) or not ((weights >= 0).all() and weights.any()):
            raise InputError(
                "sample_weight must hold a weight from 0 up for each sample, not all zero."
            )
        self._samples = [part[weights > 0] for part in (x, np.asarray(targets, float), weights)]
        self._merged = _merged(*self._samples)
        all_features = np.ones(self.n_features_in_, bool)
        self.bandwidth_ = self._smooth(self._merged, x[:1], all_features, self.bandwidth).bandwidth
        return self

    def predict(self, X: ArrayLike, return_std: bool = False) -> Any:
        """With `return_std`, also the standard error of each estimate."""
        check_is_fitted(self)
        points = validate_data(
            self, X, reset=False, dtype=np.float64, ensure_all_finite="allow-nan"
        )
        known = ~np.isnan(points)
        out = np.empty((2, len(points), *self._merged[1].shape[1:]))
        patterns, which = (
            (known[:1], np.zeros(len(known)))
            if known.all()
            else np.unique(known, axis=0, return_inverse=True)
        )
        for k, used in enumerate(patterns):
            rows = which.ravel() == k
            where = points[rows], used, self.bandwidth_[used] if used.any() else 1.0
            out[0, rows] = self._smooth(self._merged, *where).values
            if return_std:  # Merging hides the scatter of replicates, which shows the noise.
                out[1, rows] = self._smooth(self._samples, *where).stderr
        return tuple(out) if return_std else out[0]

    def _smooth(
        self, samples: Any, points: NDArray[Any], used: NDArray[Any], bandwidth: Any
    ) -> Any:
        """Without any feature, all samples lie at one point, and the estimate is their mean."""
        x, y, weights = samples
        x, at = (part[:, used] if used.any() else np.zeros(len(part)) for part in (x, points))
        options: dict[str, Any] = {"degree": self.degree, "tol": self.tol, "weights": weights}
        return smooth(y, x, at=at, bandwidth=bandwidth, trust_values=True, **options)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.target_tags.multi_output = True
        return tags
