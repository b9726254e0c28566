"""The text form of a graph, for people and for tests of passes."""

import json
import re
from collections import Counter

from byoc.ir.nodes import Node, Value
from byoc.ir.types import Quantization


def quoted(name: str) -> str:
    """A name in quotes, with control characters escaped, since names come from strangers' files."""
    return json.dumps(name, ensure_ascii=not name.isprintable())


def _identifier(name: str) -> str:
    return name if re.fullmatch(r"[A-Za-z_][\w./]*", name) else quoted(name)


class Names(dict[Value, str]):
    """Numbers the values that have no name, and tells apart those that share one."""

    def __init__(self) -> None:
        self._seen: Counter[str] = Counter()

    def __missing__(self, value: Value) -> str:
        earlier = self._seen[value.name]
        self._seen[value.name] += 1
        suffix = f"#{earlier}" if earlier else ""
        self[value] = f"%{_identifier(value.name)}{suffix}" if value.name else f"%{earlier}"
        return self[value]

    def declare(self, value: Value) -> str:
        quant = f" {{{value.type.quant}}}" if value.type.quant else ""
        return f"{self[value]}: {value.type}{quant}"


def _attribute(value: object) -> str:
    if isinstance(value, Quantization):
        return f"{{{value}}}"
    return _identifier(value) if isinstance(value, str) else str(value)


def format_node(node: Node, names: Names) -> str:
    arguments = [names[value] for value in node.inputs]
    arguments += [f"{key}={_attribute(value)}" for key, value in node.attrs.items() if value is not None]
    results = ", ".join(map(names.declare, node.outputs))
    named_after_layer = any(value.name == node.layer for value in node.outputs)
    layer = "" if named_after_layer else f" in {_identifier(node.layer)}"
    return f"{results} = {node.op.name}({', '.join(arguments)}){layer}"
