"""Writes files so that a crash, a full disk or Ctrl-C leaves the earlier ones whole."""

import contextlib
import os
import secrets
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path

from gapless.errors import InputError
from gapless.files import formats


@contextlib.contextmanager
def replacing(
    paths: Sequence[Path], inputs: Sequence[Path], force: bool
) -> Iterator[dict[Path, Path]]:
    """Give a temporary name beside each path, and rename them all if the block succeeds.

    Enter it before computing: that is when an output that cannot be written is found out.
    """
    for path in paths:
        _check(path, inputs, force)
    targets = [path.resolve() for path in paths]
    if len(set(targets)) < len(targets):
        raise InputError(f"{max(targets, key=targets.count)} is named for two outputs.")
    folders: list[Path] = []
    try:
        folders.extend(map(_folder_beside, paths))
        drafts = [
            folder / "new" / target.name for folder, target in zip(folders, targets, strict=True)
        ]
        yield dict(zip(paths, drafts, strict=True))
        for draft in drafts:
            _flush(draft)
        for draft, target in zip(drafts, targets, strict=True):
            _swap(draft, target)
    except OSError as error:
        if error.filename is not None and not any(
            map(Path(error.filename2 or error.filename).is_relative_to, folders)
        ):
            raise  # It is about an input.
        cause = (error.strerror or str(error)).rstrip(".")
        raise OSError(f"{paths[0]} was not written: {cause}.") from None
    finally:
        for folder in folders:
            shutil.rmtree(folder, ignore_errors=True)


def _check(path: Path, inputs: Sequence[Path], force: bool) -> None:
    for source in inputs:
        within = path.resolve().is_relative_to(source.resolve())
        if (
            within
            or source.resolve().is_relative_to(path.resolve())
            or (path.exists() and path.samefile(source))
        ):
            raise InputError(
                f"{path} is an input file, and is never overwritten. Choose another name."
            )
    if not path.exists():
        return
    if not (path.is_file() or formats.is_store(path)):
        raise InputError(f"{path} is neither a regular file nor a Zarr store. Choose another name.")
    if not force:
        raise InputError(f"{path} already exists. Add --force to overwrite it.")


def _folder_beside(path: Path) -> Path:
    folder = path.resolve().with_name(f".gapless-{secrets.token_hex(6)}.tmp")
    try:
        folder.mkdir(0o700)
        (folder / "new").mkdir()
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}.") from None
    return folder


def _flush(draft: Path) -> None:
    for file in filter(Path.is_file, draft.rglob("*")) if draft.is_dir() else [draft]:
        with file.open("rb+") as stream:
            os.fsync(stream.fileno())


def _swap(draft: Path, target: Path) -> None:
    if target.exists() and target.is_dir() == draft.is_dir():
        shutil.copymode(target, draft)
    if not (target.is_dir() or (draft.is_dir() and target.exists())):
        draft.replace(target)
        return
    # A folder cannot be replaced in one step. Until the second, the old one is kept in view.
    old = target.rename(target.with_name(f"{target.name}.{secrets.token_hex(3)}.old"))
    try:
        draft.rename(target)
    finally:
        old.rename(draft if target.exists() else target)
