"""Stored fields of pose models and their recipes."""

from .base import ESTIMATOR_ATTRIBUTES, ClassSchema

SCHEMAS = [
    ClassSchema(
        "PyramidHOG",
        "fastpls.vision.hog:PyramidHOG",
        "cells bins signed size smooth root norm scales square shared",
    ),
    ClassSchema(
        "PoseIndexedHOG",
        "fastpls.vision.hog:PoseIndexedHOG",
        "points cells patch_side bins size scale",
    ),
    ClassSchema(
        "LabelDistributionEncoder",
        "fastpls.vision.coding:LabelDistributionEncoder",
        "grid_poses sigmas basis decoding_exponent decoding_cutoff",
    ),
    ClassSchema("QuantizedMatrix", "fastpls.vision.symmetric:QuantizedMatrix", "values row_scales"),
    ClassSchema(
        "ParityMap",
        "fastpls.vision.symmetric:ParityMap",
        "projection projection_intercept landmarks coef intercept",
    ),
    ClassSchema(
        "SymmetricKernelMap", "fastpls.vision.symmetric:SymmetricKernelMap", "even odd layers?"
    ),
    ClassSchema(
        "RectifierLayer",
        "fastpls.vision.symmetric:RectifierLayer",
        "input_indices even odd intercept flip_order",
    ),
    ClassSchema(
        "RegressionStage",
        "fastpls.vision.model:RegressionStage",
        "descriptor projection regressor flip_signs",
    ),
    ClassSchema(
        "AlignmentParams",
        "fastpls.vision.model:AlignmentParams",
        "box_aspect rotated max_update previous_box_distance min_contrast_ratio retry_offsets "
        "retry_threshold retry_exponent initial_box_radius?",
    ),
    ClassSchema(
        "ConfidenceParams",
        "fastpls.vision.model:ConfidenceParams",
        "intercept residual_coef score_coef min_contrast",
    ),
    ClassSchema(
        "PoseModel",
        "fastpls.vision.model:PoseModel",
        "box_regressors pose_regressor refiners windows n_averaged_windows label_encoder "
        "alignment confidence_params training_poses yaw_calibration",
    ),
    ClassSchema(
        "StageRecipe",
        "fastpls.vision.recipes:StageRecipe",
        "descriptor n_components gamma relative_gamma n_projection_components ssmr n_landmarks "
        "target_sample_count shift_std log_scale_std log_scale_bias rotation_std angle_std "
        "cascade_fraction symmetric n_epochs layer_sizes?",
    ),
    ClassSchema(
        "Recipe",
        "fastpls.vision.recipes:Recipe",
        "pose_regressor box_regressors windows n_averaged_windows horizontal_flip "
        "max_label_components decoding_exponent refiners alignment discrete_decoding_exponent?",
    ),
    ClassSchema(
        "PoseEstimator",
        "fastpls.vision.pose:PoseEstimator",
        "recipe windows model",
        ESTIMATOR_ATTRIBUTES,
    ),
]
