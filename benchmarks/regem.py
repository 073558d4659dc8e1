"""RegEM beside the plain form: NumPy, with LAPACK's `eigh` for each pattern, on all cores."""

import functools
import re
import tempfile
from pathlib import Path

import numpy as np

import gapless
from benchmarks.measure import SHARED, Target, peak_bytes, seconds, timed
from tests import plain_regem
from tests.command import gapless_command
from tests.synthetic import factor_data, scattered, staircase

ITERATIONS = 5
PLAIN_BUDGET = 4.0


def synthetic(n, p, share=0.1):
    rng = np.random.default_rng(0)
    data = factor_data(rng, n, p)
    return scattered(rng, data, share) if share else staircase(data, 8)


def real(name, mask):
    if not (path := SHARED / "cases" / f"{name}.npz").exists():
        return None
    with np.load(path) as stored:
        return np.where(stored[f"hide_{mask}"], np.nan, stored["truth"].astype(float))


# Each with the least ratio that we hold ourselves to.
WORKLOADS = {
    "long": (lambda: synthetic(600, 300), 50),
    "large": (lambda: synthetic(2000, 1000), 100),
    "heavy": (lambda: synthetic(2000, 500, 0.3), 15),
    "wide": (lambda: synthetic(60, 2000), 200),
    "tall": (lambda: synthetic(200_000, 20), 20),
    "staircase": (lambda: synthetic(1000, 500, None), 2),
    "smooth": (lambda: real("era5_uk", "scattered"), 10),
    "tiny": (lambda: synthetic(50, 10), 1),
    "square": (lambda: synthetic(400, 400), None),
    "half missing": (lambda: synthetic(3000, 120, 0.55), None),
    "proxies": (lambda: synthetic(150, 1200, 0.2), None),
    "clouds": (lambda: real("era5_uk", "blocks"), None),
}


def ours(X, **options):
    return gapless.regem(X, maxit=ITERATIONS, stagtol=0, disp=False, **options)


def plain_seconds(X):
    """Where all patterns would take too long, scaled up from a random sample of them."""
    grouping, patterns = timed(lambda: plain_regem.patterns_of(np.isnan(X)), 0.2, least=1)
    shuffled = [patterns[k] for k in np.random.default_rng(0).permutation(len(patterns))]

    def run(count):
        call = functools.partial(plain_regem.regem, X, ITERATIONS, patterns=shuffled[:count])
        return timed(call, 0.5, least=1)[0]

    rest = run(0)
    count = min(2, len(patterns))
    while (spent := run(count) - rest) < PLAIN_BUDGET / 2 and count < len(patterns):
        count = min(4 * count, len(patterns))
    return grouping + rest + spent * len(patterns) / count, count < len(patterns)


def error(X, result):
    """The last iteration's fill against the plain form's from the same state, rms in Xerr."""
    before = gapless.regem(X, maxit=ITERATIONS - 1, stagtol=0, disp=False)
    scale = np.sqrt(np.diag(before.C))
    C, Z = before.C / np.outer(scale, scale), (before.X - before.M) / scale
    patterns, misses = plain_regem.patterns_of(np.isnan(X)), []
    for k in np.random.default_rng(1).permutation(len(patterns))[: max(8, 8000 // len(C))]:
        rows, a, m = patterns[k]
        fill = before.M[m] + scale[m] * (
            Z[np.ix_(rows, a)] @ plain_regem.ridge(C, a, m, len(X) - 1)[0]
        )
        misses.append(((result.X[np.ix_(rows, m)] - fill) / result.Xerr[np.ix_(rows, m)]).ravel())
    return np.sqrt(np.mean(np.concatenate(misses) ** 2))


def against_plain(wanted):
    for name, (make, target) in WORKLOADS.items():
        if not wanted(name) or (X := make()) is None:
            continue
        (n, p), mridge = X.shape, functools.partial(ours, X)
        time, result = timed(mridge)
        plain, sampled = plain_seconds(X)
        held = target is not None and name != "tiny"
        yield {
            "workload": name,
            "shape": f"{n} × {p}, {np.isnan(X).mean():.0%}",
            "ours": seconds(time),
            "plain form": "~" * sampled + seconds(plain),
            "ratio": Target(plain / time, at_least=target),
            "error / Xerr": f"{error(X, result):.0e}",
            "iridge / mridge": Target(
                timed(functools.partial(mridge, regress="iridge"))[0] / time,
                at_most=3 if held else None,
            ),
            "ttls / mridge": Target(
                timed(functools.partial(mridge, regress="ttls", regpar=min(20, p // 4)))[0] / time,
                at_most=1 if held else None,
            ),
            "memory / bound": Target(
                peak_bytes(lambda run=mridge: run().C) / (8 * (6 * n * p + 12 * p * p)),
                at_most=1 if held else None,
                unit="",
            ),
        }


def growth(wanted):
    for name, (n, p) in {"long": (2000, 100), "wide": (30, 600), "tall": (100_000, 12)}.items():
        if wanted(name):
            shapes = (n, p), (10 * n, p), (n, 10 * p)
            base, longer, wider = (timed(functools.partial(ours, synthetic(*s)))[0] for s in shapes)
            yield {
                "from": f"{n} × {p}",
                "time": seconds(base),
                "10 × the records": Target(longer / base),
                "10 × the variables": Target(wider / base),
            }


def near_peak(wanted):
    """The arithmetic that the resolvent form needs at 8 nodes, as a share of `dgemm`'s rate."""
    square = np.random.default_rng(0).random((2000, 2000))
    peak = 2 * 2000**3 / timed(lambda: square @ square)[0]
    for name in filter(wanted, ("long", "large", "heavy")):
        X = WORKLOADS[name][0]()
        (n, p), m = X.shape, np.isnan(X).sum(axis=1).astype(float)
        flops = 8 * np.sum(m**3 + 2 * m * (p + m)) + 8 * p**3 + 3 * n * p**2
        first, all_five = (
            timed(functools.partial(gapless.regem, X, maxit=count, stagtol=0))[0]
            for count in (1, ITERATIONS)
        )
        time = (all_five - first) / (ITERATIONS - 1)
        eigh = timed(functools.partial(np.linalg.eigh, np.cov(square[:p])))[0]
        yield {
            "workload": name,
            "a later iteration": seconds(time),
            "of that, one eigh": f"{eigh / time:.0%}",
            "the rest": f"{flops / (time - eigh) / 1e9:.0f} GFLOP/s",
            "share of dgemm's rate": f"{flops / (time - eigh) / peak:.0%} of {peak / 1e9:.0f}",
        }


def command_line(wanted):
    """From reading the file to both outputs on disk, without Python's start."""
    if wanted("stations") and (path := SHARED / "files" / "pm25_missing.txt").exists():
        X = np.genfromtxt(path, delimiter=",", skip_header=1)[:, 1:]
        with tempfile.TemporaryDirectory() as folder:
            arguments = "fill", path, "--method", "regem", "-o", Path(folder) / "out.csv", "--force"
            time, run = timed(lambda: gapless_command(*arguments))
        count = int(re.search(r"in (\d+) iterations", run.out)[1])
        plain = timed(lambda: plain_regem.regem(X, count), least=1)[0]
        yield {
            "workload": f"stations, {len(X)} × {X.shape[1]}, {count} iterations",
            "gapless fill": seconds(time),
            "plain form, in memory": seconds(plain),
            "ratio": Target(plain / time, at_least=10),
        }


TABLES = {
    "regem": ("RegEM against the plain form, 5 iterations", against_plain),
    "regem-peak": ("How near RegEM comes to the machine's peak", near_peak),
    "regem-command": ("RegEM from the command line", command_line),
    "regem-growth": ("How RegEM's time grows, 10 % scattered gaps", growth),
}
