"""PULP's MAC engine as a target. It makes dot products of 32-bit words, which it fetches over TCDM."""

from pathlib import Path

import numpy as np

from byoc import rtl
from byoc.backend import parameter

ROOT = Path(__file__).resolve().parents[3] / "shared" / "rtl" / "hwpe"
SOURCES = ["*/rtl/*.sv", "ctrl/rtl/deprecated/*.sv", "stream/rtl/[bfst]*/*.sv", "mac-engine/wrap/*.sv"]
TRIGGER, ACQUIRE, JOB = 0x00, 0x04, 0x40


class Hwpe(rtl.MatmulTarget):
    top: str = parameter("mac_top_wrap", "plain ports, or interfaces", choices=("mac_top_wrap", "mac_top"))

    rows, columns, depth, layout = 1, 1, 1024, "rd,cd->rc"
    data_type = weight_type = "int32"

    def design(self):
        return rtl.Design(
            [*SOURCES, Path(__file__).with_name("hwpe_clock_gate.sv")],
            root=ROOT,
            top=self.top,
            includes="ctrl/rtl/include",
            flags=["-Wno-BLKANDNBLK"],
            parameters={"periph.ID_WIDTH": 10} if self.top == "mac_top" else {},
            buses={"tcdm": rtl.Obi(), "periph": rtl.Obi(), "evt": rtl.Pin()},
            tie={"test_mode": 0},
            watchdog=10_000,
        )

    def multiply(self, device, data, weights):
        tiles, _, depth = data.shape
        a, b, zero = (device.tcdm.map(each) for each in (data, weights, np.int32([0])))
        sums = device.tcdm.allocate(tiles, np.int32)
        tile, jobs = np.arange(tiles), np.zeros((tiles, 8), np.uint32)
        jobs[:, 0], jobs[:, 1] = a.address + 4 * depth * tile, b.address + 4 * depth * tile
        jobs[:, 2], jobs[:, 3], jobs[:, 5] = zero.address, sums.address + 4 * tile, depth - 1
        with device.repeat(tiles):
            device.periph.wait(ACQUIRE, 1 << 31, 0)
            device.periph.write(JOB, jobs)
            device.periph.write(TRIGGER, 0)
            device.evt.wait(1)
        return sums.array
