"""Text, workbooks and Parquet come back with nothing changed but the fills and additions.

Each format's own library is the judge.
"""

import csv
import datetime
import decimal
import io
import re
import zipfile
from pathlib import Path
from unittest import mock

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from openpyxl.cell.rich_text import CellRichText, TextBlock
from openpyxl.cell.text import InlineFont
from openpyxl.chart import LineChart, Reference
from openpyxl.comments import Comment
from openpyxl.styles import Font
from openpyxl.worksheet.formula import ArrayFormula

from gapless.cli.filling import Run
from gapless.files.tables import text
from tests.brief import sizes
from tests.command import fails, succeeds

pytestmark = pytest.mark.usefixtures("in_a_new_folder", "brief_fit")

N = 40
DAYS = pd.date_range("2021-03-01", periods=N)


def series(rng):
    """Three columns near 20, and where their gaps are. The first and last rows have none."""
    truth = 20 + np.sin(np.arange(N) / 5)[:, None] * [1, 2, 3] + rng.normal(0, 0.05, (N, 3))
    gaps = rng.random((N, 3)) < 0.15
    gaps[[0, -1]], gaps[7, 0] = False, True
    return truth.round(2), gaps


def frame_of(rng):
    truth, gaps = series(rng)
    return pd.DataFrame(np.where(gaps, np.nan, truth), columns=[*"abc"])


@pytest.mark.parametrize("seed", range(200))
def test_the_scanner_splits_as_pythons_csv_does(seed):
    rng = np.random.default_rng(seed)
    pieces = ["1", "a", "é", ",", '"', "\n", "\r\n", "x y", ";"]
    rows = [
        ["".join(rng.choice(pieces, rng.integers(3))) for _ in range(rng.integers(4))]
        for _ in range(5)
    ]
    delimiter, ending = rng.choice([",", ";", "\t"]), rng.choice(["\n", "\r\n"])
    file = io.StringIO()
    quoting = [csv.QUOTE_ALL, csv.QUOTE_MINIMAL][seed % 2]
    csv.writer(file, delimiter=delimiter, lineterminator=ending, quoting=quoting).writerows(rows)
    sheet = text.split(file.getvalue().encode(), text.Dialect(delimiter)).sheet
    assert list(map(sheet.row, range(len(sheet)))) == rows


@pytest.mark.parametrize("seed", range(24))
def test_text_keeps_every_other_byte(seed):
    rng = np.random.default_rng(seed)
    truth, gaps = series(rng)
    delimiter = [",", ";", "\t", " ", "|", ","][seed % 6]
    mark = "," if delimiter == ";" else "."
    width, quote = 9 * (delimiter == " " or rng.random() < 0.3), '"' * (rng.random() < 0.3)
    gap = rng.choice(["NA", "-9999", "***", *[""] * (delimiter != " ")])
    endings = rng.choice(["\n", "\r\n"], rng.integers(1, 3))
    encoding = rng.choice(["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "cp1252"])
    remarks = ['"Zürich, ""Höhe"""', "Genève", '"two\nlines"' if delimiter != " " else "'x'"]
    parts = ["\ufeff" * (encoding == "utf-16-be"), '# A 5" gauge; 3 of them, "new"\n\n']
    parts.append(delimiter.join(["day", "site", *"abc"]) + endings[0])
    for i, day in enumerate(DAYS):
        parts.append(f"{day:%Y-%m-%d}{delimiter}{rng.choice(remarks)}")
        for value, is_gap in zip(truth[i], gaps[i], strict=True):
            cell = gap if is_gap else f"{value:.2f}".replace(".", mark)
            cell = f"{quote}{cell}{quote}".rjust(width)
            parts += [delimiter, [cell] if is_gap else cell]
        parts.append(rng.choice(endings) + "# 12 cleaned\n" * (i == 20))
    parts.append("\nFrom 1 to 3 of the gauges")
    before = "".join(part if isinstance(part, str) else part[0] for part in parts)
    Path("in.txt").write_bytes(before.encode(encoding))
    succeeds("fill in.txt -o out.txt")
    after = Path("out.txt").read_bytes().decode(encoding)
    hole = rf" *{quote}([\d{mark}]+){quote}"
    found = re.fullmatch(
        "".join(re.escape(p) if isinstance(p, str) else hole for p in parts), after
    )
    fills = [float(cell.replace(",", ".")) for cell in found.groups()]
    np.testing.assert_allclose(fills, truth[gaps], atol=1)
    assert Path("out.txt").read_bytes()[:4] == Path("in.txt").read_bytes()[:4]
    assert not width or len(after) == len(before)


def test_a_blank_in_columns_of_fixed_width_is_its_own_columns(rng):
    truth, gaps = series(rng)
    cells = np.where(gaps, " " * 7, np.char.mod("%7.2f", truth + np.array([0, 100, 200])))
    lines = [f"{1980 + i}{''.join(row)}".rstrip() for i, row in enumerate(cells)]
    Path("in.txt").write_text("\n".join(["year      a      b      c", *lines]))
    succeeds("fill in.txt -o out.txt")
    out = pd.read_fwf("out.txt", widths=[4, 7, 7, 7], index_col=0)
    np.testing.assert_allclose(out - [0, 100, 200], truth, atol=1)


def test_joined_text_keeps_the_notes_and_refuses_other_units(rng):
    frame = frame_of(rng).set_axis(DAYS.rename("day"))
    for name, part, sep, mark in ("1.csv", frame[:20], ",", "."), ("2.csv", frame[20:], ";", ","):
        head, rest = part.to_csv(sep=sep, decimal=mark).split("\n", 1)
        Path(name).write_text(f"Logger {name}\n{head}\n{sep.join('-mmm')}s\n{rest}")
    succeeds("fill 1.csv 2.csv -o out.csv")
    out = pd.read_csv("out.csv", skiprows=[0, 2], index_col=0, parse_dates=True)
    np.testing.assert_array_equal(out.where(frame.notna()), frame)
    assert "2.csv: Logger 2.csv" in Path("out_about.txt").read_text()
    succeeds("fill 1.csv -o out.parquet")
    assert b"Logger 1.csv" in pq.read_schema("out.parquet").metadata[b"gapless"]
    Path("2.csv").write_text(Path("2.csv").read_text().replace(";ms", ";km"))
    assert "'c' in different units: 'ms' and 'km'" in fails("fill 1.csv 2.csv -o other.csv")


def rezipped(path, change):
    with zipfile.ZipFile(path) as old:
        parts = {name: old.read(name) for name in old.namelist()}
    change(parts)
    with zipfile.ZipFile(path, "w") as new:
        for name, data in parts.items():
            new.writestr(name, data)


SHEET = "xl/worksheets/sheet1.xml"


def as_other_programs_write(parts, way):
    xml = parts[SHEET].replace(b"<v>10.125</v>", b"<v>10.130000000000003</v>")
    if way == "prefixed":
        xml = re.sub(rb"<(/?)(?=[a-z])", rb"<\1x:", xml).replace(b"xmlns=", b"xmlns:x=")
    elif way == "indented":
        xml = re.sub(rb"(</c>|</row>|<sheetData>)", rb"\1\n  ", xml)
    elif way == "unaddressed":
        xml = re.sub(rb'(?<=<c) r="A\d+"', b"", xml)
    parts[SHEET] = xml


def awkward_workbook(path, rng):
    truth, gaps = series(rng)
    gaps[10:16], book = False, openpyxl.Workbook()
    page = book.active
    page.append(["Cells", CellRichText("10", TextBlock(InlineFont(vertAlign="superscript"), "3"))])
    page.append(["day", *"abc", "twice"])
    for i, day in enumerate(DAYS):
        marks = [None, "n/a", "#N/A"]
        cells = (
            marks[rng.integers(3)] if gap else v for v, gap in zip(truth[i], gaps[i], strict=True)
        )
        page.append([day, *cells, f"=2*B{i + 3}"])
    page["B13"], page["C14"], page["D13"] = "=B12", "#DIV/0!", ArrayFormula("D13:D14", "=B3:B4")
    page["D14"], page["B3"].font, page["B10"].number_format = None, Font(bold=True), "@"
    page.merge_cells("C16:C18")
    page["A3"].comment, chart = Comment("checked", "lab"), LineChart()
    chart.add_data(Reference(page, 2, 3, 2, N))
    page.add_chart(chart, "H3")
    book.create_sheet("Stderr")["A1"] = "=SUM(Sheet!B3:B40)"
    book["Stderr"]["B1"] = 10.125
    book.save(path)
    return truth, gaps


def cells_of(page):
    def facts(cell):
        value = vars(cell.value) if isinstance(cell.value, ArrayFormula) else cell.value
        return value, type(value), cell.number_format, repr(cell.font), cell.comment

    return {cell.coordinate: facts(cell) for row in page for cell in row}


@pytest.mark.parametrize("way", ["plain", "prefixed", "indented", "unaddressed"])
def test_a_workbook_changes_only_in_its_gaps(way):
    truth, gaps = awkward_workbook("in.xlsx", np.random.default_rng(len(way)))
    rezipped("in.xlsx", lambda parts: as_other_programs_write(parts, way))
    assert "the new one is 'stderr2'" in succeeds("fill in.xlsx -o out.xlsx")
    before, after = (
        openpyxl.load_workbook(name, rich_text=True) for name in ("in.xlsx", "out.xlsx")
    )
    old, new = cells_of(before["Sheet"]), cells_of(after["Sheet"])
    places = [f"{'BCD'[j]}{i + 3}" for i, j in np.argwhere(gaps)]
    assert {key for key in new if new[key] != old[key]} == set(places)
    filled = [after["Sheet"][place] for place in places]
    np.testing.assert_allclose([cell.value for cell in filled], truth[gaps], atol=1)
    assert all(cell.font.italic and cell.number_format != "@" for cell in filled)
    assert [after["flags"][place].value for place in places] == [1] * len(places)
    assert after["Sheet"].merged_cells == before["Sheet"].merged_cells
    assert after.calculation.fullCalcOnLoad
    with zipfile.ZipFile("in.xlsx") as one, zipfile.ZipFile("out.xlsx") as other:
        changed = {name for name in one.namelist() if one.read(name) != other.read(name)}
    listing = {"[Content_Types].xml", "xl/workbook.xml", "xl/_rels/workbook.xml.rels"}
    assert changed == {SHEET, "xl/styles.xml", "docProps/core.xml", *listing}


def test_what_a_workbook_would_lose_is_refused(rng):
    awkward_workbook("in.xlsm", rng)
    rezipped("in.xlsm", lambda parts: parts.update({"xl/vbaProject.bin": b"code"}))
    assert "lose the input's macros" in fails("fill in.xlsm -o out.xlsx")
    assert "lose the sheets 'Stderr'" in fails("fill in.xlsm -o out.csv")
    succeeds("fill in.xlsm -o out.csv --sheet Sheet")
    succeeds("fill in.xlsm -o out.xlsm")
    with zipfile.ZipFile("out.xlsm") as out:
        assert out.read("xl/vbaProject.bin") == b"code"
    book = openpyxl.load_workbook("in.xlsm")
    book.active.delete_rows(30)
    book.save("short.xlsx")
    assert "without breaking its formulas" in fails("fill short.xlsx -o other.xlsx --add-rows")


def test_merged_labels_name_their_rows(rng):
    frame = frame_of(rng).set_axis(DAYS.rename("day")) + np.array([0, 15, 30])
    frame.melt(ignore_index=False).set_index("variable", append=True).swaplevel().to_excel(
        "in.xlsx"
    )
    assert "40 times of 3 series" in succeeds("fill in.xlsx -o out.xlsx")


def test_rows_are_added_and_joined_inside_a_workbook(rng):
    frame = frame_of(rng).assign(day=DAYS, code="007")
    frame[:20].drop([4, 5]).to_excel("1.xlsx", index=False)
    frame[20:].to_excel("2.xlsx", index=False)
    succeeds("fill 1.xlsx 2.xlsx -o out.xlsx --add-rows")
    out = pd.read_excel("out.xlsx", engine="openpyxl", dtype={"code": object})
    assert (list(out.day), set(out.code), out.isna().sum().sum()) == (list(DAYS), {"007"}, 0)


def awkward_parquet(rng):
    truth, gaps = series(rng)
    columns = {
        "day": pa.array(DAYS.tz_localize("CET")),
        "a": pa.array(truth[:, 0], pa.float32(), gaps[:, 0]),
        "b": pa.array((truth[:, 1] * 2**56).astype("i8") | 1, mask=gaps[:, 1]),
        "c": pa.array([decimal.Decimal(f"{v:.2f}") for v in truth[:, 2]], mask=gaps[:, 2]),
        "count": pa.array(rng.integers(0, 9, N), pa.int16()),
        "epoch_ns": pa.array(1_700_000_000_000_000_001 + np.arange(N) ** 2 * 1_000_000_007),
        "digits": pa.array(["1", None] * (N // 2)),
        "town": pa.array(["x"] * N).dictionary_encode(),
        "tags": pa.array([[1, 2]] * N),
        "at": pa.array([datetime.time(9)] * N),
    }
    fields = [
        pa.field(name, column.type, name != "count", {"unit": name})
        for name, column in columns.items()
    ]
    return pa.table(list(columns.values()), schema=pa.schema(fields, {"ours": "1"})), truth, gaps


@pytest.mark.parametrize("in_batches", [False, True])
@pytest.mark.parametrize("seed", range(3))
def test_parquet_keeps_its_arrays_and_its_schema(seed, in_batches):
    table, truth, gaps = awkward_parquet(np.random.default_rng(seed))
    pq.write_table(table, "in.parquet", compression=(codec := ["zstd", "none", "gzip"][seed]))
    with mock.patch.object(Run, "_holds", return_value=not in_batches), sizes(sample=8):
        assert ("in batches" in succeeds("fill in.parquet -o out.parquet")) == in_batches
    before, after = pq.read_table("in.parquet"), pq.read_table("out.parquet")
    assert all(new.equals(old, True) for new, old in zip(after.schema, before.schema, strict=True))
    assert after.schema.metadata.items() > before.schema.metadata.items()
    assert after.drop_columns([*"abc"]).equals(before.drop_columns([*"abc"]))
    for name, own, where, unit in zip("abc", truth.T, gaps.T, (1, 2**56, 1), strict=True):
        assert after[name].filter(~where).equals(before[name].filter(~where))
        np.testing.assert_allclose(np.array(after[name].to_pylist(), float) / unit, own, atol=1)
    stored = pq.read_metadata("out.parquet").row_group(0).column(0).compression
    assert stored == codec.upper().replace("NONE", "UNCOMPRESSED")


@pytest.mark.parametrize("in_batches", [False, True])
def test_an_index_that_is_only_a_range_is_kept(rng, in_batches):
    frame = frame_of(rng).set_axis(pd.RangeIndex(1950, 1950 + N, name="year"))
    frame["n"] = pd.array([*range(0, 2 * N - 2, 2), None], "Int8")
    frame.to_parquet("1.parquet")
    frame.set_axis(frame.index + N).to_parquet("2.parquet")
    with mock.patch.object(Run, "_holds", return_value=not in_batches), sizes(sample=8):
        assert "to hold their filled values: 'n'" in succeeds("fill 1.parquet -o one.parquet")
        succeeds("fill 1.parquet 2.parquet -o two.parquet")
    succeeds("fill 1.parquet -o one.csv")
    assert pq.read_schema("one.parquet").names == [*"abcn"]
    assert pd.read_parquet("one.parquet").index.equals(frame.index)
    assert list(pd.read_parquet("two.parquet").reset_index().year) == list(range(1950, 2030))
    assert list(pd.read_csv("one.csv").year) == list(frame.index)


def test_partitions_and_periods_keep_their_meaning(rng):
    months = pd.period_range("2000-01", periods=N, freq="M")
    frame_of(rng).assign(month=months).to_parquet("periods.parquet")
    succeeds("fill periods.parquet -o periods.csv")
    assert list(pd.read_csv("periods.csv").month) == list(months.astype(str))
    parts = frame_of(rng).assign(year=months.year, month=months.month, station="007")
    parts.to_parquet("parts.parquet", partition_cols=["station", "year", "month"])
    assert "Time: column 'year', 'month'" in succeeds("fill parts.parquet -o parts.csv")
    assert set(pd.read_csv("parts.csv", dtype=str).station) == {"007"}


def test_what_a_double_would_round_goes_into_a_workbook_as_text(rng):
    table = awkward_parquet(rng)[0].append_column("odd", pa.array(["a\x01<b>_x0041_"] * N))
    pq.write_table(table, "in.parquet")
    assert "would be lost as text" in fails("fill in.parquet -o out.xlsx")
    pq.write_table(table.drop_columns("tags"), "in.parquet")
    succeeds("fill in.parquet -o out.xlsx")
    out = pd.read_excel("out.xlsx", engine="openpyxl", dtype=object)
    out["odd"] = out.odd.map(openpyxl.utils.escape.unescape)
    assert list(map(int, out.epoch_ns)) == table["epoch_ns"].to_pylist()
    assert (out.odd[0], pd.Timestamp(out.day[0])) == (
        table["odd"][0].as_py(),
        table["day"][0].as_py(),
    )


def test_an_open_document_keeps_the_values_of_all_its_sheets(rng):
    def sheet(name, rows):
        number, word = (
            'o:value-type="float" o:value="{}"',
            'o:value-type="string" o:string-value="{}"',
        )
        cells = [
            ["" if v != v else (word if isinstance(v, str) else number).format(v) for v in row]
            for row in rows
        ]
        lines = ("".join(f"<t:table-cell {cell}/>" for cell in row) for row in cells)
        body = "".join(f"<t:table-row>{line}</t:table-row>" for line in lines)
        return f'<t:table t:name="{name}">{body}</t:table>'

    frame = frame_of(rng).assign(year=1950.0 + np.arange(N))
    xml = sheet("data", [list(frame), *frame.to_numpy()]) + sheet("notes", [["=1+1", 7]])
    with zipfile.ZipFile("in.ods", "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest/>")
        archive.writestr("content.xml", re.sub(r"\bo:", "office:", re.sub(r"\bt:", "table:", xml)))
    succeeds("fill in.ods -o out.xlsx")
    out = pd.read_excel("out.xlsx", None, engine="openpyxl")
    assert list(out["notes"]) == ["=1+1", 7]
    assert out["data"].notna().all(axis=None)
    np.testing.assert_array_equal(out["data"].where(frame.notna()), frame)
