"""One self-contained HTML page that shows a fill, and how far to trust it."""

import os
from pathlib import Path

import jinja2

import gapless
from gapless.api.filling.in_memory import InMemory
from gapless.api.filling.summary import HEADINGS
from gapless.files.output import replacing
from gapless.report import figures, methods

_MOST_ROWS = 200


def write(result: InMemory, path: str | os.PathLike[str], title: str | None) -> None:
    text = page(result, title, f"gapless {gapless.__version__}")
    target = Path(path)
    with replacing([target], [], force=True) as drafts:
        drafts[target].write_text(text, "utf_8")


def page(result: InMemory, title: str | None, about: str) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__name__, "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    summary, cells = result.summary, result.cells
    hidden = result.hidden if summary.filled else None
    rows = (
        sorted(summary.rows, key=lambda row: -row.filled)
        if len(summary.rows) > _MOST_ROWS
        else summary.rows
    )
    return environment.get_template("page.html").render(
        title=title,
        about=about,
        summary=summary,
        validation=result.validation if hidden else None,
        headings=HEADINGS,
        rows=[row.spelt() for row in rows[:_MOST_ROWS]],
        gaps=figures.gaps(cells),
        comparisons=figures.comparisons(cells),
        checks=figures.checks(cells, hidden) if hidden else [],
        paragraph=methods.paragraph(result),
        plan=result.plan if summary.filled else None,
    )
