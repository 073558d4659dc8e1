"""MATLAB's option names for `regem`, checked and turned into the method's settings."""

import difflib
import sys
from collections.abc import Callable, Mapping
from typing import Any, get_args

import numpy as np

from gapless.data import checks
from gapless.errors import InputError
from gapless.methods.regem.settings import Regress, Settings, Truncation
from gapless.numerics.arrays import Bools, Floats

_Check = Callable[[str, Any], Any]


def _number(accepts: str, holds: Callable[[float], bool]) -> _Check:
    return lambda name, value: checks.number(name, value, accepts, holds)


def _whole(least: int) -> _Check:
    return lambda name, value: checks.whole(name, value, least)


def _iterations(name: str, value: Any) -> int:
    """MATLAB's Inf leaves the end to `stagtol`."""
    endless = np.size(value) == 1 and np.ravel(value)[0] == np.inf
    return sys.maxsize if endless else checks.whole(name, value, 1)


_NOT_NEGATIVE = _number("a number from 0 up", lambda x: x >= 0)
_POSITIVE = _number("a number above 0", lambda x: x > 0)
_SHARE = _number("a share from 0 to 1", lambda x: 0 <= x <= 1)

# Each option that can be checked without the data: its setting, and its check.
_SIMPLE: dict[str, tuple[str, _Check]] = {
    "regress": ("regress", lambda name, value: checks.choice(name, value, get_args(Regress))),
    "stagtol": ("tolerance", _NOT_NEGATIVE),
    "maxit": ("most_iterations", _iterations),
    "inflation": ("inflation", _POSITIVE),
    "relvar_res": ("least_residual", _SHARE),
    "minvarfrac": ("least_variance", _SHARE),
    "neigs": ("eigenpairs", _whole(1)),
    "truncslct": (
        "criterion",
        lambda name, value: checks.choice(name, value, get_args(Truncation)),
    ),
    "Kcv": ("folds", _whole(2)),
    "cv_norm": ("norm", _number("a number from 1 to 50", lambda x: 1 <= x <= 50)),
    "seed": ("seed", _whole(0)),
}
NAMES = (*_SIMPLE, "disp", "regpar", "ncv", "Xmis0", "C0", "Xcmp", "scalefac")


def gather(options: Mapping[str, Any] | None, keywords: Mapping[str, Any]) -> dict[str, Any]:
    """The options that are set. Keywords win, and None or MATLAB's [] leaves one unset."""
    options = None if _unset(options) else options
    if not isinstance(options, Mapping | None):
        raise InputError(f"options must be a dict, not {type(options).__name__}.")
    given = {**(options or {}), **keywords}
    for name in given:
        if name not in NAMES:
            spelt = {known.lower(): known for known in NAMES}
            near = difflib.get_close_matches(str(name).lower(), spelt, n=1)
            hint = f"Did you mean {spelt[near[0]]!r}?" if near else f"It has {', '.join(NAMES)}."
            raise InputError(f"regem has no option {name!r}. {hint}")
    return {name: value for name, value in given.items() if not _unset(value)}


def _unset(value: Any) -> bool:
    return value is None or (isinstance(value, list | tuple | np.ndarray) and np.size(value) == 0)


def settings(given: Mapping[str, Any], X: Floats, kept: Bools) -> Settings:
    """Check the options against X, of which the method sees only the `kept` columns."""
    chosen = {
        _SIMPLE[name][0]: _SIMPLE[name][1](name, value)
        for name, value in given.items()
        if name in _SIMPLE
    }
    if chosen.get("most_iterations") == sys.maxsize and chosen.get("tolerance") == 0:
        raise InputError("maxit must be finite where stagtol is 0, or the run would never end.")
    if "regpar" in given and chosen.get("regress") == "ttls":
        listed = np.ravel(np.asarray(given["regpar"], object))
        chosen["truncations"] = tuple(checks.whole("regpar", q, 0) for q in listed)
    elif "regpar" in given:
        chosen |= {"ridge": _NOT_NEGATIVE("regpar", given["regpar"]), "regress": "mridge"}
    if "ncv" in given:
        chosen["held_out"] = checks.whole("ncv", given["ncv"], 1, len(X))
        _check_held_out(X, kept, chosen["held_out"])
    if "Xmis0" in given:
        chosen["first_fill"] = _first_fill(given["Xmis0"], X, kept)
    if "Xcmp" in given:
        chosen["truth"] = _shaped("Xcmp", given["Xcmp"], X.shape)[:, kept]
    if "C0" in given:
        chosen["first_covariance"] = _first_covariance(given["C0"], kept)
    if "scalefac" in given:
        chosen["scale"] = _shaped("scalefac", given["scalefac"], kept.shape)[kept]
        if not (chosen["scale"] > 0).all():
            raise InputError("scalefac must hold a number above 0 for each variable.")
    return Settings(**chosen)


def _shaped(name: str, value: Any, shape: tuple[int, ...]) -> Floats:
    array = checks.floats(name, value)
    if [size for size in array.shape if size != 1] != [size for size in shape if size != 1]:
        raise InputError(f"{name} must have shape {shape} to match X, not {array.shape}.")
    return array.reshape(shape)


def _first_fill(value: Any, X: Floats, kept: Bools) -> Floats:
    guess = _shaped("Xmis0", value, X.shape)
    if len(unset := np.argwhere(np.isnan(guess) & np.isnan(X) & kept)):
        raise InputError(f"Xmis0 must have a value for each gap, but {unset[0].tolist()} is NaN.")
    return guess[:, kept]


def _first_covariance(value: Any, kept: Bools) -> Floats:
    C: Floats = _shaped("C0", value, (len(kept), len(kept)))[np.ix_(kept, kept)]
    scale = np.sqrt(abs(C.diagonal()))
    limit = np.outer(scale, scale)
    if not ((abs(C - C.T) <= 1e-6 * limit).all() and _is_semidefinite(C, limit)):
        raise InputError("C0 must be a covariance matrix: symmetric and positive semidefinite.")
    return C


def _is_semidefinite(C: Floats, limit: Floats) -> bool:
    try:  # The margin lets a singular matrix pass that was stored in single precision.
        np.linalg.cholesky(C / np.where(limit > 0, limit, 1) + 1e-5 * np.eye(len(C)))
    except np.linalg.LinAlgError:
        return False
    return True


def _check_held_out(X: Floats, kept: Bools, count: int) -> None:
    gaps = np.isnan(X) & kept
    tested = ~gaps[:count].all(axis=0)
    if len(untested := np.flatnonzero(gaps.any(axis=1) & ~gaps[:, tested].any(axis=1))):
        raise InputError(
            f"ncv must be larger than {count}: those records hold no value of any variable "
            f"that record {untested[0]} lacks, so its truncation cannot be validated."
        )
