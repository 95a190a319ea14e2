"""The linear solvers, against the paper's equations, scikit-learn, R and each other."""

import tracemalloc

import numpy as np
import oracle
import pytest
from helpers import assert_close, error, make_regression_data, read_nir
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from sklearn import cross_decomposition
from sklearn.exceptions import ConvergenceWarning
from threadpoolctl import threadpool_limits

from fastpls import PLSRegression
from fastpls._utils import cost_model
from fastpls._utils.cost_model import ProblemSize
from fastpls.pls._models import FitResult
from fastpls.pls._solvers.components import LinearProblem
from fastpls.pls._solvers.covariance import fit_from_statistics
from fastpls.pls._solvers.gram import try_solve_gram
from fastpls.pls._solvers.linear import select_solver, solve_linear, solve_nipals
from fastpls.pls._solvers.matrix_free import solve_matrix_free
from fastpls.pls._statistics import compute_sufficient_statistics

SOLVERS = ["auto", "nipals"]


def solve_covariance(problem):
    X, Y, sample_weight, _, n_components, scale, itemsize = problem
    statistics = compute_sufficient_statistics(X, Y, sample_weight, X.dtype)
    options = {"scale": scale, "itemsize": itemsize, "product_itemsize": itemsize}
    return FitResult(fit_from_statistics(statistics, n_components, **options))


def convert_input(solve, convert):
    return lambda problem: solve(problem._replace(X=convert(problem.X)))


INTERNAL_SOLVERS = {
    "row-major": solve_matrix_free,
    "column-major": convert_input(solve_matrix_free, np.asfortranarray),
    "sparse": convert_input(solve_matrix_free, sparse.csr_array),
    "nipals": lambda problem: solve_nipals(
        *problem[:3], problem.max_components, scale=problem.scale
    ),
    "covariance": solve_covariance,
    "column-major covariance": convert_input(solve_covariance, np.asfortranarray),
}


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("scale", [False, True])
@pytest.mark.parametrize("shape", [(80, 12, 1), (80, 12, 3), (20, 150, 2), (3000, 30, 4)])
def test_matches_the_paper(solver, scale, shape):
    X, Y = make_regression_data(*shape)
    X_test = make_regression_data(*shape, seed=1)[0]
    model = PLSRegression(6, scale=scale, solver=solver).fit(X, Y)
    expected = oracle.LinearPLS(X, Y, 6, scale)
    assert_close(model.predict(X_test), expected.predict(X_test))
    assert_close(model.residual(X_test), expected.residual(X_test))
    assert_close(model.residual(np.asfortranarray(X_test)), expected.residual(X_test))
    assert_close(model.predict_path(X_test)[2], oracle.LinearPLS(X, Y, 3, scale).predict(X_test))


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("scale", [False, True])
def test_matches_converged_scikit_learn(solver, scale):
    X, Y = make_regression_data(m=3)
    actual = PLSRegression(3, scale=scale, solver=solver).fit(X, Y)
    reference = cross_decomposition.PLSRegression(3, scale=scale, tol=1e-26, max_iter=10**5).fit(
        X, Y
    )
    for side in "xy":
        for name in ("weights", "loadings", "rotations"):
            assert_close(getattr(actual, f"{side}_{name}_"), getattr(reference, f"{side}_{name}_"))
    assert_close(actual.coef_, reference.coef_)
    scores = reference.transform(X, Y)
    for pair in (
        (actual.transform(X, Y), scores),
        (actual.inverse_transform(*scores), reference.inverse_transform(*scores)),
    ):
        for actual, expected in zip(*pair, strict=True):
            assert_close(actual, expected)
    assert reference.__class__().get_params().items() <= PLSRegression().get_params().items()


@pytest.mark.parametrize("solver", SOLVERS)
def test_matches_r(solver, data_dir):
    data = read_nir(data_dir, "gasoline")
    model = PLSRegression(10, scale=False, solver=solver).fit(data[:50, 1:], data[:50, 0])
    expected = read_nir(data_dir, "gasoline-expected-predictions")
    assert_close(model.predict_path(data[50:, 1:]).T, expected, 1e-10)
    X, Y = np.split(read_nir(data_dir, "oliveoil"), [5], axis=1)
    model = PLSRegression(3, scale=False, solver=solver).fit(X, Y)
    assert_close(model.predict(X), read_nir(data_dir, "oliveoil-expected-fitted"))


@given(
    n=st.integers(12, 60) | st.integers(12, 300),
    p=st.integers(8, 70) | st.integers(100, 700),
    m=st.sampled_from([1, 1, 2, 3, 7, 40]),
    n_components=st.integers(1, 7),
    scale=st.booleans(),
    weighted=st.booleans(),
    dtype=st.sampled_from([np.float64, np.float32]),
)
def test_all_solvers_give_one_model(n, p, m, n_components, scale, weighted, dtype):
    X, Y = make_regression_data(n, p, m, seed=n)
    sample_weight = np.random.default_rng(p).uniform(0.5, 3, n) if weighted else None
    expected = solve_nipals(X, Y, sample_weight, n_components, scale=scale).model
    problem = LinearProblem.from_data(X.astype(dtype), Y, sample_weight, n_components, scale=scale)
    tolerance = 1e-8 if dtype == np.float64 else 5e-3
    gram_solver = {"gram": try_solve_gram} if 2 * n <= p else {}
    for name, solve in (INTERNAL_SOLVERS | gram_solver).items():
        model, scores, _ = solve(problem)
        for field in ("weights", "rotations", "y_loadings", "score_variance"):
            difference = error(getattr(model, field), getattr(expected, field))
            assert difference < tolerance, (name, field)
        if scores is not None:
            assert scores.dtype == dtype
            assert_close(scores, expected.apply(X, "scores")[0], tolerance)


@pytest.mark.parametrize(
    ("size", "expected"),
    [
        (ProblemSize(60, 401, 1, 10, 8), "matrix_free"),
        (ProblemSize(5000, 2000, 1, 20, 8), "matrix_free"),
        (ProblemSize(100_000, 200, 1, 1, 8), "matrix_free"),
        (ProblemSize(200, 100_000, 1, 1, 8), "matrix_free"),
        (ProblemSize(100_000, 60, 10, 50, 8), "covariance"),
        (ProblemSize(3000, 300, 40, 20, 8), "covariance"),
        (ProblemSize(60, 100_000, 1, 40, 4), "gram"),
    ],
)
def test_select_solver_on_clear_cases(size, expected, monkeypatch):
    monkeypatch.setattr(cost_model, "PRODUCT_NS_PER_BYTE", 1 / 440)  # As with AVX-512, on any CPU.
    monkeypatch.setattr(cost_model, "MEMORY_PASS_NS_PER_BYTE", 0.028)
    assert select_solver(size) == expected


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("offset", [0, 50])
def test_training_scores_cover_samples_of_zero_weight(order, offset):
    X, Y = make_regression_data(600, 500)
    X, sample_weight = np.asarray(X + offset, order=order), np.arange(600.0) % 3
    model, scores, _ = solve_linear(X, Y, sample_weight, 6, scale=False)
    assert_close(scores, model.apply(X, "scores")[0], 1e-11)


def test_malformed_sparse_matrix_is_rejected():
    X, Y = make_regression_data()
    problem = LinearProblem.from_data(sparse.csr_array(X), Y, None, 2, scale=False)
    problem.X.indptr[3] = 10**6
    with pytest.raises(ValueError, match="valid CSR"):
        solve_matrix_free(problem)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("shape", [(1500, 900, 1), (1500, 900, 5), (70, 30000, 2), (40000, 40, 3)])
def test_threads_give_the_same_model(shape, order):
    X, Y = make_regression_data(*shape)
    X, results = np.asarray(X, order=order), []
    for n_threads in (1, 3):
        with threadpool_limits(n_threads):
            model = PLSRegression(8).fit(X, Y)
            results.append((model.transform(X), model.residual(X)))
    for pair in zip(*results, strict=True):
        assert_close(*pair)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("variant", ["offset", "rank", "repeats", "constant", "tiny", "wider"])
def test_large_wide_data_matches_nipals(variant, dtype):
    X, Y = make_regression_data(
        790 if variant == "wider" else 60, 1500 if variant == "wider" else 12_000
    )
    if variant == "rank":
        X = X[:, :3] @ X[:3] + 100
    X[1] = X[0] if variant == "repeats" else X[1]
    X[:, ::2] = 0.1 if variant == "constant" else X[:, ::2]
    X = {"offset": X + 1e3, "tiny": X * 1e-25}.get(variant, X).astype(dtype)
    result = try_solve_gram(LinearProblem.from_data(X, Y, None, 6, scale=False))
    assert (result is None) == (variant in ("rank", "repeats"))
    if result is not None:
        model, expected = result.model, solve_nipals(X.astype(float), Y, None, 6, scale=False).model
        assert_close(model.apply(X)[0], expected.apply(X)[0], 1e-9 if X.itemsize == 8 else 1e-4)
        assert_close(model.loadings, expected.loadings, 1e-9 if X.itemsize == 8 else 2e-3)


@pytest.mark.parametrize("name", ["row-major", "column-major", "covariance"])
def test_scores_stay_orthogonal_after_convergence(name):
    rng = np.random.default_rng(0)
    X, Y = rng.normal(size=(5000, 40)), rng.normal(size=(5000, 1))
    model = INTERNAL_SOLVERS[name](LinearProblem.from_data(X, Y, None, 30, scale=True)).model
    scores = model.apply(X, "scores")[0]
    assert_close(np.cov(scores.T), np.diag(model.score_variance), 1e-10)
    assert model.n_components == 30


@pytest.mark.skipif(np.finfo(np.longdouble).eps > 1e-18, reason="no extended precision")
@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("offset", [0, 1e4])
@pytest.mark.parametrize("noise", [0, 1e-3])
@pytest.mark.parametrize(
    ("n", "p", "m", "n_components"),
    [
        (400, 30, 1, 8),
        (400, 30, 1, 25),
        (3000, 20, 2, 12),
        (30, 300, 1, 20),
        (9000, 24, 1, 20),
        (9000, 24, 1, 9),
        (300, 700, 1, 12),
        (100, 3000, 1, 15),
    ],
)
def test_ill_conditioned_data_is_as_accurate_as_nipals(n, p, m, n_components, noise, offset, order):
    rng, rank = np.random.default_rng(n + n_components), min(n - 1, p)
    left, right = (np.linalg.qr(rng.normal(size=(k, rank)))[0] for k in (n, p))
    X = (left * np.logspace(0, -8, rank)) @ right.T
    Y = X @ rng.normal(size=(p, m)) + noise * rng.normal(size=(n, m))
    X = np.asarray(X * np.sqrt(n) + offset * rng.uniform(1, 2, p), order=order)
    expected = oracle.LinearPLS(X, Y, n_components, dtype=np.longdouble).B.T
    auto, nipals = (
        error(PLSRegression(n_components, scale=False, solver=solver).fit(X, Y).coef_, expected)
        for solver in SOLVERS
    )
    assert auto <= 10 * max(nipals, 1e-15)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("shape", [(20000, 100), (1000, 2000)])
def test_default_solver_does_not_copy_x(shape, order):
    X, Y = make_regression_data(*shape)
    X = np.asarray(X, order=order)
    with threadpool_limits(2):
        tracemalloc.start()
        PLSRegression(10).fit(X, Y)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak < X.nbytes / 3


def test_nipals_warns_at_max_iter():
    with pytest.warns(ConvergenceWarning, match="max_iter=1"):
        PLSRegression(solver="nipals", max_iter=1).fit(*make_regression_data())
