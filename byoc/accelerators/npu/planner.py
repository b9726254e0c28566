"""Cuts a region's layers into the stages that take the fewest cycles."""

from collections.abc import Collection, Iterator, Sequence
from itertools import product

from byoc.accelerators.npu.boxes import Size, ceil_div, round_up
from byoc.accelerators.npu.config import Config
from byoc.accelerators.npu.isa import MACS_PER_LANE, Mode
from byoc.accelerators.npu.mapping import Mapping
from byoc.accelerators.npu.operations import Operation
from byoc.accelerators.npu.stage import FusedGroup
from byoc.ir import Value

LONGEST_STAGE = 48
"""Bounds the search. Longer stages would save next to nothing."""


def plan(config: Config, layers: Sequence[Operation], outputs: Collection[Value]) -> list[FusedGroup]:
    mappings = [Mapping.best(config, layer, may_fold=True) for layer in layers]
    last_use = {view.storage: index for index, layer in enumerate(layers) for view in layer.inputs}
    last_use |= dict.fromkeys(outputs, len(layers))
    # The cheapest way to run the first n layers, for each n.
    best: list[tuple[float, list[FusedGroup]]] = [(0, [])]
    for end in range(1, len(layers) + 1):
        endings = [_alone(mappings[end - 1]), *_fused(mappings[:end], last_use)]
        stage = min(endings, key=lambda stage: best[end - len(stage.mappings)][0] + stage.cost)
        cost, stages = best[end - len(stage.mappings)]
        best.append((cost + stage.cost, [*stages, stage]))
    return best[-1][1]


def _shrinking(extent: int, multiple: int = 1) -> list[int]:
    """Lengths that cut an extent into more and more nearly equal parts."""
    lengths, parts = [extent], 1
    while lengths[-1] > multiple:
        parts += 1 + parts // 8
        lengths.append(min(round_up(ceil_div(extent, parts), multiple), extent))
    return list(dict.fromkeys(lengths))


def _halving(extent: int, multiple: int = 1) -> list[int]:
    lengths = (
        round_up(ceil_div(extent, 1 << halvings), multiple) for halvings in range(extent.bit_length() + 1)
    )
    return list(dict.fromkeys(min(length, extent) for length in lengths))


def _fused(mappings: Sequence[Mapping], last_use: dict[Value, int]) -> Iterator[FusedGroup]:
    """Stages of two or more layers that end with the last one, each in the tallest stripes that fit."""
    last = mappings[-1]
    height, width, channels = last.layer.output.size
    heights = _shrinking(height)
    read = set(last.layer.inputs)
    for start in range(len(mappings) - 2, max(len(mappings) - 1 - LONGEST_STAGE, -1), -1):
        layer = mappings[start].layer
        storage = layer.output.storage
        stays_inside = {view for view in read if view.storage is storage} == {layer.output}
        if not (stays_inside and last_use[storage] < len(mappings) and mappings[start].fits and last.fits):
            return
        read.update(layer.inputs)
        while not (stage := FusedGroup(last.config, mappings[start:], (heights[0], width, channels))).layout:
            del heights[0]
            if not heights:
                return
        yield stage


def _alone(whole: Mapping) -> FusedGroup:
    """The best stage of one layer. Its kernel is cut only if no tile of outputs fits otherwise."""
    stages = (whole.fits and list(_tiled(whole))) or list(_reduced_in_parts(whole))
    return min(stages, key=lambda stage: stage.cost)


def _tiled(folded: Mapping) -> Iterator[FusedGroup]:
    config, layer = folded.config, folded.layer
    height, width, depth = layer.output.size
    plain = folded if folded.fold == 1 else Mapping.best(config, layer, may_fold=False)
    for channels, columns in product(_halving(depth, config.lanes), _halving(width)):
        mappings = [folded if channels == depth else plain]
        for rows in _shrinking(height) if (channels, columns) == (depth, width) else _halving(height):
            if (stage := FusedGroup(config, mappings, (rows, columns, channels))).layout:
                yield stage
                if (channels, columns) == (depth, width) and rows >= min(height, 4):
                    return
                break


def _reduced_in_parts(whole: Mapping) -> Iterator[FusedGroup]:
    """A tile is then one group of channels, and no more pixels than a lane has partial sums."""
    config, layer = whole.config, whole.layer
    height, width, depth = layer.output.size
    rows, columns, channels = whole.kernel_size
    kernel_sizes: list[Size] = [(each, columns, channels) for each in _halving(rows)]
    kernel_sizes += [(1, each, channels) for each in _halving(columns)]
    if layer.mode is Mode.DOT:
        kernel_sizes += [(1, 1, each) for each in _halving(channels, MACS_PER_LANE)]
    for kernel_size, pixels in product(kernel_sizes, _halving(config.partials)):
        mapping = Mapping(config, layer, kernel_size)
        across = min(width, pixels)
        stage = FusedGroup(
            config, [mapping], (min(height, pixels // across), across, min(depth, config.lanes))
        )
        if mapping.fits and stage.layout:
            yield stage
