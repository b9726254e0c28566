"""Boots a core into a region's firmware, and charges each step's cycles to its layer."""

from collections.abc import Sequence
from time import monotonic

import numpy as np

from byoc import rtl
from byoc.accelerators.riscv.firmware import Firmware, Mailbox
from byoc.backend import Meter, Region
from byoc.cpu import image
from byoc.errors import HardwareError, InputError
from byoc.ir import Array, quoted

MEMORY = "memory"
_ENOUGH_TO_ESTIMATE = 0.01  # Of a region's work. The time of less is mostly that of starting.


class _Progress:
    """Tells how far a region has come. The steps that are done show what an instruction costs this core."""

    def __init__(self, firmware: Firmware, meter: Meter) -> None:
        self._work = [call.work for call in firmware.calls]
        self._meter, self._start = meter, monotonic()
        self._done, self._seconds = 0, 0.0

    def begin(self, step: int) -> None:
        self._done, self._seconds = step, monotonic() - self._start

    def show(self, status: str) -> None:
        share = sum(self._work[: self._done]) / max(sum(self._work), 1)
        left = self._seconds / share - (monotonic() - self._start) if share >= _ENOUGH_TO_ESTIMATE else 0
        estimate = f"about {left:,.0f} s left, " if left >= 1 else ""
        self._meter.progress(f"{share:.0%} of the region, {estimate}{status}")


def run_firmware(
    build: rtl.Build, firmware: Firmware, region: Region, inputs: Sequence[Array], meter: Meter
) -> list[Array]:
    """Each run of a region starts from reset, with empty caches, and its first layer pays for that."""
    for node in region.nodes:
        meter.charge(node.layer, cycles=0)  # A layer such as a reshape has no step.
    progress, calls = _Progress(firmware, meter), firmware.calls
    with build.simulate(progress=progress.show) as device:
        memory = getattr(device, MEMORY)
        memory.map(firmware.rom, name="the ROM", address=firmware.rom_address)
        buffer = memory.allocate(
            firmware.ram_bytes // 4,
            np.int32,
            name="the RAM",
            address=firmware.rom_address + firmware.rom.size,
        )
        words = buffer.array
        mailbox, ram = words[firmware.mailbox // 4 :][: len(Mailbox)], words.view(np.uint8)
        mailbox[:] = 0
        for array, offset in zip(inputs, firmware.inputs, strict=True):
            ram[offset : offset + array.nbytes] = array.reshape(-1).view(np.uint8)

        layers = [call.layer for call in calls] or [region.nodes[-1].layer]
        # The last count comes when the firmware has ended.
        for step, layer in enumerate([*layers[: len(calls)], layers[-1]]):
            progress.begin(step)
            with device.layer(layer, meter):
                buffer.wait((step + 1) % 2, index=firmware.mailbox // 4 + Mailbox.COUNT, mask=1)
            if mailbox[Mailbox.BOOTS] > 1:
                raise HardwareError(
                    f"{meter.target} started again in layer {quoted(layer)}, most likely after a trap; "
                    f"is it a core for {firmware.instruction_set}?"
                )
            if status := mailbox[Mailbox.STATUS]:
                message = [each for call in calls for each in call.messages][status - 1]
                detail = ram[firmware.workspace :].view(np.int64)[image.DETAIL]
                raise InputError(f"layer {quoted(layer)}: {message.replace('{}', str(detail))}")
        return [
            np.ndarray(value.shape, value.dtype, ram, offset).copy()
            for value, offset in zip(region.outputs, firmware.outputs, strict=True)
        ]
