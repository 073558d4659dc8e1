"""The GPU's paths against the plain forms and the CPU's. Small jobs are sent there too.

test_regem_paths.py also holds the GPU's E step to the plain form.
"""

from unittest import mock

import numpy as np
import pytest

import gapless
from gapless.methods.kernel import costs, engine
from gapless.methods.regem import resolvent, ridge
from gapless.numerics import linalg
from tests import plain_kernel
from tests.card import needs_gpu
from tests.command import succeeds
from tests.synthetic import factor_data, rms, scattered, smooth_field, staircase
from tests.test_kernel_engine import CLOUDS, queries_for, values_for

pytestmark = needs_gpu


@pytest.fixture(autouse=True)
def launched(monkeypatch):
    """Everything goes to the card. Gives the names of the kernels that ran."""
    from gapless.numerics.cuda import card

    def direct_seconds(fit, *rest, usual=costs.direct_seconds):
        return 0.0 if fit.request.device == "cuda" else usual(fit, *rest)

    monkeypatch.setattr(costs, "direct_seconds", direct_seconds)
    monkeypatch.setattr(costs, "_CARD_START", 0)
    monkeypatch.setattr(resolvent, "_CARD_FROM_SECONDS", 0)
    monkeypatch.setattr(resolvent, "_CARD_FROM_WIDTH", 0)
    monkeypatch.setattr(linalg, "_CARD_FROM_SECONDS", 0)
    monkeypatch.setattr(card, "compiled", spy := mock.Mock(wraps=card.compiled))
    return lambda: {call.args[1] for call in spy.call_args_list}


@pytest.fixture
def cupy():
    import cupy

    return cupy


@pytest.fixture
def small_card(cupy):
    """Makes CuPy refuse more than so many MiB."""
    pool = cupy.get_default_memory_pool()

    def limit(mebibytes):
        pool.free_all_blocks()
        pool.set_limit(pool.total_bytes() + mebibytes * 2**20)

    yield limit
    pool.set_limit(0)


@pytest.mark.parametrize("size", [16, 32, 48, 112, 400])
def test_inverses_of_ill_conditioned_matrices(rng, cupy, size):
    from gapless.numerics.cuda import stacks

    turns = np.linalg.qr(rng.normal(size=(5, size, size)))[0]
    A = turns * np.geomspace(1, 1e-8, size) @ turns.transpose(0, 2, 1)
    lower = cupy.asarray(np.where(np.tri(size), A, np.nan))
    stacks.invert(lower, inverse := cupy.full(A.shape, np.nan))
    expected = np.linalg.inv(A)
    assert abs(np.tril(inverse.get() - expected)).max() < 1e-7 * abs(expected).max()


def test_large_arrays_cross_whole(rng):
    from gapless.numerics.cuda import card

    values = rng.random((2000, 1501))
    np.testing.assert_array_equal(card.upload(values).get(), values)
    np.testing.assert_array_equal(card.download(card.upload(values)[::-1]), values[::-1])


@pytest.mark.parametrize("tol", [1e-2, 1e-4, 1e-8])
@pytest.mark.parametrize("d", [1, 8, 11])
@pytest.mark.parametrize("cloud", CLOUDS)
def test_tol_holds_at_every_query(rng, launched, cloud, d, tol):
    x, h = CLOUDS[cloud](rng, 3000, d), 0.05 * d**0.5
    y, z = values_for(rng, x), np.vstack([queries_for(rng, x, h), x[:300]])
    expected = plain_kernel.ksrmv(x, y, h, z)
    found = gapless.ksrmv(x, y, h, z, tol=tol, device="cuda").f
    np.testing.assert_allclose(found, expected, rtol=0, atol=tol * y.std())
    assert launched()


@pytest.mark.parametrize(("d", "h"), [(3, 0.1), (8, 0.8), (8, 0.4), (20, 1.5), (32, 3)])
def test_the_rough_sums_stay_within_their_tallies(rng, d, h):
    from gapless.methods.kernel.gauss.cuda import sums
    from gapless.methods.kernel.gauss.moments import Moments

    x, columns = rng.normal(size=(d, 20_000)), rng.uniform(-1, 1, (3, 20_000))
    columns[0], columns[2] = 1, np.sign(x[0])
    terms = tuple((c, (0,) * d) for c in range(3))
    moments = Moments(terms, np.full(d, h), np.full(d, np.nan), np.full(d, h), 9.0)
    exact, rough = (sums.sums(mock.Mock(), x, columns, moments, x, None, way) for way in (0, 1))
    assert (abs(rough[:3] - exact) <= rough[[3, 4, 4]]).all()
    assert np.median(rough[3] / exact[0]) < 1e-3


@pytest.mark.parametrize(
    ("d", "options"),
    [
        (6, {"degree": 0, "tol": 1e-3}),
        (5, {"degree": 1}),
        (4, {"degree": 2, "bandwidth": [0.2, 0.2, 0.3, 5]}),
        (2, {"periodic": {0: 1}, "weights": np.arange(3000) % 7}),
        (2, {"sphere": True}),
    ],
)
def test_smooth_agrees_with_the_cpu(rng, launched, d, options):
    x = rng.random((3000, d))
    y = np.column_stack([values_for(rng, x), rng.normal(size=len(x))])
    options = {"bandwidth": 0.2, "tol": 1e-6, "at": queries_for(rng, x, 0.2)[:, :d] % 80} | options
    cpu, gpu = (gapless.smooth(y, x, device=device, **options) for device in ("cpu", "cuda"))
    assert (abs(gpu.values - cpu.values) <= 2 * options["tol"] * y.std(axis=0)).all()
    np.testing.assert_allclose(gpu.stderr, cpu.stderr, rtol=0.05)
    assert launched()


def test_it_chooses_the_same_bandwidth(rng):
    x = rng.random((3000, 5))
    y = np.sin(5 * x).sum(axis=1) + 0.3 * rng.normal(size=len(x))
    cpu, gpu = (gapless.smooth(y, x, device=device).bandwidth for device in ("cpu", "cuda"))
    np.testing.assert_allclose(gpu, cpu, rtol=0.02)


@pytest.mark.parametrize("tol", [1e-3, 1e-7])
def test_sums_on_a_small_card(rng, small_card, tol):
    x = rng.normal(size=(60_000, 8))
    y = values_for(rng, x)
    small_card(16)
    with mock.patch.object(engine, "_on_card", wraps=engine._on_card) as batches:
        found = gapless.ksrmv(x, y, 0.8, tol=tol, device="cuda").f
    assert batches.call_count > 5
    expected = plain_kernel.ksrmv(x, y, 0.8, x[::300])
    np.testing.assert_allclose(found[::300], expected, rtol=0, atol=tol * y.std())


def with_a_constant(X):
    X[:, 3] = np.where(np.isnan(X[:, 3]), np.nan, 7.0)
    return X


DATA = {
    "scattered": lambda rng: scattered(rng, factor_data(rng, 900, 301), 0.2),
    "repeated": lambda rng: (
        np.tile(scattered(rng, np.ones((70, 260)), 0.3), (13, 1))[:900] * factor_data(rng, 900, 260)
    ),
    "smooth": lambda rng: scattered(rng, smooth_field(rng, 700, 280), 0.15),
    "a constant": lambda rng: with_a_constant(scattered(rng, factor_data(rng, 600, 90), 0.4)),
    "staircase": lambda rng: staircase(factor_data(rng, 1000, 300), 40),
}


def assert_agree(X, **options):
    cpu, gpu = (
        gapless.regem(X, maxit=3, stagtol=0, device=device, **options) for device in ("cpu", "cuda")
    )
    filled = cpu.Xerr > 0
    misses = (gpu.X - cpu.X)[filled] / cpu.Xerr[filled]
    assert rms(misses) < (1e-8 if "regpar" in options else 0.02)
    # The lower bound on h jumps from one eigenvalue to the next, so a rare cell may differ more.
    apart = abs(gpu.Xerr[filled] / cpu.Xerr[filled] - 1)
    assert apart.max() < 1e-8 if "regpar" in options else np.quantile(apart, 0.999) < 0.02
    np.testing.assert_allclose(gpu.C, cpu.C, atol=1e-3)
    return gpu


@pytest.mark.parametrize("options", [{}, {"regress": "iridge"}, {"regpar": 0.7}], ids=str)
@pytest.mark.parametrize("name", DATA)
def test_regem_agrees_with_the_cpu(rng, launched, name, options):
    assert_agree(DATA[name](rng), **options)
    assert "add_residuals" in launched()


def test_ttls_and_wide_data_agree_with_the_cpu(rng):
    assert_agree(DATA["scattered"](rng), regress="ttls", truncslct="mdl")
    assert_agree(scattered(rng, factor_data(rng, 100, 300), 0.1))


@pytest.mark.parametrize(("mebibytes", "has_room"), [(48, True), (4, False)])
def test_regem_on_a_small_card(rng, launched, small_card, monkeypatch, mebibytes, has_room):
    monkeypatch.setattr(ridge, "_PILOTS_FROM", 200)
    small_card(mebibytes)
    assert_agree(DATA["scattered"](rng))
    assert bool(launched()) == has_room


def test_every_run_gives_the_same_bits(rng):
    X, x = DATA["scattered"](rng), rng.normal(size=(20_000, 8))
    for call in (
        lambda: gapless.regem(X, maxit=2, stagtol=0, device="cuda").X,
        lambda: gapless.ksrmv(x, x[:, 0], 0.8, tol=1e-4, device="cuda").f,
    ):
        np.testing.assert_array_equal(call(), call())


def test_cupy_arrays_give_cupy_arrays(rng, cupy, launched):
    X, x = DATA["a constant"](rng).astype(np.float32), rng.random((500, 2))
    y, options = x.sum(axis=1), {"maxit": 2, "stagtol": 0}

    def results(place, **device):
        fitted = gapless.regem(place(X), Xmis0=place(np.zeros(X.shape)), **options, **device)
        smoothed = gapless.smooth(place(y), tuple(map(place, x.T)), bandwidth=0.2, **device)
        plain = gapless.ksrmv(place(x), place(y), 0.2, place(x[:9]), **device)
        return (
            *fitted,
            fitted.fill(place(X[:3])),
            smoothed.values,
            smoothed.stderr,
            plain.x,
            plain.f,
        )

    on_card = results(cupy.asarray)
    assert launched() >= {"add_residuals", "exact_sums"}
    for found, expected in zip(on_card, results(np.asarray, device="cuda"), strict=True):
        assert (type(found), type(expected)) == (cupy.ndarray, np.ndarray)
        np.testing.assert_array_equal(found.get(), expected, strict=True)


@pytest.mark.usefixtures("in_a_new_folder")
@pytest.mark.parametrize(
    ("command", "kernel"),
    [
        ("smooth --y v0 --x v1 v2 v3 --bandwidth 1", "exact_sums"),
        ("fill --method regem --maxit 2", "add_residuals"),
    ],
)
def test_the_commands(rng, launched, command, kernel):
    X = scattered(rng, factor_data(rng, 400, 80), 0.1)
    np.savetxt("in.csv", X, "%.6f", ",", header=",".join(f"v{j}" for j in range(80)), comments="")
    verb, flags = command.split(" ", 1)
    for device in "cpu", "cuda":
        succeeds(f"{verb} in.csv -o {device}.csv {flags} --device {device}")
    assert kernel in launched()
    cpu, gpu = (np.genfromtxt(name, delimiter=",") for name in ("cpu.csv", "cuda.csv"))
    np.testing.assert_allclose(gpu, cpu, atol=0.01)
