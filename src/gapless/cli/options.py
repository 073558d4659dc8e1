"""What the subcommands share: their flags for files, and help in sections."""

from __future__ import annotations

import re
import shlex
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import gapless

if TYPE_CHECKING:
    import numpy as np

    from gapless.files.tables.table import Reading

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

reading = section(
    "Reading (each is detected unless given)",
    click.option(
        "--missing", multiple=True, metavar="CODE", help="A code for a gap, such as -9999."
    ),
    click.option("--trust-values", is_flag=True, help="Take values such as -9999 as measured."),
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


def take_reading(flags: dict[str, Any], **columns: Sequence[str]) -> Reading:
    """Remove the flags that say how to read a file."""
    from gapless.files.tables.table import Reading

    delimiter = flags.pop("delimiter")
    names = "decimal", "header", "missing", "trust_values", "sheet", "date_format"
    rest: dict[str, Any] = {name: flags.pop(name) for name in names} | columns
    return Reading({"tab": "\t", "space": " "}.get(delimiter, delimiter), **rest)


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
