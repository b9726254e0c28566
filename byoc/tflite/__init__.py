"""Read and write the TFLite file format."""

from byoc.tflite.reader import parse_model
from byoc.tflite.writer import serialize_model, write_model

__all__ = ["parse_model", "serialize_model", "write_model"]
