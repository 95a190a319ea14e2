"""Permutation tests, and bootstrap and jackknife intervals, for PLS models."""

from .intervals import IntervalResult, run_bootstrap, run_jackknife
from .permutation import PermutationTestResult, run_permutation_test

__all__ = [
    "IntervalResult",
    "PermutationTestResult",
    "run_bootstrap",
    "run_jackknife",
    "run_permutation_test",
]
