"""The SIMD matrix product, against NumPy."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fastpls._kernels.linalg import (
    compute_leading_signs,
    compute_pivoted_cholesky,
    multiply_matrices,
    solve_upper_triangular,
)

SIZES = st.one_of(st.integers(1, 70), st.sampled_from([257, 400, 801]))


@settings(max_examples=150, derandomize=True, deadline=None)
@given(
    shape=st.tuples(SIZES, SIZES, SIZES),
    orders=st.sampled_from(["CC", "CF", "FC", "FF"]),
    dtype=st.sampled_from([np.float32, np.float64]),
)
def test_product_matches_numpy_on_any_thread_count(shape, orders, dtype):
    (m, k, n), rng = shape, np.random.default_rng(0)
    A = np.asarray(rng.normal(size=(m + 1, k + 1)), dtype, orders[0])[1:, 1:]
    B = np.asarray(rng.normal(size=(k + 1, n + 1)), dtype, orders[1])[:-1, :-1]
    product = multiply_matrices(A, B, 1)
    np.testing.assert_allclose(product, A @ B, atol=20 * k * np.finfo(dtype).eps)
    assert np.array_equal(multiply_matrices(A, B, 3), product)


def test_product_rejects_mismatched_operands():
    for B in (np.ones((4, 2)), np.ones((3, 2), np.float32)):
        with pytest.raises(ValueError, match="3 columns"):
            multiply_matrices(np.ones((2, 3)), B, 1)


def test_leading_sign_prefers_the_first_of_nearly_equal_entries():
    rows = np.array([[1, -2, 0], [-1, 1 + 1e-9, 0], [0, 0, 0]])
    assert compute_leading_signs(rows).tolist() == [-1, -1, 1]


@pytest.mark.parametrize(("n", "rank"), [(1, 1), (37, 37), (37, 9), (5, 0)])
def test_pivoted_cholesky_finds_the_rank_and_solves(n, rank):
    rng = np.random.default_rng(0)
    samples = rng.normal(size=(n, rank))
    gram = samples @ samples.T
    upper, order = compute_pivoted_cholesky(np.tril(gram), 1e-10)
    assert upper.shape == (rank, n)
    np.testing.assert_allclose(upper.T @ upper, gram[order][:, order], atol=1e-11)
    square, expected = upper[:, :rank].copy(), rng.normal(size=(3, rank))
    rows = expected @ square.T
    solve_upper_triangular(square, rows)
    np.testing.assert_allclose(rows, expected, atol=1e-9)
