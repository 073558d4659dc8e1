"""`fill`: the best estimate for each gap, with nothing to tune."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any, Literal

from gapless.api.fill_result import FillResult
from gapless.api.filling import fitting
from gapless.api.filling.options import Options
from gapless.data import checks
from gapless.data.matrix import Hints, is_chunked, names_of
from gapless.errors import InputError

METHODS = "auto", "regem", "kernel"


def fill(
    data: Any,
    *,
    lonlat: Any = None,
    time: Any = None,
    dim: Hashable | None = None,
    variables: Sequence[Hashable] | None = None,
    method: Literal["auto", "regem", "kernel"] = "auto",
    kinds: Any = None,
    bounds: tuple[Any, Any] | None = None,
    fill_censored: bool = False,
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
    kinds : dict of kinds by variable, or one kind for all, optional
        "continuous", "floor", "ceiling", "floor and ceiling", "ordinal", "category", "circular" or
        "cumulative". Each variable's kind is found without being given. The columns of an array go
        by their numbers.
    bounds : (lower, upper), optional
        Each None, a number, one for each variable as an array or a dict by name, or one for each
        cell in the data's own shape. They hold for values, intervals and draws. A gap with a bound
        of its own is a censored value. By default, data that pile up at zero and never go below it
        get the lower bound 0.
    fill_censored : bool, default False
        Replace cells such as "<0.5" by their estimates in `values`, as draws always do.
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
        lonlat, time, dim, mask, variables, reject, names_of(by), missing, bool(trust_values), kinds
    )
    options = Options(
        checks.choice("method", method, METHODS),
        bounds,
        max_gap,
        checks.whole("seed", seed, 0),
        bool(fill_censored),
    )
    if is_chunked(data):
        from gapless.api.filling import chunked

        return FillResult(chunked.run(data, hints, options), is_chunked=True)
    return FillResult(fitting.run(data, hints, options))
