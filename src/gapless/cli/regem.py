"""The flags of `gapless fill --method regem`: MATLAB's options."""

from typing import TYPE_CHECKING, Any

import click

from gapless.cli.options import EXISTING, numbers, section

if TYPE_CHECKING:
    from gapless.data.matrix import Hints
    from gapless.files.document import Reading

MATRICES = {"xmis0": "Xmis0", "xcmp": "Xcmp", "c0": "C0"}
NAMES = (
    *("regress", "stagtol", "maxit", "inflation", "regpar", "relvar_res", "minvarfrac", "scalefac"),
    *("neigs", "truncslct", "Kcv", "cv_norm", "ncv", "disp", *MATRICES),
)

options = section(
    "Regularized EM (each implies --method regem)",
    click.option("--regress", metavar="mridge|iridge|ttls", help="[default: mridge]"),
    click.option("--stagtol", type=float, help="Relative change to stop at.  [default: 0.005]"),
    click.option("--maxit", type=int, help="Most iterations.  [default: 30]"),
    click.option("--inflation", type=float, help="Factor on residual covariances.  [default: 1]"),
    click.option("--regpar", type=numbers, help="Fixed ridge parameter, or ttls truncations."),
    click.option("--relvar-res", type=float, help="Least share of variance left.  [default: 0.05]"),
    click.option("--minvarfrac", type=float, help="Least share of variance kept.  [default: 0]"),
    click.option("--scalefac", type=numbers, help="A fixed scale for each variable."),
    click.option("--xmis0", type=EXISTING, help="Table of first guesses for the gaps."),
    click.option("--c0", type=EXISTING, help="Table with a first covariance matrix."),
    click.option("--xcmp", type=EXISTING, help="Table of true values, to show the error."),
    click.option("--neigs", type=int, help="Eigenpairs for ttls.  [default: all]"),
    click.option("--truncslct", metavar="kcv|mdl|aic|aicc|ne08", help="For ttls.  [default: kcv]"),
    click.option("--kcv", "Kcv", type=int, help="Folds for kcv.  [default: 5]"),
    click.option("--cv-norm", type=float, help="Norm of kcv's error.  [default: 2]"),
    click.option("--ncv", type=int, help="Leading records that kcv may hold out.  [default: all]"),
    click.option("--disp", is_flag=True, help="Print a line for each iteration."),
)


def take(flags: dict[str, Any]) -> dict[str, Any]:
    """Remove these flags, and return those that were given."""
    own = {name: flags.pop(name) for name in NAMES}
    return {name: value for name, value in own.items() if value is not None and value is not False}


def loaded(given: dict[str, Any], reading: Reading, hints: Hints) -> dict[str, Any]:
    """As `gapless.regem` takes them. A matrix comes from a table, or by name from a .mat file."""
    from gapless.errors import InputError
    from gapless.files import formats

    found = {name: value for name, value in given.items() if name not in MATRICES}
    if len(found.get("regpar", ())) == 1:
        found["regpar"] = found["regpar"][0]
    for flag, name in MATRICES.items():
        if not (path := given.get(flag)):
            continue
        if formats.of(path) == "MATLAB":
            from gapless.files.grids import matlab

            if name not in (saved := matlab.load(path)[0]):
                raise InputError(f"{path} has no variable {name!r}.")
            found[name] = saved[name]
        else:
            from gapless.data.pandas import meaning
            from gapless.files.tables import document

            own = hints._replace(lonlat=None, reject=None, mask=None, trust_values=True)
            own = own._replace(variables=None, time=False, by=None) if name == "C0" else own
            found[name] = meaning.read(document.read([path], reading).frame(), own).values
    return found
