"""Version 1 to 2: pose models and their recipes."""

from ..archive import StoredObject
from .base import Fields, Migration, make_renaming, migrate_estimator_fields, rename_fields

_CASCADE_NAMES = {
    "movers": "box_regressors",
    "judge": "pose_regressor",
    "blend": "n_averaged_windows",
}
_CONFIDENCE_FIELDS = ("intercept", "residual_coef", "score_coef", "min_contrast")


def _make_alignment(*, has_box_regressors: bool) -> StoredObject:
    """Return the constants that version 1 had in its compiled code."""
    fields = {
        "box_aspect": None,
        "rotated": False,
        "max_update": 1.0,
        "previous_box_distance": 0.04,
        "min_contrast_ratio": 0.4,
        "retry_offsets": ((0.0, 0.2, 0.65, 0.0),) if has_box_regressors else (),
        "retry_threshold": 0.75,
        "retry_exponent": 4.0,
    }
    return StoredObject("AlignmentParams", fields)


def _add_cascade_fields(fields: Fields) -> Fields:
    alignment = _make_alignment(has_box_regressors=bool(fields["movers"]))
    return rename_fields(fields, **_CASCADE_NAMES) | {"refiners": (), "alignment": alignment}


def _migrate_label_encoder(fields: Fields) -> StoredObject:
    fields = rename_fields(fields, anchors="grid_poses", widths="sigmas", power="decoding_exponent")
    return StoredObject("LabelDistributionEncoder", fields | {"decoding_cutoff": 0.5})


def _migrate_model(fields: Fields) -> StoredObject:
    fields = rename_fields(
        _add_cascade_fields(fields), code="label_encoder", poses="training_poses"
    )
    confidence = dict(zip(_CONFIDENCE_FIELDS, map(float, fields.pop("doubt")), strict=True))
    fields["confidence_params"] = StoredObject("ConfidenceParams", confidence)
    return StoredObject("PoseModel", fields | {"yaw_calibration": ()})


def _migrate_stage_recipe(fields: Fields) -> StoredObject:
    fields = rename_fields(
        fields,
        features="descriptor",
        factors="n_components",
        dimensions="n_projection_components",
        landmarks="n_landmarks",
        rows="target_sample_count",
        shift="shift_std",
        zoom="log_scale_std",
        lean="log_scale_bias",
    )
    added = dict.fromkeys(("rotation_std", "angle_std", "cascade_fraction", "n_epochs"), 0)
    return StoredObject("StageRecipe", fields | added | {"symmetric": False})


def _migrate_recipe(fields: Fields) -> StoredObject:
    fields = rename_fields(
        _add_cascade_fields(fields),
        mirror="horizontal_flip",
        codes="max_label_components",
        power="decoding_exponent",
    )
    return StoredObject("Recipe", fields)


def _migrate_estimator(fields: Fields) -> StoredObject:
    return StoredObject("PoseEstimator", migrate_estimator_fields(fields, "recipe windows"))


MIGRATIONS: dict[str, Migration] = {
    "PyramidHOG": make_renaming("PyramidHOG"),
    "SoftLabels": _migrate_label_encoder,
    "Stage": make_renaming("RegressionStage", features="descriptor", mirror_signs="flip_signs"),
    "PoseModel": _migrate_model,
    "StageRecipe": _migrate_stage_recipe,
    "Recipe": _migrate_recipe,
    "PoseEstimator": _migrate_estimator,
}
