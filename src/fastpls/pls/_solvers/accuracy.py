"""The accuracy test of the solvers that square the condition number of X, by X'X or XX'."""

import numpy as np

from ..._utils.validation import Array

# By itemsize. The error is about eps times the condition number: under 1e-3 and 1e-10.
_MAX_CONDITION_NUMBER = {4: 5e4, 8: 1e6}


def estimate_condition_number(
    rotations: Array, loadings: Array, score_squares: Array, column_squares: Array
) -> float:
    """Return the condition number of column-normalized X'X, over the extracted components."""
    inverse_squares = 1 / np.where(column_squares > 0, column_squares, np.inf)
    largest = np.einsum("ij,ij,j->i", loadings, loadings, inverse_squares) * score_squares
    smallest = score_squares / np.einsum("ij,ij,j->i", rotations, rotations, column_squares)
    return float(largest.max(initial=0) / smallest.min(initial=np.inf))


def is_accurate(condition_number: float, n_found: int, n_expected: int, itemsize: int) -> bool:
    """Return whether a fit can be kept. Missing components may have been lost to rounding."""
    return n_found == n_expected and condition_number <= _MAX_CONDITION_NUMBER[itemsize]
