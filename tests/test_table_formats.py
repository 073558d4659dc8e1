"""Workbooks, Parquet, long tables and series of files, through the command line."""

import datetime
import json
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pyarrow.parquet as pq
import pytest
from openpyxl.styles import Font
from pandas.testing import assert_frame_equal

import gapless
from tests.command import fails, succeeds
from tests.synthetic import moving_field, scattered

pytestmark = pytest.mark.usefixtures("in_a_new_folder", "brief_fit")

WRITERS = {
    "csv": lambda frame, path: frame.to_csv(path, index=False),
    "tsv": lambda frame, path: frame.to_csv(path, index=False, sep="\t"),
    "xlsx": lambda frame, path: frame.to_excel(path, index=False),
    "parquet": lambda frame, path: frame.to_parquet(path),
}


@pytest.fixture(scope="module")
def frame():
    rng = np.random.default_rng(0)
    values = scattered(rng, 20 + 5 * moving_field(rng, 50, 4)[0], 0.15).round(2)
    return pd.DataFrame(
        values, pd.date_range("2020-01-01", periods=50, name="day"), [*"abcd"]
    ).reset_index()


@pytest.fixture(scope="module")
def expected(frame):
    return gapless.fill(frame)


def read(suffix, part=""):
    if suffix == "xlsx":
        return pd.read_excel("out.xlsx", part or 0, engine="openpyxl")
    path = f"out{'_' * bool(part)}{part}.{suffix}"
    return (
        pd.read_parquet(path)
        if suffix == "parquet"
        else pd.read_csv(path, sep={"tsv": "\t"}.get(suffix, ","))
    )


def assert_close(found, wanted):
    np.testing.assert_allclose(
        found[[*"abcd"]].to_numpy(float), wanted[[*"abcd"]].to_numpy(float), atol=1e-4
    )


@pytest.mark.parametrize("source", WRITERS)
@pytest.mark.parametrize("output", WRITERS)
def test_from_any_table_to_any_other(frame, expected, source, output):
    WRITERS[source](frame, f"in.{source}")
    succeeds(f"fill in.{source} -o out.{output} --draws 2")
    filled = read(output)
    assert_close(filled, expected.values)
    assert_frame_equal(filled[[*"abcd"]].where(frame.notna()), frame[[*"abcd"]], check_exact=True)
    assert (pd.to_datetime(filled.day) == frame.day).all()
    assert_close(read(output, "stderr"), expected.stderr)
    assert_close(read(output, "flags"), expected.filled)
    assert_close(read(output, "draw2"), expected.draws(2)[1])
    about = {
        "xlsx": lambda: openpyxl.load_workbook("out.xlsx").properties.description,
        "parquet": lambda: pq.read_schema("out.parquet").metadata[b"gapless"].decode(),
    }.get(output, Path("out_about.txt").read_text)()
    assert (
        f"gapless {gapless.__version__}: gapless fill in.{source} --output=out.{output} --draws=2"
        in about
    )


def workbook(frame, spell=lambda value: value, top=()):
    book = openpyxl.Workbook()
    book.active.title, book.active["A1"] = "notes", "Sampled by the county"
    sheet = book.create_sheet("data")
    for row in (*top, list(frame.columns)):
        sheet.append(row)
    for day, *values in frame.itertuples(index=False):
        sheet.append([day, *map(spell, values)])
    return book


@pytest.mark.parametrize(
    ("spell", "top"),
    [
        (lambda v: None if v != v else v, [["River levels", None, 2020], []]),
        (lambda v: "n/a" if v != v else v, []),
        (lambda v: "#N/A" if v != v else str(v), []),
        (lambda v: "-" if v != v else v if v > 20 else str(v).replace(".", ","), [["Pegel"]]),
    ],
    ids=["title", "words", "text", "some with commas"],
)
def test_workbooks_as_people_keep_them(frame, expected, spell, top):
    book = workbook(frame, spell, top)
    book["data"]["A1"].font, book["data"].column_dimensions["A"].width = Font(bold=True), 31
    book.save("in.xlsx")
    assert "sheet 'data'" in succeeds("fill in.xlsx -o out.xlsx")
    out, gaps = openpyxl.load_workbook("out.xlsx"), frame.isna().to_numpy()
    before, after = (np.array(list(b["data"].values)[-50:]) for b in (book, out))
    np.testing.assert_array_equal(after[~gaps], before[~gaps])
    np.testing.assert_allclose(
        after[gaps].astype(float), expected.values.to_numpy()[gaps].astype(float), atol=1e-4
    )
    assert out.sheetnames == ["notes", "data", "stderr", "flags"]
    assert (out["data"]["A1"].font.bold, out["data"].column_dimensions["A"].width) == (True, 31)
    assert isinstance(after[0, 0], datetime.datetime)
    assert "no sheet 'x'" in fails("fill in.xlsx -o other.xlsx --sheet x")


@pytest.mark.parametrize("command", ["fill", "smooth"])
def test_a_formula_in_a_name_or_a_label_stays_text(frame, command):
    frame.rename(columns={"a": "=1+1"}).assign(note="=HYPERLINK(1)").to_csv("in.csv", index=False)
    succeeds(f"{command} in.csv -o first.xlsx")
    succeeds("fill first.xlsx -o second.xlsx --force --var =1+1 b")
    for name in "first.xlsx", "second.xlsx":
        cells = [cell for sheet in openpyxl.load_workbook(name) for row in sheet for cell in row]
        assert {"=1+1", "=HYPERLINK(1)"} <= {cell.value for cell in cells}
        assert all(cell.data_type != "f" for cell in cells)


def test_parquet_keeps_its_types_and_its_index(frame):
    given = frame.set_index("day").assign(
        a=lambda f: f.a.astype("float32"),
        b=lambda f: f.b.round().astype("Int64"),
        n=7,
        tags=[[1]] * 50,
    )
    given.to_parquet("in.parquet")
    succeeds("fill in.parquet -o out.parquet")
    out = pd.read_parquet("out.parquet")
    assert list(out.dtypes.astype(str)[["a", "b", "n"]]) == ["float32", "float64", "int64"]
    assert out.index.equals(given.index)
    assert not out.isna().any(axis=None)


@pytest.mark.parametrize("suffix", ["csv", "xlsx", "parquet"])
def test_a_long_table(frame, suffix):
    codes = {"a": "007", "b": "010", "c": "100", "d": "200"}
    table = frame.rename(columns=codes).melt("day", var_name="site").assign(unit="cm")
    Path("places.csv").write_text("id,lat,lon\n200,1,1\n100,1,0\n010,0,1\n007,0,0\n")
    wanted = gapless.fill(frame, lonlat=[[0, 0], [1, 0], [0, 1], [1, 1]]).values.melt("day").value
    WRITERS[suffix](table, f"in.{suffix}")
    assert "50 times of 4 series" in succeeds(
        f"fill in.{suffix} -o out.{suffix} --stations places.csv"
    )
    np.testing.assert_allclose(read(suffix).value, wanted, atol=1e-4)
    WRITERS[suffix](table.dropna().reset_index(drop=True), f"in.{suffix}")
    assert "--add-rows" in succeeds(f"fill in.{suffix} -o out.csv --force")
    succeeds(f"fill in.{suffix} -o out.csv --stations places.csv --add-rows --force")
    out = pd.read_csv("out.csv", dtype={"site": str}).sort_values(["site", "day"])
    assert (out.unit == "cm").all()
    np.testing.assert_allclose(out.value, wanted, atol=1e-4)


def test_smoothing_a_long_table_keeps_its_stations_apart(frame):
    frame.melt("day", var_name="site").to_csv("in.csv", index=False)
    succeeds("smooth in.csv -o out.csv --y value --x day --bandwidth 3d")
    wanted = gapless.smooth(frame, bandwidth=pd.Timedelta("3D")).values.melt("day").value
    np.testing.assert_allclose(read("csv").value_smooth, wanted, atol=1e-4)
    succeeds("smooth in.csv -o out.csv --y value --x day --bandwidth 3d --pool --force")
    assert read("csv").groupby("day").value_smooth.nunique().max() == 1


def test_several_files_of_one_series(frame, expected):
    frame[:30].to_csv("one.csv", index=False)
    frame[30:].iloc[:, ::-1].to_csv("two.csv", index=False)
    succeeds("fill one.csv two.csv -o out.csv")
    assert_close(read("csv"), expected.values)
    frame[30:].assign(e=1.5).to_csv("two.csv", index=False)
    assert "Only one of one.csv and two.csv has 'e'" in fails("fill one.csv two.csv -o other.csv")


def test_limits_stay_as_typed_and_flags_reject(frame):
    table = frame.astype({"a": object}).assign(b_qc=[1] * 49 + [4])
    table.loc[0, "a"], table.loc[49, "b"] = "<0.5", 500
    table.to_csv("in.csv", index=False)
    succeeds("fill in.csv -o out.csv --reject b_qc=3,4")
    assert (read("csv").a[0], read("csv", "flags").a[0], read("csv", "flags").b[49]) == (
        "<0.5",
        0,
        1,
    )
    assert read("csv").b[49] < 40


def test_quiet_and_json(frame, expected):
    frame.to_csv("in.csv", index=False)
    assert succeeds("fill in.csv -o out.csv -q") == ""
    facts = json.loads(succeeds("fill in.csv -o out.csv --json --force --max-gap 30d"))
    assert facts["validation"]["error"] == pytest.approx(expected.validation.error)
    assert [row["filled"] for row in facts["variables"]] == list(frame.isna().sum()[1:])
    assert all(map(Path.exists, map(Path, facts["outputs"])))
    assert json.loads(succeeds("smooth in.csv -o s.csv --json --bandwidth 2"))["bandwidth"] == {
        "all": {"the row": "2"}
    }


@pytest.mark.parametrize("suffix", WRITERS)
def test_nothing_to_fill_is_written_unchanged(frame, suffix):
    WRITERS[suffix](frame.fillna(20), f"in.{suffix}")
    assert "nothing to fill" in succeeds(f"fill in.{suffix} -o out.{suffix}")
    assert Path(f"out.{suffix}").read_bytes() == Path(f"in.{suffix}").read_bytes()
