import numpy as np
import pytest
from helpers import assert_close, run_python
from hypothesis import given
from hypothesis import strategies as st

from fastpls._kernels.batch import products, scaling
from fastpls._kernels.batch.lane_operators import (
    DataOperator,
    GramOperator,
    Operator,
    ScatterOperator,
)
from fastpls._kernels.batch.solver import solve_batch
from fastpls._kernels.dispatch import simd_levels

sizes = st.integers(1, 70)


@given(n_rows=sizes, depth=sizes | st.just(1100), width=sizes, order=st.sampled_from("CF"))
def test_products_equal_numpy_on_any_thread_count(n_rows, depth, width, order):
    rng = np.random.default_rng(0)
    rows, factors = rng.random((n_rows, depth)), rng.random(depth)
    matrix = np.asarray(rng.random((depth, width)), order=order)
    results = []
    for n_threads in (1, 3):
        gram = np.empty((width, width))
        products.compute_gram(matrix.T, factors, gram, n_threads=n_threads)
        plain, squared = (
            products.multiply_rows(rows, matrix, squared=squared, n_threads=n_threads)
            for squared in (False, True)
        )
        results.append(np.vstack([gram, plain, squared]))
    assert np.array_equal(*results) and np.array_equal(gram, gram.T)
    expected = np.vstack([matrix.T * factors @ matrix, rows @ matrix, rows @ matrix**2])
    assert_close(results[0], expected, 1e-13)


@pytest.mark.slow
@pytest.mark.parametrize("level", simd_levels[:-1])
def test_lower_simd_levels_equal_refits(monkeypatch, level):
    monkeypatch.setenv("FASTPLS_SIMD", level)
    code = """
        import numpy as np
        from fastpls import PLSRegression
        from fastpls.resampling import run_jackknife
        X, Y = np.split(np.random.default_rng(0).normal(size=(43, 92)), [90], axis=1)
        coef = run_jackknife(PLSRegression(6), X, Y).coef_samples[-1]
        assert np.allclose(coef, PLSRegression(6).fit(X[:-1], Y[:-1]).coef_, rtol=1e-8)
    """
    result = run_python(code)
    assert result.returncode == 0, result.stderr


def solve(operator, shape=(2, 1, 3), index=0):
    indices = np.full((shape[0], 1), index)
    return solve_batch([operator], np.ones(shape), np.ones(shape[0], np.intp), indices, 1)


SQUARE, ROWS = np.eye(3), np.ones((2, 3))


@pytest.mark.parametrize(
    "call",
    [
        lambda: products.multiply_rows(ROWS, ROWS),
        lambda: products.multiply_rows(ROWS[:0], SQUARE),
        lambda: products.compute_gram(ROWS, None, SQUARE.copy()),
        lambda: products.compute_gram(SQUARE, np.ones(2), SQUARE.copy()),
        lambda: products.compute_sse_paths(*[np.ones((2, 1, 3))] * 3, ROWS),
        lambda: scaling.center_rows(ROWS, np.array([[0, 1, 3]]), ROWS, np.ones(2), 2),
        lambda: scaling.center_rows(ROWS, np.array([[0, 1, -1]]), ROWS, np.ones(2), 2),
        lambda: scaling.convert_to_vip(SQUARE.copy(), ROWS),
        lambda: GramOperator(ROWS, ROWS),
        lambda: DataOperator(SQUARE, ROWS, SQUARE),
        lambda: ScatterOperator(SQUARE, ROWS, np.ones((2, 0, 3))),
        lambda: solve(Operator()),
        lambda: solve(None),
        lambda: solve(GramOperator(SQUARE, ROWS), shape=(3, 1, 3)),
        lambda: solve(GramOperator(SQUARE, ROWS), index=3),
    ],
)
def test_inconsistent_arguments_raise(call):
    with pytest.raises(ValueError):
        call()
