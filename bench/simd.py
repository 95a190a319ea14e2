"""Each SIMD kernel that replaces a BLAS call, beside the BLAS calls that give the same result."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import numpy as np
from scipy.linalg import blas, lapack

from .case import LIBRARY_NAME, Case, Run, bind_implementations, make_regression_data

_BLAS_NAME = "also BLAS"
_N_COMPONENTS = 20


def _prepare_fused_gemv(name: str) -> Run:
    """A whole fit, beside only its two products for each component on a centered copy."""
    from fastpls.pls._solvers.components import LinearProblem
    from fastpls.pls._solvers.matrix_free import solve_matrix_free

    X, Y = make_regression_data(5000, 2000, 1, "float64")
    if name == LIBRARY_NAME:
        problem = LinearProblem.from_data(X, Y, None, _N_COMPONENTS, scale=False)
        return Run(lambda: solve_matrix_free(problem))
    return Run(
        lambda: blas.dgemv(1.0, X.T, blas.dgemv(1.0, X.T, X[0], trans=1)), scale=_N_COMPONENTS
    )


def _prepare_tile_syrk(name: str) -> Run:
    from fastpls.pls._statistics import compute_sufficient_statistics

    X, Y = make_regression_data(50_000, 100, 1, "float64")
    if name == LIBRARY_NAME:
        return Run(lambda: compute_sufficient_statistics(X, Y, None))
    return Run(lambda: blas.dsyrk(1.0, (X - X[0]).T))


def _prepare_tile_gemm(name: str) -> Run:
    from fastpls._kernels.centered import multiply_centered
    from fastpls._utils.parallel import get_blas_thread_count

    X, Y = make_regression_data(20_000, 200, 8, "float64")
    B, n_threads = Y.T.copy(), get_blas_thread_count()
    if name == LIBRARY_NAME:
        return Run(lambda: multiply_centered(X, X[0], B, over_samples=True, n_threads=n_threads))
    return Run(lambda: blas.dgemm(1.0, (X - X[0]).T, B.T))


def _prepare_small_gemm(name: str, n_rows: int) -> Run:
    from fastpls._kernels.linalg import multiply_matrices

    X = make_regression_data(100, 640, 1, "float64")[0]
    if name == LIBRARY_NAME:
        return Run(lambda: multiply_matrices(X[:n_rows], X.T, 1))
    return Run(lambda: blas.dgemm(1.0, X.T, X[:n_rows].T, trans_a=1))


def _prepare_packed_gemm(name: str) -> Run:
    """Products called from two threads, which a multi-threaded BLAS cannot run side by side."""
    from fastpls._kernels.linalg import multiply_matrices

    X = make_regression_data(256, 256, 1, "float64")[0]
    points, executor = X.copy().T, ThreadPoolExecutor(2)

    def multiply_repeatedly(_: int) -> None:
        for _ in range(20):
            multiply_matrices(X, points, 1) if name == LIBRARY_NAME else np.matmul(X, points)

    return Run(lambda: list(executor.map(multiply_repeatedly, range(2))))


def _prepare_symmetric_product(name: str) -> Run:
    """A whole dual solve, beside only its symv calls for u and t of each component."""
    from fastpls import _core
    from fastpls.pls._kernel_functions import wrap_gram_matrix

    X, Y = make_regression_data(3000, 100, 1, "float64")
    K, ones, targets = blas.dsyrk(1.0, X).T, np.ones(len(X)), (Y - Y.mean()).T
    if name == LIBRARY_NAME:
        matrix = wrap_gram_matrix(K)
        return Run(lambda: _core.solve_dual(matrix, ones, targets.copy(), _N_COMPONENTS))
    return Run(lambda: blas.dsymv(1.0, K.T, ones), scale=2 * _N_COMPONENTS)


def _prepare_cholesky(name: str) -> Run:
    """A factorization and the parallel passes after it, which LAPACK's polling threads slow."""
    from fastpls._kernels.linalg import compute_pivoted_cholesky
    from fastpls._kernels.scatter import compute_centered_gram

    X = make_regression_data(200, 20_000, 1, "float64")[0]
    center, ones = np.zeros(X.shape[1]), np.ones(X.shape[1])

    def factor_gram() -> Any:
        gram = compute_centered_gram(X, center, ones, 2)
        return compute_pivoted_cholesky(gram, 0) if name == LIBRARY_NAME else lapack.dpotrf(gram.T)

    return Run(factor_gram)


_CASES: dict[str, tuple[Callable[[str], Any], tuple[int, ...]]] = {
    "fused_gemv, 5000x2000": (_prepare_fused_gemv, (1,)),
    "tile_syrk, 50000x100": (_prepare_tile_syrk, (1,)),
    "tile_gemm, 20000x200x8": (_prepare_tile_gemm, (1,)),
    "small_gemm, 1x640x100": (partial(_prepare_small_gemm, n_rows=1), (1,)),
    "small_gemm, 4x640x100": (partial(_prepare_small_gemm, n_rows=4), (1,)),
    "packed_gemm, 256x256x256 from two threads": (_prepare_packed_gemm, (2,)),
    "Cholesky factor of XX', 200x20000": (_prepare_cholesky, (2,)),
    "symmetric product, 3000x3000": (_prepare_symmetric_product, (2,)),
}


def build_cases(dtype: str, *, quick: bool) -> Iterator[Case]:
    if quick or dtype != "float64":
        return
    for name, (prepare, threads) in _CASES.items():
        implementations = bind_implementations(prepare, [LIBRARY_NAME, _BLAS_NAME])
        yield Case("simd-kernels", name, implementations, threads=threads)
