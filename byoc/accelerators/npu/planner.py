"""Cuts a region's operations into the stages that take the fewest cycles."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import product
from typing import NamedTuple

from byoc.accelerators.npu.boxes import Size, ceil_div, overlap, round_up
from byoc.accelerators.npu.config import Config
from byoc.accelerators.npu.isa import MACS_PER_LANE, Base
from byoc.accelerators.npu.layouts import ByteStorage, View
from byoc.accelerators.npu.mappings import Mapping, best_mapping
from byoc.accelerators.npu.operations import Operation
from byoc.accelerators.npu.stage import FusedGroup, StageTiling, Turn, estimate
from byoc.errors import TargetError

LONGEST_STAGE = 64
"""Bounds the search. Longer stages would save next to nothing."""
TILINGS_AT_ONCE = 8
"""How many of the largest tiles that may still fit are tried for each run of operations."""


class _Uses(NamedTuple):
    """When an operation's result is read, by the indices of the readers."""

    last: int
    first_elsewhere: int
    """The first that reads it in another frame, and so from system memory."""


class _Candidate(NamedTuple):
    cost: float
    """Of the region up to the end of this stage."""
    stage: FusedGroup


def plan(config: Config, operations: Sequence[Operation]) -> list[FusedGroup]:
    endings = _endings(config, operations)
    stages: list[FusedGroup] = []
    end = len(operations)
    while end:
        stages.append(endings[end - 1].stage)
        end -= len(stages[-1].mappings)
    return stages[::-1]


def least_cycles(config: Config, operations: Sequence[Operation]) -> float:
    """An estimate of what their plan takes."""
    return _endings(config, operations)[-1].cost


def _endings(config: Config, operations: Sequence[Operation]) -> list[_Candidate]:
    """For each operation, the last stage of the cheapest way to run all up to it."""
    uses = _uses(operations)
    mappings = [best_mapping(config, operation) for operation in operations]
    costs: list[float] = [0]
    endings = []
    for end in range(1, len(operations) + 1):
        cost, alone = _alone(mappings[end - 1])
        candidates = [_Candidate(costs[-1] + cost, alone)]
        candidates += _fused(mappings[:end], uses, costs, candidates[0].cost)
        best = next(each for each in sorted(candidates, key=lambda each: each.cost) if each.stage.slots)
        costs.append(best.cost)
        endings.append(best)
    return endings


def _uses(operations: Sequence[Operation]) -> list[_Uses]:
    readers: dict[ByteStorage, list[tuple[int, View]]] = defaultdict(list)
    uses, never = [], len(operations)
    for index, operation in reversed(list(enumerate(operations))):
        output = operation.output
        near, far = [], []
        for reader, view in readers[output.storage]:
            if view.frame == output.frame:
                near += [reader] * overlap(view.channels, output.channels)
            else:
                far += [reader] * overlap(view.layout.addresses, output.layout.addresses)
        last = never if output.storage.base is Base.OUTPUTS else max(near + far, default=never)
        uses.append(_Uses(last, min(far, default=never)))
        for view in operation.inputs:
            readers[view.storage].append((index, view))
    return uses[::-1]


def _shrinking(extent: int, multiple: int = 1) -> list[int]:
    """Lengths that cut an extent into more and more nearly equal parts."""
    lengths, parts = [extent], 1
    while lengths[-1] > multiple:
        parts += 1 + parts // 4
        lengths.append(min(round_up(ceil_div(extent, parts), multiple), extent))
    return list(dict.fromkeys(lengths))


def _halving(extent: int, multiple: int = 1) -> list[int]:
    lengths = (
        round_up(ceil_div(extent, 1 << halvings), multiple) for halvings in range(extent.bit_length() + 1)
    )
    return list(dict.fromkeys(min(length, extent) for length in lengths))


def _stripes(last: Mapping) -> Iterator[StageTiling]:
    """Ways to cut the last operation of several, from the fewest turns to the most."""
    height, width, channels = last.operation.output.size
    if last.sums_across_tiles:
        rows, columns, depth = last.kernel_size
        for stripe in _shrinking(rows):
            yield StageTiling(replace(last, kernel_size=(stripe, columns, depth)), (1, 1, channels))
        return
    yield from (StageTiling(last, (rows, width, channels)) for rows in _shrinking(height))
    yield from (StageTiling(last, (1, columns, channels)) for columns in _shrinking(width)[1:])


def _fused(
    mappings: Sequence[Mapping], uses: Sequence[_Uses], costs: Sequence[float], to_beat: float
) -> Iterator[_Candidate]:
    """Stages of two or more operations that end with the last one. They may prove not to fit."""
    end, last = len(mappings), mappings[-1]
    if not last.fits:
        return
    capacity, output = last.config.scratchpad_bytes, last.operation.output
    untried = _stripes(last)
    growing: list[tuple[StageTiling, Turn]] = []
    stores: set[Operation] = set()
    for start in range(end - 2, max(end - 1 - LONGEST_STAGE, -1), -1):
        mapping = mappings[start]
        own = mapping.operation.output
        if uses[start].first_elsewhere < end or not mapping.fits or own.batch != output.batch:
            return
        if last.sums_across_tiles and own.frame == output.frame:
            return
        if uses[start].last >= end:
            stores.add(mapping.operation)
        for _, turn in growing:
            turn.prepend(mapping, mapping.operation in stores)
        growing = [(tiling, turn) for tiling, turn in growing if turn.least_memory <= capacity]
        while len(growing) < TILINGS_AT_ONCE and (tiling := next(untried, None)):
            turn = tiling.typical_turn()
            for earlier in reversed(mappings[start:-1]):
                turn.prepend(earlier, earlier.operation in stores)
            growing += [(tiling, turn)] * (turn.least_memory <= capacity)
        for tiling, turn in growing:
            if (total := costs[start] + estimate(tiling, turn)) < to_beat:
                yield _Candidate(total, FusedGroup(tiling, turn.snapshot(), stores))
        # Halos only grow, so a run whose compute alone is well behind will not catch up.
        spare = (to_beat - costs[start]) * 1.1
        growing = [(tiling, turn) for tiling, turn in growing if turn.cycles * tiling.turns < spare]
        if not growing:
            return


def _alone(whole: Mapping) -> _Candidate:
    """The best stage of one operation. Its kernel is cut only if no tile of outputs fits otherwise."""
    for tilings in (_tiled(whole) if whole.fits else (), _reduced_in_parts(whole)):
        candidates = []
        for tiling in tilings:
            turn = tiling.typical_turn()
            candidates.append(_Candidate(estimate(tiling, turn), FusedGroup(tiling, turn, ())))
        for candidate in sorted(candidates, key=lambda each: each.cost):
            if candidate.stage.slots:
                return candidate
    raise TargetError(f"target npu: no tile of layer {whole.operation.name!r} fits; raise sram_kib")


def _may_fit(tiling: StageTiling) -> bool:
    return FusedGroup(tiling, tiling.typical_turn(), ()).slots is not None


def _tiled(folded: Mapping) -> Iterator[StageTiling]:
    height, width, depth = folded.operation.output.size
    plain = folded if folded.fold == 1 else best_mapping(folded.config, folded.operation, may_fold=False)
    for channels, columns in product(_halving(depth, folded.channel_multiple), _halving(width)):
        mapping, whole_rows = folded if channels == depth else plain, (channels, columns) == (depth, width)
        heights = _shrinking(height) if whole_rows else _halving(height)
        for index, rows in enumerate(heights):
            if _may_fit(StageTiling(mapping, (rows, columns, channels))):
                # Smaller tiles hide more of their traffic.
                yield from (StageTiling(mapping, (each, columns, channels)) for each in heights[index:][:6])
                if whole_rows and rows >= (height if mapping.may_prefer_tall_tiles else min(height, 4)):
                    yield from (
                        StageTiling(mapping, (1, each, depth)) for each in _halving(width)[1:4] if height == 1
                    )
                    return
                break


def _reduced_in_parts(whole: Mapping) -> Iterator[StageTiling]:
    """A tile is then one group of channels, and no more pixels than a lane has partial sums."""
    config, operation = whole.config, whole.operation
    height, width, depth = operation.output.size
    rows, columns, channels = whole.kernel_size
    kernel_sizes: list[Size] = [(each, columns, channels) for each in _halving(rows)]
    kernel_sizes += [(1, each, channels) for each in _halving(columns)]
    kernel_sizes += [(1, 1, each) for each in _halving(channels, MACS_PER_LANE)]
    for kernel_size, pixels in product(dict.fromkeys(kernel_sizes), _halving(config.partials)):
        mapping, across = type(whole)(config, operation, kernel_size), min(width, pixels)
        if mapping.fits:
            tile_depth = depth if whole.sums_across_tiles else min(depth, config.lanes)
            for each in {tile_depth, min(depth, config.lanes)}:
                yield StageTiling(mapping, (min(height, pixels // across), across, each))
