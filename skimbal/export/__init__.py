"""Fitted models as ONNX graphs, which serve without Torch."""

from skimbal.export._file import export_onnx

__all__ = ["export_onnx"]
