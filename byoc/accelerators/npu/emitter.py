"""Writes each stage's commands as if one ran after the other. The assembler finds the overlap."""

from collections.abc import Iterator, Sequence
from itertools import cycle, product
from typing import NamedTuple

from byoc.accelerators.npu.assembler import AccessLog, Assembler
from byoc.accelerators.npu.boxes import Box, PlacedBox, ceil_div
from byoc.accelerators.npu.config import Config
from byoc.accelerators.npu.isa import BEAT_BYTES, Load, Store, Transfer
from byoc.accelerators.npu.mapping import Mapping
from byoc.accelerators.npu.operations import View
from byoc.accelerators.npu.stage import FusedGroup
from byoc.ir import Value


class _Pass(NamedTuple):
    """One part of a kernel that is too large for one command."""

    kernel: Box
    resume: bool = False
    suspend: bool = False


class _Buffers:
    """What a stage has in the scratchpad."""

    def __init__(self, stage: FusedGroup) -> None:
        assert stage.layout is not None
        self._slots = {view: (cycle(addresses), pitch) for view, (addresses, pitch) in stage.layout.items()}
        self._held: dict[View, tuple[int, PlacedBox]] = {}

    def __getitem__(self, view: View) -> PlacedBox:
        return self._held[view][1]

    def holds(self, view: View, image: int, box: Box) -> bool:
        return view in self._held and (self._held[view][0], self[view].box) == (image, box)

    def renew(self, view: View, image: int, box: Box) -> PlacedBox:
        addresses, pitch = self._slots[view]
        self._held[view] = image, PlacedBox(box, next(addresses), pitch)
        return self[view]


class _Ring:
    """The weight memory. A block stays usable until the ring comes round to it."""

    def __init__(self, rows: int) -> None:
        self.resident: dict[bytes, range] = {}
        self._rows, self._next = rows, 0

    def admit(self, block: bytes, count: int) -> range:
        first = self._next if self._next + count <= self._rows else 0
        self._next = first + count
        for other, rows in list(self.resident.items()):
            if first < rows.stop and rows.start < self._next:
                del self.resident[other]
        self.resident[block] = range(first, self._next)
        return self.resident[block]


class Emitter:
    def __init__(self, config: Config, tensors: dict[Value, int], weights_address: int) -> None:
        self.assembler = Assembler(config.latency)
        self.weights: dict[bytes, int] = {}
        """Each distinct block, with its address."""
        self._config, self._tensors, self._weights_end = config, tensors, weights_address
        self._scratchpad = AccessLog(config.scratchpad_bytes)
        self._weight_memory = AccessLog(config.weight_rows, block=1)
        self._system = {
            tensor: AccessLog(tensor.type.size, tensor.type.size // 1024 + 1) for tensor in tensors
        }
        self._packed: dict[tuple[Mapping, range, Box, int], bytes] = {}
        self._ring = _Ring(config.weight_rows)

    def emit(self, stage: FusedGroup) -> None:
        buffers, last = _Buffers(stage), stage.mappings[-1].layer
        for image, tile in product(range(stage.output.batch), stage.tiles()):
            kernels = stage.kernels(tile.channels)
            for index, kernel in enumerate(kernels):
                part = _Pass(kernel, index > 0, index < len(kernels) - 1) if len(kernels) > 1 else None
                self._layers(stage, buffers, image, stage.boxes(tile, kernel), part)
            self._transfer(Store, last.name, stage.output, image, buffers[stage.output])

    def _layers(
        self, stage: FusedGroup, buffers: _Buffers, image: int, boxes: dict[View, Box], part: _Pass | None
    ) -> None:
        for mapping in stage.mappings:
            layer = mapping.layer
            for view in layer.inputs:
                if not buffers.holds(view, image, boxes[view]):
                    self._transfer(Load, layer.name, view, image, buffers.renew(view, image, boxes[view]))
            sources = [buffers[view] for view in layer.inputs]
            if not (part and part.resume):
                buffers.renew(layer.output, image, boxes[layer.output])
            if not boxes[layer.output].is_empty:
                self._compute(mapping, sources, buffers[layer.output], part)

    def _compute(
        self, mapping: Mapping, sources: Sequence[PlacedBox], result: PlacedBox, part: _Pass | None
    ) -> None:
        layer, channels = mapping.layer, result.box.channels
        read = [(self._scratchpad, source.extent) for source in sources]
        written = [(self._scratchpad, result.extent)]
        for piece, (outputs, divisor) in product(mapping.pieces(result.box), mapping.parts(result.box)):
            kernel, resume, suspend = part or _Pass(layer.kernel(piece if mapping.fold == 1 else channels))
            if (key := (mapping, piece, kernel, divisor)) not in self._packed:
                self._packed[key] = mapping.pack(piece, kernel, divisor)
            rows = self._load_weights(layer.name, self._packed[key])
            command = mapping.command(outputs, piece, kernel, sources, result)
            command.weights, command.resume, command.suspend = rows.start, resume, suspend
            cycles = mapping.cycles((*outputs.size[:2], ceil_div(len(piece), mapping.fold)))
            self.assembler.add(command, layer.name, cycles, [*read, (self._weight_memory, rows)], written)

    def _load_weights(self, layer: str, block: bytes) -> range:
        if block not in self.weights:
            self.weights[block], self._weights_end = self._weights_end, self._weights_end + len(block)
        if block not in self._ring.resident:
            rows = self._ring.admit(block, len(block) // self._config.row_bytes)
            load = Load(to_weights=True, address=self.weights[block], row_bytes=len(block), rows=1)
            load.on_chip = rows.start * self._config.row_bytes
            self.assembler.add(load, layer, self._duration(load), [], [(self._weight_memory, rows)])
        return self._ring.resident[block]

    def _transfer(self, kind: type[Transfer], layer: str, view: View, image: int, buffer: PlacedBox) -> None:
        chip = [(self._scratchpad, buffer.extent)]
        for command in _transfers(kind, view, image, buffer):
            end = command.address + (command.rows - 1) * command.stride + command.row_bytes
            system = [(self._system[view.storage], range(command.address, end))]
            command.address += self._tensors[view.storage]
            reads, writes = (system, chip) if kind is Load else (chip, system)
            self.assembler.add(command, layer, self._duration(command), reads, writes)

    def _duration(self, transfer: Transfer) -> float:
        return transfer.rows * (transfer.row_bytes + BEAT_BYTES) / self._config.bytes_per_cycle


class _Axis(NamedTuple):
    length: int
    stride: int
    """In system memory."""
    pitch: int
    """On the chip."""


def _transfers(kind: type[Transfer], view: View, image: int, buffer: PlacedBox) -> Iterator[Transfer]:
    """The fewest commands that move a buffer's box. Their addresses count from the tensor's start."""
    if buffer.box.is_empty:
        return
    (height, width, depth), (rows, columns, channels) = view.size, buffer.box
    address = ((image * height + rows.start) * width + columns.start) * depth + channels.start
    axes = [_Axis(len(channels), 1, 1)]
    for axis in _Axis(len(columns), depth, len(channels)), _Axis(len(rows), width * depth, buffer.pitch):
        inner = axes[-1]
        # An axis that continues the one inside it, on both sides, joins it.
        if (axis.stride, axis.pitch) == (inner.length * inner.stride, inner.length * inner.pitch):
            axes[-1] = inner._replace(length=inner.length * axis.length)
        elif axis.length > 1:
            axes.append(axis)
    row, middle, outer, *_ = *axes, _Axis(1, 0, 0), _Axis(1, 0, 0)
    for index in range(outer.length):
        yield kind(
            address=address + index * outer.stride,
            stride=middle.stride,
            on_chip=buffer.address + index * outer.pitch,
            pitch=middle.pitch,
            row_bytes=row.length,
            rows=middle.length,
        )
