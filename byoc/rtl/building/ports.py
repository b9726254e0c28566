"""A top module's ports, and which of them nothing has claimed yet."""

import difflib
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from byoc.errors import TargetError

_CLOCK = re.compile(r"(^|_)[aph]?(clk|clock)$")


@dataclass(frozen=True)
class Port:
    name: str
    is_input: bool
    element_bits: int
    elements: int = 1
    """Of an unpacked array, which counts as one vector with element 0 in the low bits."""

    @property
    def bits(self) -> int:
        return self.element_bits * self.elements

    @property
    def bytes(self) -> int:
        return -(-self.bits // 8)

    @property
    def spellings(self) -> tuple[str, ...]:
        """Its name in lower case: without its mark of direction, if it has one, and with it."""
        name = self.name.lower()
        return name.removesuffix("_i").removesuffix("_o"), re.sub(r"^[io]_", "", name), name

    @property
    def looks_like_clock(self) -> bool:
        return self.bits == 1 and any(map(_CLOCK.search, self.spellings))

    def after(self, prefix: str) -> list[str]:
        """What follows a prefix in each spelling that has it."""
        prefix = prefix.lower().rstrip("_")
        return [each.removeprefix(prefix) for each in self.spellings if each.startswith(prefix)]


class Ports:
    def __init__(self, top: str, ports: Sequence[Port]) -> None:
        self.top, self.all = top, tuple(ports)
        self.owners: dict[Port, str] = {}

    def free(self, is_input: bool | None = None) -> list[Port]:
        return [port for port in self.all if port not in self.owners and is_input in (None, port.is_input)]

    def claim_named(self, name: str, wanted_by: str, is_input: bool | None = None) -> Port:
        """Claim the port of this name or, failing that, the one that has it in another spelling."""
        exact = [port for port in self.all if port.name == name]
        found = exact or [port for port in self.all if name.lower() in port.spellings]
        if len(found) > 1:
            raise TargetError(f"{wanted_by} could mean {' or '.join(names(found))}; give the whole name")
        if not found:
            close = difflib.get_close_matches(name, names(self.all), 1)
            hint = f"did you mean {close[0]}?" if close else f"it has {', '.join(names(self.all))}"
            raise TargetError(f"{self.top} has no port {name} for {wanted_by}; {hint}")
        return self.claim(found[0], wanted_by, is_input)

    def claim(self, port: Port, owner: str, is_input: bool | None = None) -> Port:
        if is_input not in (None, port.is_input):
            actual, needed = ("input", "output") if port.is_input else ("output", "input")
            raise TargetError(f"{port.name} is an {actual} of {self.top}, but {owner} must be an {needed}")
        # Anything may watch an output, but an input has one driver.
        if port.is_input and port in self.owners:
            raise TargetError(f"{port.name} cannot be both {self.owners[port]} and {owner}")
        self.owners[port] = owner
        return port


def names(ports: Iterable[Port]) -> list[str]:
    return [port.name for port in ports]
