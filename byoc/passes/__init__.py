"""Graph rewrites. A pass is a pure function from graph to graph."""

from collections.abc import Iterable, Iterator

from byoc.errors import GraphError
from byoc.ir import Graph, verify
from byoc.passes.layout import cancel_transposes
from byoc.passes.padding import fold_pads
from byoc.passes.rewrite import Pass, Rewriter, Rule, remove_dead_code, rewrite, transform
from byoc.passes.simplify import (
    fold_constants,
    merge_common_nodes,
    merge_constants,
    split_nodes,
    split_operators,
)
from byoc.passes.tables import fold_tables
from byoc.passes.weights import fold_batch_norms, recognize_biases, transpose_weights

DEFAULT_PASSES: tuple[Pass, ...] = (
    cancel_transposes,
    split_operators,
    remove_dead_code,
    fold_constants,
    transpose_weights,
    recognize_biases,
    fold_batch_norms,
    fold_constants,
    fold_pads,
    fold_tables,
    merge_constants,
    merge_common_nodes,
)


def run_passes(graph: Graph, passes: Iterable[Pass] = DEFAULT_PASSES) -> Iterator[tuple[str, Graph]]:
    """Each pass's name with the verified graph after it. The given graph is taken to be valid."""
    for each in passes:
        name = getattr(each, "__name__", repr(each))
        try:
            result = each(graph)
            if not isinstance(result, Graph):
                raise GraphError(f"it must return a graph, not {result!r}")
            if (
                result.nodes != graph.nodes
                or result.results != graph.results
                or result.inputs != graph.inputs
            ):
                verify(result, well_typed=graph.position)
        except GraphError as error:
            raise GraphError(f"pass {name}: {error}") from error
        graph = result
        yield name, graph


def apply_passes(graph: Graph, passes: Iterable[Pass] = DEFAULT_PASSES) -> Graph:
    """The graph after the last pass."""
    result = graph
    for _, after in run_passes(graph, passes):
        result = after
    return result
