"""The thread count, and the pool for Python functions."""

import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
from threadpoolctl import threadpool_limits

from fastpls._utils import parallel


def replace_libraries(monkeypatch, libraries):
    controller = SimpleNamespace(lib_controllers=libraries)
    monkeypatch.setattr(parallel, "_find_blas_libraries", lambda: controller)


def test_per_thread_limit_is_read_on_the_calling_thread(monkeypatch):
    state = threading.local()
    state.limit = 2
    library = SimpleNamespace(get_num_threads=lambda: getattr(state, "limit", 8))
    replace_libraries(monkeypatch, [library])
    with ThreadPoolExecutor(1) as executor:
        assert executor.submit(parallel.get_blas_thread_count).result() == 8
    assert parallel.get_blas_thread_count() == 2


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ({}, 6),
        ({"VECLIB_MAXIMUM_THREADS": "2", "OMP_NUM_THREADS": "4"}, 2),
        ({"OMP_NUM_THREADS": "3,1"}, 3),
        ({"OMP_NUM_THREADS": "99"}, 6),
        ({"MKL_NUM_THREADS": "many", "OMP_NUM_THREADS": "0"}, 6),
    ],
)
def test_limit_without_a_controller_comes_from_the_environment(monkeypatch, variables, expected):
    replace_libraries(monkeypatch, [])
    monkeypatch.setattr(parallel.os, "process_cpu_count", lambda: 6)
    monkeypatch.setattr(parallel.os, "environ", variables)
    assert parallel.get_blas_thread_count() == expected


def test_thread_count_grows_with_the_work_up_to_the_limit():
    work_ns = [n * parallel.MIN_WORK_PER_NATIVE_THREAD_NS for n in (0, 1.9, 2.5, 1e9)]
    with threadpool_limits(3):
        assert [parallel.choose_thread_count(ns) for ns in work_ns] == [1, 1, 2, 3]


def test_functions_in_a_pool_do_not_start_more_threads():
    with threadpool_limits(2), parallel.open_thread_pool(1e12) as pool:
        assert pool.map_items(lambda _: parallel.get_blas_thread_count(), range(4)) == [1] * 4
        assert parallel.get_blas_thread_count() == 2


@pytest.mark.parametrize(("length", "max_length"), [(0, 5), (1, 5), (100, 7), (100, 1000)])
def test_slices_cover_the_range_in_order(length, max_length):
    with threadpool_limits(3), parallel.open_thread_pool(1e12) as pool:
        parts = list(pool.map_slices(lambda s: range(length)[s], length, max_length))
    assert [index for part in parts for index in part] == list(range(length))
    assert all(0 < len(part) <= max_length for part in parts)
