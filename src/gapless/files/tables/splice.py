"""Cuts spans out of bytes, and puts new text in their places. Spans rise, and do not overlap."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gapless.numerics.arrays import Ints

TEXT = pa.large_string()


def _alternating(data: Any, starts: Ints, ends: Ints, low: int, high: int) -> pa.Array:
    """What precedes the first span, that span, what precedes the next, … Nothing is copied."""
    edges = np.empty(2 * len(starts) + 2, np.int64)
    edges[0], edges[1:-1:2], edges[2:-1:2], edges[-1] = low, starts, ends, high
    return pa.Array.from_buffers(
        TEXT, len(edges) - 1, [None, pa.py_buffer(edges), pa.py_buffer(data)]
    )


def spans(data: Any, starts: Ints, ends: Ints) -> pa.Array:
    return _alternating(data, starts, ends, 0, len(data)).take(np.arange(1, 2 * len(starts), 2))


def spliced(
    data: Any, starts: Ints, ends: Ints, new: pa.Array, low: int = 0, high: int | None = None
) -> pa.Buffer:
    """`data[low:high]`, with each span replaced. An empty span is a place to insert."""
    count = len(starts)
    pieces = _alternating(data, starts, ends, low, len(data) if high is None else high)
    order = np.arange(2 * count + 1)
    order[1::2] = len(order) + np.arange(count)
    joined = pa.concat_arrays([pieces, new.cast(TEXT)]).take(order)
    size = int(np.frombuffer(joined.buffers()[1], np.int64)[len(joined)])
    return joined.buffers()[2][:size] if size else pa.py_buffer(b"")


def joined(*parts: Any) -> pa.Array:
    """Arrays of text and fixed strings, end to end in each row."""
    cast = [pa.scalar(part, TEXT) if isinstance(part, str) else part.cast(TEXT) for part in parts]
    return pc.binary_join_element_wise(*cast, pa.scalar("", TEXT))


def either(where: Any, yes: Any, no: Any) -> pa.Array:
    yes, no = (
        pa.scalar(part, TEXT) if isinstance(part, str) else part.cast(TEXT) for part in (yes, no)
    )
    return pc.if_else(where, yes, no)
