"""The kinds of bus that a design's ports can be, and how each finds its ports by name."""

import math
import numbers
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field
from typing import ClassVar

from byoc.errors import TargetError
from byoc.rtl.ports import Port, Ports, names


@dataclass(frozen=True)
class Bus:
    """`prefix` is what its ports' names begin with, by default the name that the design gives it.

    `ports` maps a signal, such as "valid", to a port, and overrides the prefix.
    """

    prefix: str | None = None
    _: KW_ONLY
    ports: Mapping[str, str] = field(default_factory=dict)

    least: ClassVar[Mapping[str, float]] = {}
    """The lower bound of each numeric setting."""

    def __post_init__(self) -> None:
        for name, least in self.least.items():
            given = getattr(self, name)
            kind = numbers.Integral if isinstance(least, int) else numbers.Real
            if given is not None and not (isinstance(given, kind) and least <= float(given) < math.inf):
                number = "a whole number" if isinstance(least, int) else "a number"
                raise TargetError(
                    f"{type(self).__name__}'s {name} is {number} from {least} up, not {given!r}"
                )

    def bind(self, binding: "Binding") -> None:
        """Claim its ports, and name the harness's model with its settings."""
        raise NotImplementedError

    @property
    def assumptions(self) -> dict[str, float]:
        """The settings that cycle counts depend on."""
        names = (name for name in self.least if name.endswith(("latency", "per_cycle")))
        return {name: getattr(self, name) for name in names if getattr(self, name) is not None}


class Binding:
    """One bus of one design, with the port that plays each of its signals."""

    def __init__(self, name: str, bus: Bus, ports: Ports) -> None:
        self.name, self.bus, self.ports = name, bus, ports
        self.prefix = name if bus.prefix is None else bus.prefix
        self.roles: dict[str, Port] = {}
        self.data: dict[str, Port] = {}
        """A stream's data ports, by the names that `send` and `receive` know them by."""
        self.model = ""
        self.settings: dict[str, float] = {}
        self.unused = {role.lower(): port for role, port in bus.ports.items()}

    def find(self, spellings: str, is_input: bool | None = None, *, required: bool = True) -> Port | None:
        """Claim a signal's port. `spellings` has the signal's name, then others for it, split by "|"."""
        role, *_ = aliases = spellings.split("|")
        owner = f"the {role} of {self.name}"
        if given := next((self.unused.pop(alias) for alias in aliases if alias in self.unused), None):
            found = [self.ports.named(given, owner)]
        else:
            endings = {joint + alias for alias in aliases for joint in ("", "_")}
            found = [port for port in self.ports.free() if endings.intersection(port.after(self.prefix))]
            if len(found) > 1:
                found = [port for port in found if is_input in (None, port.is_input)] or found
        if len(found) > 1:
            raise TargetError(
                f"{owner} could be {' or '.join(names(found))}; say which with "
                f'ports={{"{role}": "{found[0].name}"}}'
            )
        if found and (given or required or is_input in (None, found[0].is_input)):
            self.roles[role] = self.ports.claim(found[0], owner, is_input)
            return found[0]
        if required:
            raise self.lacks(role)
        return None

    def need(self, spellings: str, is_input: bool | None = None) -> Port:
        port = self.find(spellings, is_input)
        assert port is not None
        return port

    def find_all(self, is_input: bool, required: str, optional: str = "") -> None:
        for spellings in required.split():
            self.find(spellings, is_input)
        for spellings in optional.split():
            self.find(spellings, is_input, required=False)

    def lacks(self, role: str) -> TargetError:
        return TargetError(
            f"{self.ports.top} has no port {f'{self.prefix}_{role}'.lstrip('_')} for {self.name}; "
            f"give the right "
            f'prefix, or ports={{"{role}": "..."}}. Not yet bound: '
            f"{', '.join(names(self.ports.free())) or 'nothing'}"
        )

    def set_word(self, *data_roles: str, whole_bytes: bool = False) -> None:
        """The width of a word, on which reading and writing must agree."""
        ports = [self.roles[role] for role in data_roles if role in self.roles]
        if not ports:
            raise self.lacks(data_roles[0])
        self.word_bits, size = ports[0].bits, ports[0].bytes
        if ports[-1].bits != self.word_bits:
            raise TargetError(f"{' and '.join(names(ports))} must be equally wide")
        if whole_bytes and (self.word_bits % 8 or size & (size - 1)):
            raise TargetError(
                f"{ports[0].name} has {self.word_bits} bits, but AXI and APB have 8, 16, 32, 64, ..."
            )
        for strobes in filter(None, map(self.roles.get, ("wstrb", "pstrb", "be"))):
            if strobes.bits != size:
                raise TargetError(
                    f"{strobes.name} must have a bit for each of the {size} bytes of {ports[0].name}"
                )
        self.settings["word_bytes"] = size


@dataclass(frozen=True, kw_only=True)
class Stream(Bus):
    """Ready/valid or AXI4-Stream. It flows the way that `valid` points.

    Every other port of its prefix that points that way is data. `bits` is the width of one element,
    for all data ports or for each, where that is not the width of the array's type.
    """

    bits: int | Mapping[str, int] | None = None
    bytes_per_cycle: float | None = None
    latency: int = 0

    least: ClassVar = {"bytes_per_cycle": 0.001, "latency": 0}

    def bind(self, binding: Binding) -> None:
        inward = binding.need("valid|tvalid|vld").is_input
        binding.find("ready|tready|rdy", not inward, required=False)
        binding.find_all(inward, "", "last|tlast keep|tkeep strb|tstrb data|tdata|bits|payload|dat")
        if "data" in binding.roles:
            binding.data["data"] = binding.roles.pop("data")
        for name in list(binding.unused):
            binding.data[name] = binding.need(name, inward)
            del binding.roles[name]
        binding.model = "source" if inward else "sink"
        binding.settings = {"bytes_per_cycle": self.bytes_per_cycle or 0, "latency": self.latency}

    def bind_rest(self, binding: Binding) -> None:
        """Claim the other data ports, once every bus has had its own."""
        for port in binding.ports.free(binding.model == "source"):
            endings = [each for each in port.after(binding.prefix) if each.startswith("_")]
            if binding.prefix and endings:
                name = min(endings, key=len)[1:]
                name = name[1:] if name in ("tuser", "tid", "tdest") else name
                binding.data[name] = binding.ports.claim(port, f"data of {binding.name}")
        if not binding.data:
            raise binding.lacks("data")
        first = next(iter(binding.data.values()))
        if (keep := binding.roles.get("keep")) and first.bytes % keep.bits:
            raise TargetError(f"{keep.name} must have a bit for each byte or each lane of {first.name}")
        binding.roles |= {f"data{index}": port for index, port in enumerate(binding.data.values())}


@dataclass(frozen=True, kw_only=True)
class AxiLite(Bus):
    """Registers behind an AXI4-Lite slave. The host rests `latency` cycles before each access."""

    latency: int = 0

    least: ClassVar = {"latency": 0}

    def bind(self, binding: Binding) -> None:
        binding.find_all(
            True, "awvalid awaddr wvalid wdata arvalid araddr", "wstrb bready rready awprot arprot"
        )
        binding.find_all(False, "awready wready bvalid arready rvalid rdata", "bresp rresp")
        binding.model, binding.settings = "axi_lite", {"latency": self.latency}
        binding.set_word("wdata", "rdata", whole_bytes=True)


@dataclass(frozen=True, kw_only=True)
class Apb(Bus):
    """Registers behind an APB slave. The host rests `latency` cycles before each access."""

    latency: int = 0

    least: ClassVar = {"latency": 0}

    def bind(self, binding: Binding) -> None:
        binding.find_all(True, "psel|pselx penable pwrite paddr pwdata", "pstrb pprot")
        binding.find_all(False, "prdata", "pready pslverr")
        binding.model, binding.settings = "apb", {"latency": self.latency}
        binding.set_word("pwdata", "prdata", whole_bytes=True)


@dataclass(frozen=True, kw_only=True)
class AxiMemory(Bus):
    """DRAM behind the design's AXI4 or AXI4-Lite master. The defaults are Vela's for Ethos-U65."""

    bytes_per_cycle: float = 12
    """For reads and writes together, charged in whole beats."""
    read_latency: int = 500
    write_latency: int = 250
    burst_bytes: int = 128
    """How much unused bandwidth can be saved up."""
    outstanding: int = 64
    """Bursts in flight, each way."""
    bus_errors: bool = False
    """Answer an access outside the buffers with DECERR, where by default it raises."""
    shares: str | None = None
    """Another memory bus, whose buffers this one reaches too."""

    least: ClassVar = {
        "bytes_per_cycle": 0.001,
        "read_latency": 1,
        "write_latency": 1,
        "burst_bytes": 1,
        "outstanding": 1,
    }

    def bind(self, binding: Binding) -> None:
        if binding.find("arvalid", False, required=False):
            binding.find_all(False, "araddr", "arlen arsize arburst arid rready")
            binding.find_all(True, "arready rvalid rdata", "rlast rid rresp ruser")
        if binding.find("awvalid", False, required=False):
            binding.find_all(False, "awaddr wvalid wdata", "awlen awsize awburst awid wstrb wlast bready")
            binding.find_all(True, "awready wready bvalid", "bid bresp buser")
        if not binding.roles:
            raise binding.lacks("arvalid")
        binding.model = "axi_memory"
        binding.settings = {name: getattr(self, name) for name in (*self.least, "bus_errors")}
        binding.set_word("rdata", "wdata", whole_bytes=True)


@dataclass(frozen=True, kw_only=True)
class Sram(Bus):
    """A synchronous SRAM port, addressed in words, whose read data comes `latency` cycles later.

    If the design drives the address, the memory is outside it and holds the driver's buffers. If
    the address is an input, the memory is the design's, and the driver reads and writes it.
    """

    latency: int = 1
    bits: int | None = None
    """The width of one element, where that is not the width of the array's type."""
    active_low: bool = False
    """Whether the enables are."""
    shares: str | None = None
    """Another memory bus, whose buffers this one reaches too."""

    least: ClassVar = {"latency": 1, "bits": 1}

    def bind(self, binding: Binding) -> None:
        address = binding.find("addr|address|raddr|rd_addr|a", required=False)
        inward = (address or binding.need("waddr|wr_addr")).is_input
        if address:
            binding.find("waddr|wr_addr", inward, required=False)
        low = "|cen|csb|csn|ceb|cs_n|ce_n|en_n" if self.active_low else ""
        binding.find_all(inward, "", f"en|enable|ce|cs|req{low} re|ren|rd_en we|wen|wr_en|write|web|we_n")
        binding.find_all(inward, "", "wdata|wr_data|din|d|data be|wstrb|wmask|byteenable")
        binding.find("rdata|rd_data|dout|q|data", not inward, required=False)
        binding.model = "sram_port" if inward else "sram"
        binding.settings = {"latency": self.latency, "active_low": self.active_low}
        binding.set_word("rdata", "wdata")
        enables = binding.roles.get("we")
        if enables and enables.bits not in (1, binding.settings["word_bytes"]):
            raise TargetError(f"{enables.name} must have one bit, or one for each byte of a word")
        if (
            not enables
            and "wdata" in binding.roles
            and ("rdata" in binding.roles or "en" not in binding.roles)
        ):
            raise binding.lacks("we")


@dataclass(frozen=True, kw_only=True)
class Pin(Bus):
    """One port of any width, by its whole name. An input is 0 until the driver sets it."""

    bits: int | None = None
    """The width of one element, where that is not the width of the array's type."""

    least: ClassVar = {"bits": 1}

    def bind(self, binding: Binding) -> None:
        port = binding.ports.named(binding.prefix, f"the pin {binding.name}")
        binding.roles["pin"] = binding.ports.claim(port, f"the pin {binding.name}")
        # Control pins move no data.
        binding.model, binding.settings = "pin", {"data_bytes": port.bytes if port.bits > 1 else 0}


@dataclass(frozen=True, kw_only=True)
class Counter(Bus):
    """An output that counts up from reset. Each layer is charged what it gained meanwhile."""

    def bind(self, binding: Binding) -> None:
        port = binding.ports.named(binding.prefix, f"the counter {binding.name}")
        binding.roles["pin"] = binding.ports.claim(port, f"the counter {binding.name}", False)
        binding.model, binding.settings = "pin", {"data_bytes": 0}
