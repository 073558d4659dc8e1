"""The plan, the protocol of the stages, calibration, draws and the time axis, each on its own."""

import dataclasses
from typing import ClassVar

import numpy as np
import pytest
from scipy.stats import t

import gapless
from gapless.methods.fill import calibration, draws, model, plan, problem, timeline
from gapless.methods.fill.calibration import Trial
from gapless.methods.fill.covariance.gaussian import Gaussian
from gapless.methods.fill.predictions import Candidate, Feature, Prediction, Predictions, Role
from gapless.methods.fill.stages import protocol
from gapless.methods.fill.stages.protocol import Forgetting
from tests.synthetic import moving_field, scattered


def planned(n, p, placed=False, timed=False, outage=False):
    gaps = np.random.default_rng(0).random((n, p)) < 0.05
    gaps[: n // 3, ::2] |= outage
    return plan.choose(gaps, np.arange(n), placed=placed, timed=timed, seed=0)


TABLE = ["across variables", "similar records"]
SERIES = ["across variables", "along time", "own series"]


@pytest.mark.parametrize(
    ("chosen", "stages", "forgetting"),
    [
        (planned(1000, 8), [*TABLE, "boosted trees", "extrapolation"], Forgetting.FOLDS),
        (planned(100, 8), [*TABLE, "extrapolation"], Forgetting.ITERATE),
        (planned(100, 8, outage=True), [*TABLE, "extrapolation"], Forgetting.REFIT),
        (planned(100, 1, timed=True), [*SERIES, "folded days", "extrapolation"], Forgetting.FOLDS),
        (planned(1, 300, placed=True), ["across variables"], Forgetting.FOLDS),
        (planned(300, 40, True, True, True), [*SERIES, "extrapolation"], Forgetting.REFIT),
    ],
)
def test_the_plan_follows_the_shape(chosen, stages, forgetting):
    assert [kind.name for kind in chosen.stages] == stages
    assert chosen.forgetting is forgetting
    assert f"stages: {', '.join(stages)}\n" in str(chosen)


def test_the_result_keeps_its_plan(rng):
    X = scattered(rng, rng.normal(size=(40, 1)), 0.1)
    assert str(gapless.fill(X, time=np.arange(40), seed=3).plan).splitlines() == [
        "time steps: 40",
        "variables: 1",
        "mean and scale: each variable's own",
        "stages: across variables, along time, own series, folded days, extrapolation",
        "rounds of validation: at most 12",
        "hidden values forgotten by: cross-fitting",
        "seed: 3",
    ]
    assert gapless.fill(np.hstack([X, X[::-1]]), method="regem").plan is None


@dataclasses.dataclass(frozen=True)
class Product:
    """A stage that knows a law: the third variable is the product of the other two."""

    name: ClassVar = "product"
    needs_time: ClassVar = False

    @classmethod
    def fit(cls, data, earlier, start):
        return cls()

    def forget(self, Z, earlier):
        return self

    def predict(self, query):
        product = np.nanprod(query.Z, axis=1, keepdims=True) * np.ones(3)
        return Prediction({Candidate(self.name, "product"): product[query.asked]})

    def shared(self):
        return {}

    @staticmethod
    def describe(variables, placed):
        return "a product"


@dataclasses.dataclass(frozen=True)
class Memory(Product):
    """A stage with a fault: it recalls the values that it was told to forget."""

    name: ClassVar = "memory"
    Z: np.ndarray

    @classmethod
    def fit(cls, data, earlier, start):
        return cls(np.nan_to_num(data.Z))

    def predict(self, query):
        return Prediction({Candidate(self.name, "recalled"): self.Z[query.asked]})


WITHOUT_MEANS = {"boosted trees", "extrapolation"}


def with_stages(posed, *stages):
    return dataclasses.replace(posed, plan=dataclasses.replace(posed.plan, stages=stages))


def test_a_new_stage_needs_only_a_place_in_the_plan(rng):
    a, b = rng.normal(size=(2, 600))
    X = np.column_stack([a, b, a * b])
    X[::5, 2] = np.nan
    posed = problem.pose(X, None, None, 0)
    fitted = model.fit(with_stages(posed, posed.plan.stages[0], Product), lambda share: None)
    assert np.std(fitted.estimate.values - (a * b)[::5]) < 0.3 < np.std(a * b)
    assert fitted.plan.phrases(fitted.estimate.calibration.stages)[-1] == "a product"


@pytest.mark.parametrize("forgetting", Forgetting)
@pytest.mark.parametrize("placed", [False, True])
def test_no_stage_recalls_a_hidden_value(rng, placed, forgetting):
    """A hidden value is moved by a standard deviation before the fit, and then predicted.

    Its prediction may shift a little, since the covariance's weights and the spectra, which sum up
    all values, are not learnt again.
    """
    field, time = moving_field(rng, 1200, 4)[0], np.arange(1200.0)
    field += np.sin(2 * np.pi * time / 12)[:, None]
    X = np.exp(scattered(rng, field / field.std(), 0.1) / 2)
    posed = problem.pose(X, rng.random((4, 3)) if placed else None, time, 0)
    assert len(posed.marginals.transforms) == 2
    assert set(posed.plan.stages) == set(plan.STAGES)
    chosen = dataclasses.replace(posed.plan, forgetting=forgetting, stages=(*plan.STAGES, Memory))
    columns, hidden = posed.order, np.zeros(X.shape, bool)
    hidden[100, np.nanargmax(posed.Z[100, columns])] = True

    def means(change):
        Z = posed.Z.copy()
        Z[:, columns] += change * hidden
        stages = dataclasses.replace(posed, plan=chosen, Z=Z).fit(columns)
        shown = np.where(hidden, np.nan, Z[:, columns])
        return protocol.predict(protocol.forget(stages, shown), shown, time, hidden).means

    before, after = means(0), means(1)
    assert {key.stage for key in before} == {kind.name for kind in chosen.stages} - WITHOUT_MEANS
    assert {key.stage for key in before if abs(after[key] - before[key]) > 0.05} == {"memory"}


def trial(truth, means, features=None):
    own = Prediction(means, np.zeros(len(truth)), features or {Feature("a", "none"): 0 * truth})
    numbers = np.arange(len(truth))
    return Trial(Predictions({"a": own}), truth, 0 * numbers, numbers, 0 * truth)


def test_estimates_are_weighted_by_their_precision(rng):
    truth, noise = rng.normal(size=20_000), rng.normal(size=(3, 20_000))
    means = {
        Candidate("a", "close"): truth + noise[0],
        Candidate("a", "far"): truth + 2 * noise[1],
        Candidate("a", "useless", Role.CORRECTION): noise[2],
    }
    how = calibration.calibrate(tried := trial(truth, means), 1)
    np.testing.assert_allclose(np.ravel(list(how.stack.weights.values())), [0.8, 0.2, 0], atol=0.02)
    np.testing.assert_allclose(how.apply(tried.predictions, tried.columns)[1], 0.8**0.5, rtol=0.03)


def test_a_rival_counts_only_where_it_is_sure(rng):
    truth, noise = rng.normal(size=20_000), rng.normal(size=(2, 20_000))
    spread, key = np.resize([0.1, 10], len(truth)), Candidate("b", "rival", usual=False)
    tried = trial(truth, {Candidate("a", "plain"): truth + noise[0]})
    # It understates all its errors by half, which must not mislead the stack.
    rival = Prediction({key: truth + spread * noise[1]}, rivals={key: np.log(spread / 2)})
    tried = tried._replace(predictions=Predictions({**tried.predictions.stages, "b": rival}))
    errors = tried.stacked(1)[1] - truth
    assert errors[::2].std() < 0.12
    assert errors[1::2].std() < 1.03


def test_errors_follow_a_feature_and_intervals_their_tails(rng):
    feature, key = rng.uniform(-1, 1, 40_000), Feature("a", "size")
    truth = np.exp(0.7 * feature) * rng.standard_t(5, len(feature))
    tried = trial(truth, {Candidate("a", "zero"): 0 * truth}, {key: feature})
    how = calibration.calibrate(tried, 1)
    assert how.factors[key] == pytest.approx(0.7, abs=0.03)
    assert how.ends(0.99)[1] == pytest.approx(t.ppf(0.995, 5) / t.std(5), rel=0.06)
    levels = calibration.cross_checked(tried, 1)[1]
    np.testing.assert_allclose(np.histogram(levels, 10, (0, 1))[0], 4000, rtol=0.06)


def test_draws_have_the_conditional_covariance(rng):
    C, gaps = np.cov(rng.normal(size=(5, 9))), np.array([True, False, True, True, False])
    folds = [(np.arange(1), Gaussian(np.zeros(5), C))]
    # Draws are linear in the white noise, so unit vectors give their covariance.
    found = draws.conditional_noise(np.where(gaps, np.nan, 0)[None], folds, np.eye(5)[:, None])[
        :, 0
    ]
    wanted = C - C[:, ~gaps] @ np.linalg.solve(C[np.ix_(~gaps, ~gaps)], C[~gaps])
    np.testing.assert_allclose(found.T @ found, wanted, atol=1e-10)


@pytest.mark.parametrize(
    ("time", "steps"),
    [
        ([0, 1, 2, 5, 6], [0, 1, 2, 5, 6]),
        ([12.1, 0, 3.05, 5.9, 9], [4, 0, 1, 2, 3]),
        ([0, 31, 59, 90, 120, 181], [0, 1, 2, 3, 4, 6]),  # months, without one
        ([7], [0]),
    ],
)
def test_records_take_their_steps_on_an_even_axis(time, steps):
    X = np.arange(len(time), dtype=float)[:, None]
    (rows, exact, step, origin), even = timeline.on_axis(X, np.array(time, float))
    np.testing.assert_allclose(origin + step * exact[rows], time)
    assert rows.tolist() == steps
    assert np.array_equal(even[rows], X)
    assert np.isnan(even).sum() == max(steps) + 1 - len(time)


def test_a_long_break_is_shortened():
    rows, length = timeline.steps(np.r_[np.arange(50.0), 1e9 + np.arange(50)])
    assert 150 < length <= 400
    assert np.delete(np.diff(rows), 49).tolist() == [1] * 98
