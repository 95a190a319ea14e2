import numpy as np
import oracle
import pytest
from helpers import assert_close, make_regression_data
from hypothesis import given
from hypothesis import strategies as st

from fastpls.manifold import biased_distances, gaussian_weights, laplacian, supervised_neighbors


@pytest.mark.parametrize("m", [1, 3])
def test_distances_and_weights_match_equations_1_and_2(m):
    X, angles = make_regression_data(60, 5, m)
    expected = oracle.biased_distances(X, angles, 0.3, 2.0)
    assert_close(biased_distances(X, angles, slice(None), epsilon=0.3, gamma=2), expected)
    neighbors = supervised_neighbors(X, angles, 4, epsilon=0.3, gamma=2)
    nearest = np.argsort(expected, axis=1)[:, 1:5]
    assert np.array_equal(np.sort(neighbors.indices), np.sort(nearest))
    weights, W = gaussian_weights(neighbors, 3.0), oracle.gaussian_weights(X, nearest, 3.0)
    assert_close(weights.toarray(), W)
    assert_close(laplacian(weights).toarray(), np.diag(W.sum(axis=1)) - W)


def test_tiled_search_matches_brute_force():
    X, angles = make_regression_data(1500, 4)
    distances = biased_distances(X, angles, slice(None)) + np.diag(np.full(1500, np.inf))
    assert np.array_equal(
        supervised_neighbors(X, angles, 1).indices[:, 0], distances.argmin(axis=1)
    )


@given(
    st.integers(2, 60),
    st.integers(1, 59),
    st.sampled_from([1e-100, 1, 1e100]),
    st.booleans(),
    st.integers(0, 99),
)
def test_neighbors_have_the_smallest_distances_despite_ties(
    n_samples, n_neighbors, unit, biased, seed
):
    rng, n_neighbors = np.random.default_rng(seed), min(n_neighbors, n_samples - 1)
    X = rng.integers(3, size=(n_samples, 2)) * float(unit)
    angles = rng.integers(3, size=n_samples) if biased else None
    indices = supervised_neighbors(X, angles, n_neighbors).indices
    distances = biased_distances(X, angles, slice(None)) / unit**2
    np.fill_diagonal(distances, np.inf)
    assert all(len(set(row)) == n_neighbors for row in indices)
    actual = np.sort(np.take_along_axis(distances, indices, axis=1))
    np.testing.assert_allclose(actual, np.sort(distances)[:, :n_neighbors], atol=1e-10)
