"""`fill` on real data with hidden values, beside the peers; and on simulated data."""

import csv
import importlib
import sys
import time

import numpy as np
from scipy.stats import gmean, t

import gapless
from benchmarks import fill_peers
from benchmarks.measure import SHARED, Target, peak_bytes, seconds, timed
from tests.synthetic import moving_field, scattered

# The most that our error may be, as a share of these peers', in the geometric mean.
GOALS = {"best": 0.75, "dineof": 0.4, "regem": 0.66}
# Columns of peers.csv that hold the least of the others, and an earlier gapless.
NO_PEERS = "best", "released"


def load(wanted, part=""):
    if not (folder := SHARED / "cases").exists():
        return []
    sys.path.append(str(folder))
    return [
        case for case in importlib.import_module("cases").load(folder / part) if wanted(case.name)
    ]


def score(case, values):
    """The two cases with a published protocol are scored by their mean absolute error."""
    return (case.mae if case.name.endswith(("published", "clouds")) else case.error)(values)


def once(function, *arguments, **options):
    start = time.perf_counter()
    result = function(*arguments, **options)
    return time.perf_counter() - start, result


def accuracy(wanted, part="", goals=GOALS):
    """The peers' errors are the recorded ones. `fill-peers` runs them again."""
    if not (cases := load(wanted, part)):
        return
    with (SHARED / "cases" / part / "peers.csv").open() as file:
        recorded = {
            row.pop("case"): {k: float(v) for k, v in row.items() if v}
            for row in csv.DictReader(file)
        }
    gapless.fill(cases[-1].gappy[:60, :9], time=np.arange(len(cases[-1].gappy[:60])))  # Compiles.
    ratios, coverages, foreseen = {"best": [], "dineof": [], "regem": []}, [], []
    for case in cases:
        took, result = once(gapless.fill, case.gappy, lonlat=case.lonlat, time=case.time)
        ours, peers = score(case, result.values), recorded[case.name]
        peers["regem"] = min(peers.get("regem", np.inf), peers.pop("regem_free", np.inf))
        for name in (name for name in ratios if peers.get(name, np.inf) < np.inf):
            ratios[name].append(ours / peers[name])
        coverages.append(100 * case.coverage(*result.interval(0.9)))
        foreseen.append(result.validation.error / case.error(result.values))
        best = min((name for name in peers if name not in NO_PEERS), key=peers.get)
        yield {
            "case": case.name,
            "ours": f"{ours:.4g}",
            "best peer": f"{peers['best']:.4g} ({best})",
            "ratio": f"{ratios['best'][-1]:.3f}",
            "in the 90 % interval": f"{coverages[-1]:.1f} %",
            "foreseen / true error": f"{foreseen[-1]:.2f}",
            "time": seconds(took),
        }
    means = {
        name: Target(gmean(found), at_most=goals[name], unit="") if goals else f"{gmean(found):.3f}"
        for name, found in ratios.items()
        if found
    }
    held, near = sum(85 <= c <= 95 for c in coverages), sum(abs(f - 1) <= 0.25 for f in foreseen)
    yield {
        "case": "all",
        "ours": "",
        "best peer": ", ".join(
            f"to {name} {mean}" for name, mean in means.items() if name != "best"
        ),
        "ratio": means["best"],
        "in the 90 % interval": f"{np.mean(coverages):.1f} %; {held} of {len(cases)} in 85–95",
        "foreseen / true error": f"{near} of {len(cases)} within 25 %",
        "time": "",
    }


def wider_accuracy(wanted):
    return accuracy(wanted, "wider", goals=None)


def against_chained(wanted):
    times = [
        (
            once(gapless.fill, case.gappy, lonlat=case.lonlat, time=case.time)[0],
            once(fill_peers.run, fill_peers.chained, case)[0],
        )
        for case in load(wanted)
        if case.gappy.shape[1] < 5000
    ]
    if times:
        ours, theirs = np.sum(times, axis=0)
        yield {
            "cases": len(times),
            "ours": seconds(ours),
            "IterativeImputer": seconds(theirs),
            "ratio": Target(theirs / ours, at_least=2),
        }


def peers_again(wanted):
    for case in load(wanted):
        fills = {peer.__name__: fill_peers.run(peer, case) for peer in fill_peers.PEERS}
        yield {"case": case.name} | {
            name: "" if fill is None else f"{score(case, fill):.4g}" for name, fill in fills.items()
        }


def slope_is_covered(rng, n, share, count=20):
    """By Rubin's rules, with Barnard and Rubin's degrees of freedom. Gaps depend on z."""
    z, noise = rng.normal(size=(2, n))
    x = 0.6 * z + 0.8 * rng.normal(size=n)
    data = np.column_stack([x, 0.5 * x + noise, z])
    data[:, :2][rng.random((n, 2)) < share * (1 + np.tanh(z))[:, None]] = np.nan
    fits = [
        np.polyfit(*draw.T[:2], 1, cov=True)
        for draw in gapless.fill(data).draws(count, int(rng.integers(2**31)))
    ]
    slopes, within = [fit[0][0] for fit in fits], np.mean([fit[1][0, 0] for fit in fits])
    between = (1 + 1 / count) * np.var(slopes, ddof=1)
    lost = between / (within + between)
    freedom = 1 / (lost**2 / (count - 1) + (n + 1) / ((n - 1) * (n - 2) * (1 - lost)))
    return abs(np.mean(slopes) - 0.5) < t.ppf(0.975, freedom) * np.sqrt(within + between)


def pooled_slopes(wanted, repeats=300):
    if wanted("slope"):
        rng = np.random.default_rng(0)
        covered = np.mean([slope_is_covered(rng, 200, 0.25) for _ in range(repeats)])
        yield {
            "records": 200,
            "missing": "25 % of x and y",
            "repeats": repeats,
            "95 % intervals that hold": f"{100 * covered:.1f} %",
        }


def growth(wanted):
    shapes = {"records": ((2000, 40), (20_000, 40)), "variables": ((12, 2500), (12, 25_000))}
    for name in filter(wanted, shapes):
        calls = []
        for n, p in shapes[name]:
            field, lonlat = moving_field(rng := np.random.default_rng(0), n, p)
            gappy = scattered(rng, field, 0.2)
            calls.append(
                lambda gappy=gappy, lonlat=lonlat, n=n: gapless.fill(
                    gappy, lonlat=lonlat, time=np.arange(n)
                )
            )
        small, large = [timed(call, 0, least=1)[0] for call in calls]
        little, much = map(peak_bytes, calls)
        yield {
            "from": "{} × {}".format(*shapes[name][0]),
            "ten times the": name,
            "time": f"{seconds(small)}, then {large / small:.1f}×",
            "memory": f"{little / 2**20:.0f} MiB, then {much / little:.1f}×",
        }


TABLES = {
    "fill": ("The default fill on real data", accuracy),
    "fill-wider": ("The same on data of other kinds", wider_accuracy),
    "fill-speed": ("The default fill's time against chained equations", against_chained),
    "fill-draws": ("A regression slope pooled from 20 draws", pooled_slopes),
    "fill-growth": ("How the default fill's time and memory grow", growth),
}
# This takes long, and runs only when it is named.
SLOW_TABLES = {"fill-peers": ("The peers' errors, run again", peers_again)}
