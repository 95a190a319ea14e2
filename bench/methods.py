"""OPLS, sparse PLS, missing values, local PLS and interval selection.

The peers' algorithms are the same as ours, with these exceptions:

- plskit thresholds the weights hard, not soft, and takes one target. It selects as many features,
  but its predictions differ, so they are not compared.
- pi-oplsda is a two-class classifier, so every OPLS case has a 0/1 target. Its fit also computes
  VIP and outlier statistics, which fastpls computes on access; so fastpls is timed with `vip_`.
- ikpls has no local or interval method. Its loops get their neighbors and folds from NumPy.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from .case import LIBRARY_NAME, Case, Run, bind_implementations, make_regression_data

PASSES_BOUND = "bound: one gemv for each component, and one for Y'X"
MISSING_FRACTION = 0.05
N_FOLDS = 5
MAX_LOOP_QUERIES = 50  # The loop over ikpls is timed on this many queries, and scaled.


def _make_data(n_samples: int, n_features: int, dtype: str) -> tuple[Any, Any]:
    X, Y = make_regression_data(n_samples, n_features, 1, dtype)
    return X, Y[:, 0]


def _prepare_passes(X: Any, n_components: int) -> Run:
    vector = np.ones(len(X), X.dtype)
    return Run(lambda: [vector @ X for _ in range(n_components + 1)])


def _prepare_opls(name: str, shape: tuple[int, int, int], dtype: str) -> Run:
    (X, y), count = _make_data(*shape[:2], dtype), shape[2]
    y = (y > np.median(y)).astype(dtype)
    if name == PASSES_BOUND:
        return _prepare_passes(X, count + 1)
    if name == "scikit-opls":
        from scikit_opls import OPLS

        return Run(lambda: OPLS(1, count).fit(X, y), lambda model: model.predict(X[:20]))
    if name == "pi-oplsda":
        from piopls import OPLSDA

        return Run(lambda: OPLSDA(count).fit(X, y), lambda model: model.fitted_values_[:20])
    if name == "process-improve":
        import pandas as pd
        from process_improve.multivariate import OPLS as ProcessOPLS

        frames = pd.DataFrame(X), pd.DataFrame(y)
        return Run(
            lambda: ProcessOPLS(count).fit(*frames),
            lambda model: np.ravel(model.predict(frames[0]))[:20],
        )
    from fastpls import OPLSRegression

    def fit() -> Any:
        model = OPLSRegression(count).fit(X, y)
        return model, model.vip_

    return Run(fit, lambda result: result[0].predict(X[:20]))


def _prepare_sparse(name: str, shape: tuple[int, int, int, int], dtype: str) -> Run:
    (X, y), (n_components, n_kept) = _make_data(*shape[:2], dtype), shape[2:]
    if name == PASSES_BOUND:
        return _prepare_passes(X, n_components)
    if name == "plskit":
        from plskit import spls1_fit

        return Run(lambda: spls1_fit(X, y, n_components, n_kept))
    from fastpls import SparsePLSRegression

    return Run(lambda: SparsePLSRegression(n_components, n_kept).fit(X, y))


def _prepare_missing(name: str, shape: tuple[int, int, int], dtype: str) -> Run:
    (X, y), n_components = _make_data(*shape[:2], dtype), shape[2]
    if name == PASSES_BOUND:
        return _prepare_passes(X, n_components)
    X[np.random.default_rng(0).random(X.shape) < MISSING_FRACTION] = np.nan
    if name == "process-improve":
        import pandas as pd
        from process_improve.multivariate import PLS

        frames = pd.DataFrame(X), pd.DataFrame(y)
        return Run(
            lambda: PLS(n_components).fit(*frames), lambda model: np.abs(np.asarray(model.scores_))
        )
    from fastpls import PLSRegression

    model = PLSRegression(n_components, nan_policy="omit")
    return Run(lambda: model.fit(X, y), lambda model: np.abs(model.x_scores_))


def _build_ikpls(name: str, dtype: str, *, scale: bool) -> Any:
    from ikpls.numpy import PLS

    return PLS(algorithm=int(name[-1]), scale_X=scale, scale_Y=scale, dtype=np.dtype(dtype).type)


def _build_local_loop(name: str, X: Any, y: Any, model: Any) -> Callable[[Any], Any]:
    """Return a loop over ikpls that predicts as the LocalPLSRegression `model` does."""
    mean, deviation = X.mean(axis=0), X.std(axis=0)
    library, pls = (X - mean) / deviation, _build_ikpls(name, X.dtype.name, scale=False)
    pls.fit(library, y, model.n_distance_components)
    projection = pls.R / (library @ pls.R).std(axis=0)
    scores = library @ projection
    norms, k = np.sum(scores**2, axis=1), model.n_neighbors

    def predict(queries: Any) -> Any:
        queries, predictions = (queries - mean) / deviation, []
        for query, distances in zip(
            queries, norms - 2 * queries @ projection @ scores.T, strict=True
        ):
            rows = np.argpartition(distances, k - 1)[:k]
            excess = distances[rows] - distances[rows].min()
            weights = np.exp(-model.distance_decay * excess / excess.max())
            pls.fit(library[rows], y[rows], model.n_components, weights)
            predictions.append(pls.predict(query[None])[model.min_components - 1 :].mean())
        return np.array(predictions)

    return predict


def _prepare_local(name: str, shape: tuple[int, int, int, int, int], dtype: str) -> Run:
    from fastpls import LocalPLSRegression

    n_samples, n_features, n_queries, n_neighbors, n_components = shape
    X, y = _make_data(n_samples + n_queries, n_features, dtype)
    X, y, queries = X[:n_samples], y[:n_samples], X[n_samples:]
    model = LocalPLSRegression(n_components, n_neighbors, n_distance_components=10)
    if name == LIBRARY_NAME:
        model.fit(X, y)
        return Run(lambda: model.predict(queries), lambda result: result[:MAX_LOOP_QUERIES])
    predict = _build_local_loop(name, X, y, model)
    return Run(
        lambda: predict(queries[:MAX_LOOP_QUERIES]), np.asarray, n_queries / MAX_LOOP_QUERIES
    )


def _select_by_loop(pls: Any, X: Any, y: Any, splits: list[Any], shape: tuple[int, ...]) -> Any:
    """Return the cross-validated error after each step of a forward selection."""
    n_intervals, n_steps, n_components = shape[2:]
    candidates = np.array_split(np.arange(X.shape[1]), n_intervals)
    selected, path = np.empty(0, int), []
    for _ in range(n_steps):
        errors = []
        for interval in candidates:
            subset, squares = X.take(np.append(selected, interval), axis=1), 0
            for train, test in splits:
                pls.fit(subset[train], y[train], n_components)
                squares += np.sum((pls.predict(subset[test])[..., 0] - y[test]) ** 2, axis=1)
            errors.append(np.min(squares))
        selected = np.append(selected, candidates.pop(np.argmin(errors)))
        path.append(min(errors))
    return np.sqrt(np.array(path) / len(y))


def _prepare_intervals(name: str, shape: tuple[int, int, int, int, int], dtype: str) -> Run:
    from sklearn.model_selection import KFold

    X, y = _make_data(*shape[:2], dtype)
    if name != LIBRARY_NAME:
        pls, splits = _build_ikpls(name, dtype, scale=True), list(KFold(N_FOLDS).split(X))
        return Run(lambda: _select_by_loop(pls, X, y, splits, shape), np.asarray)
    from fastpls import IntervalPLSSelector

    selector = IntervalPLSSelector(
        shape[2], n_intervals_to_select=shape[3], max_components=shape[4], cv=N_FOLDS
    )
    return Run(lambda: selector.fit(X, y), lambda fitted: fitted.rmse_path_)


class _Group(NamedTuple):
    """The cases of one method: the peers of each shape, and a format that describes a shape."""

    name: str
    prepare: Callable[..., Run]
    label: str
    peers: dict[tuple[int, ...], list[str]]


# On wide data, scikit-opls, process-improve's OPLS and ikpls's algorithm 2 are several times
# slower than the other peers, and are omitted.
_GROUPS = [
    _Group(
        "opls",
        _prepare_opls,
        "{}x{}, {} orthogonal",
        {
            (183, 109, 2): ["scikit-opls", "process-improve", "pi-oplsda"],
            (200, 5000, 3): ["pi-oplsda", PASSES_BOUND],
        },
    ),
    _Group(
        "sparse-pls",
        _prepare_sparse,
        "{}x{}, {} components of {} features",
        {
            (83, 2308, 3, 30): ["plskit", PASSES_BOUND],
            (2000, 500, 10, 50): ["plskit", PASSES_BOUND],
            (500, 10_000, 5, 100): ["plskit", PASSES_BOUND],
        },
    ),
    _Group(
        "missing-values",
        _prepare_missing,
        "{}x{}, {} components",
        {
            (183, 109, 3): ["process-improve"],
            (1000, 700, 5): ["process-improve", PASSES_BOUND],
        },
    ),
    _Group(
        "local-pls",
        _prepare_local,
        "{}x{}, {} queries, {} neighbors, {} components",
        {
            (550, 700, 200, 200, 20): ["ikpls 1"],
            (10_000, 50, 500, 200, 10): ["ikpls 1", "ikpls 2"],
            (10_000, 500, 500, 100, 15): ["ikpls 1"],
        },
    ),
    _Group(
        "interval-selection",
        _prepare_intervals,
        "{}x{}, {} intervals, {} steps, {} components",
        {
            (60, 401, 20, 3, 10): ["ikpls 1", "ikpls 2"],
            (80, 6000, 20, 4, 10): ["ikpls 1"],
            (550, 700, 20, 4, 15): ["ikpls 1"],
        },
    ),
]


def build_cases(dtype: str, *, quick: bool) -> list[Case]:
    """Return the cases of each method: with `quick`, only its first shape.

    Most peers compute only in float64. Only a method's last shape also runs on several threads.
    """
    if dtype != "float64":
        return []
    return [
        Case(
            group.name,
            group.label.format(*shape),
            bind_implementations(group.prepare, [LIBRARY_NAME, *peers], shape, dtype),
            threads=None if index == len(group.peers) - 1 else (1,),
        )
        for group in _GROUPS
        for index, (shape, peers) in enumerate(group.peers.items())
        if index == 0 or not quick
    ]
