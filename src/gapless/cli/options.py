"""What the subcommands share: their flags for files, and help in sections."""

import os
import re
import shlex
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import gapless
from gapless.files.document import Reading

if TYPE_CHECKING:
    import numpy as np

    from gapless.data.matrix import Hints

Decorator = Callable[[Callable[..., None]], Callable[..., None]]

EXISTING = click.Path(exists=True, path_type=Path)
SECONDS = {"d": 86400, "h": 3600, "min": 60, "s": 1}


class Command(click.Command):
    """Its help has sections, and it reads `--x east north` as `--x east --x north`."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        lists = {p.opts[0] for p in self.params if (p.metavar or "").endswith("...")}
        spelt: list[str] = []
        option = None
        for word in args:
            if word.startswith("-"):
                option = word if word in lists else None
            elif option and spelt[-1] != option and "." in word and os.path.lexists(word):
                option = None  # As in `--time date data.csv`.
            elif option and spelt[-1] != option:
                spelt.append(option)
            spelt.append(word)
        return super().parse_args(ctx, spelt)

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        sections: dict[str, list[tuple[str, str]]] = {}
        for parameter in self.get_params(ctx):
            if isinstance(parameter, click.Option) and (record := parameter.get_help_record(ctx)):
                sections.setdefault(getattr(parameter, "section", "Output"), []).append(record)
        for title, records in sections.items():
            with formatter.section(title):
                formatter.write_dl(records, col_max=24)


def section(title: str, *options: Decorator) -> Decorator:
    def apply(command: Callable[..., None]) -> Callable[..., None]:
        for option in reversed(options):
            command = option(command)
            command.__click_params__[-1].section = title  # type: ignore[attr-defined]
        return command

    return apply


inputs = click.argument("sources", metavar="INPUT...", type=EXISTING, nargs=-1, required=True)

output = section(
    "Output",
    click.option(
        "-o", "--output", required=True, type=Path, metavar="FILE", help="Where to write."
    ),
    click.option("--force", is_flag=True, help="Overwrite existing outputs."),
    click.option("-q", "--quiet", is_flag=True, help="Print nothing but errors."),
    click.option("--json", "as_json", is_flag=True, help="Print the summary as JSON."),
)

data = section(
    "The data",
    click.option(
        "--var", multiple=True, metavar="NAME...", help="Use only these columns or variables."
    ),
    click.option(
        "--time",
        multiple=True,
        metavar="NAME...",
        help="The records' times, or their parts from the year down.  [default: detected]",
    ),
    click.option("--no-time", is_flag=True, help="Take the records to be in no order."),
    click.option(
        "--by",
        multiple=True,
        metavar="NAME...",
        help="The columns that name the series of a long table.  [default: detected]",
    ),
    click.option(
        "--stations", type=EXISTING, metavar="FILE", help="Each station's name, lon and lat."
    ),
    click.option("--dim", metavar="NAME", help="The records' dimension.  [default: the time's]"),
    click.option(
        "--mask", metavar="NAME", help="The variable that marks land.  [default: detected]"
    ),
    click.option("--no-mask", is_flag=True, help="Use no land mask."),
    click.option(
        "--kind",
        multiple=True,
        metavar="[NAME=]KIND",
        help="Such as circular, category, ordinal or continuous.  [default: detected]",
    ),
    click.option(
        "--reject",
        multiple=True,
        metavar="FLAG=A,B",
        help="Refill the values whose quality flag has these values or meanings.",
    ),
)

reading = section(
    "Reading (each is detected unless given)",
    click.option(
        "--missing",
        multiple=True,
        metavar="[NAME=]CODE",
        help="A code for a gap, such as -9999, in all variables or in one.",
    ),
    click.option(
        "--trust-values", is_flag=True, help="Take every number as measured, even -9999 or a typo."
    ),
    click.option(
        "--delimiter",
        type=click.Choice([",", ";", "tab", "|", "space"]),
        metavar="MARK",
        help="One of , ; | tab space",
    ),
    click.option("--decimal", type=click.Choice([".", ","])),
    click.option("--header/--no-header", default=None),
    click.option("--sheet", metavar="NAME", help="Of a workbook."),
    click.option("--date-format", metavar="FORM", help="Such as %d/%m/%Y."),
)


def numbers(text: str) -> list[float]:
    """One number, or several with commas between."""
    return [float(part) for part in text.split(",")]


def duration(text: str) -> np.timedelta64 | None:
    import numpy as np

    if not (match := re.fullmatch(r"(\d{1,5}\.?\d*|\.\d+) ?(d|h|min|s)", text.lower())):
        return None
    return np.timedelta64(round(float(match[1]) * SECONDS[match[2]] * 1e6), "us")


def by_name(flag: str, entries: Sequence[str], read: Callable[[str], Any] = str) -> Any:
    """From flags such as `--upper rh=100`: a dict by name, one value for all variables, or None."""
    try:
        found = {name: read(text) for name, _, text in (entry.rpartition("=") for entry in entries)}
    except ValueError:
        raise click.UsageError(
            f"{flag} takes a number, or a name and a number as in rh=100."
        ) from None
    if "" in found and len(found) > 1:
        raise click.UsageError(f"{flag} is either for all variables, or for each by its name.")
    return found.get("", found or None)


def reading_of(flags: dict[str, Any]) -> Reading:
    delimiter = {"tab": "\t", "space": " "}.get(flags["delimiter"], flags["delimiter"])
    return Reading(delimiter, flags["decimal"], flags["header"], flags["sheet"])


def hints_of(flags: dict[str, Any]) -> Hints:
    """From whichever of the flags about the data a command has."""
    from gapless.data.matrix import Hints

    for name in "time", "mask":
        if flags.get(name) and flags[f"no_{name}"]:
            raise click.UsageError(f"--{name} and --no-{name} exclude each other.")
    reject: dict[str, list[str]] = {}
    for name, _, values in (entry.rpartition("=") for entry in flags.get("reject", ())):
        if not (name and values):
            raise click.UsageError("--reject takes a flag's name and its bad values, as in qc=3,4.")
        reject.setdefault(name, []).extend(values.split(","))
    missing: dict[str | None, list[str]] = {}
    for name, _, code in (entry.rpartition("=") for entry in flags["missing"]):
        missing.setdefault(name or None, []).append(code)
    stations = None
    if flags.get("stations"):
        from gapless.files.tables import document

        stations = document.stations(flags["stations"])
    time = list(flags.get("time", ()))
    return Hints(
        lonlat=stations,
        time=False if flags.get("no_time") else time if time[1:] else next(iter(time), None),
        dim=flags.get("dim"),
        mask=False if flags.get("no_mask") else flags.get("mask"),
        variables=list(flags.get("var") or flags.get("y") or ()) or None,
        reject=reject or None,
        by=list(flags["by"]) or None,
        missing=missing,
        trust_values=flags["trust_values"],
        kinds=by_name("--kind", flags.get("kind", ())),
        date_format=flags["date_format"],
    )


def about() -> str:
    """The version and the command. Paths lose their folders, which outputs should not give away."""
    ctx = click.get_current_context()
    words = [str(ctx.info_name)]
    for parameter in ctx.command.params:
        name = str(parameter.name)
        value = ctx.params.get(str(parameter.name))
        given = ctx.get_parameter_source(name) == click.core.ParameterSource.COMMANDLINE
        if not given or name in ("force", "quiet", "as_json", "scheduler", "workers", "memory"):
            continue
        for item in value if isinstance(value, tuple) else [value]:
            text = (
                ",".join(map(str, item)) if isinstance(item, list) else getattr(item, "name", item)
            )
            if isinstance(parameter, click.Argument):
                words.append(str(text))
            elif isinstance(item, bool):
                words.append((parameter.opts if item else parameter.secondary_opts)[-1])
            else:
                words.append(f"{parameter.opts[-1]}={text}")
    return f"gapless {gapless.__version__}: gapless {shlex.join(words)}"
