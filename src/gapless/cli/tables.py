"""What the subcommands share: the flags for reading and writing a table, and how they report it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from gapless.errors import InputError

if TYPE_CHECKING:
    from gapless.files.table import Reading, Table

Decorator = Callable[[Callable[..., None]], Callable[..., None]]

EXISTING_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
_OTHER_FORMATS = {".xlsx", ".xls", ".ods", ".parquet", ".nc", ".zarr", ".mat", ".gz", ".zip"}


def numbers(text: str) -> list[float]:
    """One number, or several with commas between."""
    return [float(part) for part in text.split(",")]


def together(*decorators: Decorator) -> Decorator:
    def apply(command: Callable[..., None]) -> Callable[..., None]:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return apply


file_options = together(
    click.argument("source", metavar="INPUT", type=EXISTING_FILE),
    click.option(
        "-o", "--output", required=True, type=Path, metavar="FILE", help="Where to write."
    ),
    click.option("--force", is_flag=True, help="Overwrite existing outputs."),
    click.option(
        "--missing", multiple=True, metavar="CODE", help="A code for a gap, such as -9999."
    ),
    click.option("--trust-values", is_flag=True, help="Take values such as -9999 as measured."),
    click.option(
        "--delimiter",
        type=click.Choice([",", ";", "tab", "|", "space"]),
        help="[default: detected]",
    ),
    click.option("--decimal", type=click.Choice([".", ","]), help="[default: detected]"),
    click.option("--header/--no-header", default=None, help="[default: detected]"),
)


def take_reading(flags: dict[str, Any], columns: Sequence[str]) -> Reading:
    """Remove the flags that say how to read a table."""
    from gapless.files.table import Reading

    delimiter = flags.pop("delimiter")
    rest = {name: flags.pop(name) for name in ("decimal", "header", "missing", "trust_values")}
    return Reading({"tab": "\t", "space": " "}.get(delimiter, delimiter), columns=columns, **rest)


def check_formats(*paths: Path) -> None:
    for path in paths:
        if path.suffix.lower() in _OTHER_FORMATS:
            raise InputError(f"{path}: gapless reads and writes delimited text, not {path.suffix}.")


def describe(path: Path, table: Table) -> list[str]:
    """What was read, and what was detected."""
    from gapless.files.delimited import DELIMITERS

    found = [DELIMITERS[table.grid.delimiter]] * (len(table.all_names) > 1)
    found += ["decimal commas"] * (table.decimal == ",")
    found.append("no header" if table.header is None else "a header")
    size = f"{counted(len(table.values), 'record')} of {counted(len(table.names), 'variable')}"
    lines = [f"Read {path}: {size} ({', '.join(found)})."]
    if table.other_rows:
        lines.append(
            f"Not data: {counted(table.other_rows, 'row')} (titles, units, notes or empty)."
        )
    if kept := int(table.as_typed.sum()):
        lines.append(f"Kept as typed and left out of the fit: {counted(kept, 'cell')} of text.")
    return lines


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def listed(names: Sequence[str]) -> str:
    """Quoted, so that control characters in a name never reach the terminal."""
    more = f" and {len(names) - 8:,} more" if len(names) > 8 else ""
    return ", ".join(map(repr, names[:8])) + more
