"""Windows along the records, each blended into its neighbours."""

from typing import Any, NamedTuple

import numpy as np

from gapless.api import batches
from gapless.api.batches import SHARED, Clock, Part
from gapless.api.chunked import blocks
from gapless.api.chunked.blocks import Span
from gapless.numerics.arrays import Floats, Ints

# So many runs of so many records, spread over a series.
_ANCHORS, _ANCHOR = 8, 8


def cut(n: int, size: int, clock: Clock) -> list[Span]:
    """A short last one reads further back, so that its model rests on as many records."""
    context = clock.context if clock.time is not None or clock.longest is not None else 0
    *first, last = blocks.spans(n, max(size, 2 * SHARED), context)
    return [*first, last._replace(low=max(min(last.low, n - size), 0))]


class Stretch(NamedTuple):
    """A window's records, among a few from the rest of the series.

    Those tell how a pixel goes with its neighbours when this window lacks it throughout.
    """

    records: Ints
    own: slice  # the window's place among them
    time: Floats | None  # of them all
    clock: Clock  # of the window


def stretch(window: Span, n: int, clock: Clock) -> Stretch:
    starts = np.linspace(0, max(n - _ANCHOR, 0), _ANCHORS).astype(np.int64)
    records = np.union1d(window.read, np.add.outer(starts, np.arange(min(_ANCHOR, n))))
    first = int(records.searchsorted(window.low))
    time = clock.of_records(records).squeezed(records, _ANCHOR)
    return Stretch(
        records, slice(first, first + len(window.read)), time, clock.of_records(window.read)
    )


def stitched(parts: list[Any], windows: list[Span]) -> list[Any]:
    """From each window's delayed fill of all that it reads, to that of its own records."""
    if len(windows) == 1:
        return parts

    def version(k: int, start: int, stop: int) -> Any:
        if not 0 <= k < len(windows) or not windows[k].low <= start < stop <= windows[k].high:
            return None
        return blocks.task(Part.cut, parts[k], slice(start - windows[k].low, stop - windows[k].low))

    return [
        blocks.task(
            batches.blended,
            version(k, start, stop),
            version(k - 1, start, min(start + SHARED, stop)),
            version(k + 1, stop - SHARED, stop),
        )
        for k, (_, start, stop, _) in enumerate(windows)
    ]
