"""`gapless smooth`."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import gapless
from gapless.cli import tables
from gapless.cli.tables import EXISTING_FILE, counted, listed
from gapless.errors import InputError
from gapless.files.output import replacing

if TYPE_CHECKING:
    from gapless.files.table import Table

_LISTS = {"--y", "--x", "--bandwidth", "--grid"}
_SECONDS = {"d": 86400, "h": 3600, "min": 60, "s": 1}


class _TakesLists(click.Command):
    """Reads `--x east north` as `--x east --x north`."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        spelt: list[str] = []
        option = None
        for word in args:
            if word.startswith("-"):
                option = word if word in _LISTS else None
            elif option and spelt[-1] != option:
                spelt.append(option)
            spelt.append(word)
        return super().parse_args(ctx, spelt)


@click.command(cls=_TakesLists)
@click.option("--y", multiple=True, required=True, metavar="COLUMN...", help="What to smooth.")
@click.option("--x", multiple=True, metavar="COLUMN...", help="Coordinates.  [default: the row]")
@click.option(
    "--bandwidth",
    multiple=True,
    metavar="WIDTH...",
    help="One, or one for each x; along dates as 3d, 6h, 10min or 5s.  [default: cross-validated]",
)
@click.option("--degree", type=click.IntRange(0, 2), default=1, show_default=True)
@click.option("--weights", metavar="COLUMN", help="Each sample's 1 / variance.")
@click.option("--at", type=EXISTING_FILE, help="Estimate at this table's x columns.")
@click.option(
    "--grid",
    multiple=True,
    type=click.IntRange(1),
    metavar="COUNT...",
    help="Estimate on a grid over the samples, with so many points along each x.",
)
@click.option("--period", multiple=True, metavar="COLUMN=PERIOD", help="An x that wraps around.")
@click.option("--sphere", is_flag=True, help="The first two x are longitude and latitude.")
@click.option("--tol", type=float, default=1e-6, show_default=True, help="Numerical tolerance.")
@click.option("--date-format", metavar="FORM", help="Such as %d/%m/%Y.  [default: detected]")
@tables.file_options
def smooth(
    source: Path,
    output: Path,
    force: bool,
    y: Sequence[str],
    x: Sequence[str],
    at: Path | None,
    **flags: Any,
) -> None:
    """Smooth columns of a table over its coordinates, and fill their gaps.

    The output is the input, or the table of --at or --grid, with two more columns for each y:
    NAME_smooth and NAME_stderr.

    \b
    Examples:
      gapless smooth samples.csv --y height --x east north -o smooth.csv
      gapless smooth ships.csv --y sst --x lon lat --sphere --grid 200 100 -o map.csv
      gapless smooth river.csv --y flow --x date --bandwidth 7d -o weekly.csv
    """
    if (at or flags["grid"]) and (not x or (at and flags["grid"])):
        raise click.UsageError("--at and --grid need --x, and exclude each other.")
    tables.check_formats(source, output)
    with replacing([output], [source, *filter(None, [at])], force) as (file,):
        import numpy as np
        from rich.console import Console

        from gapless.files import table as files

        weights = [flags["weights"]] if flags["weights"] else []
        reading = dataclasses.replace(tables.take_reading(flags, [*y, *weights]), coordinates=x)
        table = target = files.read(source, reading)
        coordinates = _coordinates(source, table, x, flags["date_format"])
        options = _options(table, x, flags)
        if at:
            target = files.read(at, dataclasses.replace(reading, columns=(), coordinates=x))
            options["at"] = _coordinates(at, target, x, flags["date_format"])
        elif flags["grid"]:
            options["grid"] = _grid(coordinates, flags["grid"])
        values = np.column_stack([table.column(name) for name in y])
        if empty := [name for name in y if np.isnan(table.column(name)).all()]:
            raise InputError(f"{source}: there is no value to smooth in {listed(empty)}.")
        with Console(stderr=True).status("Smoothing"):
            result = gapless.smooth(values, coordinates, **options)
            estimates = np.stack([result.values, result.stderr], axis=-1).reshape(-1, 2 * len(y))
        names = [f"{name}_{part}" for name in y for part in ("smooth", "stderr")]
        decimals = np.repeat(files.decimals(values), 2)
        if flags["grid"]:
            table.write_grid(
                file, dict(zip(x, options["grid"], strict=True)), names, estimates, decimals
            )
        else:
            target.write_with(file, names, estimates, decimals)
    for line in tables.describe(source, table):
        click.echo(line)
    widths = ", ".join(
        f"{_spell(h)} along {name!r}"
        for name, h in zip(x or ["the row"], result.bandwidth, strict=True)
    )
    click.echo(f"Bandwidth{'' if flags['bandwidth'] else ', cross-validated'}: {widths}.")
    if lost := int(np.isnan(estimates[:, 0]).sum()):
        click.echo(f"Left empty, for lack of a coordinate: {counted(lost, 'row')}.")
    click.echo(f"Wrote {output}: {listed(names)} at {counted(len(estimates), 'point')}.")


def _coordinates(
    path: Path, table: Table, x: Sequence[str], date_format: str | None
) -> tuple[Any, ...]:
    import numpy as np

    from gapless.files import dates

    def along(name: str) -> Any:
        if name in table.names:
            return table.column(name)
        return dates.parse(table.text(name), f"{path}, column {name!r}", date_format)

    return tuple(map(along, x)) or (np.arange(len(table.values)),)


def _options(table: Table, x: Sequence[str], flags: dict[str, Any]) -> dict[str, Any]:
    options = {name: flags[name] for name in ("degree", "tol", "sphere")}
    if flags["weights"]:
        options["weights"] = table.column(flags["weights"])
    if given := flags["bandwidth"]:
        if len(given) not in (1, len(x)):
            raise click.UsageError("--bandwidth takes one width, or one for each column of --x.")
        pairs = zip(x or [""], given * max(len(x), 1), strict=False)
        options["bandwidth"] = [_length("--bandwidth", text, table, name) for name, text in pairs]
    for name, _, text in (entry.rpartition("=") for entry in flags["period"]):
        if name not in x:
            raise click.UsageError("--period takes COLUMN=PERIOD, for a column of --x.")
        options.setdefault("periodic", {})[x.index(name)] = _length("--period", text, table, name)
    return options


def _length(flag: str, text: str, table: Table, column: str) -> Any:
    import numpy as np

    if not column or column in table.names:
        try:
            return float(text)
        except ValueError:
            raise click.UsageError(f"{flag} takes a number here, not {text!r}.") from None
    if not (match := re.fullmatch(r"(\d{1,5}\.?\d*|\.\d+) ?(d|h|min|s)", text.lower())):
        raise click.UsageError(
            f"{flag} along {column!r} takes a duration such as 3d, 6h, 10min or 5s, not {text!r}."
        )
    return np.timedelta64(round(float(match[1]) * _SECONDS[match[2]] * 1e6), "us")


def _spell(length: Any) -> str:
    import numpy as np

    if not isinstance(length, np.timedelta64):
        return f"{length:.4g}"
    seconds = length / np.timedelta64(1, "s")
    unit = next((unit for unit, size in _SECONDS.items() if seconds >= size), "s")
    return f"{seconds / _SECONDS[unit]:.4g}{unit}"


def _grid(coordinates: Sequence[Any], counts: Sequence[int]) -> list[Any]:
    import numpy as np

    if len(counts) not in (1, len(coordinates)):
        raise click.UsageError("--grid takes one count, or one for each column of --x.")
    ends = [(np.fmin.reduce(axis), np.fmax.reduce(axis)) for axis in coordinates]
    steps = (np.linspace(0, 1, count) for count in list(counts) * len(coordinates))
    return [low + (high - low) * step for (low, high), step in zip(ends, steps, strict=False)]
