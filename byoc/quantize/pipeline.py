"""The steps of quantizing, in order."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from byoc.errors import InputError, ModelError
from byoc.ir import Array, Graph, int8
from byoc.ops import layers
from byoc.passes import fold_constants, remove_dead_code
from byoc.quantize.calibration import Runner, TensorProbe, calibrate, quickest
from byoc.quantize.convert import Recipe
from byoc.quantize.equalize import equalize
from byoc.quantize.precision import floats, is_convertible, wider_types
from byoc.quantize.search import Search, Widened

IO_TYPES = ("int8", "uint8", "int16", "float32")
ACTIVATION_TYPES = ("auto", "int8", "int16")
GOAL_DB = 20.0


@dataclass(frozen=True)
class Quantized:
    graph: Graph
    widened: Sequence[Widened] = ()
    """The layers that were kept out of int8 to reach the goal, those that would cost the most first."""


def quantize(graph: Graph, samples: Iterable[Sequence[Array]], **options: Any) -> Graph:
    """The graph in integers, with ranges from samples of its inputs. See `quantize_and_explain`."""
    return quantize_and_explain(graph, samples, **options).graph


def quantize_and_explain(
    graph: Graph,
    samples: Iterable[Sequence[Array]],
    *,
    io: str | None = None,
    activations: str = "auto",
    goal_db: float | None = GOAL_DB,
    runner: Runner = quickest,
    progress: Callable[[str], None] = lambda status: None,
) -> Quantized:
    """The graph in integers, with the layers that had to stay wider than int8.

    `activations` is "int8", "int16" or "auto", which is int8 but for the fewest layers that must be wider
    for a signal-to-noise ratio of `goal_db` on the samples. With a goal of None the result is not measured.
    Float inputs and outputs become `io`, by default int16 with int16 activations and otherwise int8.
    """
    io = io or ("int16" if activations == "int16" else "int8")
    if io not in IO_TYPES:
        raise InputError(f"inputs and outputs can be {', '.join(IO_TYPES)}, not {io!r}")
    if activations not in ACTIVATION_TYPES:
        raise InputError(f"activations can be {', '.join(ACTIVATION_TYPES)}, not {activations!r}")
    if goal_db is not None and not 0 <= goal_db <= 60:
        raise InputError(f"the goal is a signal-to-noise ratio from 0 to 60 dB, not {goal_db}")
    listed = samples if isinstance(samples, Sequence) else list(samples)
    recipe, io_type = _calibrated(graph, listed, runner, progress), np.dtype(io)
    if activations == "int16":
        return Quantized(recipe.build(wider_types(recipe.convertible), io_type))
    if goal_db is not None:
        search = Search(recipe, listed, io_type, goal_db, runner, progress)
        if search.narrow_ranges() and activations == "auto":
            types, widened = search.widen()
            return Quantized(recipe.build(types, io_type), widened)
    return Quantized(recipe.build(dict.fromkeys(recipe.convertible, int8), io_type))


def _calibrated(
    graph: Graph, samples: Sequence[Sequence[Array]], runner: Runner, show: Callable[[str], None]
) -> Recipe:
    graph = remove_dead_code(fold_constants(graph))
    if any(value.type.quant for node in graph.nodes for value in node.outputs):
        raise ModelError("the model is quantized already; give its float32 form")
    if graph.state:
        raise ModelError("byoc cannot quantize a model that keeps state; let its converter quantize it")
    if not any(map(is_convertible, graph.nodes)):
        raise ModelError("the model has no float32 layer to quantize")
    if not samples:
        raise InputError("quantizing needs at least one sample")
    probe = TensorProbe(graph, samples, runner, show)
    even = equalize(graph, probe.tensors("measuring channels"))
    return Recipe(even.graph, calibrate(even.graph, map(even.tensors, probe.tensors("calibrating"))))


def float_layers(graph: Graph) -> list[str]:
    """The layers that compute on floats, the conversions aside."""
    return [node.layer for node in graph.nodes if floats(node.inputs) and node.op is not layers.quantize]


def share_in_8_bits(graph: Graph) -> float:
    """The share of a graph's MACs whose data has 8 bits. It is 1 for a graph with no MACs."""
    total = sum(node.macs for node in graph.nodes)
    narrow = sum(node.macs for node in graph.nodes if node.macs and node.inputs[0].dtype.itemsize == 1)
    return narrow / total if total else 1.0
