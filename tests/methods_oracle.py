"""Textbook OPLS, sparse PLS, missing-value NIPALS and local PLS, with explicit deflation.

Components are columns. Nothing here uses fastpls.
"""

from types import SimpleNamespace

import numpy as np


def standardize(values, scale=True):
    """Return (standardized values, mean, deviation), from the observed entries."""
    mean = np.nanmean(values, axis=0)
    deviation = np.nanstd(values, axis=0, ddof=1) if scale else np.ones_like(mean)
    return (values - mean) / deviation, mean, deviation


def stack_components(components, names):
    columns = zip(*components, strict=True)
    return SimpleNamespace(**dict(zip(names, map(np.column_stack, columns), strict=True)))


def fit_opls(X, y, n_orthogonal_components, scale=True):
    """Trygg and Wold's algorithm. The predictive component comes first."""
    X, y = standardize(X, scale)[0], standardize(y, scale)[0]
    w = X.T @ y / np.linalg.norm(X.T @ y)
    orthogonal = []
    while True:
        t = X @ w
        p = X.T @ t / (t @ t)
        if len(orthogonal) == n_orthogonal_components:
            return stack_components([(w, t, p), *orthogonal], "WTP")
        w_orthogonal = p - (w @ p) * w
        w_orthogonal /= np.linalg.norm(w_orthogonal)
        t = X @ w_orthogonal
        p = X.T @ t / (t @ t)
        X = X - np.outer(t, p)
        orthogonal.append((w_orthogonal, t, p))


def fit_sparse_pls(X, Y, nonzero_counts, scale=True):
    X, (Y, y_mean, y_scale) = standardize(X, scale)[0], standardize(Y, scale)
    components = []
    for count in nonzero_counts:
        cross = X.T @ Y
        c = np.linalg.svd(cross, full_matrices=False)[2][0]
        for _ in range(2000):
            w = cross @ c
            threshold = np.append(np.sort(np.abs(w))[::-1], 0)[count]
            w = np.sign(w) * np.maximum(np.abs(w) - threshold, 0)
            w /= np.linalg.norm(w)
            previous, c = c, cross.T @ w / np.linalg.norm(cross.T @ w)
            if np.abs(c - previous).max() < 1e-14:
                break
        t = X @ w
        p, q = X.T @ t / (t @ t), Y.T @ t / (t @ t)
        X, Y = X - np.outer(t, p), Y - np.outer(t, q)
        components.append((w, t, p, q))
    result = stack_components(components, "WTPQ")
    result.fitted = result.T @ result.Q.T * y_scale + y_mean
    return result


def regress_observed(X, v):
    """Return the least-squares slope of each row of X on v, over its observed entries."""
    return np.nan_to_num(X) @ v / (~np.isnan(X) @ v**2)


def fit_missing_nipals(X, Y, n_components, scale=True):
    X, (Y, y_mean, y_scale) = standardize(X, scale)[0], standardize(Y, scale)
    total, components = np.nansum(X**2), []
    for _ in range(n_components):
        u = Y[:, 0]
        for _ in range(5000):
            w = regress_observed(X.T, u)
            w /= np.linalg.norm(w)
            t = regress_observed(X, w)
            q = Y.T @ t / (t @ t)
            previous, u = u, Y @ q / np.linalg.norm(q)
            if np.abs(u - previous).max() < 1e-14:
                break
        p = regress_observed(X.T, t)
        x_ratio = np.sum(np.outer(t, p)[~np.isnan(X)] ** 2) / total
        X, Y = X - np.outer(t, p), Y - np.outer(t, q)
        components.append((w, t, p, q, [x_ratio]))
    result = stack_components(components, [*"WTPQ", "x_ratio"])
    result.fitted = result.T @ result.Q.T * y_scale + y_mean
    result.q_residuals = np.nansum(X**2, axis=1)
    return result


def predict_weighted_pls_path(X, Y, sample_weight, X_new, n_components):
    """Return the predictions (n_components, n_new, n_targets) of unscaled weighted NIPALS."""
    x_mean, y_mean = (np.average(a, axis=0, weights=sample_weight) for a in (X, Y))
    root = np.sqrt(sample_weight)[:, None]
    X, Y, X_new, steps = (X - x_mean) * root, (Y - y_mean) * root, X_new - x_mean, []
    for _ in range(n_components):
        w = np.linalg.svd(X.T @ Y, full_matrices=False)[0][:, 0]
        t, t_new = X @ w, X_new @ w
        p, q = X.T @ t / (t @ t), Y.T @ t / (t @ t)
        X, Y, X_new = X - np.outer(t, p), Y - np.outer(t, q), X_new - np.outer(t_new, p)
        steps.append(np.outer(t_new, q))
    return np.cumsum(steps, axis=0) + y_mean


def align_signs(actual, expected):
    """Return `actual` with the sign of each column matched to that of `expected`."""
    return actual * np.sign(np.sum(actual * expected, axis=0))
