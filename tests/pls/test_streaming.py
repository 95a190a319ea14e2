import tracemalloc

import dask
import dask.array as da
import numpy as np
import pandas as pd
import pytest
from helpers import assert_close, make_regression_data
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

from fastpls import KernelPLS, PLSRegression, load, save
from fastpls.pls import _dask


@given(
    cuts=st.sets(st.integers(1, 199), max_size=8),
    scale=st.booleans(),
    offset=st.sampled_from([0, 1e6]),
    convert=st.sampled_from([np.asarray, sparse.csr_array]),
)
def test_partial_fit_equals_fit(cuts, scale, offset, convert):
    X, Y = make_regression_data(200)
    X, weight, model = X + offset, 1 + np.arange(200) % 3, PLSRegression(5, scale=scale)
    for rows in np.split(np.arange(200), sorted(cuts)):
        model.partial_fit(convert(X[rows]), Y[rows], weight[rows])
    assert_close(model.predict(X), PLSRegression(5, scale=scale).fit(X, Y, weight).predict(X))


def test_invalid_batch_is_rolled_back():
    X, Y = make_regression_data()
    model = PLSRegression().partial_fit(X[:40], Y[:40])
    with pytest.raises(ValueError, match="NaN"):
        model.partial_fit(X * np.nan, Y)
    assert_close(model.partial_fit(X[40:], Y[40:]).coef_, PLSRegression().fit(X, Y).coef_)


@pytest.mark.parametrize("method", ["partial_fit", "fit"])
def test_reordered_target_columns_raise(method, tmp_path):
    X, Y = make_regression_data()
    frame = pd.DataFrame(Y, columns=["fat", "protein"])
    first = X[:40] if method == "partial_fit" else da.from_array(X[:40], 20)
    save(getattr(PLSRegression(), method)(first, frame[:40]), tmp_path / "model")
    model = load(tmp_path / "model")
    with pytest.raises(ValueError, match="target names must match, in the same order"):
        model.partial_fit(X[40:], frame[40:][["protein", "fat"]])
    assert_close(model.partial_fit(X[40:], frame[40:]).coef_, PLSRegression().fit(X, Y).coef_)


def test_streaming_keeps_the_precision_of_y():
    X = make_regression_data()[0].astype(np.float32)
    y = 10 * X.sum(axis=1, dtype=np.float64)
    expected = PLSRegression().fit(X, y).predict(X)
    for model in (
        PLSRegression().partial_fit(X, y + 1.7e9),
        PLSRegression().fit(da.from_array(X, 30), y + 1.7e9),
    ):
        assert_close(model.predict(da.from_array(X, 30)).compute() - 1.7e9, expected, 1e-4)


@pytest.mark.parametrize("model", [PLSRegression(3), KernelPLS(3, n_landmarks=20)], ids=repr)
@pytest.mark.parametrize("convert", [pd.DataFrame, np.ndarray.tolist, lambda Y: pd.Series(Y[:, 0])])
@pytest.mark.parametrize("weight", [2, da.from_array(np.arange(80) % 3, 7), pd.Series(range(80))])
def test_dask_accepts_the_targets_and_weights_of_an_in_memory_fit(model, convert, weight):
    X, Y = make_regression_data()
    expected = model.fit(X, convert(Y), weight).predict(X)
    assert_close(model.fit(da.from_array(X, (30, 5)), convert(Y), weight).predict(X), expected)


def test_merging_column_chunks_keeps_the_block_size():
    X = da.zeros((50_000, 4096), chunks=(20_000, 128))
    merged = _dask.rechunk_by_rows(X)
    assert (merged.shape, merged.numblocks[1]) == (X.shape, 1)
    assert np.prod(merged.chunksize) <= np.prod(X.chunksize)


def test_dask_memory_does_not_grow_with_the_worker_count(monkeypatch):
    X, Y = make_regression_data(320, 1100)
    matrix_bytes, expected = 8 * 1103**2, PLSRegression().fit(X, Y).coef_
    monkeypatch.setattr(_dask, "get_memory_limit", lambda: 6 * matrix_bytes)
    lazy = da.from_array(X, (20, -1))
    PLSRegression().fit(lazy[:40], Y[:40])  # The first call imports modules.
    tracemalloc.start()
    try:
        with dask.config.set(num_workers=8):
            model = PLSRegression().fit(lazy, Y)
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak_bytes < 4 * matrix_bytes
    assert_close(model.coef_, expected)


def test_dask_makes_one_pass():
    (X, Y), block_lengths = make_regression_data(500), []

    def record_block(block):
        block_lengths.append(len(block))
        return block

    data = da.from_array(np.hstack([X, Y]), (100, -1)).map_blocks(record_block, meta=X[:0])
    model = PLSRegression(4).fit(data[:, :12], data[:, 12:])
    assert sum(block_lengths) == 500
    assert_close(model.coef_, PLSRegression(4).fit(X, Y).coef_)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::ResourceWarning")
def test_distributed_cluster():
    from dask.distributed import Client, LocalCluster

    X, Y = make_regression_data(3000)
    lazy, weight = da.from_array(X, (700, 5)), np.arange(3000) % 3
    options = {"host": "127.0.0.1", "scheduler_port": 0, "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster, Client(cluster):
        for model in (PLSRegression(5), KernelPLS(5, n_landmarks=60)):
            expected, residuals = model.fit(X, Y, weight).predict_with_residual(X)
            model.fit(lazy, da.from_array(Y, 1000), weight)
            assert_close(model.predict(lazy).compute(), expected)
            assert_close(model.residual(lazy).compute(), residuals)


def test_streamed_model_predicts_with_missing_values():
    X, Y = make_regression_data()
    model, expected = (PLSRegression(nan_policy="omit") for _ in range(2))
    model.partial_fit(X, Y)
    expected.fit(X, Y)
    X[::3, 4] = np.nan
    assert_close(model.predict(X), expected.predict(X))
    with pytest.raises(ValueError, match="Input X contains NaN"):
        model.partial_fit(X, Y)
