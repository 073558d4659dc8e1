"""Opens input files with the reader of their format, and imports no other."""

from collections.abc import Callable, Sequence
from pathlib import Path

from gapless.data.matrix import Hints
from gapless.files import formats
from gapless.files.document import Document, Reading


def read(
    paths: Sequence[Path],
    reading: Reading,
    given: Hints,
    holds: Callable[[int], bool] = lambda cells: True,
) -> Document:
    """`holds` says whether so many cells of a grid can be worked on at once."""
    if (kind := formats.of(paths[0])) in formats.TABLES:
        from gapless.files.tables.document import TableFile

        return TableFile(paths, reading, given)
    if kind == "MATLAB":
        from gapless.files.grids.matlab import MatFile

        return MatFile(paths, given)
    from gapless.files.grids.document import GridFile

    return GridFile(paths, given, holds)
