"""The count, sum and range of many values, in one pass on all threads."""

from typing import NamedTuple

import numpy as np

from gapless.numerics import threads
from gapless.numerics.arrays import Floats
from gapless.numerics.jit import kernel
from gapless.numerics.simd import SPAN, if_less, load_block, splat_block, store, total


class Summary(NamedTuple):
    """Of the values that are not NaN."""

    size: int
    total: float
    low: float
    high: float


def of(values: Floats) -> Summary:
    flat = values.ravel()
    parts = threads.one_pass(
        lambda part: _summarize(flat[part], np.empty(2 * SPAN)), len(flat), len(flat) * 7e-10
    )
    sizes, sums, lows, highs = zip(*parts, strict=True)
    return Summary(int(sum(sizes)), sum(sums), min(lows), max(highs))


@kernel
def _summarize(y: Floats, spare: Floats) -> tuple[float, float, float, float]:
    """The count, the sum, the least and the greatest of the values that are not NaN."""
    whole = len(y) - len(y) % SPAN
    for i in range(SPAN):
        spare[i] = y[whole + i] if whole + i < len(y) else np.nan
    count, sums = splat_block(0.0), splat_block(0.0)
    low, high = splat_block(np.inf), splat_block(-np.inf)
    for i in range(0, whole + 1, SPAN):
        values = load_block(y, (i,)) if i < whole else load_block(spare, (0,))
        count = if_less(values, np.inf, count + 1.0, count)
        sums = if_less(values, np.inf, sums + values, sums)
        low, high = if_less(values, low, values, low), if_less(high, values, values, high)
    least, greatest = np.inf, -np.inf
    store(spare, (0,), low)
    store(spare, (SPAN,), high)
    for i in range(SPAN):
        least = min(least, spare[i])
        greatest = max(greatest, spare[SPAN + i])
    return total(count), total(sums), least, greatest
