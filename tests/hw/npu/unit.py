"""What the benches of single units share. They drive the clock by hand, a cycle at a time."""

import random
import re
from collections import deque
from types import SimpleNamespace

import cocotb
from cocotb.triggers import Timer

from byoc.accelerators.npu import isa
from byoc.files import shipped

test = cocotb.test(timeout_time=1, timeout_unit="ms")


class Unit:
    """Ports by their names without `_i` and `_o`. Reading one that holds X raises."""

    def __init__(self, dut):
        self.dut = dut

    @classmethod
    async def reset(cls, dut, **inputs):
        """A unit after reset, with the inputs that are not given at 0."""
        unit = cls(dut)
        for port in dut:
            if port._name.endswith("_i") and port._name[:-2] not in inputs:
                port.value = 0
        resets = [dut.rst_ni] if hasattr(dut, "rst_ni") else []
        for level in (0, 0, 0, 0, 0, 1):
            for reset in resets:
                reset.value = level
            await (unit.set if level else unit.tick)(**inputs)
        return unit

    def _port(self, name, suffix):
        return getattr(self.dut, name if "_axi" in name else name + suffix)

    def __getattr__(self, name):
        return int(self._port(name, "_o").value)

    def low_bytes(self, name, count, first=0):
        """Part of an output whose other bytes may hold X."""
        value = self._port(name, "_o").value
        return int(value[8 * (first + count) - 1 : 8 * first]).to_bytes(count, "little")

    async def set(self, **inputs):
        for name, value in inputs.items():
            port = self._port(name, "_i")
            port.value = (word(value) if isinstance(value, bytes) else int(value)) % (1 << len(port))
        await Timer(1, "ns")

    async def tick(self, **inputs):
        await self.set(**inputs)
        await self.set(clk=1)
        await self.set(clk=0)


class Delay(deque):
    """Called once a cycle, it gives back what it was given so many cycles ago."""

    def __init__(self, cycles, idle=0):
        super().__init__([idle] * cycles)

    def __call__(self, value):
        self.append(value)
        return self.popleft()


def word(data):
    return int.from_bytes(data, "little")


def signed(value, bits=32):
    return (value + (1 << bits - 1)) % (1 << bits) - (1 << bits - 1)


def chance(share):
    return random.random() < share


def _structs():
    widths = {"count_t": isa.COUNT_BITS, "offset_t": isa.OFFSET_BITS, "length_t": 7, "logic": 1}
    text = shipped("hw", "npu", "npu_pkg.sv").read_text()
    text = re.sub(r"\[(\w+)-1:0\]", lambda width: f"[{getattr(isa, width[1]) - 1}:0]", text)
    structs = {}
    for body, name in re.findall(r"struct packed \{(.*?)\} (\w+);", text, re.DOTALL):
        structs[name] = fields = {}
        for kind, top, field in reversed(re.findall(r"^ +(\w+) (?:\[(\d+):0\] )?(\w+);", body, re.MULTILINE)):
            fields |= structs.get(kind) or {field: int(top) + 1 if top else widths[kind]}
    return structs


STRUCTS = _structs()
"""The fields of each struct in npu_pkg.sv with their widths, from bit 0 up. Nested ones are flattened."""


def pack(struct, **values):
    packed = 0
    for field, width in reversed(STRUCTS[struct].items()):
        packed = packed << width | int(values.pop(field, 0)) % (1 << width)
    assert not values
    return packed


def unpack(struct, packed):
    fields = {}
    for field, width in STRUCTS[struct].items():
        packed, fields[field] = divmod(packed, 1 << width)
    return SimpleNamespace(**fields)


def random_burst(place):
    first, last = sorted(random.choices(range(16), k=2))
    fields = {"beat_address": random.getrandbits(28), "length": random.randrange(16), "place": place}
    fields |= {"ends_command": chance(0.4), "first_byte": first, "last_byte": last}
    return SimpleNamespace(**fields, on_chip=random.randrange(3000))


def burst_strobes(burst):
    """For each beat of a burst."""
    moved = range(burst.first_byte, 16 * burst.length + burst.last_byte + 1)
    return [sum((16 * beat + i in moved) << i for i in range(16)) for beat in range(burst.length + 1)]
