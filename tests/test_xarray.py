"""DataArrays and Datasets in, and the same out."""

import numpy as np
import pytest
import xarray as xr
from xarray.testing import assert_allclose, assert_identical

import gapless
from tests.synthetic import cube, rms


@pytest.fixture(scope="module")
def sea():
    return cube(np.random.default_rng(0))[0]


@pytest.fixture(scope="module")
def expected(sea):
    lonlat = np.dstack(np.meshgrid(sea.lon, sea.lat))
    return gapless.fill(sea.sst.values, lonlat=lonlat, time=sea.time.values)


def test_an_array_is_filled_like_its_values_and_keeps_its_labels(sea, expected):
    before, result = sea.sst.copy(deep=True), gapless.fill(sea.sst)
    assert_identical(result.values, sea.sst.copy(data=expected.values))
    assert_identical(sea.sst, before)
    np.testing.assert_array_equal(result.stderr, expected.stderr)
    assert result.stderr.standard_name == "sea_surface_temperature standard_error"
    assert_identical(result.filled, sea.sst.isnull().drop_attrs(deep=False))
    assert result.draws(2).dims == ("draw", "time", "lat", "lon")
    np.testing.assert_array_equal(result.draws(2), expected.draws(2))
    np.testing.assert_array_equal(result.model.mean, expected.model.mean)
    later = result.model.fill(sea.sst[20:].transpose("lon", ...)).values
    np.testing.assert_array_equal(
        later.transpose(*sea.sst.dims),
        expected.model.fill(sea.sst.values[20:], time=np.arange(10)).values,
    )
    with pytest.raises(gapless.InputError, match="grid that the model was fitted to"):
        result.model.fill(sea.sst.assign_coords(lon=sea.lon + 1))


def with_time(sea, values, **attrs):
    return sea.assign_coords(time=("time", values, attrs))


def curvilinear(sea):
    lon, lat = (xr.Variable(("j", "i"), part) for part in np.meshgrid(sea.lon, sea.lat))
    return sea.drop_vars(["lon", "lat"]).rename(lon="i", lat="j").assign(nav_lon=lon, nav_lat=lat)


SPELLINGS = {
    "any order": lambda sea: sea.transpose("lon", "time", "lat"),
    "0 to 360": lambda sea: sea.assign_coords(lon=sea.lon.copy(data=sea.lon % 360)),
    "2-D coordinates": curvilinear,
    "other names": lambda sea: sea.rename(lon="a", lat="b", time="c"),
    "no attributes": lambda sea: sea.drop_attrs(),
    "one depth": lambda sea: sea.expand_dims(depth=[5.0], axis=1),
    "360 days": lambda sea: with_time(
        sea, xr.date_range("2000-02-20", periods=30, calendar="360_day", use_cftime=True)
    ),
    "months since": lambda sea: with_time(
        sea, np.arange(30) + 0.5, units="months since 1960-01-01"
    ),
    "days since": lambda sea: with_time(
        sea, np.arange(30), units="days since 1-1-1", calendar="noleap"
    ),
}


@pytest.mark.parametrize("name", SPELLINGS)
def test_conventions(sea, expected, name):
    given, wanted = (
        SPELLINGS[name](data) for data in (sea, sea.assign(sst=sea.sst.copy(data=expected.values)))
    )
    result = gapless.fill(given).values
    assert_allclose(result, wanted, atol=0.02)
    assert_identical(result.drop_vars("sst"), given.drop_vars("sst"))


def test_what_describes_the_data_is_never_filled(sea):
    gappy = sea.sst.drop_attrs()
    others = {
        "lat_edges": (("lat", "nv"), np.full((6, 2), np.nan)),
        "crs": ((), 0),
        "depth_of_floor": gappy[0].drop_vars("time"),
        "error": gappy,
        "quality": gappy.assign_attrs(flag_values=[0, 1]),
    }
    dataset = sea.assign(others).assign_coords(lat=sea.lat.assign_attrs(bounds="lat_edges"))
    dataset["sst"] = dataset.sst.assign_attrs(ancillary_variables="error", grid_mapping="crs")
    result = gapless.fill(dataset)
    assert_identical(result.values.drop_vars("sst"), dataset.drop_vars("sst"))
    assert list(result.stderr) == ["sst"]
    assert result.summary.passed_through == list(others)


@pytest.mark.parametrize(
    ("name", "land", "named"), [("mask", 0, False), ("lsm", 1, False), ("kind", 2, True)]
)
def test_a_mask_is_read_either_way_round(sea, name, land, named):
    dry = xr.DataArray(np.arange(48).reshape(6, 8) < 10, dims=("lat", "lon"))
    dataset = sea.assign({"sst": sea.sst.where(~dry), name: xr.where(dry, land, int(land != 1))})
    dataset.sst[0, 0, 0], dataset.sst[:, 3, 3] = 15, np.nan
    result = gapless.fill(dataset, mask=name if named else None)
    assert_identical(
        result.filled.sst, (dataset.sst.isnull() & ~dry).rename("sst").drop_attrs(deep=False)
    )
    assert_identical(gapless.fill(dataset.sst, mask=dry).values, result.values.sst)


@pytest.mark.parametrize(
    ("attrs", "values"),
    [
        ({}, [3]),
        ({"flag_values": [0, 3], "flag_meanings": "good bad"}, "bad"),
        ({"flag_masks": [1, 2], "flag_meanings": "glint cloud"}, ["cloud"]),
    ],
)
def test_a_quality_flag_marks_gaps(sea, expected, attrs, values):
    flagged = sea.assign(
        sst=sea.sst.fillna(50), level=(3 * sea.sst.isnull()).drop_attrs().assign_attrs(attrs)
    )
    result = gapless.fill(flagged, reject={"level": values})
    np.testing.assert_array_equal(result.values.sst, expected.values)


@pytest.mark.parametrize(
    "shape", [(40, 5, 6), (1, 14, 14), (8, 18, 19)], ids=["cube", "image", "tiles"]
)
def test_variables_in_other_units_help_each_other(rng, shape):
    dataset, truth = cube(rng, shape, share=0)
    truth = truth + 0.5 * rng.normal(size=shape)
    sst = dataset.sst.copy(data=np.where(rng.random(shape) < 0.2, np.nan, truth))
    mirror = sst.copy(data=1e5 - 300 * (truth + 0.05 * rng.normal(size=shape))).drop_attrs(
        deep=False
    )
    stranger = sst.copy(data=cube(rng, shape)[0].sst.values).drop_attrs(deep=False)
    alone, helped, hindered = (
        rms((gapless.fill(xr.Dataset({"sst": sst} | more)).values.sst - truth).values[sst.isnull()])
        for more in ({}, {"pressure": mirror}, {"other": stranger})
    )
    assert helped < 0.5 * alone
    assert hindered < 1.15 * alone


def test_an_image_needs_no_longitude(rng):
    dataset, truth = cube(rng, (1, 16, 20))
    for image in dataset.sst[0], xr.DataArray(dataset.sst.values[0], dims=("y", "x")):
        result = gapless.fill(image)
        assert rms((result.values - truth[0]).values[result.filled]) < 0.15


def test_a_table_with_named_columns_is_no_image(rng):
    X = cube(rng, (60, 2, 3))[0].sst.values.reshape(60, 6)
    named = xr.DataArray(X, {"analyte": [*"abcdef"]}, ("vial", "analyte"))
    for result in gapless.fill(named), gapless.fill(xr.DataArray(X), dim="dim_0"):
        np.testing.assert_array_equal(result.values, gapless.fill(X).values)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"dim": "z"}, "no dimension 'z'"),
        ({"mask": "z"}, "no variable 'z'"),
        ({"mask": "lat"}, "not clear which values of 'lat'"),
        ({"mask": xr.DataArray([True], {"lat": [0.0]})}, "same coordinates"),
        ({"variables": "z"}, "no variable 'z' of numbers"),
        ({"reject": {"lat": "bad"}}, "no meaning 'bad'"),
        ({"time": "lat", "dim": "time"}, "no variable 'lat' of times"),
    ],
)
def test_bad_input(sea, options, message):
    with pytest.raises(gapless.InputError, match=message):
        gapless.fill(sea, **options)


def test_smoothing_on_the_sphere_keeps_land_empty(sea):
    land = sea.assign(sst=sea.sst.where(sea.lon > -3))
    widths = {"time": np.timedelta64(2, "D"), "lat": 1.0, "lon": 1.0}
    result = gapless.smooth(land, bandwidth=widths)
    grid = [sea[name].values for name in widths]
    bare = gapless.smooth(
        land.sst.values, grid=grid, bandwidth=list(widths.values()), sphere=(2, 1)
    )
    assert_identical(
        result.values, land.assign(sst=land.sst.copy(data=bare.values).where(sea.lon > -3))
    )
    np.testing.assert_array_equal(result.stderr.sst[..., 1:], bare.stderr[..., 1:])
    assert result.bandwidth["sst"]["lat"] == 1


def test_smoothing_along_some_dimensions_and_onto_others(sea):
    along = gapless.smooth(sea.sst, dim="time", bandwidth=np.timedelta64(2, "D")).values
    np.testing.assert_allclose(
        along[:, 2, 3], gapless.smooth(sea.sst.values[:, 2, 3], bandwidth=2).values, 1e-6
    )
    onto = {"lon": [0.0, 1.0], "lat": [41.0, 42.0, 43.0]}
    maps = gapless.smooth(sea.sst, dim=["lat", "lon"], bandwidth=1, grid=onto).values
    assert dict(maps.sizes) == {"time": 30, "lat": 3, "lon": 2}
    points = gapless.smooth(
        curvilinear(sea), dim=["j", "i"], bandwidth=1, at={"nav_lon": [1.0], "nav_lat": [42.0]}
    )
    np.testing.assert_allclose(points.values.sst[:, 0], maps.sel(lon=1, lat=42), 1e-6)
