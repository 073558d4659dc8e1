"""Files in the layouts of real loggers and agencies, with invented values, and no option but -o."""

import json
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import gapless
from tests.command import fails, succeeds

FOLDER = Path(__file__).parent / "providers"

pytestmark = pytest.mark.usefixtures("in_a_new_folder", "brief_fit")

BUOY = "YY MM DD hh mm"
# The records, the time's columns, and each variable's gaps.
EXPECTED = {
    "buoy_99_codes.txt": (150, BUOY, [0, 0, 150, 125, 0]),
    "buoy_99_is_also_a_direction.txt": (150, BUOY, [6, 6, 6, 0, 0]),
    "buoy_MM.txt": (150, BUOY, [0, 6, 0, 100, 0]),
    "code_minus200.csv": (150, "Date Time", [14, 14, 15]),
    "code_minus7999.dat": (150, "TIMESTAMP", [1, 15, 0, 0, 0, 0, 0]),
    "comment_taken_as_header.txt": (120, "year month day", [3, 3, 0]),
    "comments_above_spaces.txt": (120, "1 2", [3, 0, 0]),
    "core_with_description.tab": (120, "Depth sed [m]", [0, 6]),
    "daily_skipped_rows.csv": (144, "DATE", [0, 0]),
    "dwd_stamp10.txt": (144, "MESS_DATUM", [6, 6]),
    "ecad_flag_and_source.txt": (150, "DATE", [6]),
    "event_columns.csv": (150, "DATE", [0, 0]),
    "flux_stamp12.csv": (144, "TIMESTAMP_START", [6, 6, 6]),
    "flux_year_doy_hour.txt": (144, "Year DoY Hour", [6, 6]),
    "footnotes_filled.txt": (40, "Year", [0] * 12),
    "hash_header_shifts_names.txt": (100, "Depth", [0, 6, 0]),
    "headerless_with_site_code.txt": (150, "2 3 4 5", [0, 0, 7]),
    "hobo_three_decimals.txt": (150, "Date Time", [6, 0]),
    "hobo_two_digit_year.csv": (150, "Date Time, GMT+02:00", [10]),
    "knmi_yyyymmdd.txt": (150, "YYYYMMDD", [6, 6]),
    "logger_year_doy_hhmm.csv": (144, "Year DOY MST", [6, 6]),
    "long_own_times.csv": (176, "time", [32]),
    "long_site_and_instrument.csv": (134, "Date", [0]),
    "one_blank_time.csv": (100, "time", [3]),
    "percent_comments_refused.txt": (120, "Year Month", [6, 0]),
    "sheet_name_31.xlsx": (120, "TIMESTAMP", [0, 10]),
    "toa5_narrow.dat": (150, "TIMESTAMP", [6, 0]),
    "toa5_skipped_rows_and_quotes.dat": (136, "TIMESTAMP", [1, 0, 0, 0, 0, 0, 0]),
    "two_tables_in_one.csv": (100, "Date", [6]),
    "year_month_stars.csv": (40, "Year", [0, 0, 0, 1, 0, 0, 0, 0, 1, 1, 1, 1]),
}


def inspected(path, flags=""):
    return json.loads(succeeds(f"inspect {path} --json {flags}"))


@pytest.mark.parametrize("name", EXPECTED)
def test_it_is_read_right_and_only_its_gaps_change(name):
    found, (records, time, gaps) = inspected(path := FOLDER / name), EXPECTED[name]
    assert (found["records"], " ".join(found["time"]["columns"])) == (records, time)
    assert [variable["gaps"] for variable in found["variables"]] == gaps
    succeeds(f"fill {path} -o {(output := f'out{path.suffix}')}")
    left = [variable["gaps"] for variable in inspected(output)["variables"]]
    assert not any(left)
    if path.suffix != ".xlsx":
        lines = zip(*(p.read_bytes().splitlines() for p in (path, Path(output))), strict=True)
        assert sum(old != new for old, new in lines) <= sum(gaps)


@pytest.mark.parametrize(
    "name",
    [
        *("code_minus200.csv", "logger_year_doy_hhmm.csv", "long_own_times.csv"),
        *("one_blank_time.csv", "event_columns.csv"),
    ],
)
def test_a_frame_from_read_csv_is_read_as_its_file(name):
    succeeds(f"fill {FOLDER / name} -o out.csv")
    with warnings.catch_warnings(action="ignore", category=gapless.SuspectValueWarning):
        values = gapless.fill(pd.read_csv(FOLDER / name)).values
    pd.testing.assert_frame_equal(values, pd.read_csv("out.csv"), check_dtype=False, atol=1e-3)


def test_inspect_in_words_and_in_json():
    found = inspected(FOLDER / "long_site_and_instrument.csv")
    assert found["series"] == ["Site ID", "POC"]
    assert found["passed_through"] == ["Site Name", "SITE_LATITUDE", "SITE_LONGITUDE"]
    found = inspected(path := FOLDER / "buoy_99_codes.txt")
    assert found["time"] | {"columns": ""} == {
        "columns": "", "first": "2020-05-01T00:00:00", "last": "2020-05-02T00:50:00", "absent": 0
    }  # fmt: skip
    wanted = {"name": "WVHT", "kind": "continuous", "observed": 25, "gaps": 125, "codes": [99.0]}
    assert found["variables"][3] == wanted
    assert "for a gap: 99 in 'GST', 'WVHT' (275 cells)" in succeeds(f"inspect {path}")
    assert inspected(path, "--no-time")["time"] is None
    assert not list(Path().iterdir())


def test_the_flags_that_say_otherwise():
    path = FOLDER / "buoy_99_is_also_a_direction.txt"
    found = inspected(path, "--trust-values --missing WSPD=99 --missing WDIR=999")
    assert [variable["gaps"] for variable in found["variables"]] == [6, 6, 0, 0, 0]
    assert "given for 'WIND'" in fails(f"inspect {path} --missing WIND=99")
    path = FOLDER / "flux_year_doy_hour.txt"
    assert inspected(path, "--time Year DoY Hour")["time"]["last"] == "2015-06-03T23:30:00"
    assert "with --by" in fails(f"inspect --time Year {path}")
    succeeds(f"fill {FOLDER / 'flux_stamp12.csv'} -o out.csv --time TIMESTAMP_START --max-gap 2h")
    assert "needs dates" in fails(
        f"fill {FOLDER / 'core_with_description.tab'} -o o.csv --max-gap 2h"
    )


def test_each_subject_is_filled_from_its_own_values():
    before = pd.read_csv(path := FOLDER / "long_own_times.csv")
    succeeds(f"fill {path} -o out.csv")
    line = before.groupby("id").value.transform(lambda own: own.interpolate(limit_direction="both"))
    assert (pd.read_csv("out.csv").value - line).abs().max() < 3


@pytest.mark.parametrize(
    "name",
    [
        *("toa5_narrow.dat", "dwd_stamp10.txt", "flux_stamp12.csv", "flux_year_doy_hour.txt"),
        *("buoy_MM.txt", "hobo_two_digit_year.csv", "logger_year_doy_hhmm.csv"),
        *("percent_comments_refused.txt", "code_minus200.csv", "knmi_yyyymmdd.txt"),
    ],
)
def test_rows_that_were_taken_out_come_back_in_their_places(name):
    lines = (FOLDER / name).read_bytes().splitlines(keepends=True)
    Path(name).write_bytes(b"".join(lines[:50] + lines[57:90] + lines[91:]))
    printed = succeeds(f"fill {name} -o plain.txt")
    assert "no row for 8 time steps" in printed
    assert "nothing to fill" not in printed
    assert "Added 8 rows" in succeeds(f"fill {name} -o out.txt --add-rows")
    assert inspected("out.txt")["time"] == inspected(FOLDER / name)["time"]
    out = Path("out.txt").read_bytes().splitlines(keepends=True)
    for i in (*range(50, 57), 90):
        start = lines[i].index(b",") if name.startswith("hobo") else 0  # A counter stays empty.
        length = 25 if name.startswith("flux_stamp") else 10
        assert out[i][:length] == lines[i][start : start + length]


def test_a_mistyped_year_adds_no_rows():
    days = [*pd.date_range("2020-01-01", periods=30, freq="min"), pd.Timestamp("2200-01-01")]
    pd.DataFrame({"time": days, "level": np.sin(range(31))}).to_csv("in.csv", index=False)
    assert "Check the first and the last time" in fails("fill in.csv -o out.csv --add-rows")


def test_profiles_keep_their_padding_and_maps_their_palette():
    succeeds(f"fill {(path := FOLDER / 'profiles_two_records.nc')} -o out.nc")
    before, after = xr.load_dataset(path), xr.load_dataset("out.nc")
    xr.testing.assert_identical(after.PRES, before.PRES)
    assert (after.TEMP.notnull() == before.PRES.notnull()).all()
    assert inspected(FOLDER / "ocean_colour_palette.nc")["passed_through"] == ["palette"]
