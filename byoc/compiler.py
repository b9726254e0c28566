"""Graph in, Program out: passes, then the partition, then one kernel for each region."""

from collections.abc import Iterable, Sequence
from functools import wraps

from byoc.backend import Kernel, Region, Target
from byoc.errors import TargetError
from byoc.ir import Graph, collecting_rarely, quoted, verify
from byoc.ops import interpret, is_builtin
from byoc.partition import Partition, Partitioner
from byoc.partition.pinning import LayerNames, layers_named
from byoc.passes import (
    DEFAULT_PASSES,
    Pass,
    apply_passes,
    fold_constants,
    remove_dead_code,
    split_nodes,
    split_operators,
)
from byoc.runtime import HOST, Program, Stage


@collecting_rarely()
def plan(
    graph: Graph,
    targets: Sequence[Target],
    passes: Iterable[Pass] = DEFAULT_PASSES,
    keep_on_cpu: LayerNames = (),
) -> Partition:
    """Decide what runs where, and build nothing."""
    verify(graph)
    partitioner = Partitioner(targets, layers_named(keep_on_cpu, graph))

    @wraps(split_operators)
    def split_unclaimed(graph: Graph) -> Graph:
        graph = fold_constants(graph)
        while any(node.op.whole for node in graph.nodes):
            whole = {node for node in partitioner.unclaimed(graph) if node.op.whole}
            if not whole:
                break
            graph = split_nodes(graph, whole)
        return graph

    # Whole operators are offered before the other passes run, because those passes work on their parts.
    if partitioner.wants_whole_operators:
        passes = [split_unclaimed if each is split_operators else each for each in passes]
    graph = apply_passes(graph, [*passes, remove_dead_code])
    while True:
        planned = partitioner.partition(graph)
        # A composite is offered whole first. If no target takes it, its parts are offered in turn.
        unclaimed = {node for node in planned.reasons if node.op.expansion}
        if not unclaimed:
            return planned
        graph = apply_passes(split_nodes(graph, unclaimed), [fold_constants, remove_dead_code])


@collecting_rarely()
def compile_graph(planned: Partition, targets: Sequence[Target], host: Target, cpu: Target) -> Program:
    """`host` compiles all that the targets leave. `cpu` gives the results that `verify` compares with."""
    stages = [
        Stage(target, region, target.compile(region))
        if target
        else Stage(host, region, _host_kernel(host, region))
        for target, region in planned.regions
    ]

    def on_cpu(part: Graph) -> Program:
        return compile_graph(plan(Graph(part.inputs, part.nodes, part.outputs), (), passes=()), (), cpu, cpu)

    return Program(planned.graph, stages, targets, host, planned.reasons, on_cpu, planned.kept)


def _host_kernel(host: Target, region: Region) -> Kernel:
    """A user's own operators have regions to themselves, called from Python so that exceptions pass."""
    node = region.nodes[0]
    if is_builtin(node.op):
        return host.compile(region)
    if host.name != HOST:
        raise TargetError(
            f"target {host.name} cannot run {node.op.name} of layer {quoted(node.layer)}, which is Python; "
            "make it a composite of byoc's operators, or offload it"
        )
    return lambda inputs, meter: interpret(region, *inputs)
