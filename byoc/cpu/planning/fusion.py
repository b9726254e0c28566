"""The fusion rule: a node joins the elementwise nodes that are the only users of its result."""

from collections.abc import Iterator

from byoc import ops
from byoc.cpu import lowerings  # noqa: F401  (it fills the registry)
from byoc.cpu.emit.registry import ELEMENTWISE, TAKES_EPILOGUE, broadcast_operands
from byoc.cpu.machine import BYTE_PERMUTES, Machine
from byoc.ir import Graph, Node, Value

# These bound the size of a function, and so keep compile time linear. A kernel repeats its epilogue.
_LONGEST_CHAIN, _LONGEST_WITH_KERNEL = 40, 12
_WORTH_A_LOOP = 4096  # Fewer elements do not repay another step.


def _would_stall(machine: Machine, node: Node) -> bool:
    """Whether a node runs faster in a loop of its own than among a kernel's stores.

    Without byte permutes, a table takes a long run of instructions that each wait for the last. A kernel has
    too few results at a time to fill those waits, and too few registers left.
    """
    is_slow = "avx2" in machine.isa.features and BYTE_PERMUTES not in machine.isa.features
    return node.op is ops.lookup and is_slow and node.output.type.size >= _WORTH_A_LOOP


def _can_feed(graph: Graph, machine: Machine, earlier: list[Node], value: Value, later: list[Node]) -> bool:
    """Whether two chains can be one, in which `value`, the earlier chain's result, is never in memory."""
    users = graph.users(value)
    if graph.is_output(value) or value.shape != later[-1].outputs[0].shape:
        return False
    if not all(user in later and user.op in ELEMENTWISE for user in users):
        return False
    if any(value in user.inputs[len(broadcast_operands(user)) :] for user in users):
        return False
    joined = earlier + later
    kernels = [node for node in joined if node.op not in ELEMENTWISE]
    if not kernels:
        return len(joined) <= _LONGEST_CHAIN
    if len(kernels) > 1 or kernels[0].op not in TAKES_EPILOGUE or len(joined) > _LONGEST_WITH_KERNEL:
        return False
    if any(_would_stall(machine, node) for node in later):
        return False
    # A kernel may merge all axes but the last.
    operands = (each for node in joined if node.op in ELEMENTWISE for each in broadcast_operands(node))
    return all(each.shape == value.shape or set(each.shape[:-1]) <= {1} for each in operands)


def fuse(graph: Graph, machine: Machine, across_layers: bool = True) -> Iterator[list[Node]]:
    """Chains of nodes, in an order that they can run in. Only a chain's last result is used outside it.

    A chain has at most one node that is not elementwise, which is its kernel and comes first.
    """
    chains: dict[Node, list[Node]] = {}  # By their last nodes, in whose order they run.
    for node in graph.nodes:
        chain = [node]
        # A value with several users is tried again with each chain that joins, until the last of them has.
        waiting = list(node.inputs) if node.op in ELEMENTWISE else []
        for value in waiting:
            producer = graph.producer(value)
            if producer not in chains or not (across_layers or producer.layer == node.layer):
                continue
            if _can_feed(graph, machine, chains[producer], value, chain):
                earlier = chains.pop(producer)
                waiting += [each for member in earlier if member.op in ELEMENTWISE for each in member.inputs]
                chain = sorted(earlier + chain, key=lambda member: member.op in ELEMENTWISE)
        chains[node] = chain
    return iter(chains.values())
