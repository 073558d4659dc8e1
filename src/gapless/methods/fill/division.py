"""How data are divided into tiles of variables, windows of records, and a sample to fit to.

That follows from their shape alone. It is the same whether they lie in memory, in a Dask array
or in a file, and whatever the machine, and therefore so is their fill.
"""

from dataclasses import dataclass
from typing import NamedTuple

# Up to this many variables share one model.
WHOLE = 600
# A window of tiles has about this many cells, and from the first to the second number of records.
_WINDOW_CELLS = 50_000_000
SHORTEST_WINDOW, _LONGEST_WINDOW = 384, 8192
# A single model's sample has at least this many records, however many the variables.
_FEWEST_RECORDS = 32


class Sizes(NamedTuple):
    """What the user of a Dask array may change."""

    # The cells of the tiles that are validated. Data with twice as many are large.
    sample: int = 1_000_000
    window: int | None = None  # in records


@dataclass(frozen=True)
class Division:
    records: int
    variables: int
    is_large: bool  # Then the model is fitted to a sample, and the rest is read piece by piece.
    is_tiled: bool
    window: int  # in records
    sample: int  # in cells

    def __str__(self) -> str:
        ways = ["tiles of variables"] * self.is_tiled
        ways += [f"windows of {self.window:,} records"] * (self.window < self.records)
        return f"{self.records:,} records of {self.variables:,} variables, in {' and '.join(ways)}"


def divide(shape: tuple[int, ...], sizes: Sizes, may_tile: bool = True) -> Division | None:
    """None for data that one model is fitted to, whole."""
    n, p = shape
    most, is_tiled = 2 * sizes.sample, may_tile and p > WHOLE
    if is_tiled:
        window = sizes.window or min(max(_WINDOW_CELLS // p, SHORTEST_WINDOW), _LONGEST_WINDOW)
        return Division(n, p, n * p > most, True, window, sizes.sample)
    window = max(most // p, _FEWEST_RECORDS)
    return Division(n, p, True, False, window, most) if n > window else None
