"""Damaged inputs get a clear error, and no mishap while writing harms an earlier output."""

import os
import re
import signal
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
import scipy.io

from tests.command import fails, succeeds
from tests.synthetic import cube
from tests.test_keep_grids import awkward_v73

pytestmark = [
    pytest.mark.usefixtures("in_a_new_folder", "brief_fit"),
    pytest.mark.filterwarnings("ignore:Consolidated metadata"),
]

SEA = cube(np.random.default_rng(0), (12, 3, 4))[0]
TABLE = SEA.sst[:, 0].to_pandas().add_prefix("at ")
WRITERS = {
    "in.csv": TABLE.to_csv,
    "in.xlsx": TABLE.to_excel,
    "in.parquet": TABLE.to_parquet,
    "in.nc": SEA.to_netcdf,
    "in.cdf": lambda path: SEA.to_netcdf(path, format="NETCDF3_CLASSIC"),
    "in.zarr": SEA.to_zarr,
    "in.mat": lambda path: scipy.io.savemat(path, {"X": TABLE.to_numpy()}, do_compression=True),
}


def contents():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.mark.parametrize("name", list(WRITERS)[1:])
@pytest.mark.parametrize("harm", ["emptied", "halved", "clipped", "noise"])
def test_a_damaged_file(rng, name, harm):
    WRITERS[name](name)
    path = Path(name, "sst/c/0/0/0") if name == "in.zarr" else Path(name)
    data = path.read_bytes()
    cut = {"emptied": b"", "halved": data[: len(data) // 2], "clipped": data[:-30]}
    path.write_bytes(cut.get(harm, rng.bytes(len(data))))
    before = contents()
    assert f"{name} is damaged" in fails(f"fill {name} -o out{path.suffix or '.zarr'}")
    assert contents() == before


def test_a_mat_file_that_crashes_its_reader():
    for name in "a.mat", "b.mat":
        scipy.io.savemat(name, {"X": TABLE.to_numpy()})
    data = bytearray(Path("b.mat").read_bytes())
    assert data[176] == 7  # The type of the values: single.
    data[176] = 0
    Path("b.mat").write_bytes(data)
    assert "b.mat is damaged" in fails("fill a.mat b.mat -o out.mat")


def test_a_classic_netcdf_file_with_a_billion_dimensions():
    WRITERS["in.cdf"]("in.cdf")
    data = Path("in.cdf").read_bytes()
    Path("in.cdf").write_bytes(data[:12] + (10**9).to_bytes(4) + data[16:])
    assert "in.cdf is damaged" in fails("fill in.cdf -o out.nc")


def test_a_workbook_without_sheets():
    TABLE.to_excel("whole.xlsx")
    with zipfile.ZipFile("whole.xlsx") as whole, zipfile.ZipFile("in.xlsx", "w") as bare:
        for name in whole.namelist():
            bare.writestr(name, re.sub(rb"<sheet [^>]*>", b"", whole.read(name)))
    assert "in.xlsx is empty" in fails("fill in.xlsx -o out.xlsx")


def test_an_attribute_that_netcdf_forbids():
    SEA.assign_attrs({"m/s": 1}).to_zarr("in.zarr")
    assert "A name cannot be written" in fails("fill in.zarr -o out.nc")


@pytest.mark.skipif(os.name != "posix", reason="it needs a limit on the size of files")
@pytest.mark.parametrize(
    "name", [*WRITERS, "v73.mat", "in.nc in2.nc", "in.zarr in2.zarr", "in.cdf in2.cdf"]
)
def test_a_disk_that_fills_up_at_any_point(name):
    """In a process of its own, since the C libraries have crashed on this, some only at exit."""
    if name == "v73.mat":
        awkward_v73(name, TABLE.to_numpy())
    else:
        WRITERS[first := name.split()[0]](first)
    for later in name.split()[1:]:
        moved = SEA.assign(time=SEA.time + np.timedelta64(12, "D"))
        (moved.to_zarr if later.endswith("zarr") else moved.to_netcdf)(later)
    succeeds(command := f"fill {name} -o out{Path(name).suffix} --force")
    before = contents()
    largest = max(len(data) for path, data in before.items() if str(path).startswith("out"))
    code = f"""
import resource
from tests.brief import shorten_the_fit
from tests.command import fails
shorten_the_fit()
for limit in range({largest} - 50, 0, -{largest // 7}):
    resource.setrlimit(resource.RLIMIT_FSIZE, (limit, -1))
    assert "was not written" in fails({command!r})
"""
    root = {"PYTHONPATH": str(Path(__file__).parents[1])}
    run = subprocess.run([sys.executable, "-Bc", code], capture_output=True, env=os.environ | root)
    assert (run.returncode, run.stderr.decode()) == (0, "")
    assert not list(Path().glob(".gapless*"))
    assert contents() == before


@pytest.mark.skipif(os.name != "posix", reason="it needs signals")
@pytest.mark.parametrize(("name", "how"), [("in.csv", "SIGKILL"), ("in.nc", "SIGTERM")])
def test_killed_while_writing(name, how):
    WRITERS[name](name)
    succeeds(command := f"fill {name} -o out{Path(name).suffix} --force")
    before = contents()
    code = (
        "import os, signal; from gapless.cli.main import main\n"
        f"os.fsync = lambda file: signal.raise_signal(signal.{how}); main()"
    )
    run = subprocess.run(
        [sys.executable, "-c", code, *command.split(), "--seed", "1"], capture_output=True
    )
    assert run.returncode == (130 if how == "SIGTERM" else -signal.SIGKILL)
    assert contents().items() >= before.items() if how == "SIGKILL" else contents() == before


def test_what_is_never_overwritten_or_loaded():
    SEA.to_zarr("in.zarr")
    Path("notes.zarr").mkdir()
    Path("data.pkl").touch()
    assert "is an input file" in fails("fill in.zarr -o in.zarr/sst.zarr --force")
    assert "neither a regular file nor a Zarr store" in fails("fill in.zarr -o notes.zarr --force")
    assert "named for two outputs" in fails("fill in.zarr -o out.nc --report out.nc")
    assert "never loaded" in fails("fill data.pkl -o out.csv")
