"""Against the outputs of the MATLAB routine."""

from pathlib import Path

import numpy as np
import pytest
from scipy.io import loadmat

import gapless
from tests import plain_regem
from tests.synthetic import rms

FILES = {
    name: loadmat(Path(__file__).parent / "reference" / f"{name}.mat", simplify_cells=True)
    for name in ("long", "smooth", "wide", "staircase")
}
RUNS = [(name, run) for name, file in FILES.items() for run in file if isinstance(file[run], dict)]


def misses(result, name, run):
    expected, gaps = FILES[name][run], np.isnan(FILES[name]["X"])
    spread = expected["Xerr"][gaps]
    return rms((result.X - expected["X"])[gaps] / spread), rms(result.Xerr[gaps] / spread - 1)


@pytest.mark.parametrize(("name", "run"), RUNS)
def test_agrees_with_matlab(name, run):
    expected = FILES[name][run]
    result = gapless.regem(FILES[name]["X"], expected["options"])
    projected = name == "wide" and run == "mridge_fixed"
    tolerance = 1e-8 if "regpar" in expected["options"] and not projected else 0.02
    assert max(misses(result, name, run)) < tolerance
    scale = np.sqrt(np.diag(result.C))
    C = expected.get("C", expected.get("C_first_rows"))
    assert rms((result.M - expected["M"]) / scale) < tolerance / 10
    assert rms((result.C[: len(C)] - C) / np.outer(scale[: len(C)], scale)) < tolerance / 10
    assert len(result.history) == (1 if (name, run) == ("wide", "ttls_mdl") else 5)


@pytest.mark.parametrize(("name", "run"), RUNS)
def test_the_plain_form_is_the_matlab_routine(name, run):
    options = {k: v for k, v in FILES[name][run]["options"].items() if k != "stagtol"}
    options["maxit"] = 1 if (name, run) == ("wide", "ttls_mdl") else 5
    assert max(misses(plain_regem.regem(FILES[name]["X"], **options), name, run)) < 1e-4


def test_converges_where_the_published_form_cycles():
    X, truth = FILES["smooth"]["X"], FILES["smooth"]["truth"]
    published = gapless.regem(X, stagtol=0, maxit=30)
    assert published.history[-1].relative_change > 0.3
    result = gapless.regem(X)
    assert result.converged
    assert result.history[-1].remedy == "lower bound dropped"
    assert rms(result.X - truth) < rms(published.X - truth) / 2
