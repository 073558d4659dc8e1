"""The E step of "mridge" and "iridge": gives each pattern to the path that costs it least."""

import math

import numpy as np

from gapless.methods.regem import gcv, rational, resolvent, spectral
from gapless.methods.regem.estimates import Advance, Estimates, blank
from gapless.methods.regem.sample import Sample
from gapless.methods.regem.settings import Settings
from gapless.numerics import linalg
from gapless.numerics.arrays import Floats, Ints

# The window for μ reaches at least this factor beyond the values of the iteration before.
_DRIFT = 1.5


def estimate(
    sample: Sample,
    settings: Settings,
    before: Floats | None,
    keep: bool,
    advance: Advance,
    exactly: bool = False,
) -> Estimates:
    """`before` is each slot's h in the iteration before, which is overwritten unless `keep`."""
    out = blank(sample, before)
    given = keep or settings.ridge is not None
    rules = gcv.Rules(
        sample.dof,
        settings.regress == "iridge",
        given,
        settings.least_residual,
        settings.least_variance,
    )
    expected = 0.0, math.inf
    if settings.ridge is not None:
        out.parameter[:] = settings.ridge
        expected = settings.ridge**2, settings.ridge**2
    elif before is not None and (least := np.fmin.reduce(before)) > 0:
        expected = least**2 / _DRIFT, np.fmax.reduce(before) ** 2 * _DRIFT

    if exactly:
        spectral.solve_exactly(sample, np.arange(sample.patterns.size), rules, out, advance)
        return out

    available = len(sample.C) - sample.patterns.widths
    exact = spectral.seconds(sample, available)
    # The resolvent keeps every eigenpair of C_aa, so it needs fewer of them than dof.
    long = (available > 0) & (available < sample.dof)
    wide = available > spectral.subspace_size(sample.dof)
    left = [
        np.flatnonzero(~long & ~wide),
        _by_resolvent(sample, np.flatnonzero(long), exact, expected, rules, out, advance),
        _by_projection(sample, np.flatnonzero(wide), exact, rules, out, advance),
    ]
    if len(rest := np.concatenate(left)):
        spectral.solve_exactly(sample, rest, rules, out, advance)
    return out


def _worthwhile(which: Ints, cost: Floats, exact: Floats, setup: float) -> tuple[Ints, Ints]:
    """The patterns that a path should take, if what they save pays for its set-up; and the rest."""
    saving = exact[which] - cost[which]
    taken = saving > 0 if saving[saving > 0].sum() > setup else np.zeros(len(which), bool)
    return which[taken], which[~taken]


def _by_resolvent(
    sample: Sample,
    which: Ints,
    exact: Floats,
    expected: tuple[float, float],
    rules: gcv.Rules,
    out: Estimates,
    advance: Advance,
) -> Ints:
    nodes = rational.NODE_MULTIPLE
    setup = resolvent.eigenbasis_seconds(sample) + resolvent.table_seconds(sample, nodes)
    if not len(_worthwhile(which, resolvent.seconds(sample, nodes, rules), exact, setup)[0]):
        return which
    basis, left = resolvent.Eigenbasis(sample), []
    # A pattern whose h has left the expected range gets a second try, over the whole range.
    for low, high in (expected, (0.0, math.inf)):
        if (window := basis.window(low, high, rules)) is None:
            break
        cost = resolvent.seconds(sample, len(window.nodes), rules)
        setup = resolvent.table_seconds(sample, len(window.nodes))
        which, declined = _worthwhile(which, cost, exact, setup)
        left.append(declined)
        if len(which):
            which = resolvent.solve(sample, basis, window, which, rules, out, advance)
        if not len(which) or rules.given or (low, high) == (0, math.inf):
            break
        hopeless = np.isnan(np.add.reduceat(out.parameter, sample.patterns.first_slot[:-1]))[which]
        left.append(which[hopeless])
        which = which[~hopeless]
    return np.concatenate([which, *left])


def _by_projection(
    sample: Sample, which: Ints, exact: Floats, rules: gcv.Rules, out: Estimates, advance: Advance
) -> Ints:
    if not len(which):
        return which
    size = spectral.subspace_size(sample.dof)
    setup = linalg.leading_seconds(len(sample.C), size)
    taken, declined = _worthwhile(which, 1.5 * spectral.seconds(sample, size), exact, setup)
    if len(taken):
        taken = spectral.solve_projected(sample, taken, rules, out, advance)
    return np.concatenate([taken, declined])
