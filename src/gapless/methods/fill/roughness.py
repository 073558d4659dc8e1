"""Makes draws as rough along time as the real errors are.

A river's recession is smooth, and its few floods hold most of its spectrum. A Gaussian model
spreads their power over every day, so its draws jitter. The hidden values show how much a real
error changes from one step to the next, and the draws are smoothed until they change no more.
Both are measured in standard errors, by the median size of a step.
"""

from collections.abc import Callable

import numpy as np

from gapless.numerics.arrays import Bools, Floats, Ints
from gapless.numerics.jit import kernel

# A variable's roughness is judged only from at least so many steps.
_FEWEST_STEPS = 30
# The shares of the last step's score that a smoothed one may keep, in the order they are tried.
_MEMORIES = 0.2, 0.4, 0.55, 0.7, 0.8, 0.87, 0.92, 0.95, 0.97, 0.985, 0.993
# Draws may be this much rougher than the hidden errors, whose own roughness is uncertain.
_SLACK = 1.1


def of_errors(scores: Floats, steps: Ints, columns: Ints, groups: Ints, count: int) -> Floats:
    """For each of `count` groups of variables; infinite where it is not known."""
    order = np.lexsort([steps, columns])
    follows = _follows(steps[order], columns[order])
    changes, owners = abs(np.diff(scores[order]))[follows[1:]], groups[columns[order][follows]]
    found = np.full(count, np.inf)
    for group in np.flatnonzero(np.bincount(owners) >= _FEWEST_STEPS):
        found[group] = np.median(changes[owners == group])
    return found


def matched(
    scores: Floats, asked: Bools, targets: Floats, to_errors: Callable[[Floats], Floats]
) -> Floats:
    """Normal scores (draw, cell), for the asked cells row by row. Each column has its target."""
    (steps, columns), scores = asked.nonzero(), scores.copy()
    order = np.argsort(columns, kind="stable")
    for cells in np.split(order, np.flatnonzero(np.diff(columns[order])) + 1):
        follows, given = _follows(steps[cells], columns[cells]), scores.take(cells, axis=1)
        own, pairs = given, np.flatnonzero(follows)[:: len(cells) // 500 + 1]
        for memory in _MEMORIES if len(pairs) else ():
            changes = to_errors(own[:, pairs]) - to_errors(own[:, pairs - 1])
            if np.median(abs(changes)) <= _SLACK * targets[columns[cells[0]]]:
                break
            _smooth(given, follows, memory, own := np.empty(given.shape))
            own /= np.sqrt(np.mean(own**2, axis=0))
        scores[:, cells] = own
    return scores


def _follows(steps: Ints, columns: Ints) -> Bools:
    """Whether each cell is the next step of the cell before it."""
    return (np.diff(steps, prepend=-2) == 1) & (np.diff(columns, prepend=-1) == 0)


@kernel
def _smooth(scores: Floats, follows: Bools, memory: float, out: Floats) -> None:
    """An autoregression that starts afresh in each gap, and keeps the variance of white noise."""
    fresh = (1 - memory**2) ** 0.5
    for draw in range(len(scores)):
        for i in range(len(follows)):
            own = scores[draw, i]
            out[draw, i] = memory * out[draw, i - 1] + fresh * own if follows[i] else own
