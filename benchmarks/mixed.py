"""`fill` on tables of numbers, levels and labels, beside miceforest, gcimpute and a forest."""

import contextlib
import functools
import importlib.resources
import io
import warnings

import numpy as np
import pandas as pd
from scipy.special import expit
from scipy.stats import gmean, t

import gapless
from benchmarks.fill import once
from benchmarks.measure import SHARED, Target, seconds, timed

HIDDEN, DRAWS = 0.2, 20


def tables():
    """Complete real tables, with the names of their columns that hold labels."""
    from statsmodels import datasets

    election = datasets.anes96.load_pandas().data.drop(columns="popul")
    yield "election", election, ["vote"]
    marriages = datasets.fair.load_pandas().data[::3]
    yield "marriages", marriages, ["occupation", "occupation_husb"]
    insurance = datasets.randhie.load_pandas().data.sample(5000, random_state=0)
    yield "insurance", insurance, ["idp", "hlthg", "hlthf", "hlthp"]
    travel = datasets.modechoice.load_pandas().data.drop(columns="individual")
    yield "travel", travel.sample(frac=1, random_state=0), ["mode", "choice"]
    wine = pd.read_csv(
        importlib.resources.files("gcimpute") / "data/winequality-white.csv", sep=";"
    )
    yield "wine", wine.sample(frac=1, random_state=0), []
    if (path := SHARED / "jobs" / "data" / "penguins.csv").exists():
        penguins = pd.read_csv(path).dropna().drop(columns="year", errors="ignore")
        yield "penguins", penguins.sample(frac=1, random_state=0), ["species", "island", "sex"]


# Each method returns the filled table, and a function that gives the ends of its 90 % intervals.


def ours(gappy):
    result = gapless.fill(gappy, time=False)
    return result.values, lambda: result.interval(0.9)


def by_miceforest(gappy):
    """One chain of five rounds. Without mean matching it gives its best guess, and not a draw."""
    import miceforest

    def kernel(**options):
        made = miceforest.ImputationKernel(gappy, random_state=0, **options)
        made.mice(5, verbosity=-1)
        return made

    def interval():
        # Its usual matching of labels stops with an error where one of them is certain.
        ways = {
            name: "fast" if own == "category" else "normal" for name, own in gappy.dtypes.items()
        }
        made = kernel(mean_match_strategy=ways)
        draws = []
        for _ in range(DRAWS):
            made.mice(1, verbosity=-1)
            draws.append(made.complete_data().select_dtypes("number"))
        ends = np.quantile(draws, [0.05, 0.95], axis=0, method="weibull")
        return [pd.DataFrame(end, columns=draws[0].columns) for end in ends]

    return kernel(mean_match_candidates=0).complete_data(), interval


def _as_numbers(gappy):
    """With each label as the number of its level. Also returns the way back."""
    labels = {name: own.cat for name, own in gappy.select_dtypes("category").items()}
    codes = {name: own.codes.where(own.codes >= 0) for name, own in labels.items()}

    def back(X):
        frame = pd.DataFrame(X, columns=gappy.columns)
        return frame.assign(
            **{k: v.categories[frame[k].round().astype(int)] for k, v in labels.items()}
        )

    return gappy.assign(**codes).to_numpy(float, copy=True), back


def by_gcimpute(gappy):
    from gcimpute.gaussian_copula import GaussianCopula

    (X, back), model = _as_numbers(gappy), GaussianCopula()
    np.round_ = np.round  # noqa: NPY003, NPY201  It was written for NumPy 1.
    try:
        filled = back(model.fit_transform(X))
    except ValueError:  # Its own choice of the variables' types fails on some tables.
        is_ordinal, model = pd.DataFrame(X).nunique().to_numpy() <= 20, GaussianCopula()
        ordinal, continuous = (np.flatnonzero(own).tolist() for own in (is_ordinal, ~is_ordinal))
        filled = back(model.fit_transform(X, ordinal=ordinal, continuous=continuous))

    def interval():
        ends = model.get_confidence_interval(alpha=0.9)
        return [pd.DataFrame(ends[end], columns=gappy.columns) for end in ("lower", "upper")]

    return filled, interval


def by_forest(gappy):
    """missForest: four rounds of random forests, which classify the labels."""
    from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor

    X, back = _as_numbers(gappy)
    gaps, are_labels = np.isnan(X), (gappy.dtypes == "category").to_numpy()
    X = np.where(gaps, np.nanquantile(X, 0.5, axis=0, method="lower"), X)
    for j in np.tile(np.flatnonzero(gaps.any(axis=0)), 4):
        kind = RandomForestClassifier if are_labels[j] else RandomForestRegressor
        trees = kind(50, min_samples_leaf=3, max_features="sqrt", n_jobs=-1, random_state=0)
        others, own = np.delete(X, j, axis=1), gaps[:, j]
        X[own, j] = trees.fit(others[~own], X[~own, j]).predict(others[own])
    return back(X), None


METHODS = {
    "gapless": ours,
    "miceforest": by_miceforest,
    "gcimpute": by_gcimpute,
    "forest": by_forest,
}


def scores(method, truth, hidden):
    gappy, labels = truth.mask(hidden), truth.dtypes == "category"
    with warnings.catch_warnings(action="ignore"), contextlib.redirect_stdout(io.StringIO()):
        took, (filled, interval) = once(method, gappy)
        ends = interval and interval()
    names = truth.columns[~labels]
    numbers, own = truth[names].to_numpy(float), hidden[:, ~labels]
    misses = (filled[names].to_numpy(float) - numbers) / numbers.std(axis=0)
    wrong = (filled.to_numpy() != truth.to_numpy())[:, labels][hidden[:, labels]]
    held = np.nan
    if ends:
        lower, upper = (end[names].to_numpy(float) for end in ends)
        held = ((lower - 1e-9 <= numbers) & (numbers <= upper + 1e-9))[own].mean()
    return wrong.mean() if len(wrong) else np.nan, np.sqrt(np.mean(misses[own] ** 2)), held, took


def accuracy(wanted):
    ratios = []
    for name, table, labels in filter(lambda row: wanted(row[0]), tables()):
        truth = table.reset_index(drop=True).rename(columns=lambda name: name.replace(" ", "_"))
        truth = truth.astype(dict.fromkeys(labels, str)).astype(dict.fromkeys(labels, "category"))
        hidden = np.random.default_rng(0).random(truth.shape) < HIDDEN
        hidden[hidden.all(axis=1)] = False
        ours(truth.mask(hidden))  # Compiles.
        found = {key: scores(method, truth, hidden) for key, method in METHODS.items()}
        for key, (wrong, error, held, took) in found.items():
            yield {
                "table": f"{name}, {len(truth):,} × {truth.shape[1]}" * (key == "gapless"),
                "method": key,
                "wrong labels": "" if np.isnan(wrong) else f"{100 * wrong:.1f} %",
                "error": f"{error:.3f}",
                "in the 90 % interval": "" if np.isnan(held) else f"{100 * held:.0f} %",
                "time": seconds(took),
            }
        ratios.append(found["gapless"] / np.minimum(found["miceforest"], found["gcimpute"]))
    wrong, error, _, took = gmean(ratios, nan_policy="omit")
    yield {
        "table": "all",
        "method": "to the better of miceforest and gcimpute",
        "wrong labels": Target(wrong, at_most=1),
        "error": Target(error, at_most=1),
        "in the 90 % interval": "",
        "time": Target(took, at_most=0.5),
    }


def is_covered(rng, response, n=250):
    """Whether the pooled 95 % interval of a group's effect holds. Gaps depend on z."""
    import statsmodels.api as sm

    z, group = rng.normal(size=n), rng.random(n) < 0.5
    x = 0.6 * z + 0.8 * rng.normal(size=n) + 0.5 * group
    mean, chance = 0.7 * group + 0.5 * x, 0.2 * (1 + np.tanh(z))
    y = 1.0 * (rng.random(n) < expit(mean)) if response == "binary" else mean + rng.normal(size=n)
    table = pd.DataFrame({"y": y, "x": x, "z": z, "group": np.where(group, "treated", "control")})

    def fitted(data):
        design = np.column_stack([data.group == "treated", data.x, np.ones(n)])
        model = (sm.Logit if response == "binary" else sm.OLS)(data.y.to_numpy(), design)
        fit = model.fit(disp=0) if response == "binary" else model.fit()
        return fit.params[0], fit.bse[0] ** 2

    whole = fitted(table)[0]
    upper = pd.DataFrame({"y": np.where((response == "censored") & (y < -0.2), -0.2, np.inf)})
    table["y"] = table.y.mask(
        np.isfinite(upper.y) if response == "censored" else rng.random(n) < chance
    )
    for name in "x", "group":
        table[name] = table[name].mask(rng.random(n) < chance / 2)
    result = gapless.fill(table, bounds=(None, upper), time=False)
    effects, within = np.transpose(list(map(fitted, result.draws(DRAWS, int(rng.integers(2**31))))))
    between = (1 + 1 / DRAWS) * effects.var(ddof=1)
    total = within.mean() + between
    lost = between / total
    freedom = 1 / (lost**2 / (DRAWS - 1) + 1 / ((n - 3) * (1 - lost)))
    return abs(effects.mean() - 0.7) < t.ppf(0.975, freedom) * total**0.5, effects.mean(), whole


def pooled_effects(wanted, repeats=300):
    for response in filter(wanted, ["continuous", "binary", "censored"]):
        rng = np.random.default_rng(0)
        held, effect, whole = np.mean([is_covered(rng, response) for _ in range(repeats)], axis=0)
        yield {
            "response": response,
            "effect / the full data's": f"{effect / whole:.2f}",
            "95 % intervals that hold": f"{100 * held:.1f} %",
        }


def cost_of_kinds(wanted):
    """Real series, filled with their kinds and as plain numbers."""
    for name in filter(wanted, ["rain", "street", "weather", "river"]):
        if (path := SHARED / "jobs" / "data" / f"{name}.csv.gz").exists():
            table = pd.read_csv(path, index_col=0, parse_dates=True)
            table = table.mask(np.random.default_rng(0).random(table.shape) < 0.1)
            (found, result), (plain, _) = (
                timed(functools.partial(gapless.fill, table, kinds=kinds), 0)
                for kinds in (None, "continuous")
            )
            yield {
                "table": f"{name}, {len(table):,} × {table.shape[1]}",
                "kinds": ", ".join(sorted(set(result.kinds.values()))),
                "time": seconds(found),
                "to all continuous": Target(found / plain, at_most=2),
            }


TABLES = {
    "mixed-speed": ("What the kinds cost", cost_of_kinds),
    "mixed": ("Tables of numbers, levels and labels", accuracy),
    "mixed-draws": ("A group's effect pooled from 20 draws", pooled_effects),
}
