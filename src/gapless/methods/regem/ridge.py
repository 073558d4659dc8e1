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
# The first iteration has no such values. Among many patterns, so many are solved first to get some.
_PILOTS, _PILOTS_FROM = 100, 2000
_ANYWHERE = 0.0, math.inf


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
    expected = _ANYWHERE
    if settings.ridge is not None:
        out.parameter[:] = settings.ridge
        expected = settings.ridge**2, settings.ridge**2
    elif before is not None:
        expected = _around(before)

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


def _around(h: Floats) -> tuple[float, float]:
    """The range of μ in which to expect values like these."""
    least, most = np.fmin.reduce(h), np.fmax.reduce(h)
    return (least**2 / _DRIFT, most**2 * _DRIFT) if least > 0 else _ANYWHERE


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
    on_card = resolvent.suits_card(sample, which, rules)

    def attempt(some: Ints, span: tuple[float, float]) -> Ints:
        """Solve for μ in this range. Returns the patterns that a wider one might still solve."""
        if (window := basis.window(*span, rules, 1 if on_card else nodes)) is None:
            return some
        cost = resolvent.seconds(sample, len(window.nodes), rules)
        setup = resolvent.table_seconds(sample, len(window.nodes))
        some, declined = _worthwhile(some, cost, exact, setup)
        if len(some):
            some = resolvent.solve(sample, basis, window, some, rules, out, advance, on_card)
        hopeless = np.array([np.isnan(out.parameter[slots(k)]).any() for k in some.tolist()], bool)
        left.extend([declined, some[hopeless]])
        return some[~hopeless]

    slots = sample.patterns.slots
    if expected == _ANYWHERE and not rules.given and _pilots_pay(sample, which, rules):
        pilots = which[:: len(which) // _PILOTS]
        left.append(attempt(pilots, _ANYWHERE))
        if len(solved := np.setdiff1d(pilots, np.concatenate(left))):
            expected = _around(np.concatenate([out.parameter[slots(k)] for k in solved.tolist()]))
        which = np.setdiff1d(which, pilots)
    which = attempt(which, expected)
    if len(which) and not rules.given and expected != _ANYWHERE:
        which = attempt(which, _ANYWHERE)
    return np.concatenate([which, *left])


def _pilots_pay(sample: Sample, which: Ints, rules: gcv.Rules) -> bool:
    """They save about half of the nodes, and cost a table of their own."""
    nodes = rational.NODE_MULTIPLE
    saving = float(resolvent.seconds(sample, nodes, rules)[which].sum())
    return len(which) >= _PILOTS_FROM and saving > 10 * resolvent.table_seconds(sample, nodes)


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
