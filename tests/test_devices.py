"""Asking for a GPU where there is none."""

import subprocess
import sys
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest

import gapless
from gapless.data import devices
from tests.command import fails

X = np.array([[1.0, 2.1], [2.0, 3.9], [3.0, np.nan], [4.0, 8.2], [5.0, 9.8]])
CALLS = {
    "regem": lambda device: gapless.regem(X, device=device).X,
    "smooth": lambda device: gapless.smooth(X[:, 1], X[:, 0], device=device).values,
    "ksrmv": lambda device: gapless.ksrmv(X[:, 0], X[:, 1], device=device).f,
}


@pytest.fixture
def cupy_is(monkeypatch):
    devices._check_card.cache_clear()
    return lambda module: monkeypatch.setitem(sys.modules, "cupy", module)


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_the_error_names_what_is_lacking(call, cupy_is):
    cupy_is(None)
    with pytest.raises(gapless.InputError, match='extra "gpu"'):
        call("cuda")
    runtime = SimpleNamespace(getDeviceCount=mock.Mock(side_effect=RuntimeError("no device")))
    cupy_is(SimpleNamespace(ndarray=mock.Mock, cuda=SimpleNamespace(runtime=runtime)))
    with pytest.raises(gapless.InputError, match=r"NVIDIA GPU.*no device"):
        call("cuda")
    with pytest.raises(gapless.InputError, match="'cpu', 'cuda', not 'gpu'"):
        call("gpu")
    np.testing.assert_array_equal(call("cpu"), call(None))


@pytest.mark.usefixtures("in_a_new_folder")
def test_the_commands_say_so_and_write_nothing(cupy_is, tmp_path):
    cupy_is(None)
    np.savetxt("in.csv", X, delimiter=",", header="x,y", comments="")
    assert 'extra "gpu"' in fails("smooth in.csv --x x -o out.csv --device cuda")
    assert 'extra "gpu"' in fails("fill in.csv -o out.csv --method regem --device cuda")
    assert "--method regem" in fails("fill in.csv -o out.csv --device cuda", 2)
    assert [path.name for path in tmp_path.iterdir()] == ["in.csv"]


def test_nothing_of_the_gpu_is_imported_unasked():
    program = (
        "import sys, gapless; gapless.smooth, gapless.regem, gapless.ksrmv;"
        "assert not [m for m in sys.modules if 'cupy' in m or 'gapless' in m and 'cuda' in m]"
    )
    subprocess.run([sys.executable, "-c", program], check=True)
