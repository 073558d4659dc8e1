"""What a command prints: for people, for programs, or nothing."""

import contextlib
import json
import logging
import math
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import click

import gapless

_SUMMARIZED = gapless.ConvergenceWarning, gapless.EmptyColumnWarning, gapless.SuspectValueWarning


@dataclass(frozen=True)
class Voice:
    quiet: bool
    as_json: bool

    @contextlib.contextmanager
    def working(self) -> Iterator[None]:
        """The summary says what the library's own warnings would."""
        logger = logging.getLogger("gapless")
        logger.disabled, before = self.quiet, logger.disabled
        try:
            with warnings.catch_warnings():
                for category in _SUMMARIZED:
                    warnings.simplefilter("ignore", category)
                yield
        finally:
            logger.disabled = before

    def finish(self, lines: Sequence[str], facts: dict[str, Any], paths: Sequence[Path]) -> None:
        if self.as_json:
            common: dict[str, Any] = {"version": gapless.__version__}
            common |= {"outputs": list(map(str, paths))} if paths else {}
            click.echo(json.dumps(_finite(common | facts), indent=2))
        elif not self.quiet:
            shown = [*map(str, paths[:5]), *[f"{len(paths) - 5:,} more"] * (len(paths) > 5)]
            for line in (*lines, *[f"Wrote {', '.join(shown)}."] * bool(paths)):
                click.echo(line)


def _finite(value: Any) -> Any:
    """JSON has no NaN."""
    if isinstance(value, dict):
        return {str(key): _finite(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_finite, value))
    return None if isinstance(value, float) and not math.isfinite(value) else value
