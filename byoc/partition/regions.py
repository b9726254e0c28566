"""Group matches into regions that are as large as they can be without making a cycle."""

from collections.abc import Iterable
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


def form_groups(claims: Iterable[tuple[int, Match]]) -> list[Group]:
    """Groups in running order, from (owner, match) pairs in running order.

    A match joins its owner's latest group, unless that group feeds it by way of another. So each
    group of an owner feeds the next through someone else's, and no two of them could be merged.
    """
    groups: list[Group] = []
    latest: dict[int, Group] = {}
    source: dict[Value, Group] = {}
    for owner, match in claims:
        feeders = {source[value] for node in match.nodes for value in node.inputs if value in source}
        group = latest.get(owner)
        if group is None or group.reaches(feeders - {group}):
            group = latest[owner] = Group(owner)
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
