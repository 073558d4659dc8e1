"""The truncation by an information criterion.

MDL and AIC follow Wax and Kailath (1985), and NE08 Nadakuditi and Edelman (2008).
"""

import numpy as np

from gapless.methods.regem.settings import Truncation
from gapless.numerics.arrays import Floats, Ints


def choose(
    name: Truncation, d: Floats, shape: tuple[int, ...], listed: tuple[int, ...] | None, most: Ints
) -> Ints:
    """For each pattern, the best truncation up to its `most`."""
    if len(d) == 0:
        return np.zeros_like(most)
    scores = _scores(name, d, *shape)
    candidates = np.unique(np.minimum(listed or range(len(d)), len(d) - 1))
    limits, of_pattern = np.unique(most, return_inverse=True)
    allowed = np.minimum(candidates, limits[:, None])
    best: Ints = allowed[np.arange(len(limits)), scores[allowed].argmin(axis=1)]
    return best[of_pattern]


def _scores(name: Truncation, d: Floats, n: int, p: int) -> Floats:
    """The criterion at q = 0, 1, …, one for each eigenvalue."""
    q = np.arange(len(d))
    sums, squares, logs = np.cumsum(np.stack([d, d**2, np.log(d)])[:, ::-1], axis=1)[:, ::-1]
    parameters = q * (p - q / 2 + 1 / 2) + 1
    misfit = n * (len(d) - q) * (np.log(sums / (p - q)) - logs / (p - q))
    scores: Floats
    if name == "ne08":
        t = p * ((p - q) * squares / sums**2 - 1 - p / n) - p / n
        scores = (n * t / (2 * p)) ** 2 + 2 * (q + 1)
    elif name == "aicc":
        free, undefined = n - parameters - 1, np.full(len(d), np.inf)
        correction = np.divide(parameters * (parameters + 1), free, out=undefined, where=free > 0)
        scores = misfit + parameters + correction
    else:
        scores = misfit + parameters * (np.log(n) / 2 if name == "mdl" else 1)
    return scores
