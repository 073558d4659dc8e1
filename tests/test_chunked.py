"""Dask-backed data: lazy results that equal those in memory, however the data are cut."""

import contextlib
import os

import dask
import numpy as np
import pytest
import xarray as xr
from dask.distributed import Client, LocalCluster, as_completed

import gapless
from gapless.methods.fill import seams
from tests.brief import sizes
from tests.synthetic import cube, rms

pytestmark = pytest.mark.usefixtures("brief_fit", "small_tiles")


def arrays(result):
    return dask.compute(result.values, result.stderr, result.filled, *result.interval())


def filled_alike(data, chunks=-1, **options):
    """Checks that the fills in memory and on Dask agree, and returns the one in memory."""
    lazy, whole = gapless.fill(data.chunk(chunks), **options), gapless.fill(data, **options)
    assert type(lazy) is type(whole) is gapless.FillResult
    assert "lazy" in repr(lazy)
    assert lazy.plan == whole.plan
    for found, expected in zip(arrays(lazy), arrays(whole), strict=True):
        xr.testing.assert_allclose(found, expected, rtol=2e-6, atol=1e-6)
    return whole


@pytest.fixture(scope="module")
def sea():
    """With a coast, and a cloud wider than a tile."""
    dataset, truth = cube(np.random.default_rng(0), (14, 20, 33))
    sst = dataset.sst.where((dataset.lat < 43.3) | (dataset.lon > -2))
    sst[5, 3:18, 8:26] = np.nan
    return sst, truth


@pytest.fixture(scope="module")
def lazily(sea):
    result = gapless.fill(sea[0].chunk(time=1))
    return result, arrays(result)


def test_a_grid_in_blocks_is_filled_as_in_memory(sea, lazily):
    (sst, truth), (result, (values, stderr, filled, lower, upper)) = sea, lazily
    whole = gapless.fill(sst)
    assert result.values.chunks == ((14,), (16, 4), (16, 16, 1))
    np.testing.assert_allclose(lazily[1], arrays(whole), rtol=2e-6)
    xr.testing.assert_identical(values.where(~filled), sst)
    assert ((stderr > 0) == filled).all()
    assert rms((values - truth).values[filled]) < 0.2 * truth.std()
    held = ((lower <= truth) & (truth <= upper)).values[filled].mean()
    assert held == pytest.approx(0.9, abs=0.06)
    assert result.validation.coverage == whole.validation.coverage
    assert result.empty_columns.tolist() == whole.empty_columns.tolist() != []
    assert "data: 14 records of 660 variables, in tiles of variables" in str(result.plan)


def test_the_result_depends_on_neither_the_chunks_nor_the_blocks(sea, lazily):
    turned = sea[0].transpose("lat", "time", "lon").chunk(lat=7, lon=5, time=9)
    with dask.config.set({"gapless.side": 24}):
        values = gapless.fill(turned).values.compute()
    assert values.dims == turned.dims
    np.testing.assert_allclose(values.transpose(*sea[0].dims), lazily[1][0], rtol=1e-6)


@pytest.mark.parametrize(("mask", "longest"), [(False, None), (None, 4)])
def test_windows_masks_and_long_gaps(rng, mask, longest):
    dataset, truth = cube(rng, (50, 7, 16))
    for cells in np.s_[10:40, 2, 3], np.s_[14:18, 4, 4], np.s_[:, 0, :2], np.s_[20:, 6, 6]:
        dataset.sst[cells] = np.nan
    dataset["land_mask"] = (dataset.lat == 44) & (dataset.lon == -3)
    with sizes(window=20):
        whole = filled_alike(dataset, mask=mask, max_gap=longest, bounds=(None, 16))
    values, filled = whole.values.sst.values, whole.filled.sst.values
    assert values[filled].max() == 16
    assert filled[10:40, 2, 3].all() == (longest is None)
    assert rms((values - truth.clip(max=16))[filled]) < 0.2 * truth.std()


def test_variables_and_levels_help_each_other(rng):
    """One sensor sees through the cloud that blinds the other."""
    dataset, _ = cube(rng, (30, 8, 8))
    truth = rng.normal(size=(30, 8, 8))
    dataset["sst"] = dataset.sst + truth - dataset.sst
    dataset["deep"] = (("time", "depth", "lat", "lon"), np.stack([5 - 2 * truth, truth**2], 1))
    dataset["index"] = dataset.sst[:, 0, 0].drop_vars(["lat", "lon"])
    whole = filled_alike(dataset, {"time": 7})
    assert rms((whole.values.sst - truth).values[whole.filled.sst]) < 0.5


@pytest.mark.parametrize("kind", ["image", "stations", "no places", "backwards", "typo"])
def test_other_layouts_are_filled_as_in_memory(rng, kind):
    sst = cube(rng, (1, 46, 46) if kind == "image" else (18, 9, 13))[0].sst
    if kind == "image":
        sst = sst[0].drop_vars("time")
    elif kind == "backwards":
        sst = sst[::-1]
    elif kind == "typo":
        sst[3, 4, 5] = 1503.7
    else:
        sst = sst.stack(station=["lat", "lon"]).reset_index("station")
        sst = sst if kind == "stations" else sst.drop_vars(["lat", "lon"])
    with pytest.warns(gapless.SuspectValueWarning) if kind == "typo" else contextlib.nullcontext():
        assert filled_alike(sst).values.notnull().all()


def test_large_data_in_memory_keep_draws_a_model_and_any_order(rng):
    for shape in (24, 8, 14), (400, 2, 3):
        dataset, truth = cube(rng, shape)
        order = rng.permutation(len(truth))
        with sizes(window=16):
            result, in_order = gapless.fill(dataset.sst[order]), gapless.fill(dataset.sst)
        assert result.plan.division.window < len(truth)
        np.testing.assert_array_equal(result.values, in_order.values[order])
        scores = ((result.draws(20) - result.values) / result.stderr).values[:, result.filled]
        assert rms(scores) == pytest.approx(1, abs=0.2)
        again = result.model.fill(dataset.sst).values
        assert rms((again - truth).values[in_order.filled]) < 0.3 * truth.std()


def test_only_the_sample_is_computed_early(rng):
    sst, read = cube(rng, (800, 9, 18))[0].sst.chunk(time=10), set()

    def noting(block, block_id=None):
        read.add(block_id[0])
        return block

    watched = sst.copy(data=sst.data.map_blocks(noting, meta=sst.data._meta))
    with sizes(window=20):
        result = gapless.fill(watched)
        assert result.interval()[0].chunks
        assert "lazy" in repr(result)
        assert 0 < len(read) <= 8 + 2 * 8  # one window of 68 records, and eight short runs
        read.clear()
        assert gapless.smooth(watched, bandwidth={"lat": 1, "lon": 1}).stderr.chunks
        assert not read


def test_a_pixel_that_a_whole_window_lacks(rng):
    dataset, truth = cube(rng, (160, 10, 11))
    truth[:, 4, 4] += 5  # a warm outfall
    dataset.sst[:, 4, 4] = np.where(np.arange(160) < 100, np.nan, truth[:, 4, 4])
    with sizes(window=40):
        values = gapless.fill(dataset.sst.chunk()).values[:40, 4, 4].values
    assert rms(values - truth[:40, 4, 4]) < 0.5


def test_stations_over_a_long_time(rng):
    dataset, truth = cube(rng, (1500, 2, 3))
    dataset["rain"] = dataset.sst.drop_attrs(deep=False)[:, 0, 0].drop_vars(["lat", "lon"]) * 0
    dataset.rain[:100] = (
        dataset.rain[:100] + np.sin(np.arange(100) / 9) + 2
    )  # The sample misses it.
    with sizes(sample=1500):
        whole = filled_alike(dataset, {"time": 77})
    gaps = dataset.sst.isnull()
    assert "in windows of 428 records" in str(whole.plan)
    assert rms((whole.values.sst - truth).values[gaps]) < 0.35 * truth.std()
    assert whole.values.rain[:95].min() > 0.5
    assert whole.summary.filled == int(gaps.sum() + dataset.rain.isnull().sum())


def test_small_lazy_data_are_filled_at_once(rng):
    sst = cube(rng, (20, 4, 5))[0].sst
    result = gapless.fill(sst.chunk(time=3))
    assert result.values.chunks
    xr.testing.assert_identical(result.values.compute(), gapless.fill(sst).values)
    assert result.draws(2).shape == (2, 20, 4, 5)


def test_a_lazy_result_reports_on_an_excerpt_and_needs_sorted_times(sea, lazily, tmp_path):
    lazily[0].report(tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text("utf_8")
    assert "an excerpt" in page
    assert "in tiles of variables" in page
    with pytest.raises(gapless.InputError, match="sorted by their time"):
        gapless.fill(sea[0][[1, 0, *range(2, 14)]].chunk())


def test_the_date_line_is_no_edge(rng):
    lon, lat = np.arange(0, 360, 10.0), np.arange(-20, 21, 5.0)
    phases = rng.uniform(0, 7, (12, 1, 1))
    truth = np.sin(np.radians(3 * lon) + phases) * np.cos(np.radians(lat))[:, None]
    gappy = np.where(
        rng.random(truth.shape) < 0.1, np.nan, truth + 0.01 * rng.normal(size=truth.shape)
    )
    gappy[::3, :, :2] = np.nan
    array = xr.DataArray(gappy, {"time": np.arange(12), "lat": lat, "lon": lon}).chunk()
    assert rms((gapless.fill(array).values - truth).values[::3, :, :2]) < 0.05


def test_a_step_between_two_tiles_becomes_a_slope():
    line = np.arange(21.0)[:, None]
    left, right = np.arange(11), np.r_[10:20, 9]
    errors = np.ones((11, 1))
    errors[5] = 0
    pieces = [
        seams.Piece(own, 10, line[own], 0 * own, np.full((11, 1), level), errors)
        for own, level in ((left, 0.0), (right, 1.0))
    ]
    values = np.concatenate([values for _, values, _ in seams.joined(pieces)]).ravel()
    assert values[9] == pytest.approx(values[10], abs=1e-6)
    assert values[[5, 15]].tolist() == [0, 1]


def test_a_worker_that_is_killed_changes_nothing(sea, lazily):
    options = {
        "n_workers": 2,
        "threads_per_worker": 1,
        "dashboard_address": ":0",
        "silence_logs": 50,
    }
    with LocalCluster(**options) as cluster, Client(cluster) as client:
        values = client.persist(lazily[0].values)
        next(as_completed(client.futures_of(values)))
        os.kill(next(iter(client.run(os.getpid).values())), 9)
        np.testing.assert_allclose(values.compute(scheduler=client), lazily[1][0], rtol=1e-6)


@pytest.mark.parametrize("sphere", [False, None])
def test_smoothing_in_blocks_is_exact_near_samples(rng, sphere):
    sst = cube(rng, (3, 70, 90))[0].sst.astype(float)
    sst[:, :5, :5] = np.nan
    options = {"bandwidth": {"lat": 0.06, "lon": 0.06}, "sphere": sphere}
    with dask.config.set({"gapless.window": 8, "gapless.sample": 1000}):
        lazy, whole = gapless.smooth(sst.chunk(lat=11), **options), gapless.smooth(sst, **options)
        assert min(lazy.values.data.numblocks) > 1
        xr.testing.assert_allclose(lazy.values.compute(), whole.values, rtol=0, atol=1e-5)
        assert float(abs(lazy.stderr / whole.stderr - 1).mean()) < 0.1


def test_a_hole_wider_than_a_block_shows_no_seam(rng):
    y, x = np.mgrid[:160, :160] / 60
    truth = np.sin(x) + np.cos(y)
    image = xr.DataArray(truth + 0.01 * rng.normal(size=x.shape), dims=("y", "x"))
    image[30:120, 25:130] = np.nan
    with dask.config.set({"gapless.window": 8, "gapless.sample": 1000}):
        values = gapless.smooth(image.chunk(), bandwidth=1.5).values
        assert values.data.npartitions > 15
    with dask.config.set({"gapless.sample": 40_000}):
        chosen = gapless.smooth(image.chunk()).bandwidth
    values, whole = values.compute(), gapless.smooth(image, bandwidth=1.5).values
    assert rms(values - truth) < 1.5 * rms(whole - truth)
    assert all(abs(values.diff(dim)).max() < abs(whole.diff(dim)).max() for dim in "xy")
    assert 0.5 < chosen["x"] / gapless.smooth(image).bandwidth["x"] < 2
