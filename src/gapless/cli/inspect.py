"""`gapless inspect`."""

from pathlib import Path
from typing import Any

import click

from gapless.cli import options
from gapless.cli.messages import Voice
from gapless.files import formats
from gapless.wording import aligned, listed

# Of a grid with more cells, the counts are added up piece by piece.
_MOST_CELLS = 2**25


@click.command(cls=options.Command)
@options.inputs
@options.section(
    "Output", click.option("--json", "as_json", is_flag=True, help="Print it as JSON.")
)
@options.data
@options.reading
def inspect(sources: tuple[Path, ...], **flags: Any) -> None:
    """Say how `fill` would read a file: its time, series, variables and gaps. Nothing is filled.

    \b
    Examples:
      gapless inspect logger.dat
      gapless inspect buoy.txt --missing WVHT=99 --json
    """
    formats.of_all(sources)
    voice = Voice(False, flags["as_json"])
    with voice.working():
        from gapless.api import survey
        from gapless.files import opening

        hints = options.hints_of(flags)
        source = opening.read(sources, options.reading_of(flags), hints, lambda n: n < _MOST_CELLS)
        found = survey.of(source.data, source.hints(hints))
    rows = [
        [
            own.name,
            own.kind,
            f"{own.observed:,}",
            f"{own.gaps:,}",
            ", ".join(f"{c:.15g}" for c in own.codes),
        ]
        for own in found.variables
    ]
    notes = source.notes + found.notes
    passed = [f"Passed through: {listed(found.passed_through, 40)}."] * bool(found.passed_through)
    facts = found._asdict() | {"variables": [v._asdict() for v in found.variables], "notes": notes}
    voice.finish(
        [*notes, *passed, *aligned([["variable", "kind", "observed", "gaps", "codes"], *rows])],
        facts,
        [],
    )
