"""What a series' past says about another's present: running means, and delays."""

import math

import numpy as np
import scipy.fft

from gapless.numerics.arrays import Floats, Ints
from gapless.numerics.jit import kernel

# Delays are looked for up to this many steps, and this share of the series.
_LONGEST_DELAY, _LONGEST_SHARE = 200, 0.1


def running_mean(Z: Floats, memory: float) -> Floats:
    """Of each step and its past, with weights that fall to 1 / e in so many steps."""
    out, counts = np.empty(Z.shape), np.zeros(Z.shape[1])
    _running_mean(np.ascontiguousarray(Z), math.exp(-1 / memory), counts, out)
    return out


@kernel
def _running_mean(Z: Floats, kept: float, counts: Floats, out: Floats) -> None:
    for i in range(len(Z)):
        for j in range(Z.shape[1]):
            mean = out[i - 1, j] if i else 0.0
            counts[j] *= kept
            if Z[i, j] == Z[i, j]:
                counts[j] += 1
                mean += (Z[i, j] - mean) / counts[j]
            out[i, j] = mean


def delays(Z: Floats) -> tuple[Ints, Floats]:
    """(j, k): by how many steps variable j follows variable k, and their correlation then.

    That is the correlation of their changes from step to step, which has a sharper peak.
    """
    changes = np.nan_to_num(np.diff(Z[:20_000], axis=0))
    changes /= np.linalg.norm(changes, axis=0) + 1e-150
    most = min(_LONGEST_DELAY, int(_LONGEST_SHARE * len(Z)))
    size, lags = scipy.fft.next_fast_len(len(changes) + most, True), np.arange(-most, most + 1)
    spectra = scipy.fft.rfft(changes.T, size)
    found = abs(np.array([scipy.fft.irfft(own * spectra.conj(), size)[:, lags] for own in spectra]))
    return lags[found.argmax(axis=2)].astype(np.int64), found.max(axis=2).astype(np.float64)
