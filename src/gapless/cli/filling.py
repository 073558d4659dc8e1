"""A run of `gapless fill`: at once if it fits in memory, and else in blocks or in batches."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gapless.api import display
from gapless.api.filling import fitting
from gapless.api.filling.in_memory import InMemory
from gapless.api.filling.options import Options
from gapless.api.filling.summary import Summary
from gapless.cli.resources import Resources
from gapless.data.matrix import Hints
from gapless.errors import InputError
from gapless.files import formats, opening
from gapless.files.document import Reading, Target
from gapless.methods.fill.division import WHOLE

# About what the default fill takes along time.
_BYTES_PER_CELL = 450


@dataclass(frozen=True)
class Run:
    sources: Sequence[Path]
    reading: Reading
    hints: Hints
    options: Options
    target: Target
    room: Resources
    draws: int
    add_rows: bool
    report: Path | None

    def fill(self) -> Summary:
        if (summary := self._in_batches()) is not None:
            return summary
        source = opening.read(self.sources, self.reading, self.hints, self._holds)
        source.prepare(self.target, self.hints, self.add_rows)
        if getattr(source, "is_lazy", False):
            return self._in_blocks(source)
        shown = self.room.shown and self.options.method != "regem"
        with display.bar("Filling", shown, measured=self.options.method == "auto") as advance:
            result = fitting.run(source.data, source.hints(self.hints), self.options, advance)
        plan = result.plan if result.cells.filled.any() else None
        source.write_fill(self.target.quoting(plan), result, self.draws)
        self._write_report(result, "")
        return dataclasses.replace(result.summary, notes=source.notes + result.summary.notes)

    def _holds(self, cells: int, may_differ: bool = False) -> bool:
        """Draws cannot be made in pieces, and data that are not large are always fitted whole."""
        same_in_pieces = self.options.method == "auto" and not may_differ
        if self.draws and self.room.scheduler:
            raise InputError("--draws needs the data in one process, so it excludes --scheduler.")
        if self.draws or (cells <= 2 * self.options.sizes.sample and not self.room.scheduler):
            return True
        return self.room.holds(_BYTES_PER_CELL * cells, same_in_pieces)

    def _in_blocks(self, source: Any) -> Summary:
        from gapless.files.grids import streaming

        size = 7 * source.data.nbytes
        with self.room.workspace(self.target, self.sources, size) as work:
            with display.bar("Reading, and fitting to a sample", self.room.shown, measured=False):
                result = streaming.start_fill(source, self.hints, self.options, work)
            if not isinstance(result, InMemory):
                result = streaming.finish_fill(result, work)
            with display.bar("Writing", self.room.shown, measured=False):
                source.write_fill(self.target.quoting(result.plan), result, 0)
                if self.report:
                    self._write_report(result.excerpt(), ": an excerpt")
        notes = source.notes + work.notes + result.summary.notes
        return dataclasses.replace(result.summary, notes=notes)

    def _in_batches(self) -> Summary | None:
        """None unless it is a tall Parquet table, with a record in each row."""
        if {formats.of(self.sources[0]), formats.of(self.target.output)} != {"Parquet"}:
            return None
        from gapless.files.tables import batches

        # The folders of a partitioned table hold some of its columns.
        plain = all(path.is_file() for path in self.sources) and not self.add_rows
        rows, columns = batches.shape(self.sources)
        # In memory, a table that wide is cut into tiles, which batches of rows are not.
        if not plain or self._holds(rows * columns, may_differ=columns > WHOLE):
            return None
        table = batches.TallTable(self.sources, self.hints, self.options)
        if not table.can_stream:
            return None
        with display.bar("Filling", self.room.shown) as advance:
            summary, sample = table.write_fill(self.target, advance)
        self._write_report(sample, ": a sample")
        return summary

    def _write_report(self, result: InMemory, part: str) -> None:
        if self.report:
            from gapless.report import page

            text = page(result, self.sources[0].name + part, self.target.about)
            self.target.drafts[self.report].write_text(text, "utf_8")
