"""Compiles a region into an image: one command stream, packed weights, and an address for each tensor."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby

from byoc.accelerators.npu.assembler import Assembler, Memory
from byoc.accelerators.npu.boxes import Box, Buffer, round_up
from byoc.accelerators.npu.config import Config
from byoc.accelerators.npu.isa import BEAT_BYTES, REPORT_BYTES, Engine, Load, Store, Transfer, disassemble
from byoc.accelerators.npu.layers import View, lower
from byoc.accelerators.npu.mapping import Mapping
from byoc.accelerators.npu.planner import plan
from byoc.accelerators.npu.stage import Stage
from byoc.backend import Region
from byoc.errors import TargetError
from byoc.ir import Value

PAGE = 4096


@dataclass(frozen=True)
class Image:
    """All that a host needs to run a region. Addresses are in system memory."""

    stream: bytes
    stream_address: int
    weights: bytes
    weights_address: int
    tensors: dict[Value, int]
    """The address of each tensor that crosses the bus, in the model's own layout."""
    inputs: Sequence[Value]
    outputs: Sequence[Value]
    """The tensor that holds the bytes of each of the region's outputs."""
    reports_address: int
    turns: dict[Engine, list[str]]
    """The layers that each engine works for, in order. All turns but an engine's last end in a report."""
    busy_cycles: int
    """About how long the lanes work."""

    @property
    def reports_bytes(self) -> int:
        return REPORT_BYTES * sum(len(layers[:-1]) for layers in self.turns.values())

    def __str__(self) -> str:
        return disassemble(self.stream)


def compile_region(config: Config, region: Region) -> Image:
    layers, outputs = lower(region)
    stages = plan(config, layers, outputs)
    addresses = _Addresses()
    crossing = [*region.inputs, *(view.storage for stage in stages for view in (*stage.inputs, stage.output))]
    tensors = {tensor: addresses.take(tensor.type.size) for tensor in dict.fromkeys(crossing)}
    emitter = _Emitter(config, tensors, weights_address=addresses.next)
    for stage in stages:
        emitter.stage(stage)
    weights = b"".join(emitter.weights)
    weights_address = addresses.take(len(weights))

    turns: dict[Engine, list[str]] = {}
    report = addresses.next
    for engine, queue in emitter.assembler.queues.items():
        last_of_turn = [list(entries)[-1] for _, entries in groupby(queue, key=lambda entry: entry.layer)]
        turns[engine] = [entry.layer for entry in last_of_turn]
        for entry in last_of_turn[:-1]:
            entry.command.report, report = report, report + REPORT_BYTES
    reports_address = addresses.take(report - addresses.next)
    stream = emitter.assembler.stream()
    stream_address = addresses.take(len(stream))
    busy = sum(entry.finish - entry.start for entry in emitter.assembler.queues[Engine.COMPUTE])
    return Image(
        stream,
        stream_address,
        weights,
        weights_address,
        tensors,
        region.inputs,
        outputs,
        reports_address,
        turns,
        int(busy),
    )


class _Addresses:
    """Leaves an unmapped page between buffers, where the memory model catches a stray access."""

    def __init__(self) -> None:
        self.next = PAGE

    def take(self, size: int) -> int:
        address, self.next = self.next, self.next + round_up(size, PAGE) + PAGE
        if self.next > 2**32:
            raise TargetError(
                "target npu: this model needs more than its 4 GiB of addresses; use a smaller batch"
            )
        return address


class _Emitter:
    """Writes commands as if each ran after the one before. The assembler finds the overlap."""

    def __init__(self, config: Config, tensors: dict[Value, int], weights_address: int) -> None:
        self.assembler = Assembler(config.latency)
        self.weights: dict[bytes, int] = {}
        """Each distinct block, with its address."""
        self._config, self._tensors, self._weights_end = config, tensors, weights_address
        self._scratchpad = Memory(config.scratchpad_bytes)
        self._weight_memory = Memory(config.weight_rows, block=1)
        self._system = {tensor: Memory(tensor.type.size, tensor.type.size // 1024 + 1) for tensor in tensors}
        self._packed: dict[tuple[Mapping, range, Box, int], bytes] = {}
        # The weight memory is used as a ring, and blocks stay usable until it comes round to them.
        self._resident: dict[bytes, range] = {}
        self._next_row = 0

    def stage(self, stage: Stage) -> None:
        assert stage.layout is not None
        layout = stage.layout
        turns = dict.fromkeys(layout, 0)
        held: dict[View, tuple[int, Box]] = {}
        buffers: dict[View, Buffer] = {}

        def renew(view: View, box: Box) -> None:
            addresses, pitch = layout[view]
            buffers[view] = Buffer(box, addresses[turns[view] % len(addresses)], pitch)
            turns[view] += 1

        for image in range(stage.output.batch):
            for tile in stage.tiles():
                kernels = stage.kernels(tile.channels)
                for index, kernel in enumerate(kernels):
                    boxes = stage.boxes(tile, kernel)
                    for mapping in stage.mappings:
                        layer = mapping.layer
                        for view in layer.inputs:
                            if view in stage.inputs and held.get(view) != (image, boxes[view]):
                                held[view] = image, boxes[view]
                                renew(view, boxes[view])
                                self._transfer(Load, layer.name, view, image, buffers[view])
                        if index == 0:
                            renew(layer.output, boxes[layer.output])
                        sources = [buffers[view] for view in layer.inputs]
                        part = (kernel, index > 0, index < len(kernels) - 1) if len(kernels) > 1 else None
                        self._compute(mapping, sources, buffers[layer.output], part)
                self._transfer(Store, layer.name, stage.output, image, buffers[stage.output])

    def _compute(
        self, mapping: Mapping, sources: list[Buffer], result: Buffer, part: tuple[Box, bool, bool] | None
    ) -> None:
        layer = mapping.layer
        if result.box.is_empty:
            return
        for piece in mapping.pieces(result.box.channels):
            whole = layer.kernel(piece if mapping.fold == 1 else result.box.channels)
            kernel, resume, suspend = part or (whole, False, False)
            for outputs, divisor in mapping.parts(result.box):
                key = mapping, piece, kernel, divisor
                if key not in self._packed:
                    self._packed[key] = mapping.pack(piece, kernel, divisor)
                rows = self._load_weights(layer.name, self._packed[key])
                command = mapping.command(outputs, piece, kernel, sources, result)
                command.weights, command.resume, command.suspend = rows.start, resume, suspend
                cycles = mapping.cycles((*outputs.size[:2], -(-len(piece) // mapping.fold)))
                reads = [
                    (self._weight_memory, rows),
                    *((self._scratchpad, source.extent) for source in sources),
                ]
                self.assembler.add(command, layer.name, cycles, reads, [(self._scratchpad, result.extent)])

    def _load_weights(self, layer: str, block: bytes) -> range:
        if block in self._resident:
            return self._resident[block]
        if block not in self.weights:
            self.weights[block], self._weights_end = self._weights_end, self._weights_end + len(block)
        count = len(block) // self._config.row_bytes
        first = self._next_row if self._next_row + count <= self._config.weight_rows else 0
        rows, self._next_row = range(first, first + count), first + count
        self._resident = {
            other: held
            for other, held in self._resident.items()
            if held.stop <= first or held.start >= rows.stop
        }
        self._resident[block] = rows
        on_chip = first * self._config.row_bytes
        load = Load(
            to_weights=True, address=self.weights[block], on_chip=on_chip, row_bytes=len(block), rows=1
        )
        self.assembler.add(
            load, layer, len(block) / self._config.bytes_per_cycle, [], [(self._weight_memory, rows)]
        )
        return rows

    def _transfer(self, kind: type[Transfer], layer: str, view: View, image: int, buffer: Buffer) -> None:
        for command in _transfers(kind, view, image, buffer):
            extent = range(
                command.address, command.address + (command.rows - 1) * command.stride + command.row_bytes
            )
            command.address += self._tensors[view.storage]
            system, chip = [(self._system[view.storage], extent)], [(self._scratchpad, buffer.extent)]
            cycles = command.rows * (command.row_bytes + BEAT_BYTES) / self._config.bytes_per_cycle
            self.assembler.add(command, layer, cycles, *((system, chip) if kind is Load else (chip, system)))


def _transfers(kind: type[Transfer], view: View, image: int, buffer: Buffer) -> Iterator[Transfer]:
    """The fewest commands that move a buffer's box. Their addresses count from the tensor's start."""
    if buffer.box.is_empty:
        return
    (height, width, depth), (rows, columns, channels) = view.size, buffer.box
    address = ((image * height + rows.start) * width + columns.start) * depth + channels.start
    # Each axis as its count and its step on either side. One that continues the axis before joins it.
    axes = [(len(channels), 1, 1)]
    for count, stride, pitch in (
        (len(columns), depth, len(channels)),
        (len(rows), width * depth, buffer.pitch),
    ):
        inner, inner_stride, inner_pitch = axes[-1]
        if (stride, pitch) == (inner * inner_stride, inner * inner_pitch):
            axes[-1] = inner * count, inner_stride, inner_pitch
        elif count > 1:
            axes.append((count, stride, pitch))
    (row_bytes, _, _), (count, stride, pitch), (commands, outer_stride, outer_pitch) = (
        axes + [(1, 0, 0)] * 2
    )[:3]
    for index in range(commands):
        yield kind(
            address=address + index * outer_stride,
            stride=stride,
            on_chip=buffer.address + index * outer_pitch,
            pitch=pitch,
            row_bytes=row_bytes,
            rows=count,
        )
