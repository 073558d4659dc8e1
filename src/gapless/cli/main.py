"""The `gapless` command. Subcommands import the numerics only when they run, so help is quick."""

import gc
import os
import signal
import sys
from typing import NoReturn

import click

import gapless
from gapless.cli.fill import fill
from gapless.cli.inspect import inspect
from gapless.cli.smooth import smooth


@click.group(
    commands=[fill, inspect, smooth],
    context_settings={
        "help_option_names": ["-h", "--help"],
        "max_content_width": 100,
        # So that MATLAB's spellings work too: --Kcv, --relvar_res.
        "token_normalize_func": lambda token: token.lower().replace("_", "-"),
    },
)
@click.version_option(gapless.__version__, prog_name="gapless")
def cli() -> None:
    """Fill the gaps in scientific data, smooth its noise, and say how far to trust each value.

    \b
    Examples:
      gapless inspect logger.dat
      gapless fill sst.nc -o filled.nc --report report.html
      gapless smooth samples.csv --y height --x east north -o smooth.csv
    """


def main() -> NoReturn:
    """Exits with 0, 1 for bad input, 2 for bad usage, 70 for a fault or 130 if interrupted."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that drafts are removed.
    gc.set_threshold(100_000)  # Imports and a workbook's cells make many objects, and no garbage.
    try:
        sys.exit(cli.main(prog_name="gapless", standalone_mode=False))
    except click.ClickException as error:
        error.show()
        sys.exit(error.exit_code)
    except click.Abort:
        click.echo(
            "Interrupted. Nothing was written. A run in blocks resumes if it is repeated.", err=True
        )
        os._exit(130)  # A normal exit would wait for a thread that is deep in LAPACK.
    except (gapless.InputError, OSError, MemoryError) as error:
        cause = getattr(error, "strerror", None) or str(error) or "There is not enough memory."
        click.echo(f"Error: {cause}", err=True)
        sys.exit(1)
    except Exception as error:
        if os.environ.get("GAPLESS_DEBUG"):
            raise
        advice = "This is a fault in gapless. GAPLESS_DEBUG=1 shows where."
        click.echo(f"Error: {type(error).__name__}: {error}\n{advice}", err=True)
        sys.exit(70)
