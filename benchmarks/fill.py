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
from tests.synthetic import moving_field, rms, scattered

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
        name: Target(gmean(found), at_most=goals.get(name), unit="")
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
    return accuracy(wanted, "wider", goals={"best": 0.85})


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


def late_starts():
    """Real tables, with the first or last part of some variables to be hidden."""
    import statsmodels.api as sm

    economy = sm.datasets.macrodata.load_pandas().data.iloc[:, 2:].to_numpy()
    steps = np.arange(len(economy))[:, None]
    growing = economy[:, [0, 1, 2, 4, 5, 6, 9]]
    yield "economy, starting in turn", growing, steps < np.linspace(0, 170, 7)
    yield "economy, ending in turn", growing, steps[::-1] < np.linspace(150, 0, 7)
    yield (
        "economy, five of twelve late",
        economy,
        steps < [0, 0, 100, 60, 0, 120, 0, 80, 140, 0, 0, 0],
    )
    for case in load(lambda name: name.endswith("short"), "wider"):
        truth, rng = case.truth.astype(float), np.random.default_rng(0)
        if case.name.startswith("fertility"):
            first = rng.integers(10, 48, truth.shape[1]) * (rng.random(truth.shape[1]) < 0.2)
            yield "fertility, a fifth late", truth, np.arange(len(truth))[:, None] < first
        elif case.name.startswith(("swiss", "marylebone", "tharandt")):
            shares = np.resize([0, 0.8, 0, 0.5], truth.shape[1])
            late = np.linspace(0, 1, len(truth[::7]))[:, None] < shares
            yield case.name.removesuffix("/short") + ", half late", truth[::7], late


def extrapolation(wanted):
    for name, truth, hidden in filter(lambda row: wanted(row[0]), late_starts()):
        row, hidden, scale = {"data": name}, hidden & ~np.isnan(truth), np.nanstd(truth, axis=0)
        for label, when in {"with times": np.arange(len(truth)), "without": None}.items():
            result = gapless.fill(np.where(hidden, np.nan, truth), time=when, trust_values=True)
            (lower, upper), filled = result.interval(0.9), hidden & result.filled
            error, stderr = (
                rms((a / scale)[filled]) for a in (result.values - truth, result.stderr)
            )
            held = ((lower <= truth) & (truth <= upper))[filled].mean()
            row[label] = f"{100 * held:.0f} % held; stderr / error {stderr / error:.2f}"
        yield row


def sparse_column(wanted):
    """Four variables that wander together, of which the last is a product and 98 % missing."""

    def call(n, timed):
        rng = np.random.default_rng(0)
        X = rng.normal(size=(n, 1)).cumsum(axis=0) / 30 + rng.normal(size=(n, 4))
        X[:, 3] = np.where(rng.random(n) < 0.98, np.nan, X[:, 0] * X[:, 1])
        gappy = scattered(rng, X, 0.05)
        return lambda: gapless.fill(gappy, time=np.arange(n) if timed else None)

    for name in filter(wanted, ["records of a sparse table", "records of a sparse series"]):
        yield growth_row("20000 × 4", name, [call(n, "series" in name) for n in (20_000, 200_000)])


def growth_row(start, name, calls):
    small, large = [timed(call, 0, least=1)[0] for call in calls]
    little, much = map(peak_bytes, calls)
    return {
        "from": start,
        "ten times the": name,
        "time": f"{seconds(small)}, then {large / small:.1f}×",
        "memory": f"{little / 2**20:.0f} MiB, then {much / little:.1f}×",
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
        yield growth_row("{} × {}".format(*shapes[name][0]), name, calls)
    yield from sparse_column(wanted)


TABLES = {
    "fill": ("The default fill on real data", accuracy),
    "fill-wider": ("The same on data of other kinds", wider_accuracy),
    "fill-extrapolation": ("90 % intervals where variables start late", extrapolation),
    "fill-speed": ("The default fill's time against chained equations", against_chained),
    "fill-draws": ("A regression slope pooled from 20 draws", pooled_slopes),
    "fill-growth": ("How the default fill's time and memory grow", growth),
}
# This takes long, and runs only when it is named.
SLOW_TABLES = {"fill-peers": ("The peers' errors, run again", peers_again)}
