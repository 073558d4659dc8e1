import pickle

import numpy as np
import pytest
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.utils import estimator_checks as checks

import gapless
from gapless.sklearn import GapImputer, KernelRegressor, RegEMImputer
from tests.synthetic import factor_data, rms, scattered

pytestmark = [
    pytest.mark.filterwarnings("ignore::gapless.ConvergenceWarning"),
    pytest.mark.usefixtures("brief_fit"),
]


@checks.parametrize_with_checks([GapImputer(), RegEMImputer(), KernelRegressor()])
def test_the_conventions(estimator, check):
    check(estimator)


@pytest.mark.filterwarnings("ignore:X .* feature names")
@pytest.mark.parametrize("imputer", [GapImputer, RegEMImputer])
@pytest.mark.parametrize(
    "check",
    [
        checks.check_set_output_transform,
        checks.check_set_output_transform_pandas,
        checks.check_global_output_transform_pandas,
        checks.check_transformer_get_feature_names_out,
        checks.check_transformer_get_feature_names_out_pandas,
        checks.check_get_feature_names_out_error,
        checks.check_dataframe_column_names_consistency,
    ],
)
def test_names_and_outputs(imputer, check):
    check(imputer.__name__, imputer())


def test_the_regressor_checks_its_feature_names():
    checks.check_dataframe_column_names_consistency("KernelRegressor", KernelRegressor())


@pytest.mark.parametrize(
    "imputer", [GapImputer(), *(RegEMImputer(regress=r) for r in ("mridge", "iridge", "ttls"))]
)
def test_new_rows_are_filled_each_on_its_own(rng, imputer):
    truth = 5 + factor_data(rng, 300, 4, noise=0.02) @ rng.normal(size=(4, 9))
    truth += 0.1 * rng.normal(size=truth.shape)
    X = scattered(rng, truth, 0.1)
    X[:, 2] = np.nan
    with pytest.warns(gapless.EmptyColumnWarning, match="'x2'"):
        imputer.fit(X[:200])
    filled, gaps = pickle.loads(pickle.dumps(imputer)).transform(X[200:]), np.isnan(X[200:])
    assert (filled[:, 2] == 0).all()
    np.testing.assert_array_equal(filled[~gaps], X[200:][~gaps])
    gaps[:, 2] = False
    assert rms((filled - truth[200:])[gaps]) < 0.35 * truth.std()
    np.testing.assert_allclose(
        [imputer.transform(row[None])[0] for row in X[200:220]], filled[:20], atol=1e-9
    )


def test_in_a_pipeline_and_a_search(rng):
    x = rng.uniform(-2, 2, (150, 1)) + 0.05 * rng.normal(size=(150, 2))
    y, X = np.sin(2 * x[:, 0]), scattered(rng, x, 0.05)
    grid = {"kernelregressor__bandwidth": [0.3, 30.0], "kernelregressor__degree": [0, 1]}
    search = GridSearchCV(make_pipeline(RegEMImputer(), KernelRegressor()), grid, cv=3).fit(X, y)
    assert search.best_params_["kernelregressor__bandwidth"] == 0.3
    assert make_pipeline(GapImputer(), KernelRegressor()).fit(X, y).score(x, y) > 0.95


def test_the_regressor_uses_the_features_that_a_row_has(rng):
    x, y = rng.random((80, 2)), rng.random(80)
    fitted = KernelRegressor(bandwidth=[0.2, 0.3]).fit(x, y)
    values, errors = fitted.predict([[0.5, 0.5], [np.nan, 0.5], [np.nan, np.nan]], return_std=True)
    whole = gapless.smooth(y, x, at=[0.5, 0.5], bandwidth=[0.2, 0.3])
    part = gapless.smooth(y, x[:, 1], at=[0.5], bandwidth=0.3)
    np.testing.assert_allclose(values, [whole.values[0], part.values[0], y.mean()])
    np.testing.assert_allclose(errors[:2], [whole.stderr[0], part.stderr[0]])


def test_the_regressors_error_comes_from_the_scatter_of_replicates(rng):
    x = np.repeat(np.arange(3.0), 50)[:, None]
    fitted = KernelRegressor(bandwidth=0.1, degree=0).fit(x, x[:, 0] + rng.normal(size=150))
    assert fitted.predict([[1.0]], return_std=True)[1][0] == pytest.approx(50**-0.5, rel=0.25)
