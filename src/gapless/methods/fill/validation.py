"""Known values to hide for validation: copies of the data's own gaps, moved elsewhere.

Single cells hidden at random would flatter every method, and say nothing about large gaps.
"""

import numpy as np

from gapless.methods.fill import space
from gapless.numerics.arrays import Bools, Floats, Ints

# With fewer hidden values than this, nothing is learnt from them.
FEWEST = 30
# Rounds go on until this many values have been hidden, but their number stays within these limits.
_ENOUGH = 8000
_FEWEST_ROUNDS, MOST_ROUNDS = 2, 12
# A single round is enough if it hides this many values.
_ONE_ROUND_FROM = 40_000
# The least and the most of the known values that one round hides.
_LEAST_SHARE, _MOST_SHARE = 0.05, 0.5
# Long gaps hide at most this share of a variable's values, unless it has fewer than the second
# number anyway. With more hidden, the errors were two to eight times those in the real gaps.
_MOST_OF_A_VARIABLE, _WELL_OBSERVED = 0.7, 12
# A whole copy of scattered gaps would make them twice as dense, so only this share of it is used.
_THINNED = 0.4


def rounds(
    gaps: Bools, usable: Bools, ordered: bool, points: Floats | None, rng: np.random.Generator
) -> list[Bools]:
    """Each round's hidden cells. Only the `usable` records take part. Points are unit vectors."""
    own, masks, hidden = gaps[usable], [], 0
    # Complete variables need no fill, and do not count towards the share that is to be hidden.
    gappy = own.any(axis=0) if own.any() and len(own) > 1 else slice(None)
    known, counts = np.count_nonzero(~own[:, gappy]), own.sum(axis=1)
    binomial = counts.mean() * (1 - own.mean())
    scattered = len(own) > 9 and not persist(own) and counts.var() < 2 * binomial
    twins = _twins(own)
    for turn in range(MOST_ROUNDS):
        mask = np.zeros(own.shape, bool)
        for copy in range(30):
            # Shifts by the golden section spread evenly, however many of them there are.
            share = (0.31 + 0.618 * (turn + MOST_ROUNDS * copy)) % 1
            # A gap at an end is filled by extrapolation. So is its mirror image, at the other end.
            mirrored = ordered and turn == copy == 0
            mask |= (own[::-1] if mirrored else _moved(own, share, ordered, points, rng)) & ~own
            if np.count_nonzero(mask) >= _LEAST_SHARE * known:
                break
        else:
            mask |= (rng.random(own.shape) < _LEAST_SHARE) & ~own
        if turn % 2 and not (ordered or scattered) and np.mean(counts == 0) > 0.2:
            # On a complete record, a copy of a gap poses the same problem as its original.
            mask &= (counts == 0)[:, None]
        if scattered:
            mask &= rng.random(mask.shape) < max(
                _THINNED, _LEAST_SHARE * known / max(mask.sum(), 1)
            )
        _leave_enough(mask, own, ordered, rng)
        if ordered and persist(own):
            _spare_variables(mask, own)
        mask = mask.take(twins, axis=1)
        masks.append(np.zeros(gaps.shape, bool))
        masks[-1][usable], hidden = mask, hidden + int(mask.sum())
        if hidden >= _ONE_ROUND_FROM or (hidden >= _ENOUGH and len(masks) >= _FEWEST_ROUNDS):
            break
    return masks


def _twins(gaps: Bools) -> Ints:
    """For each variable, the first that has the very same gaps.

    Such variables are hidden together, as they fail together. Else the sine of a direction would
    give its cosine away. In a few records, gaps may be the same by chance.
    """
    twins, seen = np.arange(gaps.shape[1]), dict[bytes, int]()
    for j in np.flatnonzero(gaps.any(axis=0) & (len(gaps) >= 20)).tolist():
        twins[j] = seen.setdefault(np.packbits(gaps[:, j]).tobytes(), j)
    return twins


def persist(gaps: Bools) -> bool:
    """Whether a gap usually lasts for several records."""
    return bool(np.count_nonzero(gaps[1:] & gaps[:-1]) > 0.6 * np.count_nonzero(gaps))


def come_in_runs(gaps: Bools) -> bool:
    """Whether gaps last longer than by chance, as they do if the rows are in an order."""
    shares = gaps.mean(axis=0)
    by_chance = len(gaps) * (shares @ shares)
    lasting = np.count_nonzero(gaps[1:] & gaps[:-1])
    return persist(gaps) and bool(lasting - by_chance > (gaps.sum() - by_chance) / 2 + 5)


def _moved(
    gaps: Bools, share: float, ordered: bool, points: Floats | None, rng: np.random.Generator
) -> Bools:
    n, p = gaps.shape
    if n > 1 or points is None:
        return (
            np.roll(gaps, 1 + int(share * (n - 1)), axis=0) if ordered else gaps[rng.permutation(n)]
        )
    # An image's gaps move in space, wrapping around its box of longitudes and latitudes.
    east = points[:, :2] @ [1, 1j]
    chart = np.column_stack(
        [np.angle(east * east.sum().conj()), np.arctan2(points[:, 2], abs(east))]
    )
    low, span = chart.min(axis=0), np.ptp(chart, axis=0) + 1e-12
    shifted = np.vstack([chart, low + (chart - low + span * rng.random(2)) % span])
    return gaps[:, space.neighbours(shifted, p + np.arange(p), np.arange(p), 1)[0][:, 0]]


def _spare_variables(mask: Bools, gaps: Bools) -> None:
    """Give values back from the middle of the series, so that gaps at its ends stay there."""
    known, n = np.count_nonzero(~gaps, axis=0), len(gaps)
    inwards = np.argsort(-abs(np.arange(n) - (n - 1) / 2), kind="stable")
    most = np.where(known < _WELL_OBSERVED, n, _MOST_OF_A_VARIABLE * known)
    mask[inwards] &= np.cumsum(mask[inwards], axis=0) <= most


def _leave_enough(mask: Bools, gaps: Bools, ordered: bool, rng: np.random.Generator) -> None:
    """Where gaps are most of the data, copies of them all would leave a different problem."""
    share = mask.sum() / max(int(np.sum(~gaps)), 1)
    if share > _MOST_SHARE:
        n, p = mask.shape
        kept = _MOST_SHARE / share
        if n == 1:
            mask &= rng.random(p) < kept
        else:
            length = max(n // 40, 1) if ordered else 1  # Whole stretches stay or go.
            mask[rng.random((n,))[np.arange(n) // length] >= kept] = False
