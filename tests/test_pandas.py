"""Series and DataFrames in, and the same out."""

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal, assert_series_equal

import gapless
from tests.synthetic import moving_field, scattered

pytestmark = pytest.mark.usefixtures("brief_fit")


@pytest.fixture
def network(rng):
    field, lonlat = moving_field(rng, 80, 6)
    days = pd.date_range("2021-03-01", periods=80, name="day", tz="Europe/Berlin")
    return pd.DataFrame(scattered(rng, field, 0.15), days, [*"abcdef"]), lonlat


def long_form(wide, lonlat=None):
    table = wide.melt(var_name="site", ignore_index=False).reset_index()
    if lonlat is not None:
        table[["lon", "lat"]] = lonlat.repeat(len(wide), axis=0)
    return table


def test_a_frame_is_filled_like_its_array_and_keeps_its_labels(network):
    frame, lonlat = network
    frame.attrs["source"], before = "ours", frame.copy()
    places = pd.DataFrame(lonlat, frame.columns, ["Longitude", "Latitude"])[::-1]
    result = gapless.fill(frame, lonlat=places)
    expected = gapless.fill(frame.to_numpy(), lonlat=lonlat, time=frame.index)
    pairs = (
        (result.values, expected.values),
        (result.stderr, expected.stderr),
        (result.filled, expected.filled),
    )
    for ours, bare in (
        *pairs,
        (result.interval()[0], expected.interval()[0]),
        (result.draws(2)[1], expected.draws(2)[1]),
    ):
        assert_frame_equal(ours, pd.DataFrame(bare, frame.index, frame.columns), check_exact=True)
    assert result.values.attrs == {"source": "ours"}
    assert_frame_equal(frame, before)
    assert_series_equal(result.model.mean, pd.Series(expected.model.mean, frame.columns))


def test_columns_keep_their_kind(network):
    frame = network[0].reset_index()
    frame["a"], frame["b"] = frame.a.astype("float32"), (10 * frame.b).round().astype("Int64")
    frame["c"], frame["d"] = frame.c.astype("double[pyarrow]"), frame.d.astype(object)
    frame["big"], frame["station_id"] = 2**60 + np.arange(80) ** 2 * 999, 7
    frame["town"], frame["wet"] = pd.Categorical(["x", None] * 40), True
    result = gapless.fill(frame)
    kinds = result.values.dtypes.astype(str)
    assert list(kinds[["a", "b", "c", "d"]]) == ["float32", "Float64", "double[pyarrow]", "float64"]
    kept = ["day", "big", "station_id", "town", "wet"]
    assert_frame_equal(result.values[kept], frame[kept])
    assert not result.values[[*"abcdef"]].isna().any(axis=None)
    assert result.summary.passed_through == ["day", "station_id", "town", "wet"]
    assert "Time: column 'day'" in repr(result)
    assert_frame_equal(result.filled[[*"abcdef"]], frame[[*"abcdef"]].isna())


@pytest.mark.parametrize(
    "index", [pd.period_range("2000-01", periods=50, freq="M"), np.arange(50) / 4, None]
)
def test_a_series(index):
    series = pd.Series(np.sin(np.arange(50) / 4), index, name=("level", 1))
    series.iloc[[7, 30]] = np.nan
    expected = pd.Series(gapless.fill(series.to_numpy()).values, index, name=series.name)
    assert_series_equal(gapless.fill(series).values, expected)


@pytest.mark.parametrize(
    "labels", ["year and month", "date and hour", "date and clock", "text", "clocks go back"]
)
def test_ways_to_give_the_time(network, labels):
    frame, steps = network[0].reset_index(drop=True), np.arange(80)
    hours = pd.Timestamp("2021-10-30") + pd.to_timedelta(steps, "h")
    given = {
        "year and month": {"Year": 1990 + steps // 12, "Month": steps % 12 + 1},
        "date and hour": {"date": hours.normalize(), "hour": hours.hour},
        "date and clock": {"date": hours.normalize(), "at": hours.strftime("%H:%M")},
        "text": {"when": hours.strftime("%Y-%m-%dT%H:%M")},
        "clocks go back": {"when": hours.tz_localize("UTC").tz_convert("CET").tz_localize(None)},
    }[labels]
    expected = gapless.fill(frame.to_numpy(), time=steps).values
    found = gapless.fill(frame.assign(**given)).values[frame.columns]
    # Without a zone, the repeated hour is known only to follow its twin, and not by how much.
    np.testing.assert_allclose(found, expected, atol=0.03 * (labels == "clocks go back"))


@pytest.mark.parametrize("placed", [False, True])
def test_a_long_table_is_filled_like_the_wide_one(network, placed):
    wide, lonlat = network[0], network[1] if placed else None
    table = long_form(wide, lonlat).sample(frac=1, random_state=0)
    result = gapless.fill(table)
    expected = long_form(gapless.fill(wide, lonlat=lonlat).values, lonlat)
    assert_frame_equal(result.values, expected.loc[table.index])
    assert_series_equal(result.filled.value, table.value.isna())
    assert result.model.mean.shape == (6, 1)
    assert not result.model.fill(table[table.day < "2021-04"]).values.value.isna().any()
    by_index = gapless.fill(
        table.set_index(["site", "day"]).value,
        lonlat=(placed and dict(zip(wide, lonlat, strict=True))) or None,
    )
    np.testing.assert_allclose(by_index.values, result.values.value)


def test_rows_that_a_long_table_lacks_are_gaps_to_the_model(network):
    table = long_form(network[0])
    dropped = table.drop(table.index[table.value.isna()][::2])
    result = gapless.fill(dropped)
    assert_frame_equal(result.values, gapless.fill(table).values.loc[dropped.index])
    assert result.summary.filled == dropped.value.isna().sum()


def test_a_duration_that_was_measured_is_no_clock(network, rng):
    frame = network[0].reset_index(drop=True).assign(reaction_time=rng.integers(200, 900, 80))
    summary = gapless.fill(frame).summary
    assert (summary.passed_through, summary.rows[-1].name) == ([], "reaction_time")
    assert "Time: column 'run time'" in repr(
        gapless.fill(frame.assign(**{"run time": np.arange(80) / 8}))
    )


def test_options_by_name(network):
    frame = network[0].assign(a_qc=["bad"] + ["good"] * 79)
    frame.iloc[0, :2] = 99.0, 0.5
    options = {
        "reject": {"a_qc": "bad"},
        "bounds": ({"b": 0.25}, None),
        "variables": ["a", "b", "c"],
    }
    result = gapless.fill(frame, mask=pd.Series({"c": True}), **options)
    assert abs(result.values.a.iloc[0]) < 5
    assert result.values.b.iloc[0] == 0.5
    assert result.values.b[result.filled.b].min() == 0.25
    assert_frame_equal(result.values[[*"cdef"]], frame[[*"cdef"]])


def test_the_model_finds_new_columns_by_name(network):
    frame, model = network[0], gapless.fill(network[0]).model
    assert_frame_equal(
        model.fill(frame.iloc[:, ::-1]).values[frame.columns], model.fill(frame).values
    )
    with pytest.raises(gapless.InputError, match="no column 'a'"):
        model.fill(frame.iloc[:, 1:])


def test_results_print_as_text(network):
    result = gapless.fill(network[0].rename(columns={"a": "<script>\x1b"}))
    assert "<script>" not in result._repr_html_()
    assert "\x1b" not in repr(result)
    row = result.summary.rows[1]
    assert row.rmse == pytest.approx(np.sqrt((result.stderr.b**2).sum() / row.filled))
    assert f"{row.rmse:.3g}" in repr(result)


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (lambda f: f.assign(b=np.inf), {}, "2021-03-01.*'b' is infinite"),
        (lambda f: "x" + f.astype(str), {}, "no column of measurements"),
        (lambda f: f[:0], {}, "no data"),
        (lambda f: "x" + f.a.astype(str), {}, "holds text"),
        (lambda f: f, {"variables": ["z"]}, "no column 'z'"),
        (lambda f: f, {"time": "z"}, "no column 'z'"),
        (lambda f: f, {"time": [1, 2] * 40}, "time 1 is repeated"),
        (lambda f: f, {"lonlat": {"a": (0, 0)}}, "no place for 'b'"),
        (lambda f: f, {"dim": "day"}, "dim names a dimension"),
        (lambda f: f, {"bounds": ({"z": 0}, None)}, "no column 'z'"),
    ],
)
def test_bad_input(network, change, options, message):
    with pytest.raises(gapless.InputError, match=message):
        gapless.fill(change(network[0]), **options)


def test_smoothing_along_the_index_and_by_station(network):
    frame, week = network[0], pd.Timedelta("7D")
    result = gapless.smooth(frame, bandwidth=week)
    expected = gapless.smooth(frame.to_numpy(), frame.index, bandwidth=week)
    assert_frame_equal(result.values, pd.DataFrame(expected.values, frame.index, frame.columns))
    assert_series_equal(gapless.smooth(frame.b, bandwidth="7D").stderr, result.stderr.b)
    assert_frame_equal(
        gapless.smooth(long_form(frame), bandwidth=week).values, long_form(result.values)
    )


def test_smoothing_over_named_columns(rng):
    frame = pd.DataFrame(rng.random((50, 4)), columns=["east", "north", "height", "w"])
    axes = {"north": [0.2, 0.4, 0.6], "east": [0.1, 0.9]}
    options = {"bandwidth": {"north": 0.2, "east": 0.3}}
    result = gapless.smooth(frame, ["east", "north"], weights="w", grid=axes, **options)
    x, grid = frame.to_numpy()[:, :2], (axes["east"], axes["north"])
    expected = gapless.smooth(
        frame.height.to_numpy(), x, weights=frame.w, grid=grid, bandwidth=[0.3, 0.2]
    )
    np.testing.assert_allclose(result.values.height.unstack("north"), expected.values)
    at = gapless.smooth(
        frame, ["east", "north"], weights="w", at=frame[["north", "east"]][:2], **options
    )
    np.testing.assert_allclose(
        at.values.height,
        gapless.smooth(frame, ["east", "north"], weights="w", **options).values.height[:2],
    )
