"""Decide what runs where. Targets propose matches; overlaps, cycles and escapes are settled here."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from byoc.backend import Region, Target
from byoc.ir import Graph, Node, float32, quoted
from byoc.ops import is_builtin
from byoc.partition.regions import form_groups
from byoc.pattern import Match, Pattern, Reject, find_matches, value

_LEFT_OVER = Pattern("left over", value())


@dataclass(frozen=True)
class Partition:
    graph: Graph
    regions: tuple[tuple[Target | None, Region], ...]
    """In running order. A region that no target claimed has None, and is the CPU's.

    Such a region holds either byoc's operators alone, or only operators that the user defined.
    """
    reasons: Mapping[Node, tuple[str, ...]]
    """For each node left to the CPU, why each target in turn did not take it."""


def partition(graph: Graph, targets: Sequence[Target]) -> Partition:
    """Targets are tried in order, and within a target the first pattern that matches wins."""
    claims: list[tuple[int, Match]] = []
    taken: set[Node] = set()
    offers = [_Offer(target) for target in targets]
    for owner, offer in enumerate(offers):
        for match in find_matches(graph, offer.patterns, taken, offer.record):
            claims.append((owner, match))
            taken.update(match.nodes)

    left_over = [node for node in graph.nodes if node not in taken]
    claims += [(len(targets) + is_builtin(node.op), Match(_LEFT_OVER, (node,), {})) for node in left_over]
    claims.sort(key=lambda claim: graph.position[claim[1].root])
    owners = [*targets, None, None]
    regions = tuple((owners[group.owner], Region.of(graph, group.matches)) for group in form_groups(claims))
    reasons = {
        node: (*(offer.reason(node) for offer in offers), *_advice(node, targets)) for node in left_over
    }
    return Partition(graph, regions, reasons)


class _Offer:
    """One target's patterns, and what they said of the nodes that they declined."""

    def __init__(self, target: Target) -> None:
        self.name = target.name
        self.patterns = tuple(target.patterns)
        self._objections: dict[Node, str] = {}

    def record(self, match: Match, objection: Reject) -> None:
        for node in match.nodes:
            self._objections.setdefault(node, objection.reason)

    def reason(self, node: Node) -> str:
        if node in self._objections:
            return f"{self.name}: {self._objections[node]}"
        if wanted_by := [quoted(pattern.name) for pattern in self.patterns if node.op in pattern.operators]:
            patterns = " or ".join(wanted_by)
            return f"{self.name} takes {node.op.name} only within pattern {patterns}, which does not fit here"
        return f"{self.name} has no pattern for {node.op.name}"


def _advice(node: Node, targets: Sequence[Target]) -> list[str]:
    if targets and node.macs and node.inputs[0].dtype == float32:
        return ["the layer is float32, and `byoc quantize` makes an int8 model"]
    return []
