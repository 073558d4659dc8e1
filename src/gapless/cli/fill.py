"""`gapless fill`."""

import dataclasses
import functools
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from gapless.cli import options, regem, resources
from gapless.cli.messages import Voice
from gapless.files import document, formats
from gapless.files.output import replacing

if TYPE_CHECKING:
    from gapless.api.filling.options import Options
    from gapless.api.filling.summary import Summary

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
@options.data
@options.section(
    "The fill",
    click.option("--add-rows", is_flag=True, help="Add and fill the rows that a table omits."),
    click.option(
        "--lower", multiple=True, metavar="[NAME=]X", help="Fill with nothing below this."
    ),
    click.option(
        "--upper", multiple=True, metavar="[NAME=]X", help="Fill with nothing above this."
    ),
    click.option("--fill-censored", is_flag=True, help="Replace cells such as <0.5 by estimates."),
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
        hints, reading = options.hints_of(flags), options.reading_of(flags)
        chosen = _options(flags, regem.loaded(published, reading, hints), voice, bool(report))
        target = document.Target(output, drafts, options.about())
        room = resources.Resources.of(flags)
        from gapless.api.filling.job import with_levels
        from gapless.cli.filling import Run

        hints = with_levels(hints, chosen)
        run = Run(
            sources, reading, hints, chosen, target, room, flags["draws"], flags["add_rows"], report
        )
        summary = run.fill()
    notes = list(summary.notes)
    notes += [advice for sign, advice in _ADVICE.items() if any(sign in note for note in notes)]
    summary = dataclasses.replace(summary, notes=notes)
    voice.finish([str(summary)], _facts(summary), paths)


def _options(
    flags: dict[str, Any], published: dict[str, Any], voice: Voice, report: bool
) -> Options:
    from gapless.api.display import Display
    from gapless.api.filling.options import Options

    bounds = tuple(options.by_name(f"--{end}", flags[end], float) for end in ("lower", "upper"))
    longest = flags["max_gap"]
    if (
        longest
        and (longest := int(longest) if longest.isdecimal() else options.duration(longest)) is None
    ):
        raise click.UsageError("--max-gap takes a number of steps, or a duration such as 3d or 6h.")
    method = flags["method"] or ("regem" if published else "auto")
    chosen = Options(
        method,
        None if bounds == (None, None) else bounds,
        longest,
        flags["seed"],
        flags["fill_censored"],
    )
    if method != "regem":
        return chosen
    watcher = functools.partial(Display, table=bool({"disp", "Xcmp"} & set(published)))
    return chosen._replace(
        regem=published,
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
