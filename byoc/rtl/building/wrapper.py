"""Wrap a top module that has SystemVerilog interfaces as ports, since no tool takes those at the top.

Each signal of an interface becomes a port of the wrapper, named PORT_SIGNAL. Widths and directions come
from Verilator, which first elaborates a module that holds nothing but the interfaces.
"""

import itertools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from byoc import cache
from byoc.errors import TargetError
from byoc.rtl.building.header import InterfacePort, ModuleHeader, read_header
from byoc.rtl.building.ports import Port
from byoc.rtl.building.sources import scan
from byoc.rtl.building.toolchain import toolchain
from byoc.rtl.building.tree import Syntax, SyntaxTree
from byoc.rtl.building.verilator import elaborate, preprocess
from byoc.rtl.building.verilog import Verilog


@dataclass(frozen=True)
class _Signal:
    """One signal of an interface port. In an array, it may stand for that signal in every element."""

    port: InterfacePort
    prefix: str
    """The port's name, with an index if the signal is that of one interface in an array."""
    name: str
    places: list[str]
    """Each element as Verilog names it, from the lowest index up."""
    element_bits: int
    is_input: bool | None
    """None until it is known whether the design drives it."""
    is_connected: bool
    """Whether it is an input of the interface itself, which is connected where the interface is made."""
    source: str | None
    """The top module's own port that drives it, if it needs no new one."""

    @property
    def wire(self) -> str:
        return self.source or f"{self.prefix}_{self.name}"

    @property
    def declaration(self) -> str:
        bits = self.element_bits * (1 if self.is_connected else len(self.places))
        return f"{'input' if self.is_input else 'output'} wire [{bits - 1}:0] {self.wire}"

    @property
    def assignment(self) -> str:
        # Verilog lets a concatenation take plain bits, even where its parts are enums.
        places = f"{{{', '.join(reversed(self.places))}}}"
        return f"assign {places} = {self.wire};" if self.is_input else f"assign {self.wire} = {places};"


def with_plain_ports(design: Verilog) -> Verilog:
    """The design as the tools are given it: in a wrapper if its top module has interface ports."""
    header = _header(design)
    ports = header.interface_ports if header else []
    if unknown := sorted(set(design.interface_literals) - {port.name for port in ports}):
        raise TargetError(f"{design.top} has no interface port {unknown[0]} to take a parameter")
    if not header or not ports:
        return design
    if generic := [port.name for port in ports if port.type == "interface"]:
        raise TargetError(
            f"port {generic[0]} of {design.top} takes any interface, so its signals are not known; "
            f"put {design.top} in a module that names the interface, and make that module the top"
        )

    tree = elaborate(toolchain().verilator, _wrapped(design, header, [], None))
    signals = [signal for port in ports for signal in _signals(design, port, tree)]
    if any(signal.is_input is None for signal in signals):
        signals = _with_directions(design, header, signals, tree)
    return _wrapped(design, header, signals, tree)


def _header(design: Verilog) -> ModuleHeader | None:
    """The top module's header. A design that declares no interface is spared the preprocessor."""
    if design.module != design.top:
        return None
    interfaces = {name for file in design.reachable_files() for name in scan(file).interfaces}
    if not interfaces:
        return None
    return read_header(preprocess(toolchain().verilator, design), design.top, interfaces)


def _wrapped(
    design: Verilog, header: ModuleHeader, signals: Sequence[_Signal], probe: SyntaxTree | None
) -> Verilog:
    """The design in its wrapper.

    `probe` is the syntax tree of a first wrapper that holds the interfaces alone. With None, this
    function writes that first wrapper.
    """
    module = f"{design.top}_byoc_wrapper"
    ports = [*header.plain_ports, *(signal.declaration for signal in signals if not signal.source)]
    body = []
    for port in header.interface_ports:
        values = _by_name(design.interface_literals.get(port.name, {}))
        wires = {each.name: each.wire for each in signals if each.port == port and each.is_connected}
        body.append(
            f"{port.type} {values and f'#({values}) '}{port.name}{port.dimensions} ({_by_name(wires)});"
        )
    body += [signal.assignment for signal in signals if not signal.is_connected]
    if probe:
        names = (each["name"] for each in probe.children(probe.top, "VAR") if each.get("isGParam"))
        values = _by_name({name: name for name in names})
        body.append(f"{design.top} {values and f'#({values}) '}i_{design.top} (.*);")
    lines = [
        f"// Written by byoc, to give {design.top} a port for each signal of its interfaces.",
        "/* verilator lint_off UNUSEDSIGNAL */ /* verilator lint_off PINMISSING */",
        f"module {module} {header.parameters} (",
        " ,\n".join(f"  {port}" for port in ports),  # The space ends a name that starts with a backslash.
        ");",
        *(f"  {line}" for line in body),
        "endmodule\n",
    ]
    text, name = "\n".join(lines), f"{module}.sv"
    folder = cache.entry("wrappers", cache.digest(text), lambda entry: (entry / name).write_text(text))
    return design.inside(module, folder / name)


def _by_name(values: dict[str, str]) -> str:
    return ", ".join(f".{name}({value})" for name, value in values.items())


def _signals(design: Verilog, port: InterfacePort, tree: SyntaxTree) -> Iterator[_Signal]:
    interface = tree[tree.child(tree.top, "CELL", port.name)["modp"]]
    _require_parameters(design, port, interface, tree)
    instances = _elements(port.name, tree.child(tree.top, "VAR", port.name), tree)
    groups, directions = _groups(design, port, instances), _directions(port, interface, tree)
    for variable in tree.children(interface, "VAR"):
        name, is_connected = variable["name"], variable.get("direction") == "INPUT"
        if variable.get("isParam") or not (is_connected or directions is None or name in directions):
            continue
        bits = tree.bits(variable)
        if bits is None:
            if directions is None:
                continue  # A test bench's own variable, such as a string.
            raise TargetError(
                f"{port.name}.{name} of {design.top} is not made of bits, so it cannot be a port"
            )
        is_input = is_connected or (None if directions is None else directions[name] == "INPUT")
        joins = is_connected and f"{port.name}_{name}" not in design.named_ports
        source = _source(name, bits, tree) if joins else None
        for prefix, group in ({port.name: instances} if is_connected else groups).items():
            places = [place for each in group for place in _elements(f"{each}.{name}", variable, tree)]
            yield _Signal(port, prefix, name, places, bits, is_input, is_connected, source)


def _groups(design: Verilog, port: InterfacePort, instances: list[str]) -> dict[str, list[str]]:
    """The interfaces that share each prefix. An array is split up if a bus asks for one of its elements."""
    apart = {each.replace("[", "_").replace("]", ""): [each] for each in instances}
    asked = any(f"{name}_".startswith(f"{prefix}_") for name in design.named_ports for prefix in apart)
    return apart if asked else {port.name: instances}


def _elements(name: str, variable: Syntax, tree: SyntaxTree) -> list[str]:
    indices = itertools.product(*tree.dimensions(variable))
    return [name + "".join(f"[{index}]" for index in each) for each in indices]


def _directions(port: InterfacePort, interface: Syntax, tree: SyntaxTree) -> dict[str, str] | None:
    """What the port's modport says of each signal, or None if it has no modport."""
    if port.modport is None:
        return None
    modports = {each["name"]: each for each in tree.children(interface, "MODPORT")}
    if port.modport not in modports:
        raise TargetError(f"the interface {port.type} has no modport {port.modport}")
    listed = [each for each in modports[port.modport]["varsp"] if each["type"] == "MODPORTVARREF"]
    if any(each.get("exprp") for each in listed):
        raise TargetError(
            f"the modport {port.type}.{port.modport} has expressions, which byoc cannot make ports of; "
            "put the design in a module with plain ports, and make that module the top"
        )
    return {each["name"]: each["direction"] for each in listed}


def _source(name: str, bits: int, tree: SyntaxTree) -> str | None:
    """The top module's input of the same name or, for a clock, the module's only clock."""
    variables = (each for each in tree.children(tree.top, "VAR") if each.get("direction") == "INPUT")
    inputs = [Port(each["name"], True, tree.bits(each) or 0) for each in variables]
    wanted = Port(name, True, bits)
    found = [each for each in inputs if each.spellings[0] == wanted.spellings[0] and each.bits == bits]
    if wanted.looks_like_clock:
        found = [each for each in inputs if each.looks_like_clock]
    return found[0].name if len(found) == 1 else None


def _require_parameters(design: Verilog, port: InterfacePort, interface: Syntax, tree: SyntaxTree) -> None:
    """Verilog would cut a signal down in silence, where an interface is narrower than the module expects."""
    own, given = tree.parameters(tree.top), design.interface_literals.get(port.name, {})
    for name, value in tree.parameters(interface).items():
        if name not in given and own.get(name, value) != value:
            raise TargetError(
                f"{name} is {own[name]} in {design.top}, but {value} in its interface {port.name}; "
                f'say which the interface has, as in parameters={{"{port.name}.{name}": {own[name]}}}'
            )


def _with_directions(
    design: Verilog, header: ModuleHeader, signals: Sequence[_Signal], probe: SyntaxTree
) -> list[_Signal]:
    """Where no modport says, a signal is an output if the design drives it, and otherwise an input."""
    # For now they are all outputs, so that Verilator drops nothing that drives them.
    tree = elaborate(toolchain().verilator, _wrapped(design, header, signals, probe), "--flatten")
    driven = {name.split(".", 1)[-1] for name in tree.driven_variables()}

    def is_driven(signal: _Signal) -> bool:
        return any(re.sub(r"(\[-?\d+\])+$", "", place) in driven for place in signal.places)

    return [
        replace(each, is_input=not is_driven(each)) if each.is_input is None else each for each in signals
    ]
