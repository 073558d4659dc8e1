"""NetCDF, Zarr and MATLAB files, through the command line."""

from pathlib import Path

import h5py
import netCDF4
import numpy as np
import pytest
import scipy.io
import xarray as xr

import gapless
from tests.command import fails, succeeds
from tests.synthetic import cube

SHARED = Path(__file__).parents[2] / "shared" / "files"

pytestmark = [
    pytest.mark.usefixtures("in_a_new_folder", "brief_fit"),
    pytest.mark.filterwarnings("ignore:Consolidated metadata", "ignore:.*multiple fill values"),
]


@pytest.fixture(scope="module")
def sea():
    return cube(np.random.default_rng(0), (20, 5, 6))[0]


@pytest.fixture(scope="module")
def expected(sea):
    return gapless.fill(sea)


def save(dataset, path, **options):
    (dataset.to_zarr if path.endswith("zarr") else dataset.to_netcdf)(path, **options)


def write_raw(sea, stored, format="NETCDF4", time_units="days since 2020-01-01", **attrs):
    """With these numbers and attributes exactly, as a publisher's own program writes them."""
    with netCDF4.Dataset("in.nc", "w", format=format) as file:
        file.history = "made by hand"
        for name in sea.sst.dims:
            file.createDimension(name, None if name == "time" else sea.sizes[name])
            axis = file.createVariable(name, "f8", name)
            axis[:] = np.arange(sea.sizes[name]) if name == "time" else sea[name].values
            axis.setncatts(sea[name].attrs or {"units": time_units, "calendar": "360_day"})
        file.createDimension("letters", 3)
        file.createVariable("code", "S1", ("lon", "letters"))[:] = np.full((6, 3), b"x")
        variable = file.createVariable(
            "sst", stored.dtype, sea.sst.dims, fill_value=attrs.pop("_FillValue", None)
        )
        variable.set_auto_maskandscale(False)
        variable.setncatts(attrs)
        variable[:] = stored


def assert_all_kept(before, after, changed=("sst",)):
    with netCDF4.Dataset(before) as old, netCDF4.Dataset(after) as new:
        assert new.data_model == old.data_model
        assert old.__dict__ | {"history": ""} == new.__dict__ | {"history": ""}
        assert {k: (len(d), d.isunlimited()) for k, d in old.dimensions.items()}.items() <= {
            k: (len(d), d.isunlimited()) for k, d in new.dimensions.items()
        }.items()
        for name in old.variables.keys() - changed:
            assert (new[name].dtype, new[name].dimensions) == (
                old[name].dtype,
                old[name].dimensions,
            )
            np.testing.assert_equal(new[name].__dict__, old[name].__dict__)
            np.testing.assert_array_equal(new[name][:], old[name][:])


@pytest.mark.parametrize("source", ["in.nc", "in.zarr"])
@pytest.mark.parametrize("output", ["out.nc", "out.zarr"])
def test_the_output_follows_cf(sea, expected, source, output):
    save(sea.assign(sst=sea.sst.assign_attrs(actual_range=[0.0, 1.0])), source)
    succeeds(f"fill {source} -o {output} --draws 2")
    with xr.open_dataset(output) as out:
        np.testing.assert_array_equal(out.sst, expected.values.sst)
        np.testing.assert_array_equal(out.sst_stderr, expected.stderr.sst)
        np.testing.assert_array_equal(out.sst_status, expected.filled.sst)
        np.testing.assert_array_equal(out.sst_draws, expected.draws(2).sst)
        np.testing.assert_array_equal(out.sst.actual_range, [out.sst.min(), out.sst.max()])
        assert all(out[name].equals(sea[name]) for name in sea.coords)
        assert out.sst.ancillary_variables == "sst_stderr sst_status"
        assert (out.sst_status.standard_name, out.sst_stderr.units) == ("status_flag", "degC")
        assert f"gapless fill {source} --output={output} --draws=2 (plan: " in out.history
    assert "--force" in fails(f"fill {source} -o {output}")
    succeeds(f"fill {source} -o {output} --force")
    assert {path.name for path in Path().iterdir()} == {source, output}


def packed(sea, gap):
    return np.nan_to_num(np.rint((sea.sst.values - 15) * 1000), nan=gap).astype(np.int16)


PACKING = {"scale_factor": 0.001, "add_offset": 15.0}
GAPS = {
    "default fill": lambda sea: (sea.sst.fillna(9.969209968386869e36).values, {}),
    "valid_range": lambda sea: (sea.sst.fillna(77).values, {"valid_range": np.float32([0, 40])}),
    "valid_min": lambda sea: (sea.sst.fillna(-5).values, {"valid_min": np.float32(0)}),
    "two codes": lambda sea: (
        sea.sst.fillna(xr.where(sea.lon > 0, -1, -2)).values.astype("f4"),
        {"_FillValue": -1, "missing_value": np.float64(-2)},
    ),
    "packed": lambda sea: (packed(sea, -32768), PACKING | {"_FillValue": -32768}),
    "packed default fill": lambda sea: (packed(sea, -32767), PACKING),
    "packed range": lambda sea: (
        packed(sea, 9001),
        PACKING | {"valid_range": np.int16([-9000, 9000])},
    ),
    "unpacked range": lambda sea: (packed(sea, 9001), PACKING | {"valid_range": [6.0, 24.0]}),
    "unsigned": lambda sea: (
        np.nan_to_num(np.rint((sea.sst.values + 25) * 1000), nan=65535).astype("u2").view("i2"),
        {"scale_factor": 0.001, "add_offset": -25.0, "_Unsigned": "true", "_FillValue": -1},
    ),
}


@pytest.mark.parametrize("name", GAPS)
def test_every_kind_of_gap(sea, expected, name):
    stored, attrs = GAPS[name](sea)
    units = "months since 1990-01-01" if "range" in name else "days since 2020-01-01"
    write_raw(sea, stored, "NETCDF3_CLASSIC" if "packed" in name else "NETCDF4", units, **attrs)
    succeeds("fill in.nc -o out.nc")
    assert_all_kept("in.nc", "out.nc")
    with netCDF4.Dataset("out.nc") as out:
        assert out.history.startswith("made by hand\n")
        np.testing.assert_equal({key: getattr(out["sst"], key) for key in attrs}, attrs)
        out.set_auto_maskandscale(False)
        np.testing.assert_array_equal(out["sst"][:][sea.sst.notnull()], stored[sea.sst.notnull()])
    with xr.open_dataset("out.nc", decode_times=False) as out:
        np.testing.assert_allclose(out.sst, expected.values.sst, atol=0.02)


@pytest.mark.parametrize(("bound", "code"), [(50, -32768), (15.5, 500)])
def test_a_filled_value_neither_wraps_around_nor_vanishes(sea, bound, code):
    stored = np.where(sea.sst.isnull(), code, packed(sea, 0) | 1).astype(np.int16)
    write_raw(sea, stored, _FillValue=code, **PACKING)
    succeeds(f"fill in.nc -o out.nc --lower {bound} --upper {bound}")
    with netCDF4.Dataset("in.nc") as old, netCDF4.Dataset("out.nc") as new:
        np.testing.assert_array_equal(new["sst"][:].filled(np.nan), old["sst"][:].filled(bound))


def test_a_code_that_no_attribute_declares(sea, expected):
    write_raw(sea, sea.sst.fillna(-999.9).values)
    for flags in "", "--missing -999.9", "--missing sst=-999.9 --trust-values":
        assert "for a gap: -999.9 in 'sst'" in succeeds(f"fill in.nc -o out.nc --force {flags}")
        np.testing.assert_array_equal(xr.load_dataset("out.nc").sst, expected.values.sst)
    assert "nothing to fill" in succeeds("fill in.nc -o out.nc --force --trust-values")


@pytest.mark.parametrize("version", ["NETCDF3_64BIT", "NETCDF4_CLASSIC", 2])
def test_the_files_version_is_kept(sea, expected, version):
    name = "in.zarr" if version == 2 else "in.nc"
    save(sea, name, **{"zarr_format" if version == 2 else "format": version})
    succeeds(f"fill {name} -o out{name[2:]}")
    np.testing.assert_array_equal(xr.load_dataset(f"out{name[2:]}").sst, expected.values.sst)
    if version == 2:
        assert Path("out.zarr/.zgroup").exists()
    else:
        assert_all_kept("in.nc", "out.nc")


def test_groups_are_carried_over(sea):
    sea.to_netcdf("in.nc")
    (group := xr.Dataset({"gain": ("band", [1.0, 2.0])})).to_netcdf("in.nc", "a", group="sensor")
    succeeds("fill in.nc -o out.nc")
    xr.testing.assert_identical(xr.load_dataset("out.nc", group="sensor"), group)


def test_files_of_one_series_may_differ_in_packing_and_in_epoch(sea, expected):
    for k, part in enumerate(
        [sea.isel(time=slice(12, None)), sea.isel(time=slice(11)), sea.isel(time=11)]
    ):
        packing = {
            "dtype": "i2",
            "scale_factor": 0.001 / (1 + k),
            "add_offset": 15.0,
            "_FillValue": -32768,
        }
        part.to_netcdf(
            f"{k}.nc", encoding={"sst": packing, "time": {"units": f"hours since 201{k}-01-01"}}
        )
    succeeds("fill 0.nc 1.nc 2.nc -o out.nc")
    xr.testing.assert_allclose(xr.load_dataset("out.nc").sst, expected.values.sst, atol=0.02)
    assert "is repeated" in fails("fill 0.nc 0.nc -o other.nc")
    sea.isel(time=slice(3)).assign_coords(lon=sea.lon + 1).to_netcdf("moved.nc")
    assert "differ in 'lon'" in fails("fill 0.nc moved.nc -o other.nc")


def test_smoothing_a_grid_and_onto_a_grid(sea):
    sea.to_netcdf("in.nc")
    succeeds("smooth in.nc -o out.nc --x lon lat --bandwidth 1")
    out = xr.load_dataset("out.nc")
    wanted = gapless.smooth(sea.sst, dim=["lat", "lon"], bandwidth=1)
    np.testing.assert_allclose(
        [out.sst_smooth, out.sst_stderr], [wanted.values, wanted.stderr], 1e-4
    )
    xr.testing.assert_identical(out.sst.variable, sea.sst.variable)
    sea.sst[0].to_dataframe().to_csv("in.csv")
    for source in "in.csv", "in.nc":
        succeeds(
            f"smooth {source} -o map.nc --y sst --x lon lat "
            "--sphere --grid 6 5 --bandwidth 1 --force"
        )
        found = xr.load_dataset("map.nc").sst_smooth.isel(time=0, missing_dims="ignore")
        np.testing.assert_allclose(found, wanted.values[0, ::-1], 1e-5)


@pytest.mark.parametrize(
    "name", ["SOI_Darwin", "alboranSST_small", "ostia_monthly", "sst_ndjfm_anom"]
)
def test_real_files(name):
    if not (path := SHARED / f"{name}.nc").exists():
        pytest.skip("the real files are not on this machine")
    if name == "alboranSST_small":  # A stretch of its coast is enough.
        with xr.open_dataset(path, decode_cf=False) as whole:
            whole.isel(lat=slice(40, 70), lon=slice(90, 120)).to_netcdf(path := "in.nc")
    printed = succeeds(f"fill {path} -o out.nc")
    if name in ("ostia_monthly", "sst_ndjfm_anom"):
        assert "nothing to fill" in printed
        assert Path("out.nc").read_bytes() == path.read_bytes()
        return
    variable = "SST" if name == "alboranSST_small" else name
    assert_all_kept(path, "out.nc", [variable])
    before, after = xr.load_dataset(path), xr.load_dataset("out.nc")
    np.testing.assert_array_equal(
        after[variable].where(before[variable].notnull()), before[variable]
    )
    assert (
        after[variable].notnull() == (before[variable].notnull() | (before.get("mask", 1) == 1))
    ).all()


def save_v73(path, **arrays):
    with h5py.File(path, "w", userblock_size=512) as file:
        for name, array in arrays.items():
            file.create_dataset(name, data=array.T).attrs["MATLAB_class"] = np.bytes_("double")
    with Path(path).open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM")


def load_mat(path):
    if not h5py.is_hdf5(path):
        return scipy.io.loadmat(path)
    with h5py.File(path) as file:
        saved = {name: part[()].T for name, part in file.items()}
    return saved | {"gapless": list(map(chr, saved["gapless"][0]))}


@pytest.mark.parametrize("write", [lambda path, **arrays: scipy.io.savemat(path, arrays), save_v73])
def test_regem_writes_what_matlab_users_expect(sea, write):
    X = sea.sst.values[:, 0].astype(float)
    write("in.mat", proxies=X, years=np.arange(20.0)[:, None])
    succeeds("fill in.mat -o out.mat --regress iridge")
    out, wanted = load_mat("out.mat"), gapless.regem(X, regress="iridge")
    for name, array in zip(("X", "M", "C", "Xerr"), wanted, strict=True):
        np.testing.assert_allclose(out[name], np.atleast_2d(array), strict=True)
    assert out["years"].shape == (20, 1)
    assert "--regress=iridge" in "".join(out["gapless"])


def test_other_matlab_variables_keep_their_types(sea):
    others = {
        "wet": np.array([[True, False]]),
        "wave": np.array([[1j, 2]]),
        "site": {"code": "007"},
    }
    scipy.io.savemat("in.mat", {"X": sea.sst.values[:, 0], **others}, do_compression=True)
    succeeds("fill in.mat -o out.mat")
    assert set(scipy.io.whosmat("in.mat")) <= set(scipy.io.whosmat("out.mat"))
    assert scipy.io.loadmat("out.mat")["wave"][0, 0] == 1j


def test_a_matlab_cube_and_a_matlab_series(sea, expected):
    axes = {"lon": sea.lon.values, "lat": sea.lat.values, "time": 737791.0 + np.arange(20)}
    scipy.io.savemat("in.mat", {"sst": sea.sst.values.T, "note": "hello", **axes})
    succeeds("fill in.mat -o out.mat")
    out = scipy.io.loadmat("out.mat")
    np.testing.assert_allclose(
        [out["sst"].T, out["sst_stderr"].T], [expected.values.sst, expected.stderr.sst], atol=1e-5
    )
    assert out["note"] == "hello"
    y, z = sea.sst.values[:, 0, :2].T
    scipy.io.savemat("two.mat", {"y": y[None], "z": z, "depth": np.arange(20) ** 2})
    assert "gaps in 'y', 'z'" in fails("fill two.mat -o y.mat")
    succeeds("fill two.mat -o y.mat --var y")
    np.testing.assert_array_equal(scipy.io.loadmat("y.mat")["y"], [gapless.fill(y).values])
    succeeds("smooth two.mat -o s.mat --y y --x depth")
    np.testing.assert_allclose(
        scipy.io.loadmat("s.mat")["y_smooth"], [gapless.smooth(y, np.arange(20) ** 2).values]
    )
