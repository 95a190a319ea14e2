import numpy as np
import pandas as pd
import pytest
from helpers import assert_close, make_regression_data
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline

from fastpls import PLSRegression, PLSTransformer, load, save


def test_scores_feed_the_next_step():
    X, Y = make_regression_data()
    pipeline = make_pipeline(PLSTransformer(4), LinearRegression()).fit(X, Y)
    expected = PLSRegression(4).fit(X, Y)
    assert_close(pipeline.predict(X), expected.predict(X))
    assert_close(pipeline[0].vip_, expected.vip_)
    scores = expected.x_scores_
    assert_close(pipeline[0].inverse_transform(scores), expected.inverse_transform(scores))


def test_column_transformer_with_dataframe_output():
    X, Y = make_regression_data(p=5)
    frame = pd.DataFrame(X, columns=list("abcde"))
    columns = make_column_transformer((PLSTransformer(), list("abcd")), remainder="passthrough")
    output = columns.set_output(transform="pandas").fit_transform(frame, Y)
    assert output.columns[0] == "plstransformer__plstransformer0"
    assert_close(output.iloc[:, :2], PLSRegression().fit(X[:, :4], Y).x_scores_)


@pytest.mark.parametrize(
    ("convert", "target_type"),
    [
        (np.asarray, "classes"),
        (lambda y: y.astype(str), "auto"),
        (lambda y: pd.Series(y.astype(str)), "auto"),
        (lambda y: pd.Series(y, dtype="category"), "auto"),
    ],
)
def test_class_labels_become_indicators(convert, target_type, tmp_path):
    X, y = make_regression_data()[0], np.arange(80) % 3
    save(PLSTransformer(target_type=target_type).fit(X, convert(y)), tmp_path / "model")
    expected = PLSRegression().fit(X, np.eye(3)[y]).x_scores_
    assert_close(load(tmp_path / "model").transform(X), expected)
