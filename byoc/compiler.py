"""Graph in, Program out: passes, then the partition, then one kernel for each region."""

from collections.abc import Iterable, Sequence

from byoc.backend import Target
from byoc.ir import Graph
from byoc.partition import Partition, partition
from byoc.passes import DEFAULT_PASSES, Pass, remove_dead_code, run_passes, split_operators
from byoc.runtime import Program, Stage


def plan(graph: Graph, targets: Sequence[Target], passes: Iterable[Pass] = DEFAULT_PASSES) -> Partition:
    """Decide what runs where, and build nothing."""
    # Whatever the user's passes did, targets see only primitives whose results are needed.
    for _, graph in run_passes(graph, [*passes, split_operators, remove_dead_code]):  # noqa: B007, B020
        pass
    return partition(graph, targets)


def compile_graph(
    graph: Graph, targets: Sequence[Target], host: Target, passes: Iterable[Pass] = DEFAULT_PASSES
) -> Program:
    """`host` compiles all that the targets leave."""
    planned = plan(graph, targets, passes)
    stages = [
        Stage(target or host, region, (target or host).compile(region)) for target, region in planned.regions
    ]
    return Program(planned.graph, stages, targets, host, planned.reasons)
