"""Writes each stage's commands as if one ran after the other. The assembler finds the overlap."""

from collections.abc import Iterator, Sequence
from itertools import cycle, product
from typing import NamedTuple

from byoc.accelerators.npu.assembler import Access, AccessLog, Assembler
from byoc.accelerators.npu.boxes import Box, PlacedBox, ceil_div, cut, overlap
from byoc.accelerators.npu.config import Config
from byoc.accelerators.npu.isa import BEAT_BYTES, MACS_PER_LANE, Base, Load, Place, Store, Transfer
from byoc.accelerators.npu.layouts import ByteLayout, Frame, View
from byoc.accelerators.npu.mappings import Job, Mapping
from byoc.accelerators.npu.packing import compressed
from byoc.accelerators.npu.stage import BURSTS_IN_FLIGHT, FusedGroup, Slots, Turn
from byoc.accelerators.npu.system_memory import SystemMemory

_LONGEST_TRANSFER = 8192
"""Activations move in parts of about this many bytes, which fit between loads of weights and free their
memory one by one."""


class _Buffers:
    """What a stage has in the scratchpad."""

    def __init__(self, slots: dict[Frame, Slots]) -> None:
        self._slots = {frame: (cycle(each.addresses), each.pitch) for frame, each in slots.items()}
        self._held: dict[Frame, tuple[int, PlacedBox]] = {}

    def __getitem__(self, frame: Frame) -> PlacedBox:
        return self._held[frame][1]

    def seen_by(self, view: View) -> PlacedBox:
        """A buffer with its channels numbered as a view numbers them."""
        buffer = self[view.frame]
        return buffer._replace(box=buffer.box.from_channel(-view.channels.start))

    def holds(self, frame: Frame, image: int, box: Box) -> bool:
        return frame in self._held and (self._held[frame][0], self[frame].box) == (
            image * frame.strides[0],
            box,
        )

    def renew(self, frame: Frame, image: int, box: Box) -> None:
        addresses, pitch = self._slots[frame]
        self._held[frame] = image * frame.strides[0], PlacedBox(box, next(addresses), pitch)


class _Ring:
    """The weight memory. A block stays usable until the ring comes round to it."""

    def __init__(self, rows: int) -> None:
        self.resident: dict[bytes, range] = {}
        self._rows, self._next = rows, 0

    def admit(self, count: int) -> range:
        first = self._next if self._next + count <= self._rows else 0
        taken, self._next = range(first, first + count), first + count
        for block in [block for block, rows in self.resident.items() if overlap(rows, taken)]:
            del self.resident[block]
        return taken


class Emitter:
    def __init__(self, config: Config, memory: SystemMemory) -> None:
        self.assembler = Assembler(config.latency, config.write_latency)
        self._config, self._memory = config, memory
        self._scratchpad = AccessLog(config.scratchpad_bytes, config.word_bytes)
        self._weight_memory = AccessLog(config.weight_rows, block=1)
        self._ring = _Ring(config.weight_rows)
        self._packed: dict[bytes, bytes | None] = {}
        self._table = b""
        """What the lanes' tables hold."""

    def emit(self, stage: FusedGroup) -> None:
        buffers, tiling = _Buffers(self._placed(stage)), stage.tiling
        for image, tile in product(range(tiling.last.operation.output.batch), tiling.tiles()):
            kernels = tiling.kernels(tile.channels)
            for index, kernel in enumerate(kernels):
                self._turn(stage.turn(tile, kernel), buffers, image, index > 0, index < len(kernels) - 1)

    def _placed(self, stage: FusedGroup) -> dict[Frame, Slots]:
        """A stage's slots or their mirror image, in the order that lets it start soonest after the last."""
        assert stage.slots is not None
        top = self._config.scratchpad_bytes - self._config.word_bytes
        first_output = stage.mappings[0].operation.output.frame

        def free_from(address: int, length: int) -> float:
            return self.assembler.free_from(self._scratchpad, range(address, address + length))

        def arranged(slots: Slots, mirrored: bool) -> Slots:
            addresses = [top - each - slots.length if mirrored else each for each in slots.addresses]
            return slots._replace(
                addresses=tuple(sorted(addresses, key=lambda at: free_from(at, slots.length)))
            )

        def start(slots: dict[Frame, Slots]) -> float:
            times = [free_from(slots[first_output].addresses[0], slots[first_output].length)]
            for frame in stage.typical.loaded:
                (address, *_), _, length = slots[frame]
                for part in cut(range(address, address + length), _LONGEST_TRANSFER):
                    loading = (address + length - part.start) / self._config.bytes_per_cycle
                    times.append(free_from(part.start, len(part)) + loading + self._config.latency)
            return max(times)

        options = (
            {frame: arranged(each, flip) for frame, each in stage.slots.items()} for flip in (False, True)
        )
        return min(options, key=start)

    def _turn(self, turn: Turn, buffers: _Buffers, image: int, resume: bool, suspend: bool) -> None:
        """`resume` and `suspend` are for the last operation, whose sums may take several turns."""
        last = turn.work[0][0]
        last_writers = {mapping.operation.output.frame: mapping for mapping, _, _ in reversed(turn.work)}
        ready = {last.operation.output.frame} if resume else set()
        for mapping, outputs, kernel in reversed(turn.work):
            operation, is_last = mapping.operation, mapping is last
            for frame in (view.frame for view in (*operation.inputs, operation.output)):
                box = turn.held[frame]
                if frame not in ready and (frame in last_writers or not buffers.holds(frame, image, box)):
                    buffers.renew(frame, image, box)
                    for channels in turn.loaded.get(frame, ()):
                        part = box._replace(channels=channels)
                        self._transfer(Load, operation.name, frame, image, part, buffers[frame])
                ready.add(frame)
            if not outputs.is_empty:
                sources, result = [*map(buffers.seen_by, operation.inputs)], buffers.seen_by(operation.output)
                for job in mapping.jobs(outputs, kernel, sources, result):
                    job.command.resume, job.command.suspend = is_last and resume, is_last and suspend
                    self._compute(mapping, job, sources, result)
            frame = operation.output.frame
            if last_writers[frame] is mapping and not (is_last and suspend):
                for channels in turn.stored.get(frame, ()):
                    part = Box(*turn.share(frame), channels)
                    self._transfer(Store, operation.name, frame, image, part, buffers[frame])

    def _compute(self, mapping: Mapping, job: Job, sources: Sequence[PlacedBox], result: PlacedBox) -> None:
        name, command, cycles = mapping.operation.name, job.command, job.cycles
        reads: list[Access] = [(self._scratchpad, source.extent) for source in sources]
        needs_table = mapping.table not in (b"", self._table)
        # The table goes ahead of a block of its own size or more, which in a small ring may push it out.
        while True:
            if needs_table:
                self._load_weights(name, mapping.table)
            if job.fill:
                steps = ceil_div(job.fill.run_bytes, MACS_PER_LANE)
                rows = self._ring.admit(ceil_div(job.fill.columns, self._config.lanes) * steps)
            else:
                rows = self._load_weights(name, job.weights) if job.weights else range(0)
            if not needs_table or mapping.table in self._ring.resident:
                break
        if job.fill:
            job.fill.weights = rows.start
            self.assembler.add(job.fill, name, 0, reads, [(self._weight_memory, rows)])
        command.weights = rows.start
        reads.append((self._weight_memory, rows))
        if needs_table:
            self._table, table = mapping.table, self._ring.resident[mapping.table]
            command.load_table, command.table_row, cycles = True, table.start, cycles + mapping.table_cycles
            reads.append((self._weight_memory, table))
        self.assembler.add(command, name, cycles, reads, [(self._scratchpad, result.extent)])

    def _load_weights(self, layer: str, block: bytes) -> range:
        if block not in self._packed:
            self._packed[block] = compressed(block)
        if block not in self._ring.resident:
            rows = self._ring.resident[block] = self._ring.admit(len(block) // self._config.row_bytes)
            data = self._packed[block] or block
            load = Load(
                place=Place.WEIGHTS if data is block else Place.PACKED,
                base=Base.CONSTANTS,
                address=self._memory.constant(data),
                on_chip=rows.start * self._config.row_bytes,
                row_bytes=len(data),
                rows=1,
            )
            cycles = max(self._duration(load), len(block) / BEAT_BYTES)
            self.assembler.add(load, layer, cycles, [], [(self._weight_memory, rows)])
        return self._ring.resident[block]

    def _transfer(
        self, kind: type[Transfer], layer: str, frame: Frame, image: int, box: Box, buffer: PlacedBox
    ) -> None:
        if box.is_empty:
            return
        allotment = self._memory[frame.storage]
        for command in _transfers(kind, frame, image, box, buffer):
            moved = ByteLayout(
                frame.storage, command.address, (command.rows, command.row_bytes), (command.stride, 1)
            )
            end = command.on_chip + (command.rows - 1) * command.pitch + command.row_bytes
            chip = [(self._scratchpad, range(command.on_chip, end))]
            system = [(allotment.log, moved.addresses)]
            command.base, command.address = frame.storage.base, command.address + allotment.offset
            command.stride %= 2**32
            reads, writes = (system, chip) if kind is Load else (chip, system)
            self.assembler.add(command, layer, self._duration(command), reads, writes)

    def _duration(self, transfer: Transfer) -> float:
        config = self._config
        moving = (transfer.row_bytes + BEAT_BYTES) / config.bytes_per_cycle
        return transfer.rows * max(moving, config.latency / BURSTS_IN_FLIGHT)


class _Axis(NamedTuple):
    length: int
    stride: int
    """In system memory."""
    pitch: int
    """On the chip."""


def _transfers(
    kind: type[Transfer], frame: Frame, image: int, box: Box, buffer: PlacedBox
) -> Iterator[Transfer]:
    """Commands that move a part of a buffer. Their addresses count from the start of the storage."""
    (rows, columns, channels), (image_stride, row_stride, column_stride) = box, frame.strides
    address = frame.offset + image * image_stride + rows.start * row_stride
    address += columns.start * column_stride + channels.start
    on_chip = buffer.address_of(rows.start, columns.start, channels.start)
    axes = [_Axis(len(channels), 1, 1)]
    for axis in (
        _Axis(len(columns), column_stride, buffer.pixel_bytes),
        _Axis(len(rows), row_stride, buffer.pitch),
    ):
        inner = axes[-1]
        # An axis that continues the one inside it, on both sides, joins it.
        if (axis.stride, axis.pitch) == (inner.length * inner.stride, inner.length * inner.pitch):
            axes[-1] = inner._replace(length=inner.length * axis.length)
        elif axis.length > 1:
            axes.append(axis)
    row, *others = axes
    middle, outer = sorted([*others, _Axis(1, 0, 0), _Axis(1, 0, 0)], key=lambda axis: -axis.length)[:2]
    lines, spans = (
        cut(range(middle.length), ceil_div(_LONGEST_TRANSFER, row.length)),
        cut(range(row.length), 2 * _LONGEST_TRANSFER),
    )
    for index, line, span in product(range(outer.length), lines, spans):
        yield kind(
            address=address + index * outer.stride + line.start * middle.stride + span.start,
            stride=middle.stride,
            on_chip=on_chip + index * outer.pitch + line.start * middle.pitch + span.start,
            pitch=middle.pitch,
            row_bytes=len(span),
            rows=len(line),
        )
