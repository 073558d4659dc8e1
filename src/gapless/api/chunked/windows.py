"""Windows along the records, each blended into its neighbours."""

from typing import Any

from gapless.api import batches
from gapless.api.batches import SHARED, Clock, Part
from gapless.api.chunked import blocks
from gapless.api.chunked.blocks import Span


def cut(n: int, size: int, clock: Clock) -> list[Span]:
    """A short last one reads further back, so that its model rests on as many records."""
    context = clock.context if clock.time is not None or clock.longest is not None else 0
    *first, last = blocks.spans(n, max(size, 2 * SHARED), context)
    return [*first, last._replace(low=max(min(last.low, n - size), 0))]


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
