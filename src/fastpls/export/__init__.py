"""Export of fitted models to ONNX."""

from .onnx_model import export_onnx

__all__ = ["export_onnx"]
