"""The estimators, against scikit-learn's own with the same random_state."""

import copy
import pickle

import numpy as np
import pytest

pytest.importorskip("sklearn")

import joblib
from scipy import sparse
from sklearn import datasets, neural_network
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import nnacl_py as nn
from nnacl_py import sklearn as ours
from nnacl_py.sklearn import _estimators

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

X = np.random.default_rng(0).normal(size=(90, 5))
WEIGHTS = np.random.default_rng(1).integers(0, 4, 90)
CLASSES = X[:, :3].argmax(1)
TARGETS = {
    "classes": ("MLPClassifier", np.array(["a", "b", "c"])[CLASSES], {}),
    "two": ("MLPClassifier", X[:, 0] > X[:, 1], {}),
    "labels": ("MLPClassifier", (X[:, :3] > 0).astype(int), {}),
    "number": ("MLPRegressor", X[:, 0] * X[:, 1], {}),
    "numbers": ("MLPRegressor", X[:, :2] ** 2, {}),
    "counts": ("MLPRegressor", np.floor(np.exp(X[:, 0])), {"loss": "poisson"}),
}
SMALL = {"hidden_layer_sizes": (7,), "batch_size": 32, "max_iter": 8, "random_state": 0}


def twins(target, **settings):
    name, y, own = TARGETS[target]
    settings = SMALL | {"alpha": 0.1, "learning_rate_init": 0.02} | own | settings
    return getattr(ours, name)(**settings), getattr(neural_network, name)(**settings), y


def assert_alike(found, expected, x=X):
    assert found.n_iter_ == expected.n_iter_ and found.t_ == expected.t_
    np.testing.assert_allclose(found.loss_curve_, expected.loss_curve_, rtol=1e-4)
    for name in ("coefs_", "intercepts_"):
        for own, theirs in zip(getattr(found, name), getattr(expected, name), strict=True):
            assert own.dtype == theirs.dtype
            np.testing.assert_allclose(own, theirs, atol=1e-3)
    assert found.predict(x).shape == expected.predict(x).shape
    public = [{n for n in vars(e) if not n.startswith("_")} for e in (found, expected)]
    assert public[0] == public[1]


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("weights", [None, WEIGHTS], ids=["plain", "weighted"])
def test_each_kind_of_target_trains_as_in_scikit_learn(target, weights):
    found, expected, y = twins(target)
    assert_alike(found.fit(X, y, weights), expected.fit(X, y, weights))


@pytest.mark.parametrize(
    "settings",
    [
        {"activation": "tanh", "hidden_layer_sizes": (6, 4)},
        {"activation": "logistic", "shuffle": False},
        {"activation": "identity", "hidden_layer_sizes": 3},
        {"hidden_layer_sizes": ()},
        {"batch_size": "auto"},
        {"beta_1": 0.5, "beta_2": 0.9, "epsilon": 0.01},
        {"solver": "sgd"},
        {"solver": "sgd", "momentum": 0},
        {"solver": "sgd", "nesterovs_momentum": False, "learning_rate": "invscaling"},
        {"solver": "sgd", "learning_rate": "adaptive", "tol": 1, "n_iter_no_change": 1}
        | {"max_iter": 30},
        {"tol": 0.2, "n_iter_no_change": 2},
        {"early_stopping": True, "validation_fraction": 0.3, "n_iter_no_change": 2},
    ],
    ids=str,
)
def test_each_setting_is_followed(settings):
    found, expected, y = twins("two", **settings)
    assert_alike(found.fit(X, y, WEIGHTS), expected.fit(X, y, WEIGHTS))
    assert found.validation_scores_ == expected.validation_scores_


def test_a_warm_start_goes_on_from_weights_that_the_user_has_changed():
    found, expected, y = twins("number", warm_start=True)
    for estimator in (found, expected):
        estimator.fit(X.astype("f4"), y).coefs_[0] *= 0.5
        estimator.fit(X.astype("f4"), y)
    assert_alike(found, expected)


@pytest.mark.parametrize("solver", ["adam", "sgd"])
@pytest.mark.filterwarnings("ignore:.*batch_size")
def test_partial_fit_goes_on_in_the_same_bits_after_pickling(solver, tmp_path):
    found, expected, y = twins("classes", solver=solver)
    for estimator in (found, expected):
        estimator.partial_fit(X[:50], y[:50], classes=["a", "b", "c"])
    joblib.dump(found, tmp_path / "saved")
    copies = [joblib.load(tmp_path / "saved", mmap_mode="r"), copy.deepcopy(found)]
    for estimator in (found, expected, *copies):
        estimator.partial_fit(X[50:], y[50:]).partial_fit(X[:3], y[:3])
    assert_alike(found, expected)
    for other in copies:
        assert np.array_equal(other.predict_proba(X), found.predict_proba(X))
    assert b"nnacl_py._" not in pickle.dumps(found)


@pytest.mark.parametrize("columns", [20, 2000])
@pytest.mark.parametrize("batch_size", [32, "auto"])
def test_sparse_features_train_as_in_scikit_learn(columns, batch_size):
    x = sparse.csc_matrix(sparse.random_array((90, columns), density=3 / columns, rng=0))
    found, expected, y = twins("classes", batch_size=batch_size)
    assert_alike(found.fit(x, y), expected.fit(x, y), x)


def test_a_batch_without_weight_is_passed_over():
    found, _, y = twins("number", shuffle=False)
    rest = copy.deepcopy(found).fit(X[32:], y[32:])
    assert np.array_equal(found.fit(X, y, np.arange(90) >= 32).coefs_[0], rest.coefs_[0])


def test_the_weights_do_not_depend_on_the_threads():
    x, y = datasets.load_digits(return_X_y=True)
    before, results = nn.get_num_threads(), []
    try:
        for threads in (1, 3):
            nn.set_num_threads(threads)
            results.append(ours.MLPClassifier(max_iter=2, random_state=0).fit(x, y).coefs_[0])
    finally:
        nn.set_num_threads(before)
    assert np.array_equal(*results)


@pytest.mark.parametrize(
    "settings, y, weights, message",
    [
        ({"solver": "lbfgs"}, X[:, 0], None, "solver must be 'adam' or 'sgd', not 'lbfgs'"),
        ({"alpha": -1}, X[:, 0], None, "'alpha' parameter"),
        ({}, X[:, 0], -WEIGHTS, "sample_weight must not be negative"),
        ({"loss": "poisson"}, X[:, 0], None, "y must not be negative"),
        ({}, X[:, 0] * 1e300, None, "non-finite"),
    ],
)
def test_what_cannot_be_followed_is_refused(settings, y, weights, message):
    with pytest.raises(ValueError, match=message):
        ours.MLPRegressor(**settings).fit(X, y, weights)


def test_an_argument_of_a_later_scikit_learn_is_refused(monkeypatch):
    monkeypatch.setattr(_estimators, "_FOLLOWED", _estimators._FOLLOWED - {"power_t"})
    with pytest.raises(ValueError, match="power_t is not supported"):
        ours.MLPRegressor(power_t=1).fit(X, X[:, 0])


def test_a_pipeline_is_searched():
    pipeline = make_pipeline(StandardScaler(), ours.MLPClassifier((20,), random_state=0))
    search = GridSearchCV(pipeline, {"mlpclassifier__learning_rate_init": [1e-6, 1e-2]}, cv=3)
    search.fit(*datasets.load_wine(return_X_y=True))
    assert search.best_params_ == {"mlpclassifier__learning_rate_init": 1e-2}
    assert search.best_score_ > 0.95


@pytest.mark.slow
@pytest.mark.parametrize("estimator", [ours.MLPClassifier(), ours.MLPRegressor()], ids=str)
def test_scikit_learns_own_checks_pass(estimator):
    results = check_estimator(estimator, on_fail=None, on_skip=None)
    assert len(results) > 50
    assert {r["check_name"]: r["exception"] for r in results if r["status"] == "failed"} == {}
