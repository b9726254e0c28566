"""Buses that move a word at a time, and whose master may be either the design or the host.

Each has a file of its name in sim/, with two models: NAME_memory and NAME_host.
"""

from dataclasses import dataclass
from typing import ClassVar, Literal

from byoc.errors import TargetError
from byoc.rtl.buses.binding import Binding, Bus
from byoc.rtl.buses.memories import ByteMemory
from byoc.rtl.buses.registers import Registers


@dataclass(frozen=True, kw_only=True)
class WordBus(Bus):
    """If the design is the master, the bus is a memory that holds the driver's buffers.

    If the design is the slave, the driver reads and writes its registers.
    """

    latency: int = 1
    """The cycles from a request to the memory's answer, or from an answer to the host's next request."""
    bytes_per_cycle: float | None = None
    """For reads and writes together. By default each port may move a word in every cycle."""
    addresses: Literal["bytes", "words"] | None = None
    """What the address port counts, where that is not what the protocol or the port's width implies."""
    bus_errors: bool = False
    """Answer an access outside the buffers with an error, where by default it raises."""
    shares: str | None = None
    """Another memory bus, whose buffers this one reaches too, and whose bandwidth it shares."""

    least: ClassVar = {"latency": 1, "bytes_per_cycle": 0.001}

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.addresses not in (None, "bytes", "words"):
            raise TargetError(f'addresses is "bytes" or "words", not {self.addresses!r}')

    def use(self, binding: Binding, protocol: str, leader: str, bits: int = 1, **settings: float) -> None:
        """Call when the ports are claimed. The master drives the signal `leader`, which has `bits` bits."""
        is_slave = binding.roles[leader].is_input
        if is_slave and self.bus_errors:
            raise binding.wrong_direction(binding.roles[leader], "bus_errors is for a memory")
        settings |= {"latency": self.latency, "bytes_per_cycle": self.bytes_per_cycle or 0}
        model, driver = ("host", Registers) if is_slave else ("memory", ByteMemory)
        binding.use(f"{protocol}_{model}", driver, bus_errors=self.bus_errors, **settings)
        binding.set_count(leader, bits)
        binding.set_word("rdata", "wdata", whole_bytes=True)
        size = binding.settings["word_bytes"]
        addresses = self.addresses or ("bytes" if size == 1 else self.usual_addresses(binding, is_slave))
        if not addresses and not is_slave:
            raise binding.unknown_addresses()
        # A driver that reads and writes one register at a time never needs the unit.
        binding.settings["address_unit"] = {"bytes": 1, "words": size, None: 0}[addresses]

    def usual_addresses(self, binding: Binding, is_slave: bool) -> str | None:
        """What addresses count unless the user says, or None if there is no telling."""
        return "bytes"


@dataclass(frozen=True, kw_only=True)
class Wishbone(WordBus):
    """Wishbone B4: pipelined if it has a `stall` signal, and otherwise classic, with bursts by `cti`."""

    def bind(self, binding: Binding) -> None:
        inward = binding.need("stb").is_input
        binding.find_all(inward, "", "cyc we be|sel cti bte lock tga tgc tgd")
        binding.find("addr|adr", inward, required=not inward)
        binding.find("wdata|dat_w|dat_mosi|datwr|dat_wr|wdat|dat|data", inward, required=False)
        binding.find("rdata|dat_r|dat_miso|datrd|dat_rd|rdat|dat|data", not inward, required=False)
        binding.find_all(not inward, "ack", "err rty stall")
        if "wdata" in binding.roles and "we" not in binding.roles:
            raise binding.lacks("we")
        self.use(binding, "wishbone", "stb")

    def usual_addresses(self, binding: Binding, is_slave: bool) -> str | None:
        """The standard leaves out the bits that pick a byte, but many designs keep them."""
        bits = binding.bits("addr") if "addr" in binding.roles else 32
        if bits in (32, 64):
            return "bytes"
        return "words" if int(binding.settings["word_bytes"]) << bits in (2**32, 2**64) else None
