"""The quick cases under pytest-benchmark, for comparing two commits: pytest bench."""

import pytest

from bench.case import LIBRARY_NAME
from bench.suite import MODULE_NAMES, collect_cases

CASES = collect_cases(list(MODULE_NAMES), ["float64"], quick=True)


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.key)
def test_speed(benchmark, case):
    benchmark.group = case.group
    assert benchmark(case.implementations[LIBRARY_NAME]().timed_function) is not None
