"""`gapless fill`."""

from __future__ import annotations

import dataclasses
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from gapless.cli import tables
from gapless.cli.tables import EXISTING_FILE, Numbers, counted, listed
from gapless.errors import InputError
from gapless.files.output import replacing

if TYPE_CHECKING:
    from gapless.api.regem import RegemResult
    from gapless.files.table import Table

_MATRICES = {"xmis0": "Xmis0", "xcmp": "Xcmp", "c0": "C0"}

_regem_options = tables.together(
    click.option("--regress", metavar="mridge|iridge|ttls", help="[default: mridge]"),
    click.option("--stagtol", type=float, help="Relative change to stop at.  [default: 0.005]"),
    click.option("--maxit", type=int, help="Most iterations.  [default: 30]"),
    click.option("--inflation", type=float, help="Factor on residual covariances.  [default: 1]"),
    click.option("--regpar", type=Numbers(), help="Fixed ridge parameter, or ttls truncations."),
    click.option("--relvar-res", type=float, help="Least share of variance left.  [default: 0.05]"),
    click.option("--minvarfrac", type=float, help="Least share of variance kept.  [default: 0]"),
    click.option("--scalefac", type=Numbers(), help="A fixed scale for each variable."),
    click.option("--xmis0", type=EXISTING_FILE, help="Table of first guesses for the gaps."),
    click.option("--c0", type=EXISTING_FILE, help="Table with a first covariance matrix."),
    click.option("--xcmp", type=EXISTING_FILE, help="Table of true values, to show the error."),
    click.option("--neigs", type=int, help="Eigenpairs for ttls.  [default: all]"),
    click.option("--truncslct", metavar="kcv|mdl|aic|aicc|ne08", help="For ttls.  [default: kcv]"),
    click.option("--kcv", "Kcv", type=int, help="Folds for kcv.  [default: 5]"),
    click.option("--cv-norm", type=float, help="Norm of kcv's error.  [default: 2]"),
    click.option("--ncv", type=int, help="Leading records that kcv may hold out.  [default: all]"),
    click.option("--seed", type=int, help="Seed of kcv's folds.  [default: 0]"),
    click.option("--disp", is_flag=True, help="Print a line for each iteration."),
)


@click.command()
@tables.file_options
@click.option("--var", multiple=True, metavar="COLUMN", help="Use only these columns.")
@click.option("--method", type=click.Choice(["regem"]), default="regem", show_default=True)
@_regem_options
def fill(
    source: Path, output: Path, force: bool, var: list[str], method: str, **flags: Any
) -> None:
    """Fill the gaps of a table with a record in each row and a variable in each column.

    The output is the input with its gaps filled. The standard errors go beside it, in a table of
    the same layout whose name ends in _stderr.

    \b
    Examples:
      gapless fill stations.csv -o filled.csv
      gapless fill stations.csv -o filled.csv --missing -9999 --regress iridge
    """
    tables.check_formats(source, output)
    outputs = output, output.parent / f"{output.stem}_stderr{output.suffix}"
    matrices = {name: path for flag, name in _MATRICES.items() if (path := flags.pop(flag))}
    with replacing(outputs, [source, *matrices.values()], force) as (filled_file, stderr_file):
        import numpy as np

        from gapless.files import table as files

        reading = tables.take_reading(flags, var)
        table = files.read(source, reading)
        if len(table.values) < 2:
            raise InputError(f"{source} has only one record, and at least two are needed.")
        for name, path in matrices.items():
            how = dataclasses.replace(reading, columns=()) if name == "C0" else reading
            flags[name] = files.read(path, how).values
        result = _regem(table, flags)
        filled = table.gaps & ~np.isnan(result.X)
        table.write(filled_file, result.X, filled)
        errors = np.where(table.as_typed, np.nan, result.Xerr)
        table.write(stderr_file, errors, np.ones(errors.shape, bool))
    for line in tables.describe(source, table) + _summary(table, result, int(filled.sum())):
        click.echo(line)
    click.echo(f"Wrote {outputs[0]}, and the standard errors to {outputs[1]}.")


def _regem(table: Table, flags: dict[str, Any]) -> RegemResult:
    import numpy as np

    from gapless.api import regem, regem_options
    from gapless.api.display import Display

    if flags["regpar"]:
        flags["regpar"] = np.array(flags["regpar"])
    given, lines = regem_options.gather(flags, {}), flags["disp"] or "Xcmp" in flags
    return regem.run(table.values, given, lambda most: Display(most, table=lines))


def _summary(table: Table, result: RegemResult, filled: int) -> list[str]:
    lines = []
    if table.other_names:
        lines.append(f"Passed through: {listed(table.other_names)}.")
    if len(result.empty_columns):
        empty = [table.names[j] for j in result.empty_columns]
        lines.append(f"Left empty, for lack of any value: {listed(empty)}.")
    if not filled:
        return [*lines, "There is nothing to fill."]
    lines.append(
        f"Filled {counted(filled, 'gap')}, {filled / table.values.size:.1%} of the values."
    )
    known = ~(table.gaps | table.as_typed)
    if lost := int((~known.any(axis=1)).sum()):
        lines.append(f"{counted(lost, 'record')} had no value at all, and got the mean.")
    advice = "" if result.converged else " Raise --maxit to let it go on."
    return [*lines, f"RegEM {result.outcome}.{advice}"]
