"""`gapless smooth`."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from gapless.cli import options, resources
from gapless.cli.messages import Voice
from gapless.cli.options import EXISTING, SECONDS
from gapless.files import document, formats
from gapless.files.output import replacing

if TYPE_CHECKING:
    from gapless.files.smoothing.request import Request


@click.command(cls=options.Command)
@options.inputs
@options.output
@options.section(
    "The data",
    click.option("--y", multiple=True, metavar="NAME...", help="What to smooth.  [default: all]"),
    click.option(
        "--x",
        multiple=True,
        metavar="NAME...",
        help="Coordinates.  [default: a grid's own, or the time]",
    ),
    click.option("--weights", metavar="NAME", help="Each sample's 1 / variance."),
    click.option(
        "--by",
        multiple=True,
        metavar="NAME...",
        help="Smooth each group of rows apart.  [default: the stations of a long table]",
    ),
    click.option("--pool", is_flag=True, help="Smooth a long table's stations together."),
    click.option("--period", multiple=True, metavar="NAME=PERIOD", help="An x that wraps around."),
    click.option("--sphere", is_flag=True, help="The first two x are longitude and latitude."),
)
@options.section(
    "The estimate",
    click.option(
        "--bandwidth",
        multiple=True,
        metavar="WIDTH...",
        help="One, or one for each x; along dates as 3d, 6h or 5min.  [default: cross-validated]",
    ),
    click.option("--degree", type=click.IntRange(0, 2), default=1, show_default=True),
    click.option("--at", type=EXISTING, metavar="FILE", help="Estimate at this table's x columns."),
    click.option(
        "--grid",
        multiple=True,
        type=click.IntRange(1),
        metavar="COUNT...",
        help="Estimate on a grid over the samples, with so many points along each x.",
    ),
    click.option("--tol", type=float, default=1e-6, show_default=True, help="Numerical tolerance."),
)
@options.reading
@resources.options
def smooth(sources: tuple[Path, ...], output: Path, **flags: Any) -> None:
    """Smooth columns or variables over their coordinates, and fill their gaps.

    It reads CSV, TSV, Excel, Parquet, NetCDF, Zarr and MATLAB. The output is the input, or the
    points of --at or --grid, with NAME_smooth and NAME_stderr added for each y.

    \b
    Examples:
      gapless smooth samples.csv --y height --x east north -o smooth.csv
      gapless smooth ships.csv --y sst --x lon lat --sphere --grid 200 100 -o map.nc
      gapless smooth river.xlsx --y flow --x date --bandwidth 7d -o weekly.xlsx
      gapless smooth sst.nc --x lon lat --bandwidth 0.5 -o smooth.nc
    """
    request = _request(flags)
    voice = Voice(flags["quiet"], flags["as_json"])
    formats.check(sources, output, formats.GRIDS if request.grid else ())
    paths = [output, *document.companions(output, [])]
    with (
        replacing(paths, [*sources, *filter(None, [request.at])], flags["force"]) as drafts,
        voice.working(),
    ):
        from gapless.api import display

        hints, reading = options.hints_of(flags), options.reading_of(flags)
        target = document.Target(output, drafts, options.about())
        with display.bar("Smoothing", not voice.quiet, measured=False):
            if formats.of(sources[0]) in formats.TABLES:
                from gapless.files.smoothing import tables

                notes, bandwidths = tables.run(sources, reading, hints, request, target)
            else:
                from gapless.files.smoothing import grids

                room = resources.Resources.of(flags)
                notes, bandwidths = grids.run(sources, hints, request, target, room)
    chosen = "" if request.bandwidth else ", cross-validated"
    spelt = {what: {x: _spell(h) for x, h in own.items()} for what, own in bandwidths.items()}
    lines = [
        f"Bandwidth{chosen}{f', of {what!r}' * (len(spelt) > 1)}: "
        + ", ".join(f"{h} along {x!r}" for x, h in own.items())
        + "."
        for what, own in spelt.items()
    ]
    voice.finish([*notes, *lines[:8]], {"bandwidth": spelt, "notes": notes}, paths)


def _request(flags: dict[str, Any]) -> Request:
    from gapless.files.smoothing.request import Request

    x = flags["x"]
    elsewhere = bool(flags["at"]) + bool(flags["grid"])
    if elsewhere > (1 if x else 0):
        raise click.UsageError("--at and --grid need --x, and exclude each other.")
    if flags["by"] and (elsewhere or flags["pool"]):
        raise click.UsageError("--by goes with none of --at, --grid and --pool.")
    for name in "bandwidth", "grid":
        if x and len(flags[name]) not in (0, 1, len(x)):
            raise click.UsageError(f"--{name} takes one value, or one for each column of --x.")
    periods = {}
    for name, _, text in (entry.rpartition("=") for entry in flags["period"]):
        if name not in x:
            raise click.UsageError("--period takes NAME=PERIOD, for a column of --x.")
        periods[x.index(name)] = _length("--period", text)
    lengths = [_length("--bandwidth", text) for text in flags["bandwidth"]]
    given: dict[str, Any] = {name: flags[name] for name in Request._fields if name in flags}
    return Request(**given)._replace(bandwidth=lengths, period=periods)


def _length(flag: str, text: str) -> Any:
    try:
        return float(text)
    except ValueError:
        if (length := options.duration(text)) is None:
            raise click.UsageError(
                f"{flag} takes a number, or a duration such as 3d, 6h, 10min or 5s, not {text!r}."
            ) from None
        return length


def _spell(length: Any) -> str:
    import numpy as np

    if not isinstance(length, np.timedelta64):
        return f"{length:.4g}"
    seconds = length / np.timedelta64(1, "s")
    unit = next((unit for unit, size in SECONDS.items() if seconds >= size), "s")
    return f"{seconds / SECONDS[unit]:.4g}{unit}"
