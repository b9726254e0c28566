"""Lay out a graph with a layer on each row, and its edges as rails beside them."""

import itertools
from collections.abc import Mapping
from dataclasses import dataclass

from byoc.runtime import Program
from byoc.tables import grouped

ROW_HEIGHT = 28
_RAIL_GAP, _MARGIN, _MOST_RAILS = 9, 8, 12


@dataclass(frozen=True)
class Piece:
    """Neighbouring operators of one layer that run on one target."""

    target: str
    operators: list[str]


@dataclass(frozen=True)
class GraphRow:
    number: int
    name: str
    result: str
    pieces: list[Piece]
    target: str
    """An accelerator that runs some of the layer, or else the host."""


@dataclass(frozen=True)
class Drawing:
    rows: list[GraphRow]
    edges: list[str]
    """As SVG paths."""
    spine: int
    """The x of the layers' dots."""
    row_height: int = ROW_HEIGHT


def draw_graph(program: Program, numbers: Mapping[str, int]) -> Drawing:
    graph = program.graph
    placed = {node: stage.target.name for stage in program.stages for node in stage.region.nodes}
    rows = []
    for name, nodes in grouped(graph.nodes, lambda node: node.layer).items():
        runs = itertools.groupby(nodes, placed.__getitem__)
        pieces = [Piece(target, [node.op.name for node in run]) for target, run in runs]
        target = min((piece.target for piece in pieces), key=program.host.name.__eq__)
        rows.append(GraphRow(numbers[name], name, str(nodes[-1].outputs[0].type), pieces, target))

    sources = ((graph.producer(value), node) for node in graph.nodes for value in node.inputs)
    ends = {(numbers[source.layer], numbers[node.layer]) for source, node in sources if source}
    rails = _rails({(min(pair), max(pair)) for pair in ends if pair[0] != pair[1]})
    spine = _MARGIN + _RAIL_GAP * max(rails.values(), default=0)
    return Drawing(rows, [_path(*edge, spine, rail) for edge, rail in rails.items()], spine)


def _rails(edges: set[tuple[int, int]]) -> dict[tuple[int, int], int]:
    """Rail 0 joins neighbours. A longer edge takes the nearest rail that is free, short edges first."""
    taken: list[set[int]] = [set() for _ in range(_MOST_RAILS + 1)]
    rails = {}
    for top, bottom in sorted(edges, key=lambda edge: (edge[1] - edge[0], edge)):
        span = range(top, bottom)
        free = (rail for rail in range(1, _MOST_RAILS) if taken[rail].isdisjoint(span))
        rails[top, bottom] = rail = 0 if len(span) == 1 else next(free, _MOST_RAILS)
        taken[rail].update(span)
    return rails


def _path(top: int, bottom: int, spine: int, rail: int) -> str:
    start, end, x = (top - 0.5) * ROW_HEIGHT, (bottom - 0.5) * ROW_HEIGHT, spine - _RAIL_GAP * rail
    bend = ROW_HEIGHT / 2
    return f"M{spine} {start}Q{x} {start} {x} {start + bend}V{end - bend}Q{x} {end} {spine} {end}"
