"""Stored fields of the face detector."""

from .base import ClassSchema

_MODULE = "fastpls.vision.detector_model"

SCHEMAS = [
    ClassSchema("FilterBank", f"{_MODULE}:FilterBank", "coef rotations threshold"),
    ClassSchema(
        "PatchEncoder",
        f"{_MODULE}:PatchEncoder",
        "n_cells patch_size projection landmarks pool_size pool_stride",
    ),
    ClassSchema("DetectorStage", f"{_MODULE}:DetectorStage", "extent encoder coef threshold"),
    ClassSchema("FaceDetector", f"{_MODULE}:FaceDetector", "filters stages threshold"),
]
