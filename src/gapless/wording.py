"""Counts and lists of names, as messages give them, and names for what is added to a file."""

import itertools
from collections.abc import Container, Sequence
from typing import Any


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def listed(names: Sequence[Any], most: int = 8) -> str:
    """Quoted, so that control characters in a name never reach the terminal."""
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(map(repr, names[:most])) + more


def free_name(taken: Container[Any], wanted: str) -> str:
    """The wanted name, or else the first of wanted2, wanted3, … that is not taken."""
    names = (wanted + str(k) * (k > 1) for k in itertools.count(1))
    return next(name for name in names if name not in taken)


def aligned(rows: Sequence[Sequence[str]]) -> list[str]:
    """As the lines of a table. Cells are escaped, like the names of `listed`."""
    table = [[repr(cell)[1:-1][:30] for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    return [
        "  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:], strict=False)])
        for row in table
    ]
