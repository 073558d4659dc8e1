"""Parquet tables that are too tall for memory: a sample to fit to, then batch after batch."""

import contextlib
import dataclasses
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from gapless.api.filling import fitting, mixed
from gapless.api.filling import job as jobs
from gapless.api.filling.encoding import Encoding, gathered
from gapless.api.filling.in_memory import InMemory
from gapless.api.filling.mixed import Mixed
from gapless.api.filling.options import Options
from gapless.api.filling.sampled import Sample
from gapless.api.filling.summary import Summary
from gapless.blocks import windows
from gapless.blocks.windows import Part, Span
from gapless.data import kinds
from gapless.data.clock import Clock
from gapless.data.matrix import Hints
from gapless.data.pandas import categories, meaning
from gapless.data.pandas.meaning import Meaning
from gapless.errors import InputError
from gapless.files import formats
from gapless.files.document import Target, companions, fill_parts
from gapless.files.tables import parquet
from gapless.files.tables import table as tables
from gapless.files.tables.table import Edit, Table
from gapless.methods.fill import division
from gapless.numerics.arrays import Floats, Ints
from gapless.wording import listed


def shape(paths: Sequence[Path]) -> tuple[int, int]:
    """The rows of all the files, and the columns of the first."""
    with formats.reading(paths[0], "Parquet"):
        parts = list(map(parquet.dataset, paths))
        return sum(part.count_rows() for part in parts), len(parts[0].schema)


class TallTable:
    def __init__(self, paths: Sequence[Path], hints: Hints, options: Options) -> None:
        self._paths, self._path, self._options = paths, paths[0], options
        self._sources = parquet.source_of(paths)
        self._schema = parquet.with_index(
            self._sources[0].schema.empty_table(), self._sources[0], 0
        ).schema
        self.rows = sum(pq.read_metadata(path).num_rows for path in paths)
        # Which rows the fit reads depends on the table's meaning, so a first look must find that.
        found = self._look(len(self._schema), True, hints)
        time = found.time.names if found.time and found.arrangement.times is not None else False
        levels = {found.frame.columns[j]: own for j, own in found.levels.items()}
        self._hints = hints._replace(variables=found.names, time=time, levels=levels or None)
        self._meaning = self._look(len(found.measured), bool(time), self._hints)
        if self.can_stream:
            judged = jobs.read(
                self._sample,
                self._hints._replace(
                    time=False, trust_values=True, missing=self._meaning.screen.learnt()
                ),
            )
            said = hints.kinds if options.method == "auto" else "continuous"
            self._encoding = Encoding(kinds.find(judged, said, is_sample=True))
            self._bounds = jobs.bounds_of(judged, options.bounds)
            if (width := len(self._encoding.source)) > len(found.measured):
                self._meaning = self._look(width, bool(time), self._hints)

    def _look(self, variables: int, timed: bool, hints: Hints) -> Meaning:
        """Reads the sample for a table of so many variables."""
        self._division = division.divide(
            (self.rows, variables), self._options.sizes, may_tile=False
        )
        self._chosen = (
            windows.sample(self._division, timed) if self._division else np.arange(self.rows)
        )
        self._sample = self._table(self._taken(self._chosen), 0).frame()
        hints = hints._replace(place=lambda i: f"{self._path}, row {self._chosen[i] + 1}")
        return meaning.read(self._sample, hints)

    @property
    def can_stream(self) -> bool:
        """Not if it is long or out of order: then a row's neighbours may lie anywhere."""
        how = self._meaning.arrangement
        if self._division is None:
            return False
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
        clock = Clock.of(times if self._hints.time else None, n, self._options.max_gap)
        clock.check_sorted()
        return clock

    def write_fill(
        self, target: Target, advance: Callable[[float], None]
    ) -> tuple[Summary, InMemory]:
        """Returns the summary of all rows, and the sample's fill.

        Only the last batch tells which columns must be widened, so the fills wait on disk for it.
        """
        assert self._division is not None
        clock, trusted = self._clock(self._meaning), self._hints.trust_values
        time = clock.time
        known = self._meaning.screen.learnt()
        hints = self._hints._replace(
            time=time is not None and time, missing=known, trust_values=True
        )
        matrix, options = jobs.read(self._sample, hints), self._options
        encoding, bounds = self._encoding, self._bounds
        encoded = encoding.matrix(matrix, encoding.values(matrix.X))
        sample = Sample.of(encoded, fitting.on_sample(mixed.unbounded(options)), trusted)
        fitted = Mixed(matrix, encoding, options, bounds, None, lambda *_: sample.fitted)
        target = target.quoting(sample.plan(self._division))
        spans, measured = windows.cut(self._division, clock), self._meaning.measured
        own = [Span(start, start, stop, stop) for _, start, stop, _ in spans]
        parts = windows.stitched(
            (self._filled(sample, encoding, t) for t in self._tables(spans)), spans
        )
        parts = (_decoded(part, sample, encoding, bounds) for part in parts)
        complete = [j for j in self._meaning.informing if self._is_complete(j)]
        totals = np.zeros((4, len(measured)))
        wide = {j for j in measured if pa.types.is_integer(self._schema.types[j])}
        stderr, flags = (target.drafts[path] for path in companions(target.output, fill_parts(0)))
        with tempfile.TemporaryFile(dir=stderr.parent) as waiting, self._writing(target) as write:
            for table, part in zip(self._tables(own), parts, strict=True):
                empty = np.isnan(part.values)
                status = np.where(part.filled, 1.0, 2.0 * empty)
                write(
                    stderr,
                    table,
                    [
                        Edit(j, v, 0, "error")
                        for j, v in zip(measured, part.stderr.T, strict=True)
                        if j not in complete
                    ],
                    (),
                )
                write(
                    flags,
                    table,
                    [
                        Edit(j, v, 0, "flag")
                        for j, v in zip(measured, status.T, strict=True)
                        if j not in complete
                    ],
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
            labels = {j: pa.array(own.to_list()) for j, own in self._meaning.levels.items()}
            for table in self._tables(own):
                fills = zip(measured, np.load(waiting), strict=True)
                edits = [
                    Edit(j, v, np.inf, "fill", ~np.isnan(v), labels=labels.get(j))
                    for j, v in fills
                    if j in changed
                ]
                write(target.drafts[target.output], table, edits, wide)
        notes = parquet.widening_note([self._schema.names[j] for j in sorted(wide)])
        return self._summary(fitted, totals, kinds.described(encoding.variables) + notes), fitted

    def _is_complete(self, j: int) -> bool:
        """Whether a category has no gap in any row."""
        words = self._meaning.screen.words(name := self._schema.names[j])
        parts = (parquet.dataset(path).to_batches(columns=[name]) for path in self._paths)
        labels = (pd.Index(batch[0].unique().to_pandas()) for part in parts for batch in part)
        return not any(categories.cleaned(own, words).hasnans for own in labels)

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

    def _summary(self, fitted: InMemory, totals: Floats, more: list[str]) -> Summary:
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

    def _tables(self, spans: list[Span]) -> Iterator[Table]:
        """The rows that each span reads, in one pass through the files."""
        held, first, batches = self._schema.empty_table(), 0, self._batches(2**16)
        for low, _, _, high in spans:
            held, first = held[low - first :], low
            while first + len(held) < high:
                held = pa.concat_tables([held, next(batches)])
            yield self._table(held[: high - low], low)

    def _filled(self, sample: Sample, encoding: Encoding, table: Table) -> Part:
        screen = self._meaning.screen
        hints = self._hints._replace(place=table.place, missing=screen.learnt())
        clock = self._clock(found := meaning.read(table.frame(), hints))
        for name in {*screen.found, *found.screen.found}:  # Windows overlap, so none is counted.
            codes = [*screen.found.get(name, ()), *found.screen.found.get(name, ())]
            screen.found[name] = dict.fromkeys(codes)
        part = sample.fill(encoding.values(found.values), clock.since(self._clock(self._meaning)))
        unwanted = clock.too_long(np.isnan(found.values))
        if self._options.method != "regem":
            unwanted |= jobs.blank_records(found.values, clock.time)[:, None]
        return part.without((unwanted | found.as_typed)[:, encoding.source])


def _decoded(part: Part, sample: Sample, encoding: Encoding, bounds: tuple[Floats, Floats]) -> Part:
    """From the fill of the variables' parts. Only the filled cells get their own values back."""
    pieces = encoding.pieces(*part, sample.calibration, sample.fitted.hidden)
    values, stderr, filled = (array[:, : encoding.width] for array in part)
    values = gathered(pieces, values, lambda own: own.values).clip(*encoding.bounds(bounds))
    return Part(values, gathered(pieces, stderr, lambda own: own.errors), filled)
