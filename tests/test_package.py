"""Whole-process behaviour, each case in a new interpreter."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import gapless
from gapless.numerics import simd

JOBS = """
import numpy as np, gapless
rng = np.random.default_rng(0)
X = rng.normal(size=(30, 2)) @ rng.normal(size=(2, 6)) + 0.1 * rng.normal(size=(30, 6))
X[rng.random(X.shape) < 0.2] = np.nan
x = rng.random((40, 2))
results = [
    gapless.regem(X, maxit=2, stagtol=0, regress="iridge").X,
    gapless.regem(X, maxit=1, stagtol=0, regress="ttls").X,
    gapless.fill(X[:16, :3], time=np.arange(16)).draws(2),
    gapless.smooth(X, bandwidth=2).values,
    gapless.smooth(x[:, 0] ** 2, x, bandwidth=0.2).stderr,
    gapless.ksrmv(np.arange(70.0), rng.random(70), 1, [0.5, 74.5, 200]).f,
]
from tests.test_kernel_engine import preferring_lattices
with preferring_lattices():
    results.append(gapless.smooth(x[:, 0] ** 2, x, bandwidth=0.2, tol=1e-2).values)
"""


def python(code, **environment):
    command = [sys.executable, "-c", code]
    return subprocess.run(
        command,
        cwd=Path(__file__).parents[1],
        env=os.environ | environment,
        capture_output=True,
        text=True,
        check=True,
    ).stdout


def test_importing_and_asking_for_help_load_nothing_heavy():
    loaded = python("import sys, gapless.cli.main; print(*sys.modules)").split()
    assert not {"numpy", "numba", "pyarrow", "rich"} & set(loaded)


def test_public_names():
    assert all(getattr(gapless, name) for name in gapless.__all__)
    with pytest.raises(AttributeError):
        gapless.fil  # noqa: B018


def test_the_same_results_with_the_jit_off(tmp_path):
    exec(JOBS, here := {})
    python(f"{JOBS}\nnp.savez({str(tmp_path / 'off.npz')!r}, *results)", NUMBA_DISABLE_JIT="1")
    with np.load(tmp_path / "off.npz") as off:
        for compiled, plain in zip(here["results"], off.values(), strict=True):
            np.testing.assert_allclose(plain, compiled, atol=1e-7)


def test_the_same_results_at_the_other_vector_width(tmp_path):
    """LLVM splits vectors that are too wide for the processor, so either width runs anywhere."""
    other = 12 - simd.WIDTH
    choose = f"""
import numba
usual, numba.config.CPU_FEATURES = numba.config.CPU_FEATURES, {"+avx512f" * (other == 8)!r}
from gapless.numerics import simd
numba.config.CPU_FEATURES = usual
assert simd.WIDTH == {other}
"""
    exec(JOBS, here := {})
    saving = f"np.savez({str(tmp_path / 'other.npz')!r}, *results)"
    python(f"{choose}{JOBS}{saving}", NUMBA_CACHE_DIR=str(tmp_path))
    with np.load(tmp_path / "other.npz") as found:
        for ours, theirs in zip(here["results"], found.values(), strict=True):
            np.testing.assert_allclose(theirs, ours, atol=1e-7)


def test_works_where_no_cache_can_be_written(tmp_path):
    """Files stand where the folders would go, which stops root too."""
    package = tmp_path / "gapless"
    shutil.copytree(Path(gapless.__file__).parent, package, ignore=lambda *_: ["__pycache__"])
    for module in package.rglob("__init__.py"):
        (module.parent / "__pycache__").touch()
    before, nowhere = set(tmp_path.rglob("*")), str(package / "__pycache__" / "home")
    job = "gapless.ksrmv([0, 1, 2], [1, 2, 4], 1).f.round(9).tolist()"
    places = dict.fromkeys(["HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"], nowhere)
    code = f"import gapless; print(gapless.__path__[0], {job})"
    assert python(code, PYTHONPATH=str(tmp_path), **places) == f"{package} {eval(job)}\n"
    assert set(tmp_path.rglob("*")) == before


@pytest.mark.skipif(not hasattr(os, "fork"), reason="there is no fork here")
def test_works_after_fork():
    job = "gapless.ksrmv(x, x[:, 0], 0.5).f.sum()"
    code = f"""
import os, signal, numpy as np, gapless
x = np.random.default_rng(0).random((3000, 6))
first = {job}
if os.fork() == 0:
    signal.alarm(60)
    os._exit(int({job} != first))
print(os.wait()[1])
"""
    assert python(code).strip() == "0"


@pytest.mark.skipif(os.name != "posix", reason="it needs a limit on the size of files")
def test_a_cache_that_is_full_or_damaged_only_costs_a_compilation(tmp_path):
    (tmp_path / "job.py").write_text(
        "from gapless.numerics.jit import kernel\n"
        "twice = kernel(lambda x: 2 * x)\n"
        "print(twice(21), twice.stats.cache_hits.total())"
    )

    def run(before=""):
        places = {"PYTHONPATH": str(tmp_path), "NUMBA_CACHE_DIR": str(tmp_path)}
        return python(f"{before}import job", PYTHONDONTWRITEBYTECODE="1", **places).split()

    assert run("from resource import *; setrlimit(RLIMIT_FSIZE, (99, 99)); ") == ["42", "0"]
    assert run() == ["42", "0"]
    next(tmp_path.rglob("*.nbi")).write_bytes(b"")
    assert [run(), run()] == [["42", "0"], ["42", "1"]]
