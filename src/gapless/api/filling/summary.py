"""What a fill did and how wrong it is, in numbers and in words."""

import html
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from gapless.numerics.arrays import Floats
from gapless.wording import aligned, counted, listed

_MOST_ROWS = 12


@dataclass(frozen=True)
class Validation:
    """How wrong the fill is, judging by known values hidden in gaps like the real ones."""

    count: int
    """How many values were hidden. With 0 the data were too few, and the errors are unvalidated."""
    error: float
    """The rms error to expect in the real gaps, in their columns' standard deviations."""
    rmse: float
    """The same in the data's units. NaN where the variables differ in their units or scales."""
    hidden_error: float
    """`error` on the hidden values. Their gaps add to the real ones, so it is often larger."""
    hidden_rmse: float
    coverage: float
    """The share of the hidden values inside 90 % intervals that were calibrated without them."""

    @property
    def validated(self) -> bool:
        return self.count > 0

    def __str__(self) -> str:
        if not self.validated:
            return (
                "Unvalidated: there are too few values to hide any. The intervals are wide guesses."
            )
        expected, measured = f"{self.error:.2g} standard deviations", f"{self.hidden_error:.2g}"
        if self.rmse == self.rmse:
            expected, measured = f"{self.rmse:.3g} rms ({expected})", f"{self.hidden_rmse:.3g}"
        return (
            f"Expected error {expected}. On {self.count:,} hidden values it was {measured}, "
            f"and the 90 % intervals held {100 * self.coverage:.0f} %."
        )


class Row(NamedTuple):
    """One column of a table, or one variable of a dataset."""

    name: str
    units: str
    observed: int
    filled: int
    empty: int
    rmse: float
    """The rms error to expect in its gaps, in its own units. NaN without any."""
    coverage: float
    """The share of its hidden values inside their 90 % intervals. NaN if they were too few."""

    def spelt(self) -> list[str]:
        error = f"{self.rmse:.3g} {self.units}".strip() if self.rmse == self.rmse else "–"
        held = f"{100 * self.coverage:.0f} %" if self.coverage == self.coverage else "–"
        return [self.name, *(f"{count:,}" for count in self[2:5]), error, held]


HEADINGS = "variable", "observed", "filled", "left empty", "expected error", "90 % interval held"


@dataclass(frozen=True)
class Summary:
    rows: list[Row]
    validation: Validation | None  # None if nothing was filled, or none was asked for
    notes: list[str]
    passed_through: list[Any]
    never_observed: int  # columns or pixels
    too_long: int  # cells
    gridded: bool
    absent: int = 0  # steps of the time for which a table has no row

    @property
    def filled(self) -> int:
        return sum(row.filled for row in self.rows)

    @property
    def cells(self) -> int:
        """Those with a value, after the fill."""
        return sum(row.observed + row.filled for row in self.rows)

    def sentences(self) -> list[str]:
        lines = list(self.notes)
        if self.passed_through:
            lines.append(f"Passed through: {listed(self.passed_through)}.")
        if self.never_observed:
            names = [row.name for row in self.rows if not row.observed]
            which = f": {listed(names)}" if len(names) == self.never_observed else ""
            count = counted(self.never_observed, "pixel" if self.gridded else "variable")
            lines.append(f"Left empty: {count} never observed{which}.")
        if self.too_long:
            lines.append(
                f"Left empty, in gaps that are too long: {counted(self.too_long, 'cell')}."
            )
        if not self.filled:
            return [
                *lines,
                "No gap was filled."
                if self.absent or self.too_long
                else "There is nothing to fill.",
            ]
        share = self.filled / self.cells
        lines.append(f"Filled {counted(self.filled, 'gap')}, {share:.1%} of the values.")
        return lines if self.validation is None else [*lines, str(self.validation)]

    def shown(self) -> tuple[list[list[str]], str]:
        """The rows with the most gaps, and a line about the others."""
        gappy = [row for row in self.rows if row.filled] if len(self.rows) > 1 else []
        most = set(sorted(range(len(gappy)), key=lambda i: -gappy[i].filled)[:_MOST_ROWS])
        rest = f"… and {len(gappy) - len(most):,} more with fewer gaps." * (len(gappy) > len(most))
        return [row.spelt() for i, row in enumerate(gappy) if i in most], rest

    def __str__(self) -> str:
        rows, rest = self.shown()
        lines = aligned([HEADINGS, *rows]) if rows else []
        return "\n".join(filter(None, [*self.sentences(), *lines, rest]))

    def _repr_html_(self) -> str:
        def tags(tag: str, texts: Any) -> str:
            return "".join(f"<{tag}>{html.escape(text)}</{tag}>" for text in texts if text)

        rows, rest = self.shown()
        body = "".join(f"<tr>{tags('td', (cell or ' ' for cell in row))}</tr>" for row in rows)
        table = f"<table><tr>{tags('th', HEADINGS)}</tr>{body}</table>" * bool(rows)
        return tags("div", self.sentences()) + table + tags("div", [rest])


def rms(values: Floats) -> float:
    """Without overflow. NaN for no values."""
    largest = abs(values).max() if len(values) else np.nan
    return (
        float(largest * np.sqrt(np.mean((values / largest) ** 2)))
        if 0 < largest < np.inf
        else float(largest)
    )
