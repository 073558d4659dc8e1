"""NetCDF, Zarr and MATLAB outputs differ from their inputs in nothing but the fills and additions.

Each format's own library is the judge.
"""

import sys
from pathlib import Path

import cftime
import h5py
import netCDF4
import numpy as np
import pytest
import scipy.io
import scipy.sparse
import xarray as xr
import zarr

from tests.command import fails, succeeds

pytestmark = [
    pytest.mark.usefixtures("in_a_new_folder", "brief_fit"),
    pytest.mark.filterwarnings("ignore:Consolidated metadata", "ignore:The data type"),
]

DIMS, SHAPE = ("time", "lat", "lon"), (14, 3, 4)
MODELS = (
    "NETCDF4",
    "NETCDF4_CLASSIC",
    "NETCDF3_CLASSIC",
    "NETCDF3_64BIT_OFFSET",
    "NETCDF3_64BIT_DATA",
)


def field(rng):
    """Values near 10, and where their gaps are."""
    values = 10 + 3 * np.sin(np.arange(SHAPE[0])[:, None, None] / 4) + rng.normal(0, 0.1, SHAPE)
    return values, rng.random(SHAPE) < 0.15


def stored(rng, wide_integers):
    """A field in some storage: its raw values, its gaps, its attributes and its true values."""
    values, gaps = field(rng)
    ways = [
        ("f4", -999, {"least_significant_digit": np.int16(0)}),
        ("f8", np.nan, {"valid_min": 0.0}),
        ("i2", -32767, {"scale_factor": np.float32(0.01), "add_offset": np.float32(10)}),
        ("i1", -1, {"scale_factor": 0.07, "_Unsigned": "true"}),
        ("f4", 1e20, {"scale_factor": 2.0, "missing_value": np.float32(-5)}),
        *[("i8", -1, {"scale_factor": 1e-16})] * wide_integers,
    ]
    kind, code, attrs = ways[rng.integers(len(ways))]
    raw = (values - attrs.get("add_offset", 0)) / attrs.get("scale_factor", 1)
    raw = raw.astype(kind) if kind[0] == "f" else (np.rint(raw).astype("i8") | 1).astype(kind)
    raw[gaps] = code
    return raw, gaps, attrs | {"_FillValue": raw.dtype.type(code)}, values


def put(group, name, dims, raw, attrs=(), kind=None, **options):
    attrs = dict(attrs)
    gap = attrs.pop("_FillValue", None)
    variable = group.createVariable(name, kind or raw.dtype, dims, fill_value=gap, **options)
    variable.set_auto_maskandscale(False)
    variable[...] = raw
    variable.setncatts(attrs)


def with_axes(path, model="NETCDF4", start=0, unlimited=False):
    file = netCDF4.Dataset(path, "w", format=model)
    units = "days since 2000-01-01", "degrees South", "degrees_west"
    for name, size, unit, first in zip(DIMS, SHAPE, units, (start, 10, 70), strict=True):
        file.createDimension(name, None if unlimited and name == "time" else size)
        put(file, name, name, first + np.arange(size, dtype="f8"), {"units": unit})
    return file


def awkward_netcdf(path, seed, start=0):
    rng, model = np.random.default_rng(seed), MODELS[seed % len(MODELS)]
    with with_axes(path, model, start, rng.random() < 0.5) as file:
        raw, gaps, attrs, truth = stored(rng, model in ("NETCDF4", "NETCDF3_64BIT_DATA"))
        how = {"compression": rng.choice(["zlib", "zstd"])} if "4" in model[6] else {}
        put(file, "sst", DIMS, raw, attrs | {"comment": "5 °C".encode("latin-1")}, **how)
        put(file, "other", DIMS, field(rng)[0].astype("f4"), {"least_significant_digit": 1})
        put(file, "qc", DIMS, np.full(SHAPE, b"1"))
        put(file, "crs", (), np.array(b"x"))
        put(file, "sst_stderr", "lat", np.arange(3, dtype="i2"))
        file.createDimension("unused", 5)
        file.setncatts({"history": "made", "counts": np.int16([1, 2]), "empty": ""})
        if model == "NETCDF4":
            pair = file.createCompoundType(np.dtype([("a", "f4"), ("b", "i4")]), "pair")
            put(file, "pairs", "lat", np.ones(3, pair.dtype), kind=pair)
            sky = file.createEnumType("u1", "sky", {"clear": 0, "cloud": 1})
            put(file, "skies", "lat", np.uint8([0, 1, 1]), kind=sky)
            lists = file.createVariable("lists", file.createVLType("i4", "list"), "lat")
            lists[0], lists[2] = np.arange(3, dtype="i4"), np.arange(1, dtype="i4")
            put(file, "names", "lat", np.array(["007", "Köln", ""], object), kind=str)
            file.setncattr_string("keywords", ["one", "two"])
            inner = file.createGroup("aux/inner")
            inner.createDimension("band", 2)
            put(inner, "gain", ("time", "band"), start + rng.random((SHAPE[0], 2)), {"units": "1"})
    return gaps, truth


def netcdf_contents(group, path=""):
    """Everything in a file, by name."""
    group.set_auto_maskandscale(False)

    def attrs(part):
        return {key: repr(part.getncattr(key, "latin-1")) for key in part.ncattrs()}

    found = {f"{path}@{key}": value for key, value in attrs(group).items()}
    found |= {f"{path}#{k}": (len(d), d.isunlimited()) for k, d in group.dimensions.items()}
    for name, variable in group.variables.items():
        kind = getattr(variable.datatype, "name", "")
        found[f"{path}/{name}:form"] = kind, variable.dimensions, variable.filters()
        found[f"{path}/{name}"] = np.asarray(variable[...])
        found |= {f"{path}/{name}@{key}": value for key, value in attrs(variable).items()}
    for name, inner in group.groups.items():
        found |= netcdf_contents(inner, f"{path}/{name}")
    return found | {f"{path}:model": group.data_model}


def read_netcdf(path):
    with netCDF4.Dataset(path) as file:
        return netcdf_contents(file)


def differing(before, after):
    def spelt(value):
        if isinstance(value, np.ndarray):
            return value.dtype, repr(value.tolist())
        return value

    return {k for k in {*before, *after} if spelt(before.get(k)) != spelt(after.get(k))}


def is_ours(key):
    return key.startswith(("/sst_stderr2", "/sst_status", "/sst_draws", "#draw"))


@pytest.mark.parametrize("seed", range(15))
def test_netcdf_is_a_patched_copy(seed):
    gaps, truth = awkward_netcdf("in.nc", seed)
    succeeds(f"fill in.nc -o out.nc --draws {seed % 2}")
    before, after = read_netcdf("in.nc"), read_netcdf("out.nc")
    changed = {key for key in differing(before, after) if not is_ours(key)}
    assert changed == {"/sst", "/sst@ancillary_variables", "@history"}
    assert after["/sst"][~gaps].tobytes() == before["/sst"][~gaps].tobytes()
    np.testing.assert_array_equal(after["/sst_status"], gaps)
    assert after["/sst_stderr2:form"][2] == after["/sst:form"][2]
    with netCDF4.Dataset("out.nc") as out:
        np.testing.assert_allclose(out["sst"][:].filled(np.nan), truth, atol=1)


@pytest.mark.parametrize("seed", range(5))
def test_a_join_is_built_anew_and_loses_nothing(seed):
    gaps = np.concatenate([awkward_netcdf(f"{k}.nc", seed, 14 * k)[0] for k in (0, 1)])
    succeeds("fill 1.nc 0.nc -o out.nc")
    first, second, after = map(read_netcdf, ("0.nc", "1.nc", "out.nc"))
    for key in first:
        if "time" in first.get(f"{key}:form", [(), ()])[1]:
            first[key] = np.concatenate([first[key], second[key]])
    changed = {key for key in differing(first, after) if not is_ours(key)}
    assert changed == {"/sst", "/sst@ancillary_variables", "@history", "#time"}
    assert after["/sst"][~gaps].tobytes() == first["/sst"][~gaps].tobytes()


def test_only_the_variable_that_must_is_widened():
    awkward_netcdf("in.nc", 0)
    values, gaps = field(np.random.default_rng(1))
    with netCDF4.Dataset("in.nc", "a") as file:
        raw = np.where(gaps, -128, np.rint(values * 8)).astype("i1")
        put(file, "narrow", DIMS, raw, {"scale_factor": 0.125, "_FillValue": -128})
    assert "Widened to floats" in succeeds("fill in.nc -o out.nc --var narrow --lower 20")
    before, after = read_netcdf("in.nc"), read_netcdf("out.nc")
    assert {key for key in differing(before, after) if "/narrow" not in key} == {"@history"}
    np.testing.assert_array_equal(after["/narrow"], np.where(gaps, 20, raw / 8))


def test_the_librarys_own_rounding_spares_observed_values(rng):
    values, gaps = field(rng)
    with with_axes("in.nc") as file:
        raw = np.where(gaps, np.nan, values).astype("f4")
        put(file, "sst", DIMS, raw, significant_digits=3, quantize_mode="GranularBitRound")
    succeeds("fill in.nc -o out.nc")
    np.testing.assert_array_equal(
        *(read_netcdf(name)["/sst"][~gaps] for name in ("in.nc", "out.nc"))
    )


def plain_netcdf(path, start, change=lambda file: None):
    values, gaps = field(np.random.default_rng(start))
    with with_axes(path, start=start) as file:
        put(file, "sst", DIMS, np.where(gaps, np.nan, values))
        change(file)


def test_files_that_count_time_or_validity_otherwise():
    def old_epoch(file):
        units = "hours since 1-1-1"
        file["time"][:] = cftime.date2num(
            cftime.num2date(file["time"][:], file["time"].units), units
        )
        file["time"].units, file["sst"].valid_max = units, 16.0

    def proleptic(file):
        file["time"].calendar, file["sst"].valid_max = "proleptic_gregorian", 40.0
        file["sst"][5, 0, 0] = 19

    plain_netcdf("a.nc", 0, old_epoch)
    plain_netcdf("b.nc", 35, proleptic)
    succeeds("fill a.nc b.nc -o out.nc")
    with netCDF4.Dataset("out.nc") as out:
        assert str(cftime.num2date(out["time"][14], out["time"].units))[:10] == "2000-02-05"
        assert out["sst"][19, 0, 0] == 19


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda file: put(file, "depth", "lat", np.arange(3.0)), "Only one of a.nc and b.nc"),
        (lambda file: file.createGroup("notes"), "has 'notes'"),
        (lambda file: file["gain"].assignValue(2), "A join would keep only one"),
        (lambda file: file["sst"].setncattr("units", "K"), "its units are not the same"),
        (lambda file: file["time"].setncattr("calendar", "360_day"), "calendar is '360_day'"),
    ],
)
def test_a_join_that_would_lose_something_says_what(change, message):
    for path, start in ("a.nc", 0), ("b.nc", 14):
        plain_netcdf(path, start, lambda file: put(file, "gain", (), np.array(1.0)))
    with netCDF4.Dataset("b.nc", "a") as file:
        change(file)
    assert message in fails("fill a.nc b.nc -o out.nc")


def zarr_contents(path):
    root = zarr.open_group(path, mode="r")
    found = {f"@{key}": value for key, value in root.attrs.items()}
    for name, part in root.members(max_depth=None):
        found |= {f"/{name}@{key}": repr(value) for key, value in part.attrs.items()}
        if isinstance(part, zarr.Array):
            form = part.metadata.to_dict() | {"attributes": None}
            found |= {f"/{name}": np.asarray(part[...]), f"/{name}:form": repr(form)}
    return found


@pytest.mark.parametrize("seed", range(6))
def test_zarr_is_a_patched_copy(seed):
    rng = np.random.default_rng(seed)
    raw, gaps, attrs, truth = stored(rng, True)
    attrs.pop("least_significant_digit", None)
    variables = {
        "sst": (DIMS, raw, attrs | {"nested": {"a": [1, None]}}),
        "sst_stderr": ("lat", np.array(["007", "Köln", ""], object)),
        "wet": ("lat", [True, False, True]),
    }
    dataset = xr.Dataset(variables, {"time": np.arange(14)}, {"flag": True})
    how = {"zarr_format": 2 + seed % 2, "consolidated": seed % 3 > 0}
    dataset.to_zarr("in.zarr", encoding={"sst": {"chunks": (5, 2, 4)}}, **how)
    xr.Dataset({"gain": ("band", [1, 2])}).to_zarr("in.zarr", group="aux", mode="a", **how)
    Path("in.zarr/sst/README").write_text("ours")
    succeeds("fill in.zarr -o out.zarr")
    before, after = zarr_contents("in.zarr"), zarr_contents("out.zarr")
    changed = {key for key in differing(before, after) if not is_ours(key)}
    assert changed == {"/sst", "/sst@ancillary_variables", "@history"}
    assert after["/sst"][~gaps].tobytes() == before["/sst"][~gaps].tobytes()
    np.testing.assert_array_equal(after["/sst_status"], gaps)
    np.testing.assert_allclose(
        after["/sst"][gaps],
        raw_of(truth, attrs, raw.dtype)[gaps],
        atol=1 / attrs.get("scale_factor", 1),
    )
    assert Path("out.zarr/sst/README").read_text() == "ours"


def raw_of(values, attrs, dtype):
    steps = (values - attrs.get("add_offset", 0)) / attrs.get("scale_factor", 1)
    return steps.astype("i8").astype(dtype) if dtype.kind == "i" else steps


@pytest.mark.parametrize("seed", [1, 2, 4])
def test_through_zarr_and_back(seed):
    gaps, _ = awkward_netcdf("in.nc", seed)
    succeeds("fill in.nc -o out.zarr")
    succeeds("fill out.zarr -o back.nc")
    before, after = read_netcdf("in.nc"), read_netcdf("back.nc")
    assert {key for key in before if key not in after} <= {"#unused"}
    arrays = {key: value for key, value in before.items() if isinstance(value, np.ndarray)}
    assert differing(arrays, {key: after[key] for key in arrays}) == {"/sst"}
    assert after["/sst"][~gaps].tobytes() == before["/sst"][~gaps].tobytes()


def test_what_zarr_cannot_hold_is_refused():
    awkward_netcdf("in.nc", 0)
    assert "Zarr would lose 'pairs'" in fails("fill in.nc -o out.zarr")


def matrix(rng):
    values, gaps = (part[:, 0] for part in field(rng))
    return np.where(gaps, np.nan, values).astype(rng.choice(["f4", "f8"]))


def elements(path):
    with Path(path).open("rb") as file:
        return [
            (name, own.getvalue()[128:]) for name, own in scipy.io.matlab.varmats_from_mat(file)
        ]


def stored_as_integers(path):
    """As MATLAB stores the first variable if it is a double of whole numbers."""
    data = bytearray(Path(path).read_bytes())
    data[144] = 6
    Path(path).write_bytes(data)


@pytest.mark.parametrize("seed", range(4))
def test_matlab_5_keeps_the_bytes_of_other_variables(seed):
    rng = np.random.default_rng(seed)
    others = {
        "X": np.arange(6).reshape(2, 3),
        "M": "my notes",
        "C": np.array([["Oslo"], [1.5]], object),
        "temp_flags": {"code": "007", "wet": np.array([[True]])},
        "gapless": scipy.sparse.eye(3).tocsc() * 1j,
    }
    saved = list((others | {"temp": (temp := matrix(rng))}).items())
    scipy.io.savemat("in.mat", dict(saved[k] for k in rng.permutation(6)), do_compression=seed % 2)
    assert "regem's is 'M2'" in succeeds("fill in.mat -o out.mat --method regem")
    before, after, out = (
        elements("in.mat"),
        elements("out.mat"),
        scipy.io.loadmat("out.mat", spmatrix=False),
    )
    assert [old[0] for old, new in zip(before, after, strict=False) if old != new] == ["temp"]
    assert [name for name, _ in after[6:]] == ["temp_flags2", "X2", "M2", "C2", "Xerr", "gapless2"]
    np.testing.assert_array_equal(
        np.where(out["temp_flags2"], np.nan, out["temp"]), temp, strict=True
    )
    assert not np.isnan(out["temp"]).any()


def test_matlabs_objects_stay_readable(rng):
    """Their data lie in a last variable without a name, to which the header points."""
    scipy.io.savemat("in.mat", {"X": matrix(rng), "z": np.uint8([[1, 2, 3]])})
    data, tail = bytearray(Path("in.mat").read_bytes()), elements("in.mat")[1][1]
    start = len(data) - len(tail)
    data[116:124] = start.to_bytes(8, sys.byteorder)
    data[start + 40 : start + 48] = np.uint32([1, 0]).tobytes()  # An empty name.
    Path("in.mat").write_bytes(data)
    succeeds("fill in.mat -o out.mat")
    out = Path("out.mat").read_bytes()
    assert out[int.from_bytes(out[116:124], sys.byteorder) :] == data[start:]


def test_matlab_4_becomes_5(rng):
    scipy.io.savemat("in.mat", {"X": matrix(rng), "note": "hello"}, format="4")
    succeeds("fill in.mat -o out.mat")
    assert scipy.io.loadmat("out.mat")["note"] == "hello"


def awkward_v73(path, X):
    def put(group, name, array, kind):
        part = group.create_dataset(name, data=np.asarray(array).T)
        part.attrs["MATLAB_class"] = np.bytes_(kind)
        return part.ref

    with h5py.File(path, "w", userblock_size=512) as file:
        refs = file.create_group("#refs#")
        cells = [[put(refs, "a", np.uint16([[79, 75]]), "char"), put(refs, "b", [[5.0]], "double")]]
        put(file, "X", X, {"f": "single", "d": "double"}[X.dtype.char])
        put(file, "ok", np.ones((len(X), 1), "u1"), "logical")
        put(file, "M", np.int16([[7]]), "int16")
        put(file, "mixed", np.array(cells, h5py.ref_dtype), "cell")
        put(file.create_group("meta"), "column", np.arange(4.0)[:, None], "double")
        file["meta"].attrs["MATLAB_class"] = np.bytes_("struct")
    with Path(path).open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM")


def hdf5_contents(path):
    found = {"header": Path(path).read_bytes()[:512]}

    def note(name, part):
        found[f"{name}@"] = dict(part.attrs)
        if isinstance(part, h5py.Dataset):
            is_cell = h5py.check_ref_dtype(part.dtype)
            found[name] = [file[r].name for r in part[()].flat] if is_cell else part[()]

    with h5py.File(path) as file:
        file.visititems(note)
    return found


@pytest.mark.parametrize("seed", range(3))
def test_matlab_73_is_a_patched_copy(seed):
    awkward_v73("in.mat", X := matrix(np.random.default_rng(seed)))
    succeeds("fill in.mat -o out.mat")
    before, after = hdf5_contents("in.mat"), hdf5_contents("out.mat")
    added = {name + end for name in ("X_flags", "X_stderr", "gapless") for end in ("", "@")}
    assert differing(before, after) == {"X", *added}
    np.testing.assert_array_equal(np.where(after["X_flags"], np.nan, after["X"]).T, X, strict=True)
    succeeds("fill in.mat in.mat -o both.mat")
    assert hdf5_contents("both.mat")["ok"].shape == (1, 28)


def test_joined_matlab_files(rng):
    def save(k, **more):
        time = 737000 + 14 * k + np.arange(14, dtype="i4")[:, None]
        names = np.array([[f"cast {k}"]] * 14, object)
        scipy.io.savemat(
            f"{k}.mat", {"time": time, "X": matrix(rng), "cast": names, "ship": "A"} | more
        )
        stored_as_integers(f"{k}.mat")

    save(0), save(1)
    succeeds("fill 0.mat 1.mat -o out.mat")
    assert {("time", (28, 1), "double"), ("cast", (28, 1), "cell")} <= {
        *scipy.io.whosmat("out.mat")
    }
    save(1, ship="B")
    assert "would lose 'ship'" in fails("fill 0.mat 1.mat -o other.mat")


def test_a_complex_array_is_refused(rng):
    scipy.io.savemat("in.mat", {"X": matrix(rng) * 1j, "f": np.arange(3.0)})
    assert "'X' is complex" in fails("fill in.mat -o out.mat")
