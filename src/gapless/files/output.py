"""Writes files so that a crash, a full disk or Ctrl-C leaves the earlier ones whole."""

import contextlib
import os
import secrets
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import BinaryIO

from gapless.errors import InputError


@contextlib.contextmanager
def replacing(
    paths: Sequence[Path], inputs: Sequence[Path], force: bool
) -> Iterator[list[BinaryIO]]:
    """Open a temporary file beside each path, and rename them all if the block succeeds.

    Enter it before computing: that is when an output that cannot be written is found out.
    """
    for path in paths:
        _check(path, inputs, force)
    targets = [path.resolve() for path in paths]
    drafts = [path.with_name(f".gapless-{secrets.token_hex(6)}.tmp") for path in targets]
    try:
        with contextlib.ExitStack() as stack:
            files = [stack.enter_context(_open(*pair)) for pair in zip(drafts, paths, strict=True)]
            yield files
            for file in files:
                file.flush()
                os.fsync(file.fileno())
        for draft, target in zip(drafts, targets, strict=True):
            draft.replace(target)
    finally:
        for draft in filter(os.path.lexists, drafts):
            draft.unlink()


def _check(path: Path, inputs: Sequence[Path], force: bool) -> None:
    if not path.exists():
        return
    if any(path.samefile(source) for source in inputs):
        raise InputError(f"{path} is an input file, and is never overwritten. Choose another name.")
    if not path.is_file():
        raise InputError(f"{path} is not a regular file. Choose another name.")
    if not force:
        raise InputError(f"{path} already exists. Add --force to overwrite it.")


def _open(draft: Path, path: Path) -> BinaryIO:
    try:
        file = draft.open("xb")
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}.") from None
    if path.exists():
        shutil.copymode(path, draft)
    return file
