"""Banded matrices applied along each axis of an array in turn: every separable sum.

Arrays are (channel, axis 0, …, last axis), with the last axis padded by `row_length`.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from gapless.numerics import threads
from gapless.numerics.arrays import Floats, Ints
from gapless.numerics.jit import inline, kernel
from gapless.numerics.simd import (
    BLOCK,
    SPAN,
    Lanes,
    aligned,
    if_less,
    item,
    load_block,
    padded,
    splat_block,
    store,
)

# Takes (sources, targets), which broadcast, to a stack of matrices' entries, one for each exponent.
Entries = Callable[[Floats, Floats], Floats]

SECONDS_PER_TAP = 2.5e-11
# A strip of this many doubles in each channel stays in the cache from one axis to the next.
_STRIP = 2**16
# With few channels, taller strips gain more from reading each input less often than they lose.
_TALL = 16

# In place of a channel's number, these read channel 0 as 1 or as itself, and its NaN as 0. An array
# with gaps then needs half the memory, and half the time to pass through it.
PRESENT, VALUE = -1, -2


class Band(NamedTuple):
    """Matrices cut into tiles of outputs. A tile reads `taps.shape[2]` inputs from its start."""

    starts: Ints
    taps: Floats  # (exponent, tile, input, output)
    length: int  # of the output, before padding


def row_length(count: int) -> int:
    """Whole blocks, but no multiple of 2 KiB, which would put a column in few cache sets."""
    length = padded(count, SPAN)
    return length + SPAN * (length % 256 == 0)


def empty(channels: int, shape: Sequence[int], zeroed: bool = False) -> Floats:
    return aligned(channels, *shape[:-1], row_length(shape[-1]), zeroed=zeroed)


def band(sources: Floats, targets: Floats, radius: float, entries: Entries, last: bool) -> Band:
    """The matrices between two rising axes, at least where they lie within the radius."""
    tile, length = (
        (SPAN, row_length(len(targets))) if last else (BLOCK, padded(len(targets), BLOCK))
    )
    tiles = targets[np.minimum(np.arange(length), len(targets) - 1)].reshape(-1, tile)
    starts = sources.searchsorted(tiles[:, 0] - radius)
    width = max(int((sources.searchsorted(tiles[:, -1] + radius, "right") - starts).max()), 1)
    starts = np.minimum(starts, len(sources) - width)
    inputs = sources[starts[:, None] + np.arange(width), None]
    outputs = tiles[:, None]
    values = entries(inputs, outputs)
    taps = aligned(*values.shape, zeroed=False)
    # Far entries are dropped before they are so small that subnormal products slow things down.
    np.multiply(values, abs(values) > 1e-100, out=taps)
    return Band(starts, taps, len(targets))


def seconds(
    levels: Sequence[int],
    sources: Sequence[int],
    targets: Sequence[int],
    taps: Sequence[float],
    made: bool = False,
) -> float:
    """What `contract` costs, with so many results and taps for each axis; and the bands with it,
    unless they are made.
    """
    cost = 0.0
    for axis, results in enumerate(levels):
        size = math.prod(targets[: axis + 1]) * math.prod(sources[axis + 1 :])
        tile = SPAN if axis == len(levels) - 1 else BLOCK
        width = min(taps[axis] + tile * sources[axis] / targets[axis], sources[axis])
        cost += results * size * (width + 20) * SECONDS_PER_TAP + 5e-5
        cost += 0 if made else 1e-8 * targets[axis] * width
    return cost


def strips(bands: Sequence[Band], source: Floats, levels: Sequence[Ints]) -> list[slice]:
    """Tasks: ranges of the first axis's outputs, in whole tiles."""
    tile = bands[0].taps.shape[3]
    targets = [band.length for band in bands]
    taps = [band.taps.shape[2] for band in bands]
    cost = seconds([len(level) for level in levels], source.shape[1:], targets, taps, made=True)
    parts = threads.split(len(bands[0].starts), cost)
    return [slice(part.start * tile, min(part.stop * tile, targets[0])) for part in parts]


def contract(
    source: Floats,
    bands: Sequence[Band],
    levels: Sequence[Ints],
    rows: slice,
    least_height: int = 1,
) -> Iterator[tuple[slice, Floats]]:
    """These rows of the result, strip by strip. `levels` is as `moments.contractions` gives it.

    Each strip is (term, rows, …, padded last axis), and is overwritten by the next.
    """
    tile = bands[0].taps.shape[3]
    lengths = [band.length for band in bands[1:-1]] + [row_length(bands[-1].length)]
    if len(bands) == 1:
        result = aligned(len(levels[0]), 1, lengths[0], zeroed=False)
        tiles = slice(rows.start // tile, padded(rows.stop, tile) // tile)
        _along_last(
            source[:, None],
            bands[0].starts,
            bands[0].taps,
            levels[0],
            result,
            tiles.start,
            tiles.stop,
        )
        yield rows, result[:, 0, rows]
        return
    height = padded(max(_STRIP // math.prod(lengths), least_height), BLOCK)
    buffers: dict[tuple[int, int], Floats] = {}
    for top in range(rows.start, rows.stop, height):
        count, current = min(height, rows.stop - top), source
        for axis, (band, level) in enumerate(zip(bands, levels, strict=True)):
            shape = (len(level), count, *lengths[:axis], *source.shape[axis + 2 :])
            if (axis, count) not in buffers:
                buffers[axis, count] = aligned(*shape, zeroed=False)
            result = buffers[axis, count]
            before = math.prod(shape[1 : axis + 1])
            flat = current.reshape(len(current), before, current.shape[axis + 1], -1)
            into = result.reshape(len(level), before, shape[axis + 1], -1)
            if axis < len(bands) - 1:
                _along_inner(flat, band.starts, band.taps, level, into, top // tile * (axis == 0))
            else:
                flat = flat.reshape(flat.shape[:3])
                into = into.reshape(into.shape[:3])
                _along_last(flat, band.starts, band.taps, level, into, 0, len(band.starts))
            current = result
        yield slice(top, top + count), current


def apply(source: Floats, bands: Sequence[Band], channels: Sequence[int] = ()) -> Floats:
    """These channels, or else all, through the first matrix of each band."""
    channels = channels or range(len(source))
    levels = [np.array([(c, 0) for c in which]) for which in (channels, range(len(channels)))]
    levels += levels[1:] * len(bands)
    del levels[len(bands) :]
    result = empty(len(channels), [band.length for band in bands], zeroed=len(bands) == 1)

    def task(rows: slice) -> None:
        for part, strip in contract(source, bands, levels, rows, _TALL):
            result[:, part] = strip

    threads.each(task, strips(bands, source, levels))
    return result


@inline
def _tile(
    left: Floats,
    rows: tuple[int, int, int, int],
    step: int,
    right: Floats,
    at: int,
    stride: int,
    count: int,
    channel: int,
) -> tuple[Lanes, Lanes, Lanes, Lanes]:
    """Four rows of a product, by flat index: Σ_k left[row + k · step] · right[at + k · stride]."""
    r0, r1, r2, r3 = rows
    s0 = s1 = s2 = s3 = splat_block(0.0)
    for k in range(count):
        across, i = load_block(right, (0, at + k * stride)), k * step
        if channel == PRESENT:
            across = if_less(across, np.inf, 1.0, 0.0)
        elif channel == VALUE:
            across = if_less(across, np.inf, across, 0.0)
        s0 = s0 + item(left, (0, r0 + i)) * across
        s1 = s1 + item(left, (0, r1 + i)) * across
        s2 = s2 + item(left, (0, r2 + i)) * across
        s3 = s3 + item(left, (0, r3 + i)) * across
    return s0, s1, s2, s3


@kernel
def _along_inner(
    source: Floats, starts: Ints, taps: Floats, level: Ints, out: Floats, first: int
) -> None:
    """Arrays are (channel, before, axis, after). `out` starts at this tile."""
    _, before, length, stride = out.shape
    for outer in range(before):
        for at in range(0, stride, SPAN):
            for t in range(len(level)):
                plane = source[max(level[t, 0], 0), outer]
                for row in range(0, length, BLOCK):
                    tile = first + row // BLOCK
                    left, start = taps[level[t, 1], tile], starts[tile] * stride + at
                    s0, s1, s2, s3 = _tile(
                        left, (0, 1, 2, 3), BLOCK, plane, start, stride, len(left), level[t, 0]
                    )
                    _store_rows(out[t, outer], row, at, s0, s1, s2, s3)


@kernel
def _along_last(
    source: Floats, starts: Ints, taps: Floats, level: Ints, out: Floats, first: int, stop: int
) -> None:
    """Arrays are (channel, before, axis). Only these tiles of `out` are written."""
    _, before, stride = source.shape
    for t in range(len(level)):
        for tile in range(first, stop):
            left, right = source[level[t, 0]], taps[level[t, 1], tile]
            for row in range(0, before, BLOCK):
                r0, last = row * stride + starts[tile], (before - 1) * stride + starts[tile]
                rows = (
                    r0,
                    min(r0 + stride, last),
                    min(r0 + 2 * stride, last),
                    min(r0 + 3 * stride, last),
                )
                s0, s1, s2, s3 = _tile(left, rows, 1, right, 0, SPAN, len(right), 0)
                _store_rows(out[t], row, tile * SPAN, s0, s1, s2, s3)


@inline
def _store_rows(out: Floats, row: int, at: int, s0: Lanes, s1: Lanes, s2: Lanes, s3: Lanes) -> None:
    """Rows past the end land on the last one, and are then overwritten by it."""
    last = len(out) - 1
    store(out, (min(row + 3, last), at), s3)
    store(out, (min(row + 2, last), at), s2)
    store(out, (min(row + 1, last), at), s1)
    store(out, (row, at), s0)
