"""Stored fields of the immutable PLS models."""

from .base import ClassSchema

LATENT_MODEL_FIELDS = (
    "is_float32 y_mean y_scale y_loadings score_variance x_explained_variance_ratio "
    "y_explained_variance_ratio"
)

SCHEMAS = [
    ClassSchema("Kernel", "fastpls.pls._kernel_functions:Kernel", "name gamma degree coef0"),
    ClassSchema(
        "AffineMap", "fastpls.pls._maps:AffineMap", "center coef intercept inverse_scale basis"
    ),
    ClassSchema(
        "KernelMap",
        "fastpls.pls._maps:KernelMap",
        "kernel center support_points coef intercept n_basis",
    ),
    ClassSchema(
        "LinearModel",
        "fastpls.pls._models:LinearModel",
        f"{LATENT_MODEL_FIELDS} x_mean x_inverse_scale weights rotations loadings",
    ),
    ClassSchema(
        "KernelModel",
        "fastpls.pls._models:KernelModel",
        f"{LATENT_MODEL_FIELDS} kernel center support_points dual_coef dual_intercept "
        "residual_coef residual_intercept",
    ),
    ClassSchema(
        "SufficientStatistics",
        "fastpls.pls._statistics:SufficientStatistics",
        "weight_sum n_nonzero_weights n_features mean scatter scatter_factor?",
    ),
]
