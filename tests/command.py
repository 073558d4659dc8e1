"""Runs the command line in this process."""

import contextlib
import io
import os
import signal
import sys
from types import SimpleNamespace
from unittest import mock

import pytest

from gapless.cli.main import main


def gapless_command(*arguments):
    out, err = io.StringIO(), io.StringIO()
    with (
        mock.patch.object(sys, "argv", ["gapless", *map(str, arguments)]),
        mock.patch.object(signal, "signal"),
        mock.patch.dict(os.environ, GAPLESS_DEBUG="1"),
        contextlib.redirect_stdout(out),
        contextlib.redirect_stderr(err),
        pytest.raises(SystemExit) as exit_,
    ):
        main()
    return SimpleNamespace(code=exit_.value.code or 0, out=out.getvalue(), err=err.getvalue())


def succeeds(words):
    """Runs a command that is given as one string, and returns what it printed."""
    run = gapless_command(*words.split())
    assert run.code == 0, run.err
    return run.out


def fails(words, code=1):
    run = gapless_command(*words.split())
    assert (run.code, run.err.count("Error:")) == (code, 1), run.out + run.err
    return run.err
