"""Runs the chosen method of `fill` on data that are in memory."""

import dataclasses
import functools
import warnings
from typing import Any

import numpy as np

from gapless.api import regem_options
from gapless.api.filling import divided
from gapless.api.filling import job as jobs
from gapless.api.filling.cells import Method
from gapless.api.filling.encoding import Encoding
from gapless.api.filling.in_memory import InMemory
from gapless.api.filling.job import Job
from gapless.api.filling.mixed import Mixed
from gapless.api.filling.options import Options
from gapless.blocks import windows
from gapless.data import checks, kinds
from gapless.data.matrix import Hints, Matrix
from gapless.errors import ConvergenceWarning, InputError
from gapless.methods.fill import classics, division, model, problem
from gapless.methods.fill.model import Advance
from gapless.methods.kernel import sphere
from gapless.methods.regem import em
from gapless.wording import counted


def _silent(share: float) -> None:
    pass


def run(data: Any, hints: Hints, options: Options, advance: Advance = _silent) -> InMemory:
    """`fill`, telling `advance` of its progress."""
    matrix = jobs.read(data, jobs.with_levels(hints, options))
    if options.method != "auto":
        return on_matrix(matrix, options, advance)
    matrix, bounds, cell_bounds = jobs.with_cell_bounds(matrix, options.bounds)
    # Large data are judged by the same records as they would be on Dask.
    whole, judged = division.divide(matrix.X.shape, options.sizes), matrix
    if whole and whole.is_large:
        rows = windows.glance(whole, matrix.time is not None)
        judged = dataclasses.replace(matrix, X=matrix.X[rows], time=None)
    variables = kinds.find(judged, hints.kinds, is_sample=judged is not matrix)
    if all(own.is_plain for own in variables) and matrix.censoring is None and cell_bounds is None:
        return on_matrix(matrix, options._replace(bounds=bounds), advance)
    fill = functools.partial(on_matrix, advance=advance)
    ends = jobs.bounds_of(judged, bounds)
    return Mixed(matrix, Encoding(variables), options, ends, cell_bounds, fill)


def on_matrix(matrix: Matrix, options: Options, advance: Advance = _silent) -> InMemory:
    job = jobs.job_of(matrix, options.bounds, options.max_gap, options.method == "regem")
    if options.method == "kernel" and job.lonlat is None and job.time is None:
        raise InputError('method="kernel" needs lonlat or time, to know which values are near.')
    fit = functools.partial(_fit, matrix, job, options)
    if not job.fillable(matrix.X).any():  # Then the fit waits until its model is asked for.
        return InMemory(matrix, job, options, None, functools.partial(fit, _silent))
    whole = division.divide(matrix.X.shape, options.sizes)
    if options.method == "auto" and whole and whole.is_large:
        job, method = divided.large(matrix, job, whole, options, on_sample, advance)
        return InMemory(matrix, job, options, method, None)
    return InMemory(matrix, job, options, fit(advance), None)


def on_sample(options: Options) -> functools.partial[InMemory]:
    """The function that fits a sample or a window, whole. Long gaps are emptied afterwards."""
    sizes = options.sizes._replace(sample=2**62)
    return functools.partial(on_matrix, options=options._replace(max_gap=None, sizes=sizes))


def _fit(matrix: Matrix, job: Job, options: Options, advance: Advance) -> Method | None:
    X = job.for_method(matrix)
    size = f"fill on {len(X):,} records of {X.shape[1]:,} variables"
    seed = options.seed
    if not X.size:
        return None
    if options.method == "auto":
        if (parts := division.divide(X.shape, options.sizes)) and parts.is_tiled:
            return divided.in_tiles(matrix, job, parts, seed, advance)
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
