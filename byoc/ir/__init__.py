"""The graph IR: types, values, nodes, the graph, its text form and its verifier."""

from byoc.ir.garbage import collecting_rarely
from byoc.ir.graph import DEFAULT_SIGNATURE, Graph, Signature, State
from byoc.ir.nodes import Node, Operator, Value
from byoc.ir.text import quoted
from byoc.ir.types import (
    Array,
    Quantization,
    Shape,
    TensorType,
    bool_,
    float16,
    float32,
    float64,
    int8,
    int16,
    int32,
    int64,
    read_only,
    uint8,
)
from byoc.ir.verifier import verify
