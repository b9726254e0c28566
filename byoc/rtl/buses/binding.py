"""What all kinds of bus share: how a bus finds its ports by name, and says what runs it."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field

from byoc.backend.parameters import declared_parameters
from byoc.errors import TargetError
from byoc.rtl.building.ports import Port, Ports, names
from byoc.rtl.running.driver import Driver
from byoc.rtl.running.script import Script


@dataclass(frozen=True)
class Bus:
    """`prefix` is what its ports' names begin with, by default the name that the design gives it.

    `ports` maps a signal, such as "valid", to a port, and overrides the prefix. `clock` names the
    clock that the bus follows, in a design whose clocks have different periods. A subclass declares
    each setting that has bounds with `parameter`, as a target does.
    """

    prefix: str | None = None
    _: KW_ONLY
    ports: Mapping[str, str] = field(default_factory=dict)
    clock: str | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.prefix, str | None):
            raise TargetError(
                f"{type(self).__name__}'s first argument is the prefix of its ports, not {self.prefix!r}; "
                'to name ports one by one, give ports={"signal": "port"}'
            )
        if not isinstance(self.ports, Mapping) or not all(
            isinstance(name, str) and name for pair in self.ports.items() for name in pair
        ):
            raise TargetError(
                f"{type(self).__name__}'s ports= maps the name of a signal to the name of a port, as in "
                f'ports={{"valid": "go"}}, not {self.ports!r}'
            )
        try:
            for setting in declared_parameters(type(self)).values():
                if setting.minimum is not None or setting.choices:
                    setting.accept(getattr(self, setting.name))
        except ValueError as error:
            raise TargetError(f"{type(self).__name__}'s {error}") from None

    def bind(self, binding: "Binding") -> None:
        """Claim the bus's ports, and call `binding.use`."""
        raise NotImplementedError

    def bind_rest(self, binding: "Binding") -> None:
        """Claim ports that have no fixed names. It is called once every bus has had its own."""

    @property
    def assumptions(self) -> dict[str, float]:
        """The settings that cycle counts depend on."""
        settings = ((name, value) for name, value in vars(self).items() if value is not None)
        return {name: value for name, value in settings if name.endswith(("latency", "per_cycle"))}


class Binding:
    """One bus of one design, with the port that plays each of its signals."""

    def __init__(self, name: str, bus: Bus, ports: Ports) -> None:
        self.name, self.bus, self.ports = name, bus, ports
        self.prefix = name if bus.prefix is None else bus.prefix
        self.roles: dict[str, Port] = {}
        self.data: dict[str, Port] = {}
        """A stream's data ports, by the names that `send` and `receive` know them by."""
        self.count = 1
        """How many ports of the protocol are packed into each signal."""
        self.unused = {role.lower(): port for role, port in bus.ports.items()}

    def use(self, model: str, driver: type["BoundDriver"], **settings: float) -> None:
        """Name the bus's row in sim/buses.h, with that model's settings, and the class that drivers call."""
        self.model, self.driver, self.settings = model, driver, settings

    def find(self, spellings: str, is_input: bool | None = None, *, required: bool = False) -> Port | None:
        """Claim a signal's port, if the design has one.

        `spellings` has the signal's name and then its other names, with "|" between them.
        """
        role, *_ = aliases = spellings.split("|")
        owner = f"the {role} of {self.name}"
        if given := next((self.unused.pop(alias) for alias in aliases if alias in self.unused), None):
            self.roles[role] = self.ports.claim_named(given, owner, is_input)
            return self.roles[role]
        found = self._spelled(aliases)
        fitting = [port for port in found if is_input in (None, port.is_input)]
        found = fitting or found
        if len(found) > 1:
            raise TargetError(
                f"{owner} could be {' or '.join(names(found))}; say which with "
                f'ports={{"{role}": "{found[0].name}"}}'
            )
        if fitting or (found and required):
            self.roles[role] = self.ports.claim(found[0], owner, is_input)
            return found[0]
        if required:
            raise self.lacks(spellings)
        return None

    def _spelled(self, aliases: Sequence[str]) -> list[Port]:
        """The free ports that have the bus's prefix, and then one of these names."""
        endings = {joint + alias for alias in aliases for joint in ("", "_")}
        return [port for port in self.ports.free() if endings.intersection(port.after(self.prefix))]

    def is_spelled(self, role: str, *aliases: str) -> bool:
        """Whether a signal's port ends in one of these names, or `ports=` calls the signal by one."""
        if role not in self.roles:
            return False
        if any(key.lower() in aliases and key.lower() != role for key in self.bus.ports):
            return True
        return any(each.endswith(aliases) for each in self.roles[role].spellings)

    def require_direction(self, roles: str, is_input: bool, remedy: str) -> None:
        """Refuse a master's ports where a slave's are needed, or the reverse. A master drives `roles`."""
        found = self._spelled(roles.split())
        found += [port for port in self.ports.all if port.name in map(self.unused.get, roles.split())]
        if found and all(port.is_input != is_input for port in found):
            raise self.wrong_direction(found[0], remedy)

    def need(self, spellings: str, is_input: bool | None = None) -> Port:
        """Claim the port of a signal that the bus cannot do without."""
        port = self.find(spellings, is_input, required=True)
        assert port is not None
        return port

    def find_all(self, is_input: bool, required: str, optional: str = "") -> None:
        """Claim several signals of one direction. Each text lists their spellings, with spaces between."""
        for spellings in required.split():
            self.need(spellings, is_input)
        for spellings in optional.split():
            self.find(spellings, is_input)

    def set_count(self, role: str, bits: int = 1) -> None:
        """Learn how many ports are packed into vectors, from a signal that has `bits` for each port."""
        leader = self.roles[role]
        self.count = self.settings["count"] = max(leader.bits // bits, 1)
        for port in self.roles.values():
            if port.bits % self.count:
                raise TargetError(
                    f"{leader.name} shows that {self.name} is {self.count} ports packed into vectors, "
                    f"but the {port.bits} bits of {port.name} cannot be divided among them"
                )

    def bits(self, role: str) -> int:
        """The width of a signal, for one port."""
        return self.roles[role].bits // self.count

    def lacks(self, spellings: str) -> TargetError:
        """The error for a signal that has no port. It offers the prefixes under which there is one."""
        role, *_ = aliases = spellings.split("|")
        ending = re.compile(f"(?:(.+)_)?(?:{'|'.join(filter(None, aliases))})")
        unbound = self.ports.free()
        found = (ending.fullmatch(min(port.spellings, key=len)) for port in unbound)
        prefixes = dict.fromkeys(f'"{each[1] or ""}"' for each in found if each)
        examples = f", such as {' or '.join(prefixes)}" if prefixes and not self.roles else ""
        return TargetError(
            f"{self.ports.top} has no port {f'{self.prefix}_{role}'.lstrip('_')} for {self.name}; "
            f'give the right prefix{examples}, or ports={{"{role}": "..."}}. '
            f"Not yet bound: {', '.join(names(unbound)) or 'nothing'}"
        )

    def wrong_direction(self, port: Port, remedy: str) -> TargetError:
        """`port` is a signal that a master drives."""
        direction, side = ("input", "slave") if port.is_input else ("output", "master")
        return TargetError(
            f"the direction of {self.name} is wrong: {port.name} is an {direction}, so {self.ports.top} "
            f"is the {side} on this bus; {remedy}"
        )

    def unknown_addresses(self) -> TargetError:
        return TargetError(
            f"byoc cannot tell whether {self.roles['addr'].name} counts bytes or words; give "
            f'{self.name} addresses="bytes" or addresses="words"'
        )

    def set_word(self, *data_roles: str, whole_bytes: bool = False) -> None:
        """Learn the width of a word from the data ports, which must agree on it."""
        ports = [self.roles[role] for role in data_roles if role in self.roles]
        if not ports:
            raise self.lacks(data_roles[0])
        self.word_bits = ports[0].bits // self.count
        size = -(-self.word_bits // 8)
        if any(port.bits != ports[0].bits for port in ports):
            raise TargetError(f"{' and '.join(names(ports))} must be equally wide")
        if whole_bytes and (self.word_bits % 8 or size & (size - 1)):
            raise TargetError(
                f"{ports[0].name} has {self.word_bits} bits, but {self.name} needs 8, 16, 32, 64, ..."
            )
        for strobes in filter(None, map(self.roles.get, ("wstrb", "pstrb", "be"))):
            if strobes.bits != size * self.count:
                raise TargetError(
                    f"{strobes.name} must have a bit for each of the {size} bytes of {ports[0].name}"
                )
        self.settings["word_bytes"] = size


class BoundDriver(Driver):
    """A driver that knows the ports of its bus."""

    def __init__(self, script: Script, index: int, binding: Binding) -> None:
        super().__init__(script, index, binding.name)
        self._binding = binding
