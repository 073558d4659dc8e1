"""The command line on files that are too large for the memory it is given."""

import contextlib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import gapless
from gapless.cli.filling import Run
from gapless.cli.resources import Resources
from gapless.files import workspace
from tests.command import fails, succeeds
from tests.synthetic import cube, moving_field, rms, scattered

pytestmark = [
    pytest.mark.usefixtures("in_a_new_folder", "little_room", "brief_fit", "small_tiles"),
    pytest.mark.filterwarnings("ignore:Consolidated metadata"),
]


@pytest.fixture
def little_room(monkeypatch):
    monkeypatch.setattr(Run, "_holds", lambda self, cells, may_differ=False: False)
    monkeypatch.setattr(Resources, "holds", lambda self, size: False)


@pytest.fixture(scope="module")
def sea():
    dataset = cube(np.random.default_rng(0), (8, 10, 34))[0]
    return dataset.assign(
        sst=dataset.sst.assign_attrs(actual_range=[0.0, 1.0]),
        depth=dataset.sst[0].drop_vars("time").fillna(1),
    )


@pytest.fixture(scope="module")
def expected(sea):
    """In memory."""
    result = gapless.fill(sea)
    return result.values.sst, result.stderr.sst, result.filled.sst


def assert_written(path, sea, expected):
    with xr.open_dataset(path) as out:
        np.testing.assert_allclose([out.sst, out.sst_stderr, out.sst_status], expected, rtol=1e-6)
        np.testing.assert_array_equal(out.sst.actual_range, [out.sst.min(), out.sst.max()])
        xr.testing.assert_equal(out.depth, sea.depth)
        assert "(plan: data: 8 records of 340 variables, in tiles" in out.history
    assert not workspace.beside(Path(path)).exists()


@pytest.mark.parametrize(("output", "workers"), [("out.nc", 1), ("out.zarr", 2)])
def test_a_series_of_files_is_filled_in_blocks(sea, expected, output, workers):
    for k, part in enumerate([sea.isel(time=slice(3)), sea.isel(time=slice(3, None))]):
        part.assign(sst=part.sst.fillna(-999)).to_netcdf(f"{k}.nc")
    command = f"fill 0.nc 1.nc -o {output} --workers {workers}"
    printed = succeeds(f"{command} --report report.html")
    assert "for a gap: -999 in 'sst'" in printed
    assert f"Filled {int(expected[2].sum()):,} gaps" in printed
    assert_written(output, sea, expected)


def test_an_interrupted_run_resumes(sea, expected, monkeypatch):
    sea.to_netcdf("in.nc")
    save, saved = workspace._save, []

    def failing(path, block):
        if len(saved) == 3:
            raise OSError("The disk is gone.")
        saved.append(save(path, block))

    with monkeypatch.context() as patch:
        patch.setattr(workspace, "_save", failing)
        fails(command := "fill in.nc -o out.zarr --workers 1")
    assert sorted(path.name for path in Path().iterdir()) == ["in.nc", "out.zarr.partial"]
    assert "had 75% of its blocks" in succeeds(command)
    assert_written("out.zarr", sea, expected)


def test_blocks_of_another_run_are_not_taken_up(tmp_path):
    Path("in.nc").write_text("one")

    def leave(about):
        with (
            contextlib.suppress(KeyboardInterrupt),
            workspace.opened(Path("out.nc"), [Path("in.nc")], about, 0, None) as work,
        ):
            found.append((work.folder / "block").exists())
            (work.folder / "block").touch()
            raise KeyboardInterrupt

    found = []
    for about in "seed 0", "seed 0", "seed 1":
        leave(about)
    Path("in.nc").write_text("other")
    leave("seed 1")
    assert found == [False, True, False, False]


def test_on_a_cluster(sea, expected):
    from dask.distributed import LocalCluster

    sea.to_zarr("in.zarr")
    with LocalCluster(
        n_workers=1, processes=False, protocol="tcp", host="127.0.0.1", dashboard_address=":0"
    ) as cluster:
        assert "on the cluster" in succeeds(
            f"fill in.zarr -o out.nc --scheduler {cluster.scheduler_address}"
        )
    assert_written("out.nc", sea, expected)


def test_smoothing_in_blocks(sea):
    sea.to_netcdf("in.nc")
    succeeds("smooth in.nc -o out.nc --y sst --x lon lat --bandwidth 0.5 --workers 1")
    whole = gapless.smooth(sea.sst, dim=["lat", "lon"], bandwidth=0.5)
    np.testing.assert_allclose(xr.load_dataset("out.nc").sst_smooth, whole.values, rtol=1e-5)


def test_one_long_series(rng):
    series = np.where(rng.random(3000) < 0.1, np.nan, truth := np.sin(np.arange(3000) / 20))
    xr.Dataset({"level": ("time", series)}, {"time": np.arange(3000)}).to_netcdf("in.nc")
    succeeds("fill in.nc -o out.nc --workers 1")
    assert abs(xr.load_dataset("out.nc").level - truth).max() < 0.05


def test_too_little_memory_is_refused_at_once(sea):
    sea.to_netcdf("in.nc")
    assert "--memory must be at least" in fails("fill in.nc -o out.nc --memory 100MB")
    assert "no size such as" in fails("fill in.nc -o out.nc --memory lots", 2)


@pytest.mark.parametrize("timed", [False, True])
def test_a_tall_table_is_filled_in_batches(rng, timed):
    truth = moving_field(rng, 3000, 4)[0]
    frame = pd.DataFrame(scattered(rng, truth, 0.1), columns=[*"abcd"]).assign(note="x")
    frame.loc[690:720, "a"] = np.nan
    if timed:
        frame["when"] = pd.date_range("2020", periods=len(frame), freq="min")
    frame[:1700].to_parquet("0.parquet", row_group_size=333)
    frame[1700:].to_parquet("1.parquet")
    assert "in batches" in succeeds("fill 0.parquet 1.parquet -o out.parquet --max-gap 30")
    out = pd.read_parquet("out.parquet").reset_index(drop=True)
    whole = gapless.fill(frame, max_gap=30)
    filled = whole.filled[[*"abcd"]].to_numpy()
    pd.testing.assert_frame_equal(out.mask(whole.filled), frame, check_exact=True)
    np.testing.assert_array_equal(pd.read_parquet("out_flags.parquet")[[*"abcd"]] == 1, filled)
    stderr = pd.read_parquet("out_stderr.parquet")[[*"abcd"]].to_numpy()
    np.testing.assert_allclose(out[[*"abcd"]], whole.values[[*"abcd"]], rtol=1e-9)
    np.testing.assert_allclose(stderr, whole.stderr[[*"abcd"]], rtol=1e-9)
    error = rms((out[[*"abcd"]].to_numpy() - truth)[filled])
    assert rms(stderr[filled]) == pytest.approx(error, rel=0.25)


def test_free_memory_decides_only_what_changes_no_value(monkeypatch):
    monkeypatch.undo()
    tight, ample = (Resources(None, free, None, None, False) for free in (2**30, 2**40))
    assert tight.holds(2**32) == ample.holds(2**32)
    assert tight.plan()[1] == ample.plan()[1]
    assert tight.holds(2**32, same_in_pieces=True) != ample.holds(2**32, same_in_pieces=True)
