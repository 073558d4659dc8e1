"""Parquet tables that are too tall for memory: a sample to fit to, then batch after batch."""

import contextlib
import dataclasses
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from gapless.api import batches, fitting
from gapless.api.batches import SHARED, Clock, Part
from gapless.api.fill_options import Options
from gapless.api.fill_result import FillResult
from gapless.api.summary import Summary
from gapless.data.matrix import Hints
from gapless.data.pandas import meaning
from gapless.data.pandas.meaning import Meaning
from gapless.errors import InputError
from gapless.files import formats
from gapless.files.document import Target, companions, fill_parts
from gapless.files.tables import parquet
from gapless.files.tables import table as tables
from gapless.files.tables.table import Edit, Table
from gapless.numerics.arrays import Floats, Ints
from gapless.wording import listed

_SAMPLE_CELLS = 500_000


def cells(paths: Sequence[Path]) -> int:
    with formats.reading(paths[0], "Parquet"):
        return sum(part.count_rows() * len(part.schema) for part in map(parquet.dataset, paths))


class TallTable:
    def __init__(self, paths: Sequence[Path], hints: Hints, options: Options) -> None:
        self._paths, self._path, self._options = paths, paths[0], options
        self._sources = parquet.source_of(paths)
        self._schema = parquet.with_index(
            self._sources[0].schema.empty_table(), self._sources[0], 0
        ).schema
        self.rows = sum(pq.read_metadata(path).num_rows for path in paths)
        self._chosen = batches.sample(self.rows, len(self._schema), _SAMPLE_CELLS, True)
        self._sample = self._table(self._taken(self._chosen), 0).frame()
        hints = hints._replace(place=lambda i: f"{self._path}, row {self._chosen[i] + 1}")
        self._meaning = found = meaning.read(self._sample, hints)
        time = found.time.names if found.time and found.arrangement.times is not None else False
        self._hints = hints._replace(variables=found.names, time=time)

    @property
    def can_stream(self) -> bool:
        """Not if it is long or out of order: then a row's neighbours may lie anywhere."""
        how = self._meaning.arrangement
        if how.names is not None or not how.is_plain or len(self._meaning.rows) < len(self._sample):
            return False
        return (
            how.times is None
            or how.times.is_monotonic_increasing
            or how.times.is_monotonic_decreasing
        )

    def _table(self, stored: pa.Table, first_row: int) -> Table:
        return tables.bare(stored, self._path, self._sources[0], first_row)

    def _batches(self, size: int) -> Iterator[pa.Table]:
        for path, source in zip(self._paths, self._sources, strict=True):
            with pq.ParquetFile(path, pre_buffer=False, buffer_size=2**20) as file:
                reader, done = file.iter_batches(size), 0
                while True:
                    with formats.reading(path, "Parquet"):
                        if (batch := next(reader, None)) is None:
                            break
                    own, done = parquet.with_index(pa.table(batch), source, done), done + len(batch)
                    if odd := sorted(set(own.column_names) ^ set(self._schema.names)):
                        raise InputError(f"Only some of the files have {listed(odd)}.")
                    own = own.select(self._schema.names)
                    if odd := [
                        a.name
                        for a, b in zip(own.schema, self._schema, strict=True)
                        if a.type != b.type
                    ]:
                        raise InputError(f"The files differ in the types of {listed(odd)}.")
                    yield own.cast(self._schema)

    def _taken(self, rows: Ints) -> pa.Table:
        parts, start = [], 0
        for batch in self._batches(2**16):
            parts.append(batch.take(rows[(rows >= start) & (rows < start + len(batch))] - start))
            start += len(batch)
        return pa.concat_tables(parts)

    def _clock(self, found: Meaning) -> Clock:
        times, n = found.arrangement.times, len(found.frame)
        if self._hints.time and (
            times is None or len(times) < n or found.arrangement.names is not None
        ):
            raise InputError(f"{self._path} repeats or lacks its times in places. Add --no-time.")
        return Clock.of(times if self._hints.time else None, n, self._options.max_gap)

    def write_fill(
        self, target: Target, most: int, advance: Callable[[float], None]
    ) -> tuple[Summary, FillResult]:
        """In batches of `most` cells. Returns the summary of all rows, and the sample's fill.

        Only the last batch tells which columns must be widened, so the fills wait on disk for it.
        """
        clock, is_timed = self._clock(self._meaning), bool(self._hints.time)
        hints = self._hints._replace(time=is_timed and clock.squeezed(self._chosen))
        fitted = fitting.run(self._sample, hints, self._options._replace(max_gap=None))
        context = clock.context if is_timed or clock.longest is not None else 0
        measured = self._meaning.measured
        size, totals = max(most // len(measured), 4 * context), np.zeros((4, len(measured)))
        wide = {j for j in measured if pa.types.is_integer(self._schema.types[j])}
        stderr, flags = (target.drafts[path] for path in companions(target.output, fill_parts(0)))
        with tempfile.TemporaryFile(dir=stderr.parent) as waiting, self._writing(target) as write:
            for table, part in self._filled(fitted, size, context):
                empty = np.isnan(part.values)
                status = np.where(part.filled, 1.0, 2.0 * empty)
                write(
                    stderr,
                    table,
                    [Edit(j, v, 0, "error") for j, v in zip(measured, part.stderr.T, strict=True)],
                    (),
                )
                write(
                    flags,
                    table,
                    [Edit(j, v, 0, "flag") for j, v in zip(measured, status.T, strict=True)],
                    (),
                )
                np.save(waiting, np.where(part.filled, part.values, np.nan).T)
                wide = {j for j in wide if parquet.is_exact_as_float(table.cells[j])}
                totals += [
                    (status == 0).sum(0),
                    part.filled.sum(0),
                    empty.sum(0),
                    np.nansum(part.stderr**2, 0),
                ]
                advance(len(part.values) / self.rows)
            changed = [j for j, count in zip(measured, totals[1], strict=True) if count]
            wide &= set(changed)
            waiting.seek(0)
            for stored, first, own in self._windows(size, context):
                fills = zip(measured, np.load(waiting), strict=True)
                edits = [Edit(j, v, np.inf, "fill", ~np.isnan(v)) for j, v in fills if j in changed]
                write(target.drafts[target.output], self._table(stored[own], first), edits, wide)
        notes = parquet.widening_note([self._schema.names[j] for j in sorted(wide)])
        return self._summary(fitted, totals, notes), fitted

    @contextlib.contextmanager
    def _writing(self, target: Target) -> Iterator[Any]:
        """Gives a function that appends a batch, with its edits, to a file."""
        writers: dict[Path, Any] = {}

        def write(path: Path, table: Table, edits: list[Edit], wide: set[int]) -> None:
            out = parquet.edited(table, edits, wide, [target.about], len(self._paths) == 1)
            if path not in writers:
                writers[path] = stack.enter_context(
                    pq.ParquetWriter(path, out.schema, **self._sources[0].options)
                )
            writers[path].write_table(out.cast(writers[path].schema))

        with contextlib.ExitStack() as stack:
            yield write

    def _summary(self, fitted: FillResult, totals: Floats, more: list[str]) -> Summary:
        rows = [
            row._replace(
                observed=int(seen),
                filled=int(new),
                empty=int(left),
                rmse=(squares / new) ** 0.5 if new else np.nan,
            )
            for row, (seen, new, left, squares) in zip(
                fitted.summary.rows, totals.T.tolist(), strict=True
            )
        ]
        time = f", along {listed(self._hints.time)}" if self._hints.time else ", without a time"
        notes = [
            f"Read {self._path}: {self.rows:,} records, in batches.",
            f"The model was fitted to {len(self._sample):,} of them{time}.",
            *self._meaning.screen.report(),
            *more,
        ]
        never = sum(not row.observed for row in rows)
        return dataclasses.replace(
            fitted.summary,
            rows=rows,
            notes=notes,
            validation=fitted.validation,
            never_observed=never,
            absent=0,
        )

    def _windows(self, size: int, context: int) -> Iterator[tuple[pa.Table, int, slice]]:
        """Each with the number of its first row, and the place of its own rows in it."""
        held, first, start = self._schema.empty_table(), 0, 0
        for batch in self._batches(size):
            held = pa.concat_tables([held, batch])
            while len(held) >= start + size + max(context, 1):
                yield held[: start + size + context], first, slice(start, start + size)
                drop = start + size - context
                held, first, start = held[drop:], first + drop, context
        yield held, first, slice(start, len(held))

    def _filled(self, fitted: FillResult, size: int, context: int) -> Iterator[tuple[Table, Part]]:
        """Each batch waits for the next, whose version of its last rows it is blended with."""
        waiting: tuple[Table, Part, Part] | None = None
        screen = self._meaning.screen
        for stored, first, own in self._windows(size, context):
            table = self._table(stored, first)
            hints = self._hints._replace(place=table.place, missing=screen.learnt())
            clock = self._clock(found := meaning.read(frame := table.frame(), hints))
            for name in {
                *screen.found,
                *found.screen.found,
            }:  # Windows overlap, so none is counted.
                screen.found[name] = dict.fromkeys(
                    [*screen.found.get(name, ()), *found.screen.found.get(name, ())]
                )
            frame.isetitem(found.measured, found.values)
            whole = batches.part_of(batches.filled(fitted, frame, clock), clock)
            part = whole.cut(own)
            if waiting:
                before = whole.cut(slice(max(own.start - SHARED, 0), own.start))
                yield waiting[0], batches.blended(waiting[1], None, before)
                part = batches.blended(part, waiting[2], None)
            waiting = (
                self._table(stored[own], first),
                part,
                whole.cut(slice(own.stop, own.stop + SHARED)),
            )
        assert waiting is not None
        yield waiting[:2]
