"""`gapless fill`."""

from __future__ import annotations

import dataclasses
import functools
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from gapless.cli import options, regem, resources
from gapless.cli.messages import Voice
from gapless.cli.options import EXISTING
from gapless.files import document, formats
from gapless.files.output import replacing

if TYPE_CHECKING:
    from gapless.api.fill import Options
    from gapless.api.summary import Summary
    from gapless.data.matrix import Hints
    from gapless.files.tables.table import Reading

# What the library cannot say, since it knows no flags.
_ADVICE = {
    "It has no row for": "To add those rows and fill them, use --add-rows.",
    "RegEM did not converge": "Raise --maxit to let it go on.",
}


@click.command(cls=options.Command)
@options.inputs
@options.output
@options.section(
    "Output",
    click.option("--report", type=Path, metavar="FILE", help="An HTML page that shows the fill."),
    click.option(
        "--draws",
        type=click.IntRange(0, 1000),
        default=0,
        metavar="N",
        help="Also write N completed copies, for multiple imputation.",
    ),
)
@options.section(
    "The data",
    click.option(
        "--var", multiple=True, metavar="NAME...", help="Use only these columns or variables."
    ),
    click.option(
        "--stations", type=EXISTING, metavar="FILE", help="Each station's name, lon and lat."
    ),
    click.option("--time", metavar="NAME", help="The records' times.  [default: detected]"),
    click.option("--no-time", is_flag=True, help="Take the records to be in no order."),
    click.option("--dim", metavar="NAME", help="The records' dimension.  [default: the time's]"),
    click.option(
        "--mask", metavar="NAME", help="The variable that marks land.  [default: detected]"
    ),
    click.option("--no-mask", is_flag=True, help="Use no land mask."),
    click.option(
        "--reject",
        multiple=True,
        metavar="FLAG=A,B",
        help="Refill the values whose quality flag has these values or meanings.",
    ),
    click.option("--add-rows", is_flag=True, help="Add and fill the rows that a long table lacks."),
)
@options.section(
    "The fill",
    click.option("--lower", type=float, help="Fill with nothing below this."),
    click.option("--upper", type=float, help="Fill with nothing above this."),
    click.option(
        "--max-gap", metavar="LENGTH", help="Leave longer gaps empty: steps, or 3d, 6h, 10min."
    ),
    click.option(
        "--method", type=click.Choice(["auto", "regem", "kernel"]), help="[default: auto]"
    ),
    click.option("--seed", type=click.IntRange(0), metavar="N", default=0, show_default=True),
)
@options.reading
@resources.options
@regem.options
def fill(sources: tuple[Path, ...], output: Path, report: Path | None, **flags: Any) -> None:
    """Fill the gaps of a file, or of several files of one series.

    It reads CSV, TSV, Excel, Parquet, NetCDF, Zarr and MATLAB. The output is the input with its
    gaps filled. Standard errors and flags go into it as further variables or sheets, or beside it
    as NAME_stderr and NAME_flags.

    \b
    Examples:
      gapless fill sst.nc -o filled.nc --report report.html
      gapless fill stations.csv -o filled.csv --stations places.csv --max-gap 2d
      gapless fill lab.xlsx -o filled.xlsx --draws 20
      gapless fill sst_*.nc -o filled.zarr --var sst --reject quality_level=0,1,2
      gapless fill proxies.mat -o filled.mat --method regem --regress iridge
    """
    formats.check(sources, output)
    voice = Voice(flags["quiet"], flags["as_json"])
    published = regem.take(flags)
    if published and flags["method"] not in (None, "regem"):
        stray = next(iter(published)).replace("_", "-")
        raise click.UsageError(f"--{stray} does not apply to --method {flags['method']}.")
    paths = [
        output,
        *document.companions(output, document.fill_parts(flags["draws"])),
        *filter(None, [report]),
    ]
    others = flags["stations"], *(published.get(flag) for flag in regem.MATRICES)
    with (
        replacing(paths, [*sources, *filter(None, others)], flags["force"]) as drafts,
        voice.working(),
    ):
        hints = _hints(flags)
        labels = [*filter(None, [flags["time"]]), *(hints.reject or ())]
        reading = options.take_reading(flags, columns=flags["var"], labels=labels)
        chosen = _options(flags, published, reading, voice, bool(report))
        target = document.Target(output, drafts, options.about())
        room = resources.Resources.of(flags)
        from gapless.cli.filling import Run

        run = Run(
            sources, reading, hints, chosen, target, room, flags["draws"], flags["add_rows"], report
        )
        summary = run.fill()
    notes = list(summary.notes)
    notes += [advice for sign, advice in _ADVICE.items() if any(sign in note for note in notes)]
    summary = dataclasses.replace(summary, notes=notes)
    voice.finish([str(summary)], _facts(summary), paths)


def _hints(flags: dict[str, Any]) -> Hints:
    from gapless.data.matrix import Hints

    for name in "time", "mask":
        if flags[name] and flags[f"no_{name}"]:
            raise click.UsageError(f"--{name} and --no-{name} exclude each other.")
    reject: dict[str, list[str]] = {}
    for name, _, values in (entry.rpartition("=") for entry in flags["reject"]):
        if not (name and values):
            raise click.UsageError("--reject takes a flag's name and its bad values, as in qc=3,4.")
        reject.setdefault(name, []).extend(values.split(","))
    stations = None
    if flags["stations"]:
        from gapless.files.tables import document as tabular

        stations = tabular.stations(flags["stations"])
    time, mask = (False if flags[f"no_{name}"] else flags[name] for name in ("time", "mask"))
    return Hints(stations, time, flags["dim"], mask, None, reject or None)


def _options(
    flags: dict[str, Any], published: dict[str, Any], reading: Reading, voice: Voice, report: bool
) -> Options:
    from gapless.api.display import Display
    from gapless.api.fill import Options

    bounds, longest = (flags["lower"], flags["upper"]), flags["max_gap"]
    if (
        longest
        and (longest := int(longest) if longest.isdecimal() else options.duration(longest)) is None
    ):
        raise click.UsageError("--max-gap takes a number of steps, or a duration such as 3d or 6h.")
    method = flags["method"] or ("regem" if published else "auto")
    chosen = Options(method, None if bounds == (None, None) else bounds, longest, flags["seed"])
    if method != "regem":
        return chosen
    watcher = functools.partial(Display, table=bool({"disp", "xcmp"} & set(published)))
    return chosen._replace(
        regem=regem.loaded(published, reading),
        watcher=chosen.watcher if voice.quiet else watcher,
        validates=report,
    )


def _facts(summary: Summary) -> dict[str, Any]:
    return {
        "filled": summary.filled,
        "variables": [row._asdict() for row in summary.rows],
        "validation": summary.validation and dataclasses.asdict(summary.validation),
        "passed_through": list(map(str, summary.passed_through)),
        "never_observed": summary.never_observed,
        "notes": summary.notes,
    }
