"""The ONNX operators that byoc knows. Each has a function that builds it from layers: see `binding.py`."""

from byoc.onnx.binding import Translation
from byoc.onnx.operators import (
    arithmetic,
    constants,
    functions,
    indexing,
    movement,
    normalizing,
    products,
    quantized,
    reducing,
    resizing,
    sampling,
    windows,
)

_FAMILIES = (
    *(arithmetic, constants, functions, indexing, movement, normalizing),
    *(products, quantized, reducing, resizing, sampling, windows),
)
TRANSLATIONS: dict[str, Translation] = {
    name: translation for family in _FAMILIES for name, translation in family.TRANSLATIONS.items()
}

BY_DEFINITION = (
    *(
        "Attention",
        "Celu",
        "CenterCropPad",
        "GeGLU",
        "MeanVarianceNormalization",
    ),
    *("RotaryEmbedding", "Selu", "Softsign", "SwiGLU", "Swish", "ThresholdedRelu"),
)
"""ONNX defines these in terms of other operators, and byoc translates that definition."""
