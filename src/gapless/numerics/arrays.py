"""Names for the kinds of array that the package passes around."""

import sys

import numpy as np
from numpy.typing import NDArray

type Floats = NDArray[np.float64]
type Ints = NDArray[np.int64]
type Bools = NDArray[np.bool_]

EPS = sys.float_info.epsilon


def offsets(sizes: Ints) -> Ints:
    """Where pieces of these sizes start when laid end to end, and where the last one ends."""
    starts = np.zeros(len(sizes) + 1, np.int64)
    np.cumsum(sizes, out=starts[1:])
    return starts
