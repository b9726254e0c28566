"""Buses that move a word at a time, and whose master may be either the design or the host.

Each has a file of its name in sim/, with two models: NAME_memory and NAME_host.
"""

from dataclasses import dataclass
from typing import Literal

from byoc.backend import parameter
from byoc.errors import TargetError
from byoc.rtl.buses.binding import Binding, Bus
from byoc.rtl.buses.memories import Memory
from byoc.rtl.buses.registers import Registers


@dataclass(frozen=True, kw_only=True)
class WordBus(Bus):
    """If the design is the master, the bus is a memory that holds the driver's buffers.

    If the design is the slave, the driver reads and writes its registers.
    """

    latency: int = parameter(1, minimum=1)
    """The cycles from a request to the memory's answer, or from an answer to the host's next request."""
    bytes_per_cycle: float | None = parameter(None, minimum=0.001)
    """For reads and writes together. By default each port may move a word in every cycle."""
    addresses: Literal["bytes", "words"] | None = parameter(None, choices=("bytes", "words"))
    """What the address port counts, where that is not what the protocol or the port's width implies."""
    bus_errors: bool = False
    """Answer an access outside the buffers with an error, where by default it raises."""
    shares: str | None = None
    """Another memory bus, whose buffers this one reaches too, and whose bandwidth it shares."""

    def use(self, binding: Binding, protocol: str, leader: str, bits: int = 1, **settings: float) -> None:
        """Call when the ports are claimed. The master drives the signal `leader`, which has `bits` bits."""
        is_slave = binding.roles[leader].is_input
        if is_slave and (self.bus_errors or self.shares):
            raise binding.wrong_direction(binding.roles[leader], "shares= and bus_errors= are for a memory")
        settings |= {"latency": self.latency, "bytes_per_cycle": self.bytes_per_cycle or 0}
        model, driver = ("host", Registers) if is_slave else ("memory", Memory)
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
        binding.find("wdata|dat_w|dat_mosi|datwr|dat_wr|wdat|dat|data", inward)
        binding.find("rdata|dat_r|dat_miso|datrd|dat_rd|rdat|dat|data", not inward)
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


@dataclass(frozen=True, kw_only=True)
class Obi(WordBus):
    """OBI and its kin, such as PULP's TCDM and the native ports of Ibex and picorv32.

    A request is granted, and its answer follows. With a `ready` and no `rvalid`, the two come together.
    """

    tcdm: bool | None = None
    """Whether `wen` is low for a write, answers are never late, and a request may be withdrawn.

    By default it is true for ports with PULP's names, `add` and `wen`.
    """
    answers_writes: bool = True
    """Whether `rvalid` rises for a write too."""

    def bind(self, binding: Binding) -> None:
        inward = binding.need("req|valid").is_input
        binding.find("addr|add|address", inward, required=not inward)
        binding.find_all(inward, "", "we|wen|we_n|write be|wstrb|strb wdata|data rready|r_ready aid|id")
        binding.find_all(inward, "", "prot memtype dbg atop auser wuser")
        binding.find("gnt|grant|ready|ack", not inward, required=not inward)
        binding.find_all(not inward, "", "rvalid|r_valid rdata|r_data|data err|r_opc rid|r_id exokay ruser")
        roles, has_wen = binding.roles, binding.is_spelled("we", "wen")
        if {"wdata", "rdata"} <= roles.keys() and not {"we", "be"} & roles.keys():
            raise binding.lacks("we")
        if self.tcdm is None and has_wen and not binding.is_spelled("addr", "add"):
            raise TargetError(
                f"{roles['we'].name} may be low or high for a write; give {binding.name} "
                f"tcdm=True if it is low, as on PULP's TCDM, or tcdm=False if it is high"
            )
        tcdm = has_wen if self.tcdm is None else self.tcdm
        writes_low = binding.is_spelled("we", "we_n") or (
            tcdm and not binding.is_spelled("we", "we", "write")
        )
        stands = "rvalid" not in roles and binding.is_spelled("gnt", "ready", "rdy", "ack")
        settings = {"tcdm": tcdm, "stands": stands, "answers_writes": self.answers_writes}
        self.use(binding, "obi", "req", write_level=not writes_low, **settings)


@dataclass(frozen=True, kw_only=True)
class Ahb(WordBus):
    """AHB-Lite."""

    def bind(self, binding: Binding) -> None:
        inward = binding.need("htrans").is_input
        binding.find_all(inward, "addr|haddr", "hwrite wdata|hwdata hsize hburst hprot hmastlock")
        binding.find_all(inward, "", "hnonsec hexcl hmaster")
        if inward:
            binding.find_all(True, "", "hsel|hselx be|hwstrb hready_in|hreadyin|hready")
        binding.find("hready|hreadyout|hready_out|hready_resp", not inward, required=not inward)
        binding.find_all(not inward, "", "rdata|hrdata hresp hexokay")
        if ("wdata" in binding.roles) != ("hwrite" in binding.roles) and not inward:
            binding.need("wdata|hwdata" if "hwrite" in binding.roles else "hwrite")
        self.use(binding, "ahb", "htrans", bits=2)


@dataclass(frozen=True, kw_only=True)
class Avalon(WordBus):
    """Avalon-MM. By default a master's addresses count bytes, and a slave's count words."""

    read_latency: int | None = parameter(None, minimum=0)
    """For a slave with no `readdatavalid`: the cycles from taking a read to its data. 0 by default."""
    read_wait: int | None = parameter(None, minimum=0)
    """For a slave: the cycles for which a read is held before it counts as taken.

    By default 1 if the slave has no `waitrequest`, `readdatavalid` or `read_latency`, and otherwise 0.
    """

    def bind(self, binding: Binding) -> None:
        roles = binding.roles
        for command in ("read", "write", "read_n", "write_n", "addr|address"):
            binding.find(command)
        if not roles:
            raise binding.lacks("address")
        leader = next(iter(roles))
        inward = roles[leader].is_input
        binding.find_all(inward, "", "wdata|writedata be|byteenable burstcount chipselect lock debugaccess")
        binding.find("begintransfer|beginbursttransfer", inward)
        binding.find("waitrequest", not inward, required=not inward)
        binding.find_all(not inward, "", "rdata|readdata readdatavalid writeresponsevalid response")
        if not inward:
            self._check_master(binding)
        is_timed = self.read_latency or {"waitrequest", "readdatavalid"} & roles.keys()
        wait = int(not is_timed) if self.read_wait is None else self.read_wait
        # A slave with no command may only be read, and its address says nothing of how many ports it has.
        bits = roles["addr"].bits if leader == "addr" else 1
        self.use(binding, "avalon", leader, bits, read_latency=self.read_latency or 0, read_wait=wait)

    def _check_master(self, binding: Binding) -> None:
        roles = binding.roles
        needs = {"rdata": "read", "read": "rdata", "wdata": "write", "write": "wdata", "waitrequest": "addr"}
        needs |= {"burstcount": "readdatavalid"} if "read" in roles else {}
        for role, needed in needs.items():
            if role in roles and needed not in roles:
                raise binding.lacks(
                    {"rdata": "readdata", "wdata": "writedata", "addr": "address"}.get(needed, needed)
                )
        if self.read_latency is not None or self.read_wait is not None:
            raise binding.wrong_direction(
                roles["addr"], "a memory has latency=, not read_latency= or read_wait="
            )

    def usual_addresses(self, binding: Binding, is_slave: bool) -> str | None:
        return "words" if is_slave else "bytes"
