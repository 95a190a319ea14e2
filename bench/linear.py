"""Linear PLS: fit, predict, residual and streaming."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from .case import LIBRARY_NAME, Case, Run, bind_implementations, make_regression_data, prepare_syrk

_N_COMPARED_SAMPLES = 20
_MAX_RANDOM_SHAPE_VALUES = 2e7
_STREAM_BLOCK_SHAPE = (100_000, 201)  # The last column is the target.
_N_STREAM_BLOCKS = 20


class Shape(NamedTuple):
    """The size and memory order of a regression problem."""

    n_samples: int
    n_features: int
    n_targets: int
    n_components: int
    order: str = "C"

    def __str__(self) -> str:
        text = (
            f"{self.n_samples}x{self.n_features}x{self.n_targets}, {self.n_components} components"
        )
        return text + ", Fortran" * (self.order == "F")

    def make_data(self, dtype: str) -> tuple[Any, Any]:
        return make_regression_data(*self[:3], dtype, self.order)


PAPER_SHAPE = Shape(2232, 640, 2, 25)
SHAPES = [
    Shape(60, 401, 1, 10),
    PAPER_SHAPE,
    Shape(200, 20_000, 1, 20),
    Shape(5000, 2000, 1, 20),
    Shape(100_000, 200, 10, 30),
    Shape(90, 700, 1, 12),
    Shape(1800, 900, 3, 20),
    Shape(150, 12_000, 2, 15),
]


def generate_random_shapes(count: int = 10, seed: int = 0) -> Iterator[Shape]:
    """Yield shapes with log-uniform sizes, in alternating memory orders."""
    rng = np.random.default_rng(seed)
    while count:
        sizes = np.exp(rng.uniform(np.log([30, 10, 1]), np.log([200_000, 30_000, 50])))
        n, p, m = map(int, sizes)
        if n * p <= _MAX_RANDOM_SHAPE_VALUES:
            count -= 1
            yield Shape(n, p, m, int(min(rng.integers(2, 31), n // 3, p)), "CF"[count % 2])


def _build_estimator(name: str, n_components: int) -> Any:
    if name == LIBRARY_NAME:
        from fastpls import PLSRegression
    else:
        from sklearn.cross_decomposition import PLSRegression
    return PLSRegression(n_components)


def build_ikpls_model(algorithm: int, dtype: str, **options: Any) -> Any:
    from ikpls.numpy import PLS

    return PLS(algorithm=algorithm, dtype=np.dtype(dtype).type, **options)


def prepare_fit(name: str, shape: Shape, dtype: str) -> Run:
    """Return the fit of one implementation, or one of its lower bounds."""
    (X, Y), k = shape.make_data(dtype), shape.n_components
    X_test = X[:_N_COMPARED_SAMPLES]
    if name == "bound: one pass for each component":
        return _prepare_passes(X, k)
    if name == "bound: smaller Gram matrix":
        return prepare_syrk(X if shape.n_samples < shape.n_features else X.T)
    if name.startswith("ikpls"):
        model = build_ikpls_model(int(name[-1]), dtype)
        return Run(lambda: model.fit(X, Y, k), lambda _: model.predict(X_test, k))
    if name == "plskit":
        from plskit import pls1_fit, pls1_predict

        return Run(lambda: pls1_fit(X, Y[:, 0], k), lambda fit: pls1_predict(fit, X_test))
    if name.startswith("pls4all"):
        from pls4all.sklearn import PLSRegression

        model = PLSRegression(k, solver=name.split()[1], scale_y=True)
    else:
        model = _build_estimator(name, k)
    return Run(lambda: model.fit(X, Y), lambda _: model.predict(X_test))


def _prepare_passes(X: Any, n_passes: int) -> Run:
    from scipy.linalg import get_blas_funcs

    matrix = X if X.flags.f_contiguous else X.T
    gemv, vector = get_blas_funcs("gemv", (X,)), np.ones(len(matrix), X.dtype)
    return Run(lambda: [gemv(1.0, matrix, vector, trans=1) for _ in range(n_passes)])


def list_fit_peers(shape: Shape) -> list[str]:
    """Return the implementations that can be the fastest peer on this shape."""
    names = ["ikpls 1"]
    if shape.n_features <= min(5000, 10 * shape.n_samples):
        names.append("ikpls 2")
    if shape.n_targets == 1:
        names.append("plskit")
    if shape.n_samples * shape.n_features < 2e5:
        names.append("pls4all simpls")
    return names


def build_fit_case(group: str, shape: Shape, dtype: str, *, with_references: bool = True) -> Case:
    """Return a fit and its peers, and optionally scikit-learn and the lower bounds."""
    names = [LIBRARY_NAME, *list_fit_peers(shape)]
    if with_references:
        names.append("bound: one pass for each component")
        if min(shape.n_samples, shape.n_features) <= 200:
            names.append("bound: smaller Gram matrix")
        if dtype == "float64" and shape.n_samples * shape.n_features <= 1e7:
            names.append("scikit-learn")
    return Case(group, str(shape), bind_implementations(prepare_fit, names, shape, dtype), dtype)


def _make_query_data(n_samples: int, dtype: str) -> tuple[Any, Any, Any]:
    """Return training X and Y of the paper's shape, and `n_samples` samples to query."""
    n_train = PAPER_SHAPE.n_samples
    X, Y = PAPER_SHAPE._replace(n_samples=max(n_samples, n_train)).make_data(dtype)
    return X[:n_train], Y[:n_train], X[:n_samples]


def _prepare_predict(name: str, n_samples: int, dtype: str) -> Run:
    (X, Y, X_test), k = _make_query_data(n_samples, dtype), PAPER_SHAPE.n_components
    if name.startswith("bound"):
        return _prepare_passes(X_test, 1)
    if name == "ikpls":
        model = build_ikpls_model(2, dtype)
        model.fit(X, Y, k)
        return Run(lambda: model.predict(X_test, k), np.asarray)
    model = _build_estimator(name, k).fit(X, Y)
    return Run(lambda: model.predict(X_test), np.asarray)


def prepare_residual(name: str, n_samples: int, dtype: str) -> Run:
    """Return the residual of one implementation, or the gemm that gives the scores."""
    from scipy.linalg import get_blas_funcs

    (X, Y, X_test), k = _make_query_data(n_samples, dtype), PAPER_SHAPE.n_components
    if name.startswith("bound"):
        gemm, rotations = get_blas_funcs("gemm", (X,)), np.asfortranarray(X[:k])
        return Run(lambda: gemm(1.0, rotations, X_test.T))
    model = _build_estimator(name, k).fit(X, Y)
    if name == LIBRARY_NAME:
        return Run(lambda: model.residual(X_test), np.asarray)
    mean, deviation = X.mean(axis=0), X.std(axis=0, ddof=1)
    basis = np.linalg.qr(model.x_loadings_)[0]

    def compute_with_numpy() -> Any:
        scaled = (X_test - mean) / deviation
        scaled -= scaled @ basis @ basis.T
        return np.einsum("ij,ij->i", scaled, scaled)

    return Run(compute_with_numpy, np.asarray)


def _make_block(seed: int) -> Any:
    block = np.random.default_rng(seed).random(_STREAM_BLOCK_SHAPE)
    block[:, -1] += block[:, :20].sum(axis=1)
    return block


def _fit_in_batches() -> Any:
    model = _build_estimator(LIBRARY_NAME, 20)
    for block in map(_make_block, range(_N_STREAM_BLOCKS)):
        model.partial_fit(block[:, :-1], block[:, -1])
    return model


def _fit_on_cluster() -> Any:
    import dask.array as da
    from dask import delayed
    from dask.distributed import Client, LocalCluster

    blocks = map(delayed(_make_block), range(_N_STREAM_BLOCKS))
    data = da.concatenate([da.from_delayed(block, _STREAM_BLOCK_SHAPE, float) for block in blocks])
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster, Client(cluster):
        return _build_estimator(LIBRARY_NAME, 20).fit(data[:, :-1], data[:, -1])


def _prepare_streaming(name: str) -> Run:
    if name.startswith("bound"):
        syrk = prepare_syrk(_make_block(0).T).timed_function
        return Run(lambda: (len(_make_block(0)), syrk()), scale=_N_STREAM_BLOCKS)
    return Run(_fit_in_batches if name == LIBRARY_NAME else _fit_on_cluster, lambda fit: fit.coef_)


def build_cases(dtype: str, *, quick: bool) -> Iterator[Case]:
    for shape in SHAPES[:3] if quick else SHAPES:
        yield build_fit_case("linear-fit", shape, dtype)
    names = [LIBRARY_NAME, "scikit-learn", "ikpls"]
    implementations = bind_implementations(_prepare_predict, names, 1, dtype)
    yield Case("linear-predict", "1x640", implementations, dtype, threads=(1,))
    if quick:
        return
    implementations = bind_implementations(
        _prepare_predict, [*names, "bound: one pass"], 20_000, dtype
    )
    yield Case("linear-predict", "20000x640", implementations, dtype)
    names = [LIBRARY_NAME, "scikit-learn", "bound: gemm for the scores"]
    implementations = bind_implementations(prepare_residual, names, 20_000, dtype)
    yield Case("linear-predict", "20000x640, residual", implementations, dtype)
    if dtype != "float64":
        return
    for shape in generate_random_shapes():
        yield build_fit_case("random-shapes", shape, dtype, with_references=False)
    names = [LIBRARY_NAME, "also Dask, 2 processes", "bound: generating the samples, and syrk"]
    name = f"partial_fit, {_N_STREAM_BLOCKS * _STREAM_BLOCK_SHAPE[0]}x200"
    yield Case("streaming", name, bind_implementations(_prepare_streaming, names), threads=(2,))
