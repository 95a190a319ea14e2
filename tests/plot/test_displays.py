import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from helpers import assert_close, make_regression_data
from matplotlib.colors import to_rgba
from matplotlib.path import Path
from sklearn.feature_selection import SelectKBest, f_regression
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import r2_score
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import fastpls
from fastpls import PLSRegression, plot
from fastpls.plot.samples import compute_confidence_ellipse
from fastpls.resampling import run_permutation_test

X, Y = make_regression_data(90, 12, noise=1)
FRAME, y = pd.DataFrame(X).add_prefix("peak $"), Y[:, 0]
pytestmark = pytest.mark.filterwarnings("ignore:.*max_components")


@pytest.fixture(autouse=True)
def render_and_close_figures():
    yield
    for number in plt.get_fignums():
        plt.figure(number).draw_without_rendering()
    plt.close("all")


@pytest.fixture(scope="module")
def pipeline():
    steps = StandardScaler(), SelectKBest(f_regression, k=8), fastpls.PLSRegressionCV(4)
    return make_pipeline(*steps).fit(FRAME, y)


def test_sample_plots_apply_preprocessing(pipeline):
    model, preprocessed = pipeline[-1], pipeline[:-1].transform(FRAME)
    display = plot.OutlierDisplay.from_estimator(pipeline, FRAME)
    assert_close(display.q, model.compute_q_residuals(preprocessed))
    assert display.limits == model.control_limits()
    display = plot.PredictionDisplay.from_estimator(pipeline, FRAME, y)
    assert display.r2 == pytest.approx(r2_score(y, model.predict(preprocessed)))


def test_feature_plots_follow_a_selector(pipeline):
    is_selected, vip = pipeline[1].get_support(), pipeline[-1].vip_
    display = plot.VIPDisplay.from_estimator(pipeline, max_features=3)
    assert list(display.feature_names) == list(FRAME.columns[is_selected][np.argsort(-vip)[:3]])
    positions = 900 + 4 * np.arange(12)
    for cls in (plot.CoefficientDisplay, plot.LoadingDisplay):
        display = cls.from_estimator(pipeline, positions=positions)
        assert np.array_equal(display.positions, positions[is_selected])


def test_lines_break_between_selected_intervals():
    positions = np.r_[0:6, 100:106]
    display = plot.CoefficientDisplay.from_estimator(PLSRegression().fit(X, y), positions=positions)
    assert np.flatnonzero(np.isnan(display.ax_.lines[0].get_ydata())).tolist() == [6]


def test_scores_come_from_the_last_transformer_of_a_search():
    steps = make_pipeline(StandardScaler(), fastpls.PLSTransformer(3), LogisticRegression())
    search = GridSearchCV(steps, {"plstransformer__n_components": [3]}, cv=2).fit(X, y > 3)
    display = plot.ScoreDisplay.from_estimator(search, X, y > 3, components=(0, 2))
    assert_close(display.scores, search.best_estimator_[:-1].transform(X)[:, [0, 2]])
    assert [text.get_text() for text in display.ax_.get_legend().texts] == ["False", "True"]


def test_ellipse_contains_new_points_at_its_confidence():
    rng, mixing = np.random.default_rng(0), np.array([[3, 1], [0, 0.5]])
    samples = rng.normal(size=(400, 60, 2)) @ mixing + 5
    coverage = [
        Path(compute_confidence_ellipse(points[:10], 0.9)).contains_points(points[10:])
        for points in samples
    ]
    assert np.mean(coverage) == pytest.approx(0.9, abs=0.02)


def test_outlier_limits_come_from_the_calibration():
    model, shifted = PLSRegression(3).fit(X, y), X[:80] + np.linspace(-9, 9, 12)
    assert len(plot.OutlierDisplay.from_estimator(model, shifted).outliers) == 80


def test_s_plot_gives_covariance_and_correlation():
    model = fastpls.PLSClassifier(regressor=fastpls.OPLSRegression()).fit(FRAME, y > 3)
    display, scores = plot.SPlotDisplay.from_estimator(model, FRAME), model.transform(FRAME)[:, 0]
    assert_close(display.covariance, np.cov(scores, X.T)[0, 1:])
    assert_close(display.correlation, np.corrcoef(scores, X.T)[0, 1:])
    labels = plot.ScoreDisplay.from_estimator(model, FRAME).labels
    assert [label.split()[0] for label in labels] == ["predictive", "orthogonal"]


@pytest.mark.parametrize("cls", [fastpls.PLSRegressionCV, fastpls.KernelPLSCV])
def test_validation_curve_is_the_pooled_error(cls):
    model = cls(4).fit(X, y)
    display = plot.ValidationDisplay.from_estimator(model)
    assert display.errors.min() == pytest.approx(np.sqrt(np.mean((model.cv_predictions_ - y) ** 2)))


def test_validation_curve_of_a_classifier_is_the_log_loss():
    model = fastpls.PLSClassifierCV(4).fit(X, y > 3)
    display = plot.ValidationDisplay.from_estimator(model)
    assert_close(display.ax_.lines[0].get_ydata(), model.log_loss_path_)


def test_matplotlib_keywords_override_defaults(pipeline):
    result = run_permutation_test(PLSRegression(), X, y, n_permutations=19)
    model = PLSRegression(3).fit(X, y)
    for display in [
        plot.PermutationDisplay.from_result(result, color="red", alpha=1),
        plot.ScoreDisplay.from_estimator(model, X, color="red", s=5),
        plot.PredictionDisplay.from_predictions(y, y + 1, c="red", label="test"),
    ]:
        assert tuple(display.ax_.collections[0].get_facecolor()[0]) == to_rgba("red")
    assert plot.LoadingDisplay.from_estimator(model, lw=4).ax_.lines[-1].get_linewidth() == 4


def test_invalid_arguments_name_the_cause():
    with pytest.raises(TypeError, match="linear model, got KernelPLS"):
        plot.VIPDisplay.from_estimator(fastpls.KernelPLS().fit(X, y))
    with pytest.raises(ValueError, match="needs two components"):
        plot.ScoreDisplay.from_estimator(PLSRegression(1).fit(X, y), X)
    with pytest.raises(ValueError, match="feature_names has shape"):
        plot.VIPDisplay.from_estimator(PLSRegression().fit(X, y), feature_names=["a"])
