"""Counts and lists of names, as messages give them."""

from collections.abc import Sequence
from typing import Any


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def listed(names: Sequence[Any], most: int = 8) -> str:
    """Quoted, so that control characters in a name never reach the terminal."""
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(map(repr, names[:most])) + more
