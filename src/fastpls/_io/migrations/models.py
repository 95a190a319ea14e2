"""Version 1 to 2: the immutable PLS models."""

from .base import Migration, make_renaming

_LATENT_MODEL = {
    "single": "is_float32",
    "x_explained": "x_explained_variance_ratio",
    "y_explained": "y_explained_variance_ratio",
}
_MAP = {"centre": "center", "matrix": "coef", "offset": "intercept"}

MIGRATIONS: dict[str, Migration] = {
    "Kernel": make_renaming("Kernel"),
    "LinearLayer": make_renaming("AffineMap", **_MAP, gain="inverse_scale"),
    "KernelLayer": make_renaming("KernelMap", **_MAP, points="support_points"),
    "LinearModel": make_renaming("LinearModel", **_LATENT_MODEL, x_gain="x_inverse_scale"),
    "KernelModel": make_renaming(
        "KernelModel",
        **_LATENT_MODEL,
        centre="center",
        points="support_points",
        dual="dual_coef",
        dual_offset="dual_intercept",
        basis="residual_coef",
        basis_offset="residual_intercept",
    ),
    "Moments": make_renaming("SufficientStatistics", total="weight_sum", rows="n_nonzero_weights"),
}
