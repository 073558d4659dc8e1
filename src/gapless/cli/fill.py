"""`gapless fill`."""

from __future__ import annotations

import dataclasses
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import click

from gapless.cli import tables
from gapless.cli.tables import EXISTING_FILE, counted, listed
from gapless.errors import InputError
from gapless.files.output import replacing

if TYPE_CHECKING:
    from gapless.files.table import Reading, Table
    from gapless.numerics.arrays import Floats

_MATRICES = {"xmis0": "Xmis0", "xcmp": "Xcmp", "c0": "C0"}
_FILL_FLAGS = "stations", "time", "no_time", "date_format", "lower", "upper", "max_gap"


class _Outcome(NamedTuple):
    values: Floats
    errors: Floats
    remarks: list[str]


_regem_options = tables.together(
    click.option("--regress", metavar="mridge|iridge|ttls", help="[default: mridge]"),
    click.option("--stagtol", type=float, help="Relative change to stop at.  [default: 0.005]"),
    click.option("--maxit", type=int, help="Most iterations.  [default: 30]"),
    click.option("--inflation", type=float, help="Factor on residual covariances.  [default: 1]"),
    click.option(
        "--regpar", type=tables.numbers, help="Fixed ridge parameter, or ttls truncations."
    ),
    click.option("--relvar-res", type=float, help="Least share of variance left.  [default: 0.05]"),
    click.option("--minvarfrac", type=float, help="Least share of variance kept.  [default: 0]"),
    click.option("--scalefac", type=tables.numbers, help="A fixed scale for each variable."),
    click.option("--xmis0", type=EXISTING_FILE, help="Table of first guesses for the gaps."),
    click.option("--c0", type=EXISTING_FILE, help="Table with a first covariance matrix."),
    click.option("--xcmp", type=EXISTING_FILE, help="Table of true values, to show the error."),
    click.option("--neigs", type=int, help="Eigenpairs for ttls.  [default: all]"),
    click.option("--truncslct", metavar="kcv|mdl|aic|aicc|ne08", help="For ttls.  [default: kcv]"),
    click.option("--kcv", "Kcv", type=int, help="Folds for kcv.  [default: 5]"),
    click.option("--cv-norm", type=float, help="Norm of kcv's error.  [default: 2]"),
    click.option("--ncv", type=int, help="Leading records that kcv may hold out.  [default: all]"),
    click.option("--disp", is_flag=True, help="Print a line for each iteration."),
)


@click.command()
@tables.file_options
@click.option("--var", multiple=True, metavar="COLUMN", help="Use only these columns.")
@click.option(
    "--stations", type=EXISTING_FILE, help="Table of each column's longitude and latitude."
)
@click.option("--time", metavar="COLUMN", help="The records' times.  [default: detected]")
@click.option("--no-time", is_flag=True, help="Take no column for the time.")
@click.option("--date-format", metavar="FORM", help="Such as %d/%m/%Y.  [default: detected]")
@click.option("--lower", type=float, help="Fill with nothing below this.")
@click.option("--upper", type=float, help="Fill with nothing above this.")
@click.option("--max-gap", type=click.IntRange(0), help="Leave gaps of more steps than this empty.")
@click.option("--seed", type=int, default=0, show_default=True)
@click.option(
    "--method",
    type=click.Choice(["auto", "regem", "kernel"]),
    help="The flags below belong to regem, and imply it.  [default: auto]",
)
@_regem_options
def fill(
    source: Path,
    output: Path,
    force: bool,
    var: list[str],
    method: str | None,
    seed: int,
    **flags: Any,
) -> None:
    """Fill the gaps of a table with a record in each row and a variable in each column.

    The output is the input with its gaps filled. The standard errors go beside it, in a table of
    the same layout whose name ends in _stderr.

    \b
    Examples:
      gapless fill stations.csv -o filled.csv --stations places.csv
      gapless fill stations.csv -o filled.csv --missing -9999 --max-gap 48
      gapless fill proxies.csv -o filled.csv --method regem --regress iridge
    """
    tables.check_formats(source, output)
    outputs = output, output.parent / f"{output.stem}_stderr{output.suffix}"
    inputs = [source, *filter(None, (flags[flag] for flag in ("stations", *_MATRICES)))]
    with replacing(outputs, inputs, force) as (filled_file, stderr_file):
        import numpy as np

        from gapless.files import table as files

        reading, own = (
            tables.take_reading(flags, var),
            {name: flags.pop(name) for name in _FILL_FLAGS},
        )
        method = _method(method, own, flags)
        table = files.read(source, dataclasses.replace(reading, time=own["time"]))
        if len(table.values) < 2 and not own["stations"]:
            raise InputError(f"{source} has only one record, and at least two are needed.")
        done = (
            _regem(table, reading, seed, flags)
            if method == "regem"
            else _fill(source, table, method, seed, own)
        )
        filled = table.gaps & ~np.isnan(done.values)
        table.write(filled_file, done.values, filled)
        table.write(
            stderr_file, np.where(table.as_typed, np.nan, done.errors), np.ones(filled.shape, bool)
        )
    for line in tables.describe(source, table) + _summary(table, done):
        click.echo(line)
    click.echo(f"Wrote {outputs[0]}, and the standard errors to {outputs[1]}.")


def _method(named: str | None, own: dict[str, Any], regem: dict[str, Any]) -> str:
    def given(flags: dict[str, Any]) -> list[str]:
        return [
            name.replace("_", "-")
            for name, value in flags.items()
            if value is not None and value is not False
        ]

    method = named or ("regem" if given(regem) else "auto")
    if stray := given(own if method == "regem" else regem):
        raise click.UsageError(f"--{stray[0]} does not apply to --method {method}.")
    return method


def _fill(source: Path, table: Table, method: str, seed: int, flags: dict[str, Any]) -> _Outcome:
    from gapless.api import display, fill
    from gapless.files import axes

    time = (
        None
        if flags["no_time"]
        else axes.find_time(source, table, flags["time"], flags["date_format"])
    )
    bounds = flags["lower"], flags["upper"]
    options = {
        "lonlat": flags["stations"] and axes.find_places(flags["stations"], table.names),
        "time": time and time[1],
        "bounds": None if bounds == (None, None) else bounds,
        "max_gap": flags["max_gap"],
        "mask": None,
    }
    # One column is a series, whether or not its times are known.
    series = (
        len(table.names) == 1
        and not flags["no_time"]
        and not flags["stations"]
        and not table.other_names
    )
    with display.bar("Filling") as advance:
        result = fill.run(
            table.values[:, 0] if series else table.values, method, seed, options, advance
        )
        remarks = [str(result.validation)]
    if not series:
        remarks.insert(
            0,
            f"Time: column {time[0]!r}."
            if time
            else "No column gives each record its own time, so their order was not used.",
        )
    return _Outcome(
        result.values.reshape(table.values.shape),
        result.stderr.reshape(table.values.shape),
        remarks,
    )


def _regem(table: Table, reading: Reading, seed: int, flags: dict[str, Any]) -> _Outcome:
    import numpy as np

    from gapless.api import regem, regem_options
    from gapless.api.display import Display
    from gapless.files import table as files

    for flag, name in _MATRICES.items():
        if path := flags.pop(flag):
            how = dataclasses.replace(reading, columns=()) if name == "C0" else reading
            flags[name] = files.read(path, how).values
    if flags["regpar"]:
        flags["regpar"] = np.array(flags["regpar"])
    given, lines = regem_options.gather(flags, {"seed": seed}), flags["disp"] or "Xcmp" in flags
    result = regem.run(table.values, given, lambda most: Display(most, table=lines))
    remarks = [
        f"RegEM {result.outcome}." + " Raise --maxit to let it go on." * (not result.converged)
    ]
    if lost := int(np.isnan(table.values).all(axis=1).sum()):
        remarks.insert(0, f"{counted(lost, 'record')} had no value at all, and got the mean.")
    return _Outcome(result.X, result.Xerr, remarks)


def _summary(table: Table, done: _Outcome) -> list[str]:
    import numpy as np

    lines, left = [], np.isnan(done.values)
    if table.other_names:
        lines.append(f"Passed through: {listed(table.other_names)}.")
    if empty := [name for name, column in zip(table.names, left.T, strict=True) if column.all()]:
        lines.append(f"Left empty, for lack of any value: {listed(empty)}.")
    if long := int((table.gaps & left & ~left.all(axis=0)).sum()):
        lines.append(f"Left empty, in gaps that are too long: {counted(long, 'cell')}.")
    if not (filled := int((table.gaps & ~left).sum())):
        return [*lines, "There is nothing to fill."]
    return [
        *lines,
        f"Filled {counted(filled, 'gap')}, {filled / left.size:.1%} of the values.",
        *done.remarks,
    ]
