"""Delimited text as a grid of strings, and back in the same encoding, separator and line ends."""

import csv
import io
import itertools
import re
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import charset_normalizer
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gapless.errors import InputError
from gapless.files import numbers
from gapless.numerics.arrays import Ints, offsets

DELIMITERS = {",": "commas", ";": "semicolons", "\t": "tabs", "|": "bars", " ": "spaces"}

_SAMPLE_ROWS, _SAMPLE_CHARACTERS = 300, 2**18
_BATCH_CELLS = 2**16


@dataclass(frozen=True)
class Grid:
    """Every row of a file, blank ones too. Row i is `cells[starts[i] : starts[i + 1]]`."""

    cells: pa.Array
    starts: Ints
    lines: Ints  # the line of the file on which each row ends
    delimiter: str
    newline: str
    encoding: str


def read(path: Path, delimiter: str | None = None) -> Grid:
    decoded = charset_normalizer.from_bytes(path.read_bytes()).best()
    if decoded is None or "\0" in (text := str(decoded)):
        raise InputError(f"{path} is not a text file. gapless reads delimited text, such as CSV.")
    if not text.strip():
        raise InputError(f"{path} is empty.")
    delimiter = delimiter or _choose_delimiter(text[:_SAMPLE_CHARACTERS])
    reader = csv.reader(io.StringIO(text, newline=""), _dialect(delimiter), strict=True)
    batches, batch, widths, lines = [], [], [], [0]
    try:
        for row in reader:
            batch += row
            widths.append(len(row))
            lines.append(reader.line_num)
            if len(batch) > _BATCH_CELLS:
                batches.append(pa.array(batch, pa.large_string()))
                batch = []
    except csv.Error as error:
        raise InputError(
            f"{path}, line {lines[-1] + 1}: a quote is out of place ({error})."
        ) from None
    cells = pa.concat_arrays([*batches, pa.array(batch, pa.large_string())])
    ending = re.search(r"\r\n|\r|\n", text)
    encoding = "utf_8_sig" if decoded.bom and decoded.encoding == "utf_8" else decoded.encoding
    starts, newline = offsets(np.array(widths)), ending[0] if ending else "\n"
    return Grid(cells, starts, np.array(lines[1:]), delimiter, newline, encoding)


def write(grid: Grid, file: BinaryIO) -> None:
    def text(value: str) -> pa.Scalar:
        return pa.scalar(value, pa.large_string())

    cells = grid.cells
    special = pc.match_substring_regex(cells, f'["\r\n{grid.delimiter}]')
    if pc.any(special).as_py():
        escaped = pc.replace_substring(cells.filter(special), '"', '""')
        quoted = pc.binary_join_element_wise(text('"'), escaped, text('"'), text(""))
        cells = pc.replace_with_mask(cells, special, quoted)
    rows = pc.binary_join(pa.LargeListArray.from_arrays(grid.starts, cells), text(grid.delimiter))
    stream = io.TextIOWrapper(file, grid.encoding, newline="")
    for first in range(0, len(rows), 4096):
        stream.write(grid.newline.join(rows[first : first + 4096].to_pylist()) + grid.newline)
    stream.detach()


def _dialect(delimiter: str) -> type[csv.Dialect]:
    return type(
        "Dialect", (csv.excel,), {"delimiter": delimiter, "skipinitialspace": delimiter == " "}
    )


def _choose_delimiter(sample: str) -> str:
    """The one under which most of the text reads as numbers.

    General sniffers go by the count of fields, which decimal commas and title rows mislead.
    """

    def digits(delimiter: str) -> int:
        reader = csv.reader(io.StringIO(sample, newline=""), _dialect(delimiter))
        try:
            rows = list(itertools.islice(reader, _SAMPLE_ROWS))
        except csv.Error:
            return 0
        cells = [cell.strip() for row in rows if len(row) > 1 for cell in row]
        return sum(map(len, filter(numbers.looks_numeric, cells)))

    name, *rest = sample.strip().splitlines()[:_SAMPLE_ROWS]
    if not re.search(r"[,;\t|]", name) and not numbers.looks_numeric(name):
        filled = [line.strip() for line in rest if line.strip()]
        if 2 * sum(map(numbers.looks_numeric, filled)) > len(filled) and not re.search(
            r"[,;\t|].*[,;\t|]|[a-z][,;\t|]", filled[0]
        ):
            return ";"  # One named column, in which any comma is a decimal mark.
    return max(DELIMITERS, key=digits)
