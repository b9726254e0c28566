"""Read the header of a module, which lists its parameters and ports, from preprocessed SystemVerilog."""

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass

_NOT_CODE = re.compile(r'("(?:\\.|[^"\\\n])*")|/\*.*?\*/|\(\*(?!\)).*?\*\)', re.DOTALL)
_TOKEN = re.compile(r'"(?:\\.|[^"\\\n])*"|\\\S+|[][(){},;=]')
_INTERFACE_PORT = re.compile(
    r"(?:(?P<type>\w+)(?:\s*\.\s*(?P<modport>\w+))?\s+)?(?P<name>\w+)\s*(?P<dimensions>\[.*\])?", re.DOTALL
)


@dataclass(frozen=True)
class InterfacePort:
    name: str
    type: str
    """The name of the interface, or "interface" for a port that takes any."""
    modport: str | None
    dimensions: str
    """As they are written, if the port is an array."""


@dataclass(frozen=True)
class ModuleHeader:
    parameters: str
    """All between the module's name and its ports: imports and parameters, as they are written."""
    plain_ports: list[str]
    """The declarations of the ports that are not interfaces."""
    interface_ports: list[InterfacePort]


def read_header(text: str, module: str, interfaces: Collection[str]) -> ModuleHeader | None:
    """The header of a module, if the text has one with ports. `interfaces` has every interface's name."""
    text = _NOT_CODE.sub(lambda found: found[1] or " ", text)
    name = re.search(rf"\bmodule\s+(?:(?:automatic|static)\s+)?{re.escape(module)}(?![\w$])", text)
    if not name:
        return None
    text = text[name.end() :]
    for mark, at in _outermost_marks(text):
        if mark == "(" and not text[:at].rstrip().endswith("#"):
            return ModuleHeader(text[:at].strip(), *_split_ports(text[at + 1 :], interfaces))
        if mark == ";" and not re.search(r"\bimport\b[^;]*$", text[:at]):
            break
    return None


def _split_ports(text: str, interfaces: Collection[str]) -> tuple[list[str], list[InterfacePort]]:
    plain, found = [], []
    previous: InterfacePort | None = None
    for declaration in _declarations(text):
        port = _INTERFACE_PORT.fullmatch(declaration)
        if port and (port["modport"] or port["type"] in (*interfaces, "interface")):
            previous = InterfacePort(port["name"], port["type"], port["modport"], port["dimensions"] or "")
        elif port and previous and not port["type"]:  # the second of `bus.sink a, b`
            previous = InterfacePort(port["name"], previous.type, previous.modport, port["dimensions"] or "")
        else:
            previous = None
        if previous:
            found.append(previous)
        else:
            plain.append(declaration)
    return plain, found


def _declarations(text: str) -> Iterator[str]:
    """Each port's declaration without its initial value, up to the parenthesis that ends the list."""
    start, end = 0, None
    for mark, at in _outermost_marks(text):
        if mark == "=":
            end = end or at
        elif mark in (",", ")"):
            yield text[start : end or at].strip()
            start, end = at + 1, None
        if mark == ")":
            return


def _outermost_marks(text: str) -> Iterator[tuple[str, int]]:
    """Punctuation with its position, leaving out all that follows an opening bracket until it is closed."""
    depth = 0
    for token in _TOKEN.finditer(text):
        if not depth:
            yield token[0], token.start()
        depth += (token[0] in ("(", "[", "{")) - (token[0] in (")", "]", "}"))
