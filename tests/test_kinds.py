"""Variables that are not numbers on an endless line."""

import json
import pickle
from pathlib import Path

import dask
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy.signal import lfilter
from scipy.stats import truncnorm

import gapless
from gapless import InputError
from gapless.cli.filling import Run
from gapless.methods.fill.kinds import censored, cumulative
from gapless.sklearn import GapImputer
from tests.command import fails, succeeds
from tests.synthetic import rms

pytestmark = pytest.mark.usefixtures("brief_fit", "in_a_new_folder")

PROVIDERS = Path(__file__).parent / "providers"
KINDS = {
    "temp": "continuous",
    "rain": "floor",
    "rh": "ceiling",
    "wd": "circular",
    "stage": "ordinal",
    "birds": "continuous",
    "meter": "cumulative",
    "sky": "category",
}


def weather(rng, n=400):
    """One variable of each kind, all led by the same wandering weather."""
    lead, other = lfilter([0.44], [1, -0.9], rng.normal(size=(2, n)))

    def noisy(size=0.4):
        return lead + size * rng.normal(size=n)

    columns = {
        "temp": 10 - 3 * noisy(),
        "rain": (4 * (noisy() - np.median(lead))).clip(0) ** 1.5,
        "rh": (90 + 12 * (noisy() - np.median(lead))).clip(max=100),
        "wd": (50 * other + 20 * noisy()) % 360,
        "stage": np.digitize(noisy(), np.quantile(lead, [0.3, 0.6, 0.9])) + 1.0,
        "birds": rng.poisson(40 * np.exp(noisy() / 4)) * 1.0,
        "meter": rng.exponential(np.exp(lead)).cumsum(),
        "sky": np.array(["fair", "dull", "wet, very"])[
            np.digitize(noisy(0.2), np.quantile(lead, [0.4, 0.7]))
        ],
    }
    return pd.DataFrame(columns, pd.date_range("2020", periods=n, freq="h", name="time"))


def with_gaps(rng, truth, share=0.15):
    return truth.mask(rng.random(truth.shape) < share)


def apart(a, b):
    return abs((a - b + 180) % 360 - 180)


@pytest.mark.parametrize("seed", range(3))
def test_nothing_lies_outside_its_kind_and_draws_add_up_to_the_values(seed):
    truth = weather(rng := np.random.default_rng(seed), 300 * (seed + 1))
    gappy = with_gaps(rng, truth, 0.1 * (seed + 1))
    result, gaps = gapless.fill(gappy), gappy.isna()
    assert result.kinds == KINDS
    draws, (lower, upper) = result.draws(60), result.interval(0.9)
    for table in result.values, lower, upper, result.quantile(0.001), result.quantile(0.7), *draws:
        assert table.mask(gaps).equals(gappy)
        assert table.notna().all(axis=None)
        assert table.rain.between(0, 1.5 * truth.rain.max()).all()
        assert table.rh.max() == 100
        assert table.wd.between(0, 360).all()
        assert table.meter.is_monotonic_increasing
        assert table.stage.isin(truth.stage).all()
        assert table.sky.isin(truth.sky).all()
    assert all((draw.birds % 1 == 0).all() for draw in draws)
    for name in "temp", "rain", "rh", "birds", "meter":
        totals = np.array([draw[name][gaps[name]].sum() for draw in draws])
        assert abs(totals.mean() - result.values[name][gaps[name]].sum()) < 0.6 * totals.std()
        assert (lower[name] <= result.values[name]).all()
        assert (result.values[name] <= upper[name]).all()


def test_each_kind_is_filled_well(rng):
    truth = weather(rng, 1500)
    result = gapless.fill(gappy := with_gaps(rng, truth))
    gaps, values, (lower, upper) = gappy.isna(), result.values, result.interval(0.9)
    for name, limit in ("rain", 0), ("rh", 100):
        share = (truth[name] == limit)[gaps[name]].mean()
        for table in values, *result.draws(2):
            assert (table[name] == limit)[gaps[name]].mean() == pytest.approx(share, abs=0.1)
    assert values.rain[gaps.rain].sum() == pytest.approx(truth.rain[gaps.rain].sum(), rel=0.15)
    assert apart(values.wd, truth.wd)[gaps.wd].mean() < 20
    inside = (truth.wd - lower.wd) % 360 <= (upper.wd - lower.wd) % 360
    assert 0.83 < inside[gaps.wd].mean() < 0.97
    assert (lower.wd > upper.wd).any()
    wrong = (values.sky != truth.sky)[gaps.sky].mean()
    assert wrong < 0.35
    assert result.stderr.sky[gaps.sky].mean() == pytest.approx(wrong, abs=0.1)


def test_kinds_can_be_given_and_wrong_ones_are_named(rng):
    table = with_gaps(rng, weather(rng, 100))
    X = table[["temp", "wd", "stage"]].to_numpy()
    assert gapless.fill(X).kinds == {0: "continuous", 1: "continuous", 2: "ordinal"}
    said = {1: "circular", 2: "continuous"}
    assert (result := gapless.fill(X, kinds=said)).kinds == {0: "continuous", **said}
    assert (result.values[:, 2] % 1).any()
    for kinds in "continuous", {"sky": "continuous"}:
        assert gapless.fill(table, kinds=kinds).values.sky.equals(table.sky)
    for kinds, message in [
        ({"wd": "round"}, "kind of 'wd'.*circular"),
        ({"wind": "circular"}, "'wind', but the variables are"),
        ({"meter": "circular"}, "cannot be a direction"),
    ]:
        with pytest.raises(InputError, match=message):
            gapless.fill(table.assign(meter=table.meter + 500), kinds=kinds)
    with pytest.raises(InputError, match="continuous"):
        gapless.fill(X, kinds=said, method="regem")


@pytest.mark.parametrize(
    ("name", "start"), [("WindDir (deg)", -180), ("wdir_10m", 0), ("SW_dir", None)]
)
def test_a_direction_stays_in_its_own_range(rng, name, start):
    angles = (rng.normal(size=200).cumsum() * 8 + (start or 0)) - (start or 0)
    series = pd.Series(angles % 360 + (start or 0), name=name).mask(rng.random(200) < 0.2)
    result = gapless.fill(series)
    assert result.kinds == {name: "continuous" if start is None else "circular"}
    if start is not None:
        assert result.values.between(start, start + 360).all()
        assert apart(result.values, angles + start).max() < 40


@pytest.mark.parametrize("dtype", ["str", object, "category", "boolean", "ordered"])
def test_labels_keep_their_type(rng, dtype):
    x = rng.normal(size=200)
    labels = pd.Series(x > 0) if dtype == "boolean" else pd.Series(np.where(x > 0, "M", "F"))
    labels = labels.astype(
        pd.CategoricalDtype(["M", "X", "F"], True) if dtype == "ordered" else dtype
    )
    table = pd.DataFrame({"x": x, "sex": labels.mask(rng.random(200) < 0.2)})
    result = gapless.fill(table)
    assert result.kinds["sex"] == ("ordinal" if dtype == "ordered" else "category")
    assert result.values.sex.dtype == labels.dtype
    assert (result.values.sex == labels).mean() > 0.96
    new = pd.DataFrame({"x": [2, -2.0], "sex": pd.Series([None, None], dtype=labels.dtype)})
    assert list(result.model.fill(new).values.sex) == [labels[x.argmax()], labels[x.argmin()]]


def test_a_complete_category_informs_and_passes_through(rng):
    group = rng.choice(["a", "b", "c"], 150)
    y = 5.0 * (group == "b") + rng.normal(size=150)
    table = pd.DataFrame({"y": y, "x": rng.normal(size=150), "diet": group, "note": group})
    table.loc[::4, "y"] = table.loc[3, "note"] = np.nan
    result = gapless.fill(table)
    assert rms((result.values.y - y)[::4]) < 1.3
    assert result.stderr.diet.equals(table.diet)
    assert result.values.note.equals(table.note)


def lab(rng, n=400):
    x = rng.normal(size=n)
    lead = np.exp(0.8 * x + 0.4 * rng.normal(size=n))
    return pd.DataFrame({"x": x, "z": x + rng.normal(size=n), "lead": lead})


def test_censored_cells_inform_the_fit_and_stay_as_typed(rng):
    truth = lab(rng)
    low, gaps = truth.lead < 0.7, rng.random(len(truth)) < 0.2
    low &= ~gaps
    typed = truth.assign(lead=truth.lead.astype(object).mask(low, "<0.7").mask(gaps))
    result = gapless.fill(typed)
    assert (result.values.lead[low] == "<0.7").all()
    assert not result.filled.lead[low].any()
    assert result.values.lead[gaps].astype(float).mean() == pytest.approx(
        truth.lead[gaps].mean(), rel=0.1
    )
    assert all(draw.lead[low].between(0, 0.7).all() for draw in result.draws(3))
    estimates = gapless.fill(typed, fill_censored=True).values.lead
    assert rms((estimates - truth.lead)[low]) < 0.85 * rms(0.35 - truth.lead[low])
    upper = pd.DataFrame({"lead": np.where(low, 0.7, np.inf)})
    bounded = gapless.fill(
        truth.mask((low | gaps).to_numpy()[:, None] & [False, False, True]), bounds=(None, upper)
    )
    np.testing.assert_allclose(bounded.values.lead, estimates, rtol=1e-6)


def test_bounds_for_cells_must_agree_with_the_observed_values(rng):
    X = lab(rng, 30).to_numpy(copy=True)
    upper = np.full(X.shape, np.inf)
    X[0, 0], upper[4, 2] = np.nan, X[4, 2] / 2
    with pytest.raises(InputError, match=r"At \[4, 2\].*exclude the observed"):
        gapless.fill(X, bounds=(None, upper))


def test_the_quantiles_of_a_cut_normal_are_scipys(rng):
    means, lower = rng.normal(size=50) * 30, np.where(rng.random(50) < 0.5, -np.inf, -1)
    upper, u = np.where(np.isinf(lower) | (rng.random(50) < 0.5), 2, np.inf), rng.random(50)
    expected = truncnorm.ppf(u, (lower - means) / 1.5, (upper - means) / 1.5, means, 1.5)
    np.testing.assert_allclose(censored.cut_normal(u, means, 1.5, lower, upper), expected, 1e-6)


def test_a_total_rises_between_its_neighbours_but_may_be_reset():
    known = np.array([np.nan, 1, np.nan, np.nan, 4, np.nan, 0.5, np.nan])
    filled = np.array([2, 1, 3.5, 2.5, 4, 9, 0.5, 0.2])
    assert cumulative.rising(filled, known).tolist() == [1, 1, 3, 3, 4, 9, 0.5, 0.5]


def test_two_equal_values_are_no_constant(rng):
    X = np.column_stack([[0, 0, *[np.nan] * 28], rng.normal(size=30)])
    assert gapless.fill(X).stderr[2:, 0].min() > 0


@pytest.mark.parametrize("ending", ["csv", "xlsx", "parquet"])
def test_a_file_gets_the_librarys_labels(rng, ending):
    table = with_gaps(rng, weather(rng, 120)).round(3)
    table["calm"] = (table.temp > 10).astype("boolean").mask(table.rain.isna())
    if ending == "parquet":
        table["sky"] = pd.Categorical(table.sky, ["wet, very", "unused", "fair", "dull"])
    name = {"xlsx": "excel"}.get(ending, ending)
    getattr(table, f"to_{name}")(f"in.{ending}")
    assert "'sky'" in succeeds(f"fill in.{ending} -o out.{ending} --draws 1")
    how = {"engine": "openpyxl"} if ending == "xlsx" else {}
    out, expected = getattr(pd, f"read_{name}")(f"out.{ending}", **how), gapless.fill(table).values
    for column in "sky", "calm", "stage":
        assert list(out[column]) == list(expected[column])
    assert ending != "parquet" or out.sky.dtype == table.sky.dtype
    found = json.loads(succeeds(f"inspect in.{ending} --json"))["variables"]
    assert {own["name"]: own["kind"] for own in found} == KINDS | {"calm": "category"}


def test_the_flags_of_kinds_bounds_and_censored_cells(rng):
    truth = lab(rng, 80).round(2)
    typed = truth.assign(lead=truth.lead.astype(object).mask(low := truth.lead < 0.5, "<0.5"))
    typed.loc[::3, "x"] = np.nan
    typed.to_csv("in.csv", index=False)
    assert "kept as typed" in succeeds("fill in.csv -o kept.csv --draws 1 --upper x=0.1")
    kept = pd.read_csv("kept.csv")
    assert (kept.lead[low] == "<0.5").all()
    assert kept.x[::3].max() == 0.1
    assert pd.read_csv("kept_draw1.csv").lead[low].between(0, 0.5).all()
    succeeds("fill in.csv -o all.csv --fill-censored --report all.html")
    assert pd.read_csv("all.csv").lead[low].between(0, 0.5).all()
    assert "circular" in fails("fill in.csv -o no.csv --kind x=round")
    assert "rh=100" in fails("fill in.csv -o no.csv --upper x=high", 2)


def test_the_imputer_takes_and_returns_mixed_frames(rng):
    truth = weather(rng).drop(columns="meter")
    gappy = with_gaps(rng, truth)
    gappy.iloc[-1] = np.nan
    out = pickle.loads(pickle.dumps(GapImputer().fit(gappy[:300]))).transform(gappy[300:])
    assert out.dtypes.equals(truth.dtypes)
    assert out.notna().all(axis=None)
    assert (out.sky == truth.sky[300:]).mean() > 0.9
    assert out.stage.isin(truth.stage).all()
    assert apart(out.wd, truth.wd[300:]).max() < 150


def fields(rng, n, side):
    shape, dims = (2, n, side, side), ("time", "lat", "lon")
    smooth = rng.normal(size=shape)
    for axis in 1, 2, 3:
        smooth = lfilter([0.5], [1, -0.86], smooth, axis)
    variables = {
        "rain": (dims, (5 * smooth[0]).clip(0), {"units": "mm"}),
        "from": (dims, 60 * smooth[1] % 360, {"standard_name": "wind_from_direction"}),
    }
    axes = {
        "time": pd.date_range("2020", periods=n),
        "lat": 40.0 + np.arange(side),
        "lon": 1.0 * np.arange(side),
    }
    truth = xr.Dataset(variables, axes)
    return truth, truth.where(xr.DataArray(rng.random(shape[1:]) > 0.2, dims=dims))


@pytest.mark.parametrize(("n", "side"), [(40, 11), (900, 2)], ids=["tiles", "windows"])
@pytest.mark.usefixtures("small_tiles")
def test_large_data_have_the_same_kinds_in_memory_and_on_dask(rng, n, side):
    truth, gappy = fields(rng, n, side)
    whole, lazy = gapless.fill(gappy), gapless.fill(gappy.chunk(time=25))
    assert whole.kinds == lazy.kinds == {"rain": "floor", "from": "circular"}
    assert lazy._is_lazy
    parts = [[own.values, own.stderr, *own.interval(0.8)] for own in (whole, lazy)]
    for ours, theirs in zip(parts[0], dask.compute(*parts[1]), strict=True):
        xr.testing.assert_allclose(ours, theirs, atol=0.01)
    gaps = gappy.rain.isnull()
    assert 0.35 < (whole.values.rain == 0).where(gaps).mean() < 0.65
    assert apart(whole.values["from"], truth["from"]).where(gaps).mean() < 25


def test_flag_values_make_a_category(rng):
    x = rng.normal(size=(2, 200))
    cover = np.array([10.0, 30, 20])[np.digitize(x[0] + 0.1 * x[1], [-0.5, 0.5])]
    attrs = {"flag_values": np.int8([10, 20, 30]), "flag_meanings": "water ice snow"}
    data = xr.Dataset(
        {"cover": ("sample", np.where(x[1] > 1, np.nan, cover), attrs), "x": ("sample", x[0])}
    )
    data.to_netcdf("in.nc", encoding={"cover": {"dtype": "int8", "_FillValue": -1}})
    assert "a category" in succeeds("fill in.nc -o out.nc")
    out = xr.load_dataset("out.nc").cover
    assert out.encoding["dtype"] == np.int8
    assert out.isin([10, 20, 30]).all()
    assert (out == cover).mean() > 0.93


@pytest.mark.usefixtures("small_tiles")
def test_a_table_in_batches_gets_the_values_that_it_would_in_memory(rng, monkeypatch):
    table = with_gaps(rng, weather(rng, 1500)[["temp", "rain", "wd", "sky"]])
    table.assign(diet=rng.choice(["a", "b"], len(table))).to_parquet("in.parquet")
    succeeds("fill in.parquet -o whole.parquet")
    monkeypatch.setattr(Run, "_holds", lambda *_, **__: False)
    assert "in batches" in succeeds("fill in.parquet -o parts.parquet")
    for part in "", "_stderr", "_flags":
        whole, parts = (pd.read_parquet(f"{name}{part}.parquet") for name in ("whole", "parts"))
        pd.testing.assert_frame_equal(whole, parts, atol=1e-4)


def filled(name):
    """The last column of a provider's file, and its gaps."""
    succeeds(f"fill {PROVIDERS / name} -o {name}")
    return pd.read_csv(name).iloc[:, -1], pd.read_csv(PROVIDERS / name).iloc[:, -1].isna()


def test_providers_files_get_possible_values():
    values, gaps = filled("wind_direction.csv")
    assert values.between(0, 360).all()
    assert apart(values, values.mask(gaps).ffill()).max() < 60
    assert filled("humidity_ceiling.csv")[0].max() == 100
    assert filled("cumulative_meter.csv")[0].is_monotonic_increasing


def test_snow_that_is_blank_all_summer_is_named_as_a_guess():
    said = succeeds(f"fill {PROVIDERS / 'snow_blank_in_summer.csv'} -o out.csv")
    assert "Nothing like those rows was observed" in said
    errors, warmth = pd.read_csv("out_stderr.csv").iloc[:, 3], pd.read_csv("out.csv").iloc[:, 1]
    assert errors[warmth > 20].min() > 1.5 * errors[(warmth < 3) & (errors > 0)].mean()


def test_labels_as_people_type_them(rng):
    clean = with_gaps(rng, weather(rng, 120))[["temp", "sky"]]
    padded = clean.sky.where(rng.random(120) < 0.5, clean.sky + " ")
    typed = clean.assign(
        sky=padded.fillna(pd.Series(rng.choice(["-", "n/a", "lost"], 120), clean.index))
    )
    result = gapless.fill(typed, missing="lost")
    assert result.values.sky.str.strip().equals(gapless.fill(clean).values.sky)
    stored = pickle.loads(pickle.dumps(result.model))
    assert stored.fill(typed).values.equals(result.model.fill(typed).values)


def test_labels_alone_and_in_a_long_table(rng):
    truth = pd.concat([weather(rng, 100).assign(site=site) for site in "ab"])[
        ["site", "temp", "sky"]
    ]
    gappy = truth.assign(sky=truth.sky.mask(rng.random(200) < 0.2))
    assert (gapless.fill(gappy).values.sky == truth.sky).mean() > 0.9
    words = pd.DataFrame({"sky": gappy.sky.array, "wet": (truth.sky == "wet, very").array})
    assert (gapless.fill(words).values.sky == "wet, very").equals(words.wet.rename("sky"))
