import csv
import errno
import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import gapless
from tests.command import gapless_command, succeeds
from tests.synthetic import factor_data, scattered

ROOT = Path(__file__).parents[1]
STATIONS = ROOT.parent / "shared" / "files" / "pm25_missing.txt"

pytestmark = pytest.mark.usefixtures("in_a_new_folder", "brief_fit")


@pytest.fixture
def frame(rng):
    values = scattered(rng, 10 + 5 * factor_data(rng, 60, 6), 0.15).round(2)
    frame = pd.DataFrame(values, pd.date_range("2020-01-01", periods=60, name="day"), [*"abcdef"])
    frame.to_csv("in.csv")
    return frame


def cells(path):
    return np.array(list(csv.reader(Path(path).read_text().splitlines())))


def numbers(path):
    return pd.read_csv(path, index_col=0).to_numpy()


def test_regem_fills_like_the_library_and_keeps_the_rest_as_typed(frame):
    run = gapless_command("fill", "in.csv", "-o", "out.csv", "--method", "regem")
    expected, before, after = gapless.regem(frame), cells("in.csv"), cells("out.csv")
    assert run.code == 0
    np.testing.assert_array_equal(after[before != ""], before[before != ""])
    np.testing.assert_allclose(numbers("out.csv"), expected.X, atol=1e-4)
    np.testing.assert_allclose(numbers("out_stderr.csv"), expected.Xerr, atol=1e-4)
    assert "60 records of 7 columns" in run.out
    assert f"Filled {frame.isna().sum().sum()} gaps" in run.out
    assert expected.outcome in run.out


@pytest.mark.parametrize(
    ("path", "empty_rows"), [(ROOT / "examples" / "fertility.csv", 9), (STATIONS, 0)]
)
def test_real_files(path, empty_rows):
    if not path.exists():
        pytest.skip("the station file is not on this machine")
    run = gapless_command("fill", path, "-o", "out.csv")
    before, after = cells(path), cells("out.csv")
    np.testing.assert_array_equal(after[before != ""], before[before != ""])
    assert (after == "").any(axis=1).sum() == empty_rows
    assert "hidden values" in run.out


@pytest.mark.parametrize("method", ["auto", "regem"])
def test_kelvin_and_celsius_give_the_same_fill(frame, method):
    (frame := frame - 8).round(2).to_csv("in.csv")
    (frame + 273.15).round(2).to_csv("kelvin.csv")
    gapless_command("fill", "in.csv", "-o", "c.csv", "--method", method)
    gapless_command("fill", "kelvin.csv", "-o", "k.csv", "--method", method)
    np.testing.assert_allclose(numbers("k.csv") - 273.15, numbers("c.csv"), atol=2e-5)


@pytest.mark.filterwarnings("ignore::gapless.ConvergenceWarning")
@pytest.mark.parametrize(
    ("flags", "options"),
    [
        ("--regress IRIDGE --relvar_res 0.2", {"regress": "iridge", "relvar_res": 0.2}),
        ("--regpar 0.5 --inflation 1.5 --maxit 2", {"regpar": 0.5, "inflation": 1.5, "maxit": 2}),
        ("--regress ttls --regpar 1,3 --Kcv 3", {"regress": "ttls", "regpar": [1, 3], "Kcv": 3}),
        ("--scalefac 1,2,3,4,5,6", {"scalefac": [1, 2, 3, 4, 5, 6]}),
        ("--xmis0 guess.csv --maxit 1", {"Xmis0": np.full((60, 6), 2.5), "maxit": 1}),
        ("--C0 cov.csv --maxit 1", {"C0": np.eye(6) + 0.5, "maxit": 1}),
    ],
)
def test_options_as_flags(frame, flags, options):
    frame.map(lambda value: 2.5).to_csv("guess.csv")
    np.savetxt("cov.csv", np.eye(6) + 0.5, delimiter=",")
    run = gapless_command("fill", "in.csv", "-o", "out.csv", "--method", "regem", *flags.split())
    np.testing.assert_allclose(numbers("out.csv"), gapless.regem(frame, options).X, atol=1e-4)
    assert ("did not converge" in run.out) == ("maxit" in options)


@pytest.mark.parametrize(
    ("content", "flags", "code", "message"),
    [
        ("", "", 1, "bad.csv is empty"),
        ("name,town\nAda,Bath\nMax,Ulm\n", "", 1, "no column of numbers"),
        ("a,b\n1,2\n3,inf\n,4\n", "", 1, "line 3, column 'b' is infinite"),
        ("a,b\n1,2\n3,1e999\n,4\n", "", 1, "line 3, column 'b' is infinite"),
        ("a,b\n1,\n", "", 1, "only one record"),
        ("a,b\n1,2\n3,\n", "--maxitt 3", 2, "Did you mean"),
        ("a,b\n1,2\n3,\n", "--regress lasso", 1, "regress must be one of"),
        ("a,b\n1,2\n3,\n", "--method auto --maxit 3", 2, "--maxit does not apply"),
        ("a,b\n1,2\n3,\n", "--stations bad.csv", 1, "columns named longitude and latitude"),
        ("t,b\n01/02/2020,2\n02/02/2020,\n", "", 1, "day and month could be swapped"),
        ("a,b\n1,2\n3,\n", "--var c", 1, "no column 'c'. The columns are 'a', 'b'"),
        ("a,b\n1,2\n3,\n", "-o nowhere/out.csv", 1, "Cannot write nowhere/out.csv"),
        ("a,b\n1,2\n3,\n", "-o out.nc", 1, "must end in .csv, .tsv, .xlsx or .parquet"),
        ("a,b\n1,2\n3,\n", "-o bad.csv --force", 1, "is an input file"),
    ],
)
def test_one_clear_error_and_no_output(content, flags, code, message):
    Path("bad.csv").write_text(content)
    run = gapless_command("fill", "bad.csv", "-o", "out.csv", *flags.split())
    assert run.code == code
    assert message in run.err
    assert run.err.count("Error:") == 1
    assert [path.name for path in Path().iterdir()] == ["bad.csv"]
    assert Path("bad.csv").read_text() == content


def test_an_earlier_output_survives(frame, monkeypatch):
    Path("out_stderr.csv").write_text("earlier")
    assert "--force" in gapless_command("fill", "in.csv", "-o", "out.csv").err

    def full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", full)
        assert "No space left" in gapless_command("fill", "in.csv", "-o", "out.csv", "--force").err
    assert sorted(path.name for path in Path().iterdir()) == ["in.csv", "out_stderr.csv"]
    assert Path("out_stderr.csv").read_text() == "earlier"
    assert gapless_command("fill", "in.csv", "-o", "out.csv", "--force").code == 0
    assert Path("out_stderr.csv").read_text() != "earlier"


def test_nothing_to_fill():
    Path("in.csv").write_text("a,b\n1.50,2\n3,5\n")
    assert "nothing to fill" in gapless_command("fill", "in.csv", "-o", "out.csv").out
    assert Path("out.csv").read_text() == "a,b\n1.50,2\n3,5\n"


def test_the_default_uses_times_and_places(frame, rng):
    lonlat = rng.uniform(0, 5, (6, 2)).round(3)
    places = pd.DataFrame({"Lat (deg)": lonlat[:, 1], "name": [*"abcdef"], "lng": lonlat[:, 0]})
    places[::-1].to_csv("places.csv", index=False)
    flags = "--stations", "places.csv", "--lower", "8", "--max-gap", "1", "--seed", "3"
    run = gapless_command("fill", "in.csv", "-o", "out.csv", *flags)
    expected = gapless.fill(
        frame, lonlat=lonlat, time=frame.index, bounds=(8, None), max_gap=1, seed=3
    )
    np.testing.assert_allclose(numbers("out.csv"), expected.values, atol=1e-4)
    np.testing.assert_allclose(numbers("out_stderr.csv"), expected.stderr, atol=1e-4)
    assert "Time: column 'day'" in run.out
    assert "too long" in run.out
    assert str(expected.validation) in run.out
    places[1:].to_csv("places.csv", index=False)
    assert "no place for 'a'" in gapless_command("fill", "in.csv", "-o", "other.csv", *flags).err


@pytest.mark.parametrize(
    ("name", "labels", "flags", "used"),
    [
        ("Year", range(1960, 2020), (), True),
        ("t", np.arange(60) / 4, ("--time", "t"), True),
        ("time", 1612011200 + 60 * np.arange(60), (), True),
        ("Year", range(1960, 2020), ("--no-time",), False),
        ("date", ["2020-01-01", "2020-01-02"] * 30, (), False),
    ],
)
def test_which_column_is_the_time(frame, name, labels, flags, used):
    frame.set_axis(pd.Index(labels, name=name)).to_csv("in.csv")
    assert (
        "Time: column" in gapless_command("fill", "in.csv", "-o", "out.csv", *flags).out
    ) == used
    expected = gapless.fill(frame, time=np.arange(60) if used else False)
    np.testing.assert_allclose(numbers("out.csv"), expected.values, atol=1e-4)


def test_a_row_of_gaps_under_a_spelt_date_and_a_clock_is_a_record(tmp_path):
    lines = [f"1 Jan 2020 {h:02}:00,{h},{2 * h}" for h in range(24)]
    lines[12] = "1 Jan 2020 12:00,,"
    (tmp_path / "in.csv").write_text("\n".join(["time,a,b", *lines]))
    succeeds(f"fill {tmp_path / 'in.csv'} -o {tmp_path / 'out.csv'}")
    assert pd.read_csv(tmp_path / "out.csv").loc[12, ["a", "b"]].tolist() == pytest.approx(
        [12, 24], abs=0.1
    )
