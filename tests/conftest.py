import os
from unittest import mock

# Tests run side by side, one on each core. OpenBLAS's idle threads spin, and would take the cores
# from the other tests. It reads this when NumPy is first imported.
os.environ["OPENBLAS_NUM_THREADS"] = "1"

import numpy as np
import pytest
from hypothesis import HealthCheck, settings

from gapless.methods.fill import division
from tests.brief import shorten_the_fit, sizes

# The same examples on every run, and no deadline, since a first call compiles.
settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=40,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def brief_fit():
    with pytest.MonkeyPatch.context() as patch:
        shorten_the_fit(patch.setattr)
        yield


@pytest.fixture(scope="module")
def small_tiles():
    """Data of a few thousand cells are large, and those of over 100 variables are tiled."""
    import dask

    settings = {"gapless.side": 16, "scheduler": "synchronous"}
    with mock.patch.object(division, "WHOLE", 100), dask.config.set(settings), sizes():
        yield
