from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import gapless
from tests.command import gapless_command


@pytest.fixture(autouse=True)
def frame(rng, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    frame = pd.DataFrame(rng.random((60, 4)).round(3), columns=["east", "north", "height", "w"])
    frame.insert(0, "day", pd.date_range("2021-01-01", periods=60))
    frame.loc[3, "height"] = frame.loc[5, "east"] = np.nan
    frame.to_csv("in.csv", index=False)
    return frame


def smooth(arguments, source="in.csv"):
    return gapless_command("smooth", source, *arguments.split(), "-o", "out.csv")


def assert_written(expected, column="height"):
    out = pd.read_csv("out.csv")
    np.testing.assert_allclose(out[f"{column}_smooth"], np.ravel(expected.values), atol=1e-6)
    np.testing.assert_allclose(out[f"{column}_stderr"], np.ravel(expected.stderr), atol=1e-6)
    return out


def test_adds_columns_to_the_table_as_typed(frame):
    run = smooth("--y height --x east north")
    assert_written(gapless.smooth(frame.height, frame[["east", "north"]]))
    lines = zip(
        *(Path(name).read_text().splitlines() for name in ("in.csv", "out.csv")), strict=True
    )
    assert all(after.startswith(before + ",") for before, after in lines)
    assert "cross-validated" in run.out
    assert "for lack of a coordinate or a value: 1 row" in run.out


def test_options(frame):
    smooth("--y height north --x east --bandwidth 0.2 --degree 2 --weights w --period east=1")
    options = {"bandwidth": 0.2, "degree": 2, "weights": frame.w, "periodic": 1}
    assert_written(gapless.smooth(frame.north, frame.east, **options), "north")


def test_onto_a_grid(frame):
    smooth("--y height --x east north --sphere --grid 4 7 --bandwidth 0.3")
    axes = [
        np.linspace(frame[x].min(), frame[x].max(), count)
        for x, count in (("east", 4), ("north", 7))
    ]
    out = assert_written(
        gapless.smooth(
            frame.height, frame[["east", "north"]], grid=axes, bandwidth=0.3, sphere=True
        )
    )
    np.testing.assert_allclose(out.north, np.tile(axes[1], 4))


@pytest.mark.parametrize(
    ("west", "cut", "ends"), [(170, 180, (170, 190)), (-10, 360, (-10, 10)), (20, 180, (20, 40))]
)
def test_a_grid_spans_its_region_however_longitudes_are_numbered(west, cut, ends):
    lon = (west + np.arange(21.0) - cut) % 360 + cut - 360
    pd.DataFrame({"lon": lon, "lat": lon % 3, "height": np.arange(21.0)}).to_csv("in.csv")
    smooth("--y height --x lon lat --sphere --grid 5 --bandwidth 2")
    out = pd.read_csv("out.csv")
    assert (out.lon.min(), out.lon.max()) == ends
    np.testing.assert_allclose(out.height_smooth, out.lon - ends[0], atol=0.1)


@pytest.mark.parametrize(
    "form", ["%Y-%m-%d", "%Y/%m/%d %H:%M:%S", "%d.%m.%Y", "%m/%d/%Y", "%d %b %Y"]
)
def test_dates(frame, form):
    frame.to_csv("in.csv", index=False, date_format=form)
    Path("at.csv").write_text("day\n2021-01-05T12:00\n2021-02-01\n")
    assert "3d along 'day'" in smooth("--y height --x day --bandwidth 72h --at at.csv").out
    assert_written(gapless.smooth(frame.height, at=[4.5, 31], bandwidth=3))


def test_ambiguous_dates(frame):
    frame[:9].to_csv("in.csv", index=False, date_format="%d/%m/%Y")
    assert "day and month could be swapped" in smooth("--y height --x day").err
    smooth("--y height --x day --bandwidth 2d --date-format %d/%m/%Y --grid 9")
    assert assert_written(gapless.smooth(frame.height[:9], bandwidth=2)).day[1] == "2021-01-02"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--y depth", "no column 'depth'"),
        ("--y day", "holds text"),
        ("--y height --x east --bandwidth 0", "bandwidth must be a number above 0"),
        ("--y height --x east north --bandwidth 1 2 3", "one for each column"),
        ("--y height --x day --bandwidth 3", "takes a duration"),
        ("--y height --grid 5", "need --x"),
        ("--y height --x east --period north=3", "a column of --x"),
    ],
)
def test_errors(arguments, message):
    run = smooth(arguments)
    assert run.code != 0
    assert message in run.err
    assert not Path("out.csv").exists()
