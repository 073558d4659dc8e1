"""What data are taken to mean: their time, their series, their measurements and their gaps."""

import io
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import gapless
from gapless.api.filling import job
from gapless.data import codes
from gapless.data.matrix import Hints
from gapless.data.pandas import meaning
from tests.synthetic import rms

pytestmark = pytest.mark.usefixtures("brief_fit")
SHARED = Path(__file__).parents[2] / "shared"
N = 120
LEVEL = np.sin(np.arange(N) / 7).round(3)


def read(columns, **hints):
    """As `read_csv` gives these columns back from a file."""
    frame = pd.DataFrame(columns | {"level": LEVEL})
    return meaning.read(pd.read_csv(io.StringIO(frame.to_csv(index=False))), Hints(**hints))


@pytest.mark.parametrize(
    ("step", "forms"),
    [
        *(("h", [form]) for form in ("%Y%m%d%H", "%Y%m%d%H%M", "%Y%m%dT%H%M", "%Y%m%d:%H%M")),
        *(("h", [form]) for form in ("%d.%m.%Y %H:%M", "%m/%d/%y %I:%M %p", "%y.%m.%d %H:%M:%S")),
        *(("h", [form]) for form in ("%Y-%m-%d %H:%M UTC", "%a %d %b %Y %H:%M", "%d%b%Y %H:%M")),
        *(("D", [form]) for form in ("%Y%m%d", "%d/%m/%Y", "%m/%d/%Y", "%B %d, %Y", "%Y%j")),
        *(("MS", [form]) for form in ("%b-%y", "%Y-%m", "%Y%m", "%d/%m/%Y", "%m/%d/%Y", "%m/%Y")),
        ("250ms", ["%Y-%m-%d %H:%M:%S.%f"]),
        ("h", ["%d/%m/%Y", "%H:%M"]),
        ("h", ["%Y%m%d", "%H"]),
        ("30min", ["%Y", "%j", "%H%M"]),
        ("30min", ["%Y", "%m", "%d", "%H", "%M"]),
        ("D", ["%Y", "%m", "%d"]),
        ("MS", ["%Y", "%m"]),
    ],
)
def test_a_time_is_found_by_its_values_alone_and_can_be_spelt_again(step, forms):
    times = pd.date_range("2019-12-29" if step != "MS" else "1965", periods=N, freq=step)
    for order in slice(None), slice(None, None, -1):
        cells = {f"c{k}": times[order].strftime(form) for k, form in enumerate(forms)}
        found = read(cells)
        assert (found.names, list(found.time.values)) == (["level"], list(times[order]))
        for label, spell in found.time.parts.items():
            spelt, typed = np.array(spell(times[order])), cells[label.name]
            assert list(spelt.astype(label.values.dtype.type)) == list(label.values), typed


DAYS, HOURS = (pd.date_range("2021-03-01", periods=N, freq=step) for step in "Dh")
STEPS = np.arange(N)


@pytest.mark.parametrize(
    ("columns", "time", "series"),
    [
        ({"DY": DAYS.day, "MO": DAYS.month, "YEAR": DAYS.year}, "YEAR MO DY", ""),
        ({"DoY": HOURS.day_of_year, "Hour": HOURS.hour}, "DoY Hour", ""),
        ({"clock": HOURS.strftime("%H:%M")}, "clock", ""),
        ({"Time (s)": STEPS / 4}, "Time (s)", ""),
        ({"x": 1990 + STEPS / 12}, "x", ""),
        ({"Age [ka BP]": np.sqrt(STEPS)}, "Age [ka BP]", ""),
        ({"date": DAYS[STEPS // 3], "n": STEPS % 3 + 1}, "date", "n"),
        ({"plot": STEPS // 6, "week": STEPS % 6}, "week", "plot"),
        (
            {"date": DAYS[STEPS % 30], "a": STEPS // 60, "depth": STEPS // 30 % 2 / 4},
            "date",
            "a depth",
        ),
        ({"date": DAYS, "sky": np.where(STEPS % 7 < 3, "sun", "rain")}, "date", ""),
    ],
)
def test_which_columns_are_the_time_and_the_series(columns, time, series):
    found = read(columns)
    assert (" ".join(found.time.names), " ".join(found.arrangement.keys)) == (time, series)
    assert found.names == ["level"]
    assert found.arrangement.times is not None


def test_measurements_are_not_taken_for_parts_of_a_time(rng):
    others = {"H": rng.integers(0, 24, N), "min": rng.integers(0, 9, N), "age": rng.permutation(N)}
    assert read({"date": DAYS} | others).names == [*others, "level"]
    found = read({"age": np.sort(rng.integers(20, 70, N)), "built": rng.integers(1900, 2020, N)})
    assert (found.time, found.names) == (None, ["age", "built", "level"])
    assert meaning.notes(found)[0].startswith("NO TIME WAS FOUND")


def test_labels_are_told_by_their_names_and_their_values(rng):
    def gappy(values):
        return np.where(STEPS == 7, np.nan, values)

    labels = {
        "PatientID": gappy(100234 + 17 * rng.permutation(N)),
        "zip": gappy(rng.choice([10115, 80331], N)),
        "RECORD": STEPS % 100 + 5,
        "Q_level": gappy(STEPS % 2),
        "LE_QC": gappy(rng.random(N)),
        "hail": np.where(STEPS % 9, np.nan, 1),
        "SITE_LATITUDE": gappy(40 + STEPS / 100),
    }
    measured = {
        "dose": np.array(["5", "none", "10"])[STEPS % 3],
        "NO": gappy(rng.integers(0, 80, N)),
        "Q": gappy(rng.integers(0, 30, N)),
        "HUMID": rng.integers(30, 99, N),
        "WVHT": np.where(STEPS % 4, "MM", "1.5"),
    }
    found = read({"date": DAYS} | labels | measured)
    assert found.names == [*measured, "level"]
    assert (np.isnan(found.values) & ~found.as_typed).sum(axis=0).tolist() == [0, 1, 1, 0, 90, 0]


def test_text_among_numbers_and_rows_without_a_time_come_back_as_they_were():
    frame = pd.DataFrame({"date": DAYS.astype(str), "level": LEVEL.astype(str)})
    frame.loc[[5, 9, 30], "level"], frame.loc[60, "date"] = ["<0.5", "MM", None], None
    frame.loc[N] = "Total", None
    result = gapless.fill(frame)
    assert np.flatnonzero(result.filled.level).tolist() == [9, 30]
    assert (result.values.level[5], result.values.level[60]) == ("<0.5", LEVEL[60])
    np.testing.assert_allclose(
        result.values.level[[9, 30]].astype(float), LEVEL[[9, 30]], atol=0.05
    )
    assert "as a summary: 2 rows, the first at the row 60" in repr(result)


def test_years_by_months_are_one_series():
    months = pd.date_range("2000", periods=12, freq="MS").strftime("%b")
    level = np.where(STEPS % 13 == 6, np.nan, LEVEL)
    frame = pd.DataFrame(level.reshape(-1, 12), columns=months).assign(
        Year=range(1990, 2000), DJF=9.5
    )
    np.testing.assert_allclose(
        gapless.fill(frame).values[months].to_numpy().ravel(), LEVEL, atol=0.05
    )


def subjects(rng, count, length):
    when = rng.uniform(0, 30, (count, length)).cumsum(axis=1) / length
    truth = rng.normal(80, 30, (count, 1)) + np.sin(when / 3 + rng.uniform(0, 6, (count, 1)))
    truth = (truth + rng.normal(0, 0.1, truth.shape)).ravel()
    value = np.where(rng.random(truth.shape) < 0.15, np.nan, truth)
    return pd.DataFrame(
        {"who": np.arange(count).repeat(length).astype(str), "time": when.ravel(), "value": value}
    ).assign(who=lambda f: "s" + f.who), truth


@pytest.mark.parametrize(("count", "length"), [(3, 80), (40, 12)])
@pytest.mark.parametrize("by_time", [False, True])
def test_subjects_with_times_of_their_own(rng, count, length, by_time):
    frame, truth = subjects(rng, count, length)
    shown, gaps = frame.sort_values("time") if by_time else frame, frame.value.isna()
    result = gapless.fill(shown)
    line = frame.groupby("who").value.transform(lambda own: own.interpolate(limit_direction="both"))
    errors = (result.values.value.sort_index() - truth)[gaps]
    assert rms(errors) < 1.3 * rms((line - truth)[gaps])
    assert np.mean(abs(errors) < 1.65 * result.stderr.value.sort_index()[gaps]) > 0.75
    assert rms(result.model.fill(shown).values.value - result.values.value) < rms(errors)
    assert rms(gapless.smooth(shown).values.value.sort_index() - truth) < 0.5


@pytest.mark.parametrize(
    "code", [-7999, 7999, 6999, -8888, -888, -9998, -200, -9.99, 99, 255, 1e36, -1e34, 500]
)
def test_a_code_is_a_gap_in_every_kind_of_data(rng, code):
    clean = np.where(STEPS % 30 == 4, np.nan, 10 + LEVEL + rng.normal(0, 0.1, N))
    coded = np.nan_to_num(clean, nan=code)
    for call in gapless.fill, gapless.smooth:
        for wrap in np.asarray, pd.Series, lambda values: pd.Series(values).to_xarray():
            with pytest.warns(gapless.SuspectValueWarning, match="Taken for a gap"):
                values = call(wrap(coded)).values
            np.testing.assert_array_equal(values, call(wrap(clean)).values)
            np.testing.assert_array_equal(call(wrap(coded), missing=code).values, values)
    np.testing.assert_array_equal(gapless.fill(coded, trust_values=True).values, coded)


@pytest.mark.parametrize("typo", [1e6, 235.0, -150.0])
def test_a_typo_is_kept_and_named_but_spoils_nothing(rng, typo):
    clean = np.where(STEPS % 10 == 4, np.nan, 20 + 5 * LEVEL + rng.normal(0, 0.1, N))
    frame = pd.DataFrame({"temp": np.where(STEPS == 47, typo, clean)}, DAYS)
    with pytest.warns(gapless.SuspectValueWarning, match="2021-04-17.*'temp'"):
        result = gapless.fill(frame)
    assert (result.values.temp.iloc[47], result.stderr.temp.iloc[47]) == (typo, 0)
    assert result.summary.rows[0].observed == N - 12
    assert abs(result.values.temp - gapless.fill(clean).values)[STEPS != 47].max() < 0.2


@pytest.mark.parametrize("seed", range(5))
def test_long_tails_events_and_doses_are_real(seed):
    rng = np.random.default_rng(seed)
    flood = np.convolve(np.where(STEPS == 60, 900, rng.random(N)), [1, 0.2, 0.02])
    for values in (
        *(rng.lognormal(0, 1.5, n).round(1) for n in (30, 300, 3000)),
        (rng.gamma(0.3, 20, 400) * (rng.random(400) < 0.1)).round(1),
        rng.pareto(1.5, 2000),
        flood,
        np.repeat(10.0 ** np.arange(-3, 9), 4),
        np.repeat([0.0, 255], 50),
        rng.normal(1010, 4, 200).round(1).clip(999),
    ):
        assert (codes.find(values), len(codes.wild(values[:, None]))) == ([], 0)


def test_no_real_extreme_is_a_code_or_a_typo():
    if not (paths := [*SHARED.glob("cases/**/*.npz"), *SHARED.glob("jobs/data/*")]):
        pytest.skip("the real data are not on this machine")
    for path in paths:
        data = np.load(path)["truth"] if path.suffix == ".npz" else pd.read_csv(path)
        with warnings.catch_warnings(action="error", category=gapless.SuspectValueWarning):
            job.read(data, Hints())


def test_neither_a_class_of_the_values_nor_an_unused_measurement_names_series(rng):
    noisy = rng.normal(size=N).round(1)
    columns = {"date": DAYS, "x": noisy, "twin": noisy, "class": np.where(noisy > 0, "high", "low")}
    assert read(columns, variables=["x"]).arrangement.keys == []
    assert read(columns | {"date": DAYS[STEPS**2 % N]}, variables=["x"]).arrangement.keys == []
