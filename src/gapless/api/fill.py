"""`fill`: the best estimate for each gap, with nothing to tune."""

import functools
import warnings
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from gapless.api import fill_input, regem_options
from gapless.api.fill_input import Job
from gapless.api.fill_result import FillResult, Method
from gapless.api.regem import Watcher, unwatched
from gapless.data import checks
from gapless.data.matrix import Hints, Matrix, is_chunked, names_of
from gapless.errors import ConvergenceWarning, InputError
from gapless.methods.fill import classics, model, problem
from gapless.methods.kernel import sphere
from gapless.methods.regem import em
from gapless.wording import counted

METHODS = "auto", "regem", "kernel"


class Options(NamedTuple):
    method: str = "auto"
    bounds: Any = None
    max_gap: Any = None
    seed: int = 0
    regem: Mapping[str, Any] | None = None  # under MATLAB's names
    watcher: Watcher = unwatched
    validates: bool = True  # whether the summary does, which for regem takes three more fits


def fill(
    data: Any,
    *,
    lonlat: Any = None,
    time: Any = None,
    dim: Hashable | None = None,
    variables: Sequence[Hashable] | None = None,
    method: Literal["auto", "regem", "kernel"] = "auto",
    bounds: tuple[Any, Any] | None = None,
    max_gap: Any = None,
    mask: Any = None,
    reject: Mapping[Hashable, Any] | None = None,
    by: Hashable | Sequence[Hashable] | None = None,
    missing: Any = None,
    trust_values: bool = False,
    seed: int = 0,
) -> FillResult:
    """Fill the gaps of data, with error bars that are tested on hidden values.

    Parameters
    ----------
    data : array, masked array, Series, DataFrame, DataArray or Dataset
        An array has records along its first axis and variables along the others, and NaN or its
        mask marks a gap. A vector is a series, and an array of `lonlat`'s shape, less its last
        axis, is one image. Labelled data bring their own times and places. Dask-backed xarray data
        give a lazy result.
    lonlat : (p, 2) array, or a DataFrame or dict by station, optional
        Each variable's longitude and latitude in degrees. The variables then share one unit.
    time : (n,) numbers or dates, a name or a list of names, or False, optional
        Each record's time. Steps may be uneven. Without it, the records' order means nothing.
    dim : name, optional
        The dimension along which the records of xarray data lie. By default the time's.
    variables : list of names, optional
        The columns or variables to use. By default all that hold measurements.
    method : {"auto", "regem", "kernel"}, default "auto"
        The others are the classic methods at their defaults, with their own standard errors.
    bounds : (lower, upper), optional
        Each None, a number, or one for each variable, as an array or a dict by name. They hold for
        values, intervals and draws. By default, data that pile up at zero and never go below it
        get the lower bound 0.
    max_gap : int or duration, optional
        Gaps of more steps than this, or of a longer time, are left empty, whole.
    mask : booleans of the data's or a record's shape, a name, or False, optional
        True for gaps to leave empty, such as land. By default a Dataset's own land mask. With a
        mask and places, a variable that was never observed is filled unless it is masked.
    reject : dict, optional
        From the name of a quality flag to its values or meanings that turn a value into a gap.
    by : name or list of names, optional
        The columns that name the series of a long table. By default those that tell its rows apart.
    missing : a code or a list of codes, or a dict of those by variable, optional
        Numbers or words that stand for a gap. One that lies far outside its variable's other
        values, such as -9999, is found without being given, with a `SuspectValueWarning`.
    trust_values : bool, default False
        Take every number as measured: look neither for such codes, nor for wild values to leave
        out of the fit.
    seed : int, default 0

    Examples
    --------
    >>> import numpy as np
    >>> series = np.sin(np.arange(200) / 5)
    >>> series[[50, 120, 121]] = np.nan
    >>> print(fill(series).values[[50, 120, 121]].round(2))
    [-0.54 -0.91 -0.8 ]
    """
    variables = [variables] if isinstance(variables, str) else variables
    if not isinstance(reject, Mapping | None):
        raise InputError("reject must map a flag's name to its bad values, as in {'qc': [3, 4]}.")
    hints = Hints(
        lonlat, time, dim, mask, variables, reject, names_of(by), missing, bool(trust_values)
    )
    options = Options(
        checks.choice("method", method, METHODS), bounds, max_gap, checks.whole("seed", seed, 0)
    )
    if is_chunked(data):
        from gapless.api.chunked import fill as in_blocks

        if in_blocks.suits(data):
            return in_blocks.run(data, hints, options)  # type: ignore[return-value]
        data = data.compute()
    return run(data, hints, options)


def _silent(share: float) -> None:
    pass


def run(data: Any, hints: Hints, options: Options, advance: model.Advance = _silent) -> FillResult:
    """`fill`, telling `advance` of its progress."""
    return on_matrix(fill_input.read(data, hints), options, advance)


def on_matrix(matrix: Matrix, options: Options, advance: model.Advance = _silent) -> FillResult:
    job = fill_input.job(matrix, options.bounds, options.max_gap, options.method != "regem")
    if options.method == "kernel" and job.lonlat is None and job.time is None:
        raise InputError('method="kernel" needs lonlat or time, to know which values are near.')
    fit = functools.partial(_fit, matrix, job, options)
    if not job.fillable(matrix.X).any():  # Then the fit waits until its model is asked for.
        return FillResult(matrix, job, options, None, functools.partial(fit, _silent))
    return FillResult(matrix, job, options, fit(advance), None)


def _fit(matrix: Matrix, job: Job, options: Options, advance: model.Advance) -> Method | None:
    X = job.for_method(matrix)
    size = f"fill on {len(X):,} records of {X.shape[1]:,} variables"
    seed = options.seed
    if not X.size:
        return None
    if options.method == "auto":
        checks.fits_in_memory(size, problem.peak_bytes(X, job.time is not None))
        points = None if job.lonlat is None else sphere.directions(*job.lonlat.T).T
        return model.fit(problem.pose(X, points, job.time, seed, job.layers), advance)
    if options.method == "kernel":
        return classics.Kernel(X, job.lonlat, job.time, seed)
    if len(X) < 2:
        raise InputError('method="regem" needs at least two records.')
    checks.fits_in_memory(size, em.peak_bytes(*X.shape))
    settings = regem_options.settings(
        {"seed": seed, **(options.regem or {})}, matrix.X, job.modelled
    )
    with options.watcher(settings.most_iterations) as monitor:
        fit = em.fit(X, settings, monitor)
    matrix.notes.append(f"RegEM {fit.outcome}.")
    if lost := int(np.isnan(X).all(axis=1).sum()):
        matrix.notes.append(f"{counted(lost, 'record')} had no value at all, and got the mean.")
    if not fit.converged:
        warnings.warn(f"RegEM {fit.outcome}.", ConvergenceWarning, stacklevel=4)
    return classics.Regem(X, job.lonlat, job.time, seed, fit)
