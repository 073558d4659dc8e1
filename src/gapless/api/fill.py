"""`fill`: the best estimate for each gap, with nothing to tune."""

import warnings
from typing import Any, Literal

from numpy.typing import ArrayLike

from gapless.api import checks, fill_input
from gapless.api.fill_input import Job
from gapless.api.fill_result import FillResult, Method
from gapless.errors import ConvergenceWarning, InputError
from gapless.methods.fill import classics, model, problem
from gapless.methods.kernel import sphere
from gapless.methods.regem import em
from gapless.numerics.arrays import Floats

METHODS = "auto", "regem", "kernel"


def fill(
    data: ArrayLike,
    *,
    lonlat: ArrayLike | None = None,
    time: ArrayLike | None = None,
    method: Literal["auto", "regem", "kernel"] = "auto",
    bounds: tuple[ArrayLike | None, ArrayLike | None] | None = None,
    max_gap: Any = None,
    mask: ArrayLike | None = None,
    seed: int = 0,
) -> FillResult:
    """Fill the gaps of an array, with error bars that are tested on hidden values.

    Parameters
    ----------
    data : array or masked array
        Records along the first axis, and variables along the others. NaN or the mask marks a gap.
        A vector is a series. An array of `lonlat`'s shape, less its last axis, is one image.
    lonlat : (p, 2) array, optional
        Each variable's longitude and latitude in degrees. The variables then share one unit.
    time : (n,) array of numbers or dates, optional
        Each record's time. Steps may be uneven. Without it, the records' order means nothing.
    method : {"auto", "regem", "kernel"}, default "auto"
        The others are the classic methods at their defaults, with their own standard errors.
    bounds : (lower, upper), optional
        Each None, a number, or one for each variable. They hold for values, intervals and draws.
        By default, data that pile up at zero and never go below it get the lower bound 0.
    max_gap : int or duration, optional
        Gaps of more steps than this, or of a longer time, are left empty, whole.
    mask : boolean array of the data's or a record's shape, optional
        True for gaps to leave empty, such as land. With a mask and `lonlat`, a variable that was
        never observed is filled from its neighbours unless it is masked.
    seed : int, default 0

    Examples
    --------
    >>> import numpy as np
    >>> series = np.sin(np.arange(200) / 5)
    >>> series[[50, 120, 121]] = np.nan
    >>> print(fill(series).values[[50, 120, 121]].round(2))
    [-0.54 -0.91 -0.8 ]
    """
    options = {"lonlat": lonlat, "time": time, "bounds": bounds, "max_gap": max_gap, "mask": mask}
    return run(data, method, seed, options, lambda share: None)


def run(
    data: Any, method: Any, seed: Any, options: dict[str, Any], advance: model.Advance
) -> FillResult:
    """`fill`, telling `advance` of its progress."""
    name, seed = checks.choice("method", method, METHODS), checks.whole("seed", seed, 0)
    places = () if options["lonlat"] is None else checks.floats("lonlat", options["lonlat"]).shape
    table = fill_input.as_table(
        data, one_record=len(places) > 1 and checks.converted("data", data).shape == places[:-1]
    )
    job = fill_input.job(table, **options, fills_empty=name != "regem")
    X = table.X if job.modelled.all() else table.X.compress(job.modelled, axis=1)
    return FillResult(table, job, _fit(name, X, job, seed, advance) if X.size else None)


def _fit(name: str, X: Floats, job: Job, seed: int, advance: model.Advance) -> Method:
    size = f"fill on {len(X):,} records of {X.shape[1]:,} variables"
    if name == "auto":
        checks.fits_in_memory(size, problem.peak_bytes(X, job.time is not None))
        points = None if job.lonlat is None else sphere.directions(*job.lonlat.T).T
        return model.fit(problem.pose(X, points, job.time, seed), advance)
    if name == "kernel":
        if job.lonlat is None and job.time is None:
            raise InputError('method="kernel" needs lonlat or time, to know which values are near.')
        return classics.Kernel(X, job.lonlat, job.time, seed)
    if len(X) < 2:
        raise InputError('method="regem" needs at least two records.')
    checks.fits_in_memory(size, em.peak_bytes(*X.shape))
    fitted = classics.Regem(X, job.lonlat, job.time, seed)
    if not fitted.fit.converged:
        change = fitted.fit.history[-1].relative_change
        message = f"RegEM did not converge (last relative change {change:.2g})."
        warnings.warn(message, ConvergenceWarning, stacklevel=4)
    return fitted
