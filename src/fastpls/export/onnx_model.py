"""The ONNX graph of a fitted linear or kernel model."""

import json
import os
from typing import Any

import numpy as np
from sklearn.base import is_classifier
from sklearn.utils.validation import check_is_fitted

from .._io.atomic import open_atomic
from .._utils.validation import Array
from ..pls._base import LatentRegressor
from ..pls._models import KernelModel, LinearModel
from ..pls._solvers.missing import MissingValueModel
from .graph_builder import GraphBuilder


def _add_kernel_values(graph: GraphBuilder, X: str, model: KernelModel) -> str:
    """Add k(x - center, support_points), (n_samples, n_points)."""
    kernel, dtype, points = model.kernel, model.dtype, model.support_points
    if kernel.name == "precomputed":
        return X
    graph.reserve_bytes(points.shape[0] * points.shape[1] * dtype.itemsize)
    points = points if isinstance(points, np.ndarray) else points.toarray()
    centered = graph.add_node("Sub", X, graph.add_constant(model.center, dtype))
    products = graph.add_node("MatMul", centered, graph.add_constant(points.T, dtype))
    if kernel.name == "linear":
        return products
    if kernel.name == "polynomial":
        base = graph.add_node("Mul", products, graph.add_constant(kernel.gamma, dtype))
        base = graph.add_node("Add", base, graph.add_constant(kernel.coef0, dtype))
        return graph.add_node("Pow", base, graph.add_constant(kernel.degree, dtype))
    sample_norms = graph.add_node("ReduceSumSquare", centered, graph.add_constant([1], np.int64))
    point_norms = graph.add_constant(np.einsum("ij,ij->i", points, points), dtype)
    norms = graph.add_node("Add", sample_norms, point_norms)
    distances = graph.add_node("Sub", norms, graph.add_node("Add", products, products))
    exponent = graph.add_node("Mul", distances, graph.add_constant(-kernel.gamma, dtype))
    return graph.add_node("Exp", graph.add_node("Min", exponent, graph.add_constant(0, dtype)))


def _add_affine_map(graph: GraphBuilder, X: str, coef: Array, intercept: Array, dtype: Any) -> str:
    """Add X coef' + intercept. The sum is float64, so that a large intercept costs no digits."""
    products = graph.add_node("MatMul", X, graph.add_constant(coef.T, dtype))
    products = graph.add_cast(products, np.float64)
    return graph.add_node("Add", products, graph.add_constant(intercept, np.float64))


def _add_scores_omitting_nan(graph: GraphBuilder, X: str, model: MissingValueModel) -> list[str]:
    """Add each component's scores, (n_samples, 1): a regression on the observed features."""

    def add_constant(values: Any) -> str:
        return graph.add_constant(values, np.float64)

    is_missing, zero = graph.add_node("IsNaN", X), add_constant(0)
    is_observed = graph.add_cast(graph.add_node("Not", is_missing), np.float64)
    errors = graph.add_node("Sub", graph.add_cast(X, np.float64), add_constant(model.x_mean))
    errors = graph.add_node("Mul", errors, add_constant(model.x_inverse_scale))
    tiny, scores = add_constant(np.finfo(np.float64).tiny), []
    for weights, loadings in zip(model.weights, model.loadings, strict=True):
        errors = graph.add_node("Where", is_missing, zero, errors)
        products = graph.add_node("MatMul", errors, add_constant(weights[:, None]))
        squares = graph.add_node("MatMul", is_observed, add_constant(weights[:, None] ** 2))
        scores.append(graph.add_node("Div", products, graph.add_node("Max", squares, tiny)))
        reconstruction = graph.add_node("Mul", scores[-1], add_constant(loadings))
        errors = graph.add_node("Sub", errors, reconstruction)
    return scores


def _add_targets(graph: GraphBuilder, X: str, model: LinearModel | KernelModel) -> str:
    """Add the model's predictions, (n_samples, n_targets) in float64."""
    if isinstance(model, MissingValueModel) and model.n_components:
        scores = graph.add_node("Concat", *_add_scores_omitting_nan(graph, X, model), axis=1)
        coef = (model.y_loadings * model.y_scale).T
        return _add_affine_map(graph, scores, coef, model.y_mean, np.float64)
    output_map = model.build_map("targets", model.dtype)
    if isinstance(model, KernelModel):
        features = _add_kernel_values(graph, X, model)
    else:
        features = graph.add_node("Sub", X, graph.add_constant(output_map.center, model.dtype))
    return _add_affine_map(graph, features, output_map.coef, output_map.intercept, model.dtype)


def _add_regressor_output(graph: GraphBuilder, targets: str, regressor: Any) -> None:
    model = regressor._get_fitted_model()
    dtype = model.dtype if regressor._y_is_float32 else np.float64
    predictions, sample_shape = graph.add_cast(targets, dtype), model.y_mean.shape
    if regressor._y_is_1d:
        predictions = graph.add_node("Squeeze", predictions, graph.add_constant([1], np.int64))
        sample_shape = ()
    graph.add_output("predictions", predictions, dtype, sample_shape)


def _add_classifier_outputs(graph: GraphBuilder, logits: str, classifier: Any, dtype: Any) -> None:
    logit_map, classes = classifier._logit_map, np.array(classifier.classes_.tolist())
    if classes.dtype.kind not in "biuf":
        classes = classes.astype(str).astype(object)
    indices = graph.add_node("ArgMax", logits, axis=1, keepdims=0)
    labels = graph.add_node("Gather", graph.add_constant(classes, classes.dtype), indices)
    graph.add_output("label", labels, classes.dtype, ())
    inverse_temperature = graph.add_constant(logit_map.inverse_temperature, np.float64)
    softmax = graph.add_node("Softmax", graph.add_node("Mul", logits, inverse_temperature), axis=1)
    graph.add_output("probabilities", graph.add_cast(softmax, dtype), dtype, classes.shape)


def export_onnx(model: Any, path: str | os.PathLike[str]) -> None:
    """Write a fitted linear or kernel regressor or classifier as an ONNX file.

    The input "X" has shape (n_samples, n_features) and the dtype that the model was fitted in. A
    regressor's output is "predictions", shaped like `predict`. A classifier's are "label" and
    "probabilities". Column names seen in `fit` are in the metadata, as the JSON "feature_names".

    Parameters
    ----------
    model : estimator
        A fitted fastpls estimator. For a Pipeline, export its last step, or store it with skops.
    path : str or path-like
        The file. It is written atomically. This needs the `onnx` extra.

    Raises
    ------
    TypeError
        If `model` is not a single linear or kernel PLS model.

    Examples
    --------
    >>> import onnx
    >>> from fastpls import PLSRegression, export_onnx
    >>> export_onnx(PLSRegression(1).fit([[0.0], [1.0], [2.0]], [0, 2, 4]), "line.onnx")
    >>> [output.name for output in onnx.load("line.onnx").graph.output]
    ['predictions']
    """
    is_estimator = hasattr(model, "_validate_fitted_state") and hasattr(model, "__sklearn_tags__")
    if is_estimator:
        check_is_fitted(model)
    regressor = model.regressor_ if is_estimator and is_classifier(model) else model
    if not isinstance(regressor, LatentRegressor):
        raise TypeError(
            "export_onnx needs a linear or kernel PLS regressor or classifier, got "
            f"{type(regressor).__name__}. Store a Pipeline with skops, and other fastpls models "
            "with fastpls.save."
        )
    latent_model, graph = regressor._get_fitted_model(), GraphBuilder()
    X = graph.add_input("X", latent_model.dtype, (latent_model.n_features,))
    if regressor is model:
        _add_regressor_output(graph, _add_targets(graph, X, latent_model), regressor)
    else:
        logits = _add_targets(graph, X, model._logit_map.compose(latent_model))
        _add_classifier_outputs(graph, logits, model, latent_model.dtype)
    metadata = {}
    if hasattr(model, "feature_names_in_"):
        metadata["feature_names"] = json.dumps(list(model.feature_names_in_))
    content = graph.serialize_model(type(model).__name__, metadata)
    with open_atomic(path) as file:
        file.write(content)
