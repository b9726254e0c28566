"""Read ONNX models. Importing `onnx` is slow, so `byoc.load` imports this package only for such a model."""

from byoc.onnx.reader import parse_model

__all__ = ["parse_model"]
