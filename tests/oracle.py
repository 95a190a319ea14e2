"""The papers' equations in plain NumPy, written literally."""

import numpy as np


def _iterate(multiply_by_kernel, Y, tol):
    """Steps 1 to 4."""
    u, t = Y[:, np.argmax((Y * Y).sum(axis=0))], 0
    for _ in range(100_000):
        previous, t = t, multiply_by_kernel(u)
        t = t / np.sqrt(t @ t)
        u = Y @ (Y.T @ t)
        u = u / np.sqrt(u @ u)
        if np.abs(t - previous).max() < tol:
            break
    return t, u


def _solve_upper(A, B):
    """Back substitution, because LAPACK has no long double."""
    X = B.copy()
    for i in reversed(range(len(A))):
        X[i] = (B[i] - A[i, i + 1 :] @ X[i + 1 :]) / A[i, i]
    return X


class LinearPLS:
    """Section 2.1 and equation 24, in any floating-point type."""

    def __init__(self, X, Y, n_components, scale=False, dtype=np.float64):
        X, Y = np.array(X, dtype), np.array(Y, dtype).reshape(len(X), -1)
        self.x_mean, self.y_mean = X.mean(axis=0), Y.mean(axis=0)
        self.x_std = X.std(axis=0, ddof=1) if scale else 1
        self.y_std = Y.std(axis=0, ddof=1) if scale else 1
        E, F = (X - self.x_mean) / self.x_std, (Y - self.y_mean) / self.y_std
        W, P, C = [], [], []
        for _ in range(n_components):
            t, u = _iterate(lambda u, E=E: E @ (E.T @ u), F, 500 * np.finfo(dtype).eps)
            W.append(E.T @ u)
            P.append(E.T @ t)
            C.append(F.T @ t)
            E, F = E - np.outer(t, P[-1]), F - np.outer(t, C[-1])
        W, self.P, C = (np.array(rows).T for rows in (W, P, C))
        self.R = W @ _solve_upper(self.P.T @ W, np.eye(n_components, dtype=dtype))
        self.B = W @ _solve_upper(self.P.T @ W, C.T)  # Equation 4.

    def predict(self, X):
        return (X - self.x_mean) / self.x_std @ self.B * self.y_std + self.y_mean

    def residual(self, X):
        x, P = (X - self.x_mean) / self.x_std, self.P
        return ((x - x @ P @ np.linalg.solve(P.T @ P, P.T)) ** 2).sum(axis=1)

    def compute_q_residuals(self, X):
        x = (X - self.x_mean) / self.x_std
        return ((x - x @ self.R @ self.P.T) ** 2).sum(axis=1)


def rbf(gamma):
    def kernel(A, B):
        distances = (A * A).sum(axis=1)[:, None] + (B * B).sum(axis=1) - 2 * A @ B.T
        return np.exp(-gamma * distances)

    return kernel


class KernelPLS:
    """Section 2.2 and equation 31, with the kernel centered."""

    def __init__(self, X, Y, n_components, kernel, tol=1e-13):
        Y = Y.reshape(len(X), -1)
        self.X, self.kernel, self.y_mean = X, kernel, Y.mean(axis=0)
        raw = kernel(X, X)
        self.column_means = raw.mean(axis=0)
        self.K = K = self._center(raw)
        F, T, U = Y - self.y_mean, [], []
        for _ in range(n_components):
            t, u = _iterate(K.__matmul__, F, tol)
            Kt = K @ t
            K = K - np.outer(t, Kt) - np.outer(Kt, t) + np.outer(t, t) * (t @ Kt)  # Equation 10.
            F = F - np.outer(t, t @ F)
            T.append(t)
            U.append(u)
        self.T, U = np.array(T).T, np.array(U).T
        self.B = U @ np.linalg.solve(self.T.T @ self.K @ U, self.T.T @ (Y - self.y_mean))

    def _center(self, rows):
        return rows - rows.mean(axis=1)[:, None] - self.column_means + self.column_means.mean()

    def predict(self, X):
        return self._center(self.kernel(X, self.X)) @ self.B + self.y_mean

    def residual(self, X):
        rows = self.kernel(X, self.X)
        diagonal = self.kernel(X, X).diagonal() - 2 * rows.mean(axis=1) + self.column_means.mean()
        z, latent = self._center(rows) @ self.T, self.T.T @ self.K @ self.T
        t = np.linalg.solve(latent, z.T).T
        return diagonal - 2 * (z * t).sum(axis=1) + (t @ latent * t).sum(axis=1)


def biased_distances(X, angles, epsilon, gamma):
    """SSMR's equation 1."""
    n, angles = len(X), np.reshape(angles, (len(X), -1))
    dist = np.array([[gamma * np.linalg.norm(a - b) for b in angles] for a in angles])
    D = np.array([[np.sum((X[i] - X[j]) ** 2) for j in range(n)] for i in range(n)])
    return D * (dist + epsilon) / (dist.max() - dist + epsilon)


def gaussian_weights(X, neighbors, sigma):
    """SSMR's equation 2."""
    W = np.zeros((len(X), len(X)))
    for i, j in np.ndindex(W.shape):
        if i in neighbors[j] or j in neighbors[i]:
            W[i, j] = np.exp(-np.sum((X[i] - X[j]) ** 2) / (2 * sigma**2))
    return W
