"""Parquet tables that are too tall for memory: a sample to fit to, then batch after batch."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.dataset
import pyarrow.parquet as pq

from gapless.api import batches, fill
from gapless.api.batches import SHARED, Clock, Part
from gapless.api.fill import Options
from gapless.api.fill_result import FillResult
from gapless.api.summary import Summary
from gapless.data.matrix import Hints
from gapless.data.pandas import columns, frames
from gapless.data.pandas import series as long
from gapless.errors import InputError
from gapless.files import document, formats
from gapless.files.document import Target
from gapless.files.tables import document as tabular
from gapless.files.tables import parquet
from gapless.files.tables import table as tables
from gapless.files.tables.table import Reading, Table
from gapless.numerics.arrays import Floats, Ints
from gapless.wording import listed

_SAMPLE_CELLS = 500_000


def cells(paths: Sequence[Path]) -> int:
    with formats.reading(paths[0], "Parquet"):
        parts = [pyarrow.dataset.dataset(path, format="parquet") for path in paths]
        return sum(part.count_rows() * len(part.schema) for part in parts)


class Tall:
    def __init__(
        self, paths: Sequence[Path], reading: Reading, hints: Hints, options: Options
    ) -> None:
        self._paths, self._path, self._options = paths, paths[0], options
        with formats.reading(paths[0], "Parquet"):
            parts = [pyarrow.dataset.dataset(path, format="parquet") for path in paths]
            self._source = pyarrow.dataset.dataset(parts)
            self.rows = self._source.count_rows()
        self._chosen = chosen = batches.sample(
            self.rows, len(self._source.schema), _SAMPLE_CELLS, True
        )
        table = parquet.from_cells(self._taken(chosen), paths[0], reading)
        self._reading = dataclasses.replace(reading, columns=table.names)
        self._hints = hints._replace(variables=table.names)
        self._sample = self._frame(table)

    def _batches(self, size: int) -> Iterator[pa.Table]:
        schema = self._source.schema
        for path in self._paths:
            with pq.ParquetFile(path, pre_buffer=False, buffer_size=2**20) as file:
                if odd := sorted(set(file.schema_arrow.names) ^ set(schema.names)):
                    raise InputError(f"Only some of the files have {listed(odd)}.")
                reader = file.iter_batches(size)
                while True:
                    with formats.reading(path, "Parquet"):
                        if (batch := next(reader, None)) is None:
                            break
                    yield pa.table(batch).select(schema.names).cast(schema)

    def _taken(self, rows: Ints) -> pa.Table:
        parts, start = [], 0
        for batch in self._batches(2**16):
            parts.append(batch.take(rows[(rows >= start) & (rows < start + len(batch))] - start))
            start += len(batch)
        return pa.concat_tables(parts)

    def _frame(self, table: Table) -> Any:
        return tabular.frame(table, str(self._path), self._reading.date_format, self._hints.time)

    def _time(self, frame: Any) -> Any:
        """The rows' times; None if they have none, and False if they repeat."""
        labels = columns.labels(frame, frame.columns.get_indexer(self._hints.variables))
        if not (found := columns.find_time(labels, self._hints.time)):
            return None
        return False if (times := long.distinct(found[1])) is None else times

    @property
    def can_stream(self) -> bool:
        """Not if it is long or out of order: then a row's neighbours may lie anywhere."""
        form: Any = frames.read(self._sample, self._hints).form
        if (time := self._time(self._sample)) is None or time is False:
            return form.pivot is None
        return bool(time.is_monotonic_increasing or time.is_monotonic_decreasing)

    def _clock(self, frame: Any, timed: bool) -> Clock:
        if (time := self._time(frame) if timed else None) is False:
            raise InputError(f"{self._path} repeats its times in places. Add --no-time.")
        return Clock.of(time, len(frame), self._options.max_gap)

    def write_fill(
        self, target: Target, most: int, advance: Callable[[float], None]
    ) -> tuple[Summary, FillResult]:
        """In batches of `most` cells. Returns the summary of all rows, and the sample's fill."""
        timed = (time := self._time(self._sample)) is not None and time is not False
        clock = self._clock(self._sample, timed)
        hints = self._hints._replace(time=timed and clock.squeezed(self._chosen))
        fitted = fill.run(self._sample, hints, self._options._replace(max_gap=None))
        context = clock.context if timed or clock.longest is not None else 0
        width = len(fitted.summary.rows)
        size = max(most // width, 4 * context)
        totals = np.zeros((4, width))
        paths = [target.output, *document.companions(target.output, document.fill_parts(0))]
        with contextlib.ExitStack() as stack:
            writers: list[Any] = []
            for table, part in self._filled(fitted, size, context, timed):
                outputs = [self._edited(table, part, k, target.about) for k in range(len(paths))]
                writers = writers or [
                    stack.enter_context(pq.ParquetWriter(target.drafts[path], output.schema))
                    for path, output in zip(paths, outputs, strict=True)
                ]
                for writer, output in zip(writers, outputs, strict=True):
                    writer.write_table(output)
                empty = np.isnan(part.values)
                totals += [
                    (~empty & ~part.filled).sum(0),
                    part.filled.sum(0),
                    empty.sum(0),
                    np.nansum(part.stderr**2, 0),
                ]
                advance(len(part.values) / self.rows)
        return self._summary(fitted, totals, timed), fitted

    def _summary(self, fitted: FillResult, totals: Floats, timed: bool) -> Summary:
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
        notes = [
            f"Read {self._path}: {self.rows:,} records, in batches.",
            f"The model was fitted to {len(self._sample):,} of them{', along time' * timed}.",
        ]
        never = sum(not row.observed for row in rows)
        return dataclasses.replace(
            fitted.summary,
            rows=rows,
            notes=notes,
            validation=fitted.validation,
            never_observed=never,
        )

    def _windows(self, size: int, context: int) -> Iterator[tuple[pa.Table, int, slice]]:
        """Each with the number of its first row, and the place of its own rows in it."""
        held, first, start = self._source.schema.empty_table(), 0, 0
        for batch in self._batches(size):
            held = pa.concat_tables([held, batch])
            while len(held) >= start + size + max(context, 1):
                yield held[: start + size + context], first, slice(start, start + size)
                drop = start + size - context
                held, first, start = held[drop:], first + drop, context
        yield held, first, slice(start, len(held))

    def _filled(
        self, fitted: FillResult, size: int, context: int, timed: bool
    ) -> Iterator[tuple[Table, Part]]:
        """Each batch waits for the next, whose version of its last rows it is blended with."""
        waiting: tuple[Table, Part, Part] | None = None
        for stored, first, own in self._windows(size, context):
            table = parquet.from_cells(stored, self._path, self._reading, first)
            clock = self._clock(frame := self._frame(table), timed)
            whole = batches.part_of(batches.filled(fitted, frame, clock), clock)
            part = whole.cut(own)
            if waiting:
                before = whole.cut(slice(max(own.start - SHARED, 0), own.start))
                yield waiting[0], batches.blended(waiting[1], None, before)
                part = batches.blended(part, waiting[2], None)
            table = dataclasses.replace(
                table,
                cells=table.cells[own],
                values=table.values[own],
                as_typed=table.as_typed[own],
            )
            waiting = table, part, whole.cut(slice(own.stop, own.stop + SHARED))
        assert waiting is not None
        yield waiting[:2]

    def _edited(self, table: Table, part: Part, k: int, about: str) -> pa.Table:
        """The values, errors or flags. Every batch must come out in the same types."""
        arrays = part.values, part.stderr, np.where(part.filled, 1.0, 2.0 * np.isnan(part.values))
        edits = [
            tables.Edit(
                j,
                arrays[k][:, m],
                part.filled[:, m] if k == 0 else None,
                tables.FLAGS if k == 2 else 0,
            )
            for m, j in enumerate(table.columns.tolist())
        ]
        found = parquet.edited(table, edits, about)
        return found.cast(
            pa.schema([field.with_nullable(True) for field in found.schema], found.schema.metadata)
        )
