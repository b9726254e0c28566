"""Group matches into regions that are as large as they can be without making a cycle."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from graphlib import TopologicalSorter

from byoc.ir import Value
from byoc.pattern import Match


@dataclass(eq=False)
class Group:
    owner: int
    matches: list[Match] = field(default_factory=list)
    readers: dict["Group", None] = field(default_factory=dict)
    """The groups that read its results. A dict, so that its order does not depend on hashes."""

    def reaches(self, others: set["Group"]) -> bool:
        seen, frontier = set(self.readers), list(self.readers)
        while frontier:
            group = frontier.pop()
            if group in others:
                return True
            frontier += [reader for reader in group.readers if reader not in seen]
            seen.update(group.readers)
        return False


def _earliest_open(groups: Sequence[Group], feeders: set[Group]) -> Group | None:
    """Each of these groups feeds the next, so those that a match can join without a cycle come last."""
    earliest = None
    for group in reversed(groups):
        if (others := feeders - {group}) and group.reaches(others):
            break
        earliest = group
    return earliest


def form_groups(claims: Iterable[tuple[int, Match]]) -> list[Group]:
    """Groups in running order, from (owner, match) pairs in running order.

    A match joins the earliest group of its owner that does not feed it by way of another group. If there
    is none, it starts a new one. So each group of an owner feeds the next through someone else's, and no
    two of them could be merged.
    """
    groups: list[Group] = []
    owned: dict[int, list[Group]] = defaultdict(list)
    source: dict[Value, Group] = {}
    for owner, match in claims:
        feeders = {source[value] for node in match.nodes for value in node.inputs if value in source}
        group = _earliest_open(owned[owner], feeders)
        if group is None:
            group = Group(owner)
            owned[owner].append(group)
            groups.append(group)
        group.matches.append(match)
        for feeder in feeders - {group}:
            feeder.readers[group] = None
        source.update(dict.fromkeys(match.root.outputs, group))

    order: TopologicalSorter[Group] = TopologicalSorter(dict.fromkeys(groups, ()))
    for group in groups:
        for reader in group.readers:
            order.add(reader, group)
    return list(order.static_order())
