"""Every batched solver against separate refits."""

import numpy as np
import pytest
from helpers import assert_close, make_regression_data
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from sklearn.model_selection import KFold, LeaveOneOut, ShuffleSplit, TimeSeriesSplit

from fastpls import KernelPLS, PLSRegression
from fastpls._utils import cost_model
from fastpls.pls import _folds
from fastpls.pls._batch import scheduler
from fastpls.pls._batch.single import SingleSolver, StatisticsSolver
from fastpls.pls._batch.solvers import DataSolver, DowndateSolver, GramSolver, ScatterSolver
from fastpls.pls._folds import Dataset, ModelSettings, cross_validate
from fastpls.pls._kernel_functions import Kernel
from fastpls.pls._splitting import build_folds

BATCHED_SOLVERS = [GramSolver, DataSolver, DowndateSolver, ScatterSolver]
SOLVERS = [*BATCHED_SOLVERS, StatisticsSolver, SingleSolver]


def force_solver(monkeypatch, solver, *, allow_fallback=False):
    """Make `solver` the first choice. Unless `allow_fallback`, it must accept every problem."""
    select_plan = scheduler.select_plan

    def select_forced_plan(problems, indices, failed_solver=None):
        if failed_solver is not None:
            assert allow_fallback, f"{len(indices)} problems failed the accuracy test."
            return select_plan(problems, indices, failed_solver)
        is_per_weighting = solver is ScatterSolver or (
            solver is GramSolver and problems.settings.scale
        )
        return scheduler.Plan(solver, 1e7, is_per_weighting)

    monkeypatch.setattr(scheduler, "select_plan", select_forced_plan)


def refit_paths(estimator, X, Y, sample_weight, folds):
    """Return the held-out predictions (components, rows, targets) of separate fits."""
    paths = []
    for train, test in folds:
        weights = None if sample_weight is None else sample_weight[train]
        path = estimator.fit(X[train], Y[train], weights).predict_path(X[test])
        paths.append(path[np.minimum(np.arange(estimator.n_components), len(path) - 1)])
    return np.concatenate(paths, axis=1)


def assert_equals_refits(X, Y, sample_weight, cv, n_components, *, scale, tolerance=1e-8):
    folds = build_folds(cv, X, Y, sample_weight)
    result = cross_validate(X, Y, sample_weight, folds, ModelSettings(n_components, scale))
    expected = refit_paths(PLSRegression(n_components, scale=scale), X, Y, sample_weight, folds)
    actual = np.array([result.predict(count + 1) for count in range(n_components)])
    for target in range(Y.shape[1]):
        mean = np.median(Y[:, target])
        assert_close(actual[..., target] - mean, expected[..., target] - mean, tolerance)


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("cv", [KFold(4), LeaveOneOut(), ShuffleSplit(3, random_state=0)])
@pytest.mark.parametrize("scale", [True, False])
@pytest.mark.parametrize(("n_targets", "is_weighted"), [(1, False), (2, True), (5, False)])
def test_solver_equals_refits(monkeypatch, solver, cv, scale, n_targets, is_weighted):
    force_solver(monkeypatch, solver)
    X, Y = make_regression_data(37, 13, n_targets, noise=1)
    sample_weight = np.arange(37.0) % 4 if is_weighted else None
    assert_equals_refits(np.asfortranarray(X), Y, sample_weight, cv, 6, scale=scale)


@pytest.mark.parametrize("solver", [GramSolver, DataSolver, ScatterSolver, SingleSolver])
def test_partial_and_repeated_training_rows_equal_refits(monkeypatch, solver):
    force_solver(monkeypatch, solver)
    X, Y = make_regression_data(40, 8)
    splits = [*TimeSeriesSplit(2).split(X), (np.arange(45) % 20, np.arange(15, 40))]
    assert_equals_refits(X, Y, None, splits, 4, scale=True)


def make_hard_data(name):
    rng = np.random.default_rng(0)
    X, Y = make_regression_data(45, 14)
    if name == "rank-deficient":
        X = X[:, :3] @ rng.normal(size=(3, 14))
    elif name.startswith("condition"):
        left, right = (np.linalg.qr(rng.normal(size=(size, 14)))[0] for size in (45, 14))
        X = left * np.geomspace(1, 1 / float(name.split()[1]), 14) @ right
        Y = left @ rng.normal(size=(14, 2)) + 0.01 * rng.normal(size=(45, 2))
    elif name == "offset":
        X, Y = X + 1e5, Y + 1e5
    elif name == "rare values":
        X[:, :2], X[3, 0], Y[:, 1], Y[7, 1] = 0.1, 5, 0, 1
    elif name == "outliers":
        X[3, 0], Y[20, 0] = 1e9, 1e9
    elif name == "exact fit":
        Y = X[:, :2] + 0.0
        X[:, 2:] = 3
    elif name == "tiny":
        X, Y = X * 1e-90, Y * 1e-90
    return X, Y


@pytest.mark.filterwarnings("ignore:Only . of the")
@pytest.mark.parametrize("solver", SOLVERS[:-1])
@pytest.mark.parametrize("scale", [True, False])
@pytest.mark.parametrize("n_targets", [1, 2])
@pytest.mark.parametrize(
    "name",
    [
        "rank-deficient",
        *(f"condition 1e{exponent}" for exponent in (3, 5, 7, 11)),
        *("offset", "rare values", "outliers", "exact fit", "tiny"),
    ],
)
def test_hard_data_equals_refits(monkeypatch, solver, scale, n_targets, name):
    force_solver(monkeypatch, solver, allow_fallback=True)
    X, Y = make_hard_data(name)
    assert_equals_refits(X, Y[:, :n_targets], None, KFold(9), 9, scale=scale)


@pytest.mark.parametrize("solver", [DataSolver, DowndateSolver])
def test_converged_fits_and_rare_values_need_no_fallback(monkeypatch, solver):
    force_solver(monkeypatch, solver)
    rng = np.random.default_rng(0)
    X = np.column_stack([rng.normal(size=(3000, 30)), np.arange(3000) == 5])
    Y = X @ rng.normal(size=(31, 1)) + rng.normal(size=(3000, 1))
    result = cross_validate(X, Y, None, build_folds(30, X, Y), ModelSettings(25, True))
    train = np.column_stack([X[100:, :30], np.ones(2900)])
    coef = np.linalg.lstsq(train, Y[100:])[0]
    assert_close(result.predict(25)[:100], X[:100, :30] @ coef[:30] + coef[30])


@settings(max_examples=40)
@given(
    solver=st.sampled_from(SOLVERS[:-1]),
    n_samples=st.integers(8, 40),
    n_features=st.integers(1, 30),
    n_targets=st.integers(1, 3),
    n_splits=st.integers(2, 8),
    scale=st.booleans(),
)
@pytest.mark.filterwarnings("ignore:Only . of the")
def test_any_shape_equals_refits(solver, n_samples, n_features, n_targets, n_splits, scale):
    X, Y = make_regression_data(n_samples, n_features, n_targets)
    with pytest.MonkeyPatch.context() as monkeypatch:
        force_solver(monkeypatch, solver, allow_fallback=True)
        assert_equals_refits(X, Y, None, n_splits, 5, scale=scale)


@pytest.mark.parametrize("solver", SOLVERS)
def test_float32_is_close_to_float64(monkeypatch, solver):
    force_solver(monkeypatch, solver)
    X, Y = (values.astype(np.float32) for values in make_regression_data(60, 10))
    assert_equals_refits(X, Y, None, 5, 5, scale=True, tolerance=1e-4)


@pytest.mark.parametrize("solver", [GramSolver, SingleSolver])
@pytest.mark.parametrize("scale", [True, False])
def test_sparse_equals_refits(monkeypatch, solver, scale):
    force_solver(monkeypatch, solver)
    X, Y = make_regression_data(30, 50)
    X[:, 0] = 3
    assert_equals_refits(sparse.csr_array(X * (np.abs(X) > 2)), Y, None, 5, 5, scale=scale)


@pytest.mark.parametrize(
    ("solver", "kernel"),
    [(solver, None) for solver in (GramSolver, DataSolver, StatisticsSolver, SingleSolver)]
    + [
        (solver, name)
        for solver in (GramSolver, SingleSolver)
        for name in ("rbf", "polynomial", "precomputed")
    ],
)
def test_diagnostics_equal_refits(monkeypatch, solver, kernel):
    force_solver(monkeypatch, solver)
    X, Y = make_regression_data(41, 9)
    weights, is_precomputed = 1.0 + np.arange(41) % 3, kernel == "precomputed"
    X = X @ X.T if is_precomputed else X
    model_settings, estimator = ModelSettings(4, True), PLSRegression(4)
    if kernel:
        model_settings = ModelSettings(4, False, Kernel(kernel, 0.01))
        estimator = KernelPLS(4, kernel=kernel, gamma=0.01)
    folds = build_folds(4, X, Y)
    result = cross_validate(X, Y, weights, folds, model_settings, diagnostics=True)
    for train, test in folds:
        columns = train if is_precomputed else slice(None)
        estimator.fit(X[train][:, columns], Y[train], weights[train])
        X_test, extra = X[test][:, columns], [X.diagonal()[test]] if is_precomputed else []
        assert_close(result.predict(4)[test], estimator.predict(X_test))
        assert_close(result.hotelling_t2[test], estimator.hotelling_t2(X_test))
        assert_close(result.q_residuals[test], estimator.compute_q_residuals(X_test, *extra))


@pytest.mark.parametrize("solver", [*BATCHED_SOLVERS, SingleSolver])
@pytest.mark.parametrize("has_own_folds", [False, True])
def test_permutations_equal_refits(monkeypatch, solver, has_own_folds):
    force_solver(monkeypatch, solver)
    X, Y = make_regression_data(26, 7)
    permutations = np.random.default_rng(0).random((11, 26)).argsort(axis=1)
    all_folds = [
        build_folds(KFold(3, shuffle=True, random_state=seed * has_own_folds), X, Y)
        for seed in range(11)
    ]
    actual = np.zeros((11, 3, 2))
    for permutation, _, errors in _folds.cross_validate_permutations(
        Dataset(X, None),
        Y,
        all_folds if has_own_folds else all_folds[0],
        permutations,
        ModelSettings(3, True),
    ):
        np.add.at(actual, permutation, errors)
    for order, folds, errors in zip(permutations, all_folds, actual, strict=True):
        path = refit_paths(PLSRegression(3), X, Y[order], None, folds)
        assert_close(errors, ((path - Y[order][folds.test_indices]) ** 2).sum(axis=1))


@pytest.mark.parametrize("solver", [DataSolver, DowndateSolver, StatisticsSolver, SingleSolver])
@pytest.mark.parametrize("scale", [True, False])
@pytest.mark.parametrize("n_targets", [1, 3])
def test_coefficients_and_vip_equal_refits(monkeypatch, solver, scale, n_targets):
    force_solver(monkeypatch, solver)
    X, Y = make_regression_data(50, 9, n_targets)
    X[:, 0] = 0.1
    folds = build_folds(25, X, Y)
    fits = _folds.fit_resamples(Dataset(X, None), Y, folds, ModelSettings(5, scale))
    indices, coefs, vips = map(np.concatenate, zip(*fits, strict=True))
    assert sorted(indices) == list(range(25))
    for index, coef, vip in zip(indices, coefs, vips, strict=True):
        train = folds.get_train_rows(index)
        expected = PLSRegression(5, scale=scale).fit(X[train], Y[train])
        assert_close(coef, expected.coef_)
        assert_close(vip, expected.vip_)


@pytest.mark.parametrize(
    ("shape", "cv", "scale", "expected"),
    [
        ((60, 401), 60, False, GramSolver),
        ((60, 401), 60, True, DataSolver),
        ((2000, 200), 2000, True, DowndateSolver),
        ((3000, 600), 5, True, StatisticsSolver),
        ((20_000, 100), 5, True, StatisticsSolver),
    ],
)
def test_cost_model_selects_expected_solver(shape, cv, scale, expected, monkeypatch):
    monkeypatch.setattr(cost_model, "PRODUCT_NS_PER_BYTE", 1 / 440)  # As with AVX-512, on any CPU.
    X, Y = np.zeros(shape), np.zeros((shape[0], 1))
    problems = scheduler.Problems(
        Dataset(X, None),
        Y,
        ModelSettings(20, scale),
        "scores",
        build_folds(cv, X, Y),
        np.arange(cv),
    )
    assert scheduler.select_plan(problems, np.arange(cv)).solver is expected


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize(("name", "value"), [("X", np.nan), ("X", np.inf), ("y", np.nan)])
def test_invalid_value_in_a_test_row_raises(monkeypatch, solver, name, value):
    force_solver(monkeypatch, solver, allow_fallback=True)
    X, Y = make_regression_data(20, 4)
    (X if name == "X" else Y)[0, 0] = value
    folds = build_folds([(np.arange(5, 20), np.arange(5))], X, Y)
    with pytest.raises(ValueError, match=f"Input {name} contains"):
        cross_validate(X, Y, None, folds, ModelSettings(2, True))


@pytest.mark.filterwarnings("ignore:Only . of the")
def test_indefinite_kernel_equals_refits():
    X, Y = make_regression_data(30, 5, 1)
    options = {"gamma": 0.05, "degree": 2, "coef0": -0.1}
    folds = build_folds(30, X, Y)
    result = cross_validate(
        X, Y, None, folds, ModelSettings(8, False, Kernel("polynomial", **options))
    )
    expected = refit_paths(KernelPLS(8, kernel="polynomial", **options), X, Y, None, folds)
    assert_close(result.predict(8), expected[-1])
