"""The syntax tree that Verilator writes as JSON, once it has worked out a design's parameters and types."""

import json
import math
import re
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

Syntax = dict[str, Any]


class SyntaxTree:
    def __init__(self, file: Path) -> None:
        self._root = json.loads(file.read_text(errors="replace"))
        self.top: Syntax = next(module for module in self._root["modulesp"] if module["type"] == "MODULE")

    def __getitem__(self, address: str) -> Syntax:
        """The node that another refers to."""
        return self._nodes[address]

    @cached_property
    def _nodes(self) -> dict[str, Syntax]:
        return {node["addr"]: node for node in _walk(self._root)}

    def children(self, module: Syntax, kind: str) -> list[Syntax]:
        return [statement for statement in module["stmtsp"] if statement["type"] == kind]

    def child(self, module: Syntax, kind: str, name: str) -> Syntax:
        found = self.children(module, kind)
        return next(each for each in found if each["name"].removesuffix("__Viftop") == name)

    def parameters(self, module: Syntax) -> dict[str, int]:
        """The value of each parameter that is a whole number and can be set from outside."""
        settable = (each for each in self.children(module, "VAR") if each.get("isGParam"))
        return {each["name"]: found[1] for each in settable if (found := constant(each))}

    def dimensions(self, variable: Syntax) -> list[range]:
        """The indices of each unpacked dimension, from the lowest up."""
        arrays = (each for each in self._types(variable) if each["type"] == "UNPACKARRAYDTYPE")
        return [_indices(each["declRange"]) for each in arrays]

    def bits(self, variable: Syntax) -> int | None:
        """The width of a variable, or of one element of an unpacked array. None if it is not made of bits."""
        *outer, inner = self._types(variable)
        count = math.prod(
            len(_indices(each["declRange"])) for each in outer if each["type"] == "PACKARRAYDTYPE"
        )
        if any(each["type"] in ("QUEUEDTYPE", "DYNARRAYDTYPE", "ASSOCARRAYDTYPE") for each in outer):
            return None
        if inner["type"] == "BASICDTYPE" and inner["keyword"] not in ("real", "string", "event", "chandle"):
            return count * len(_indices(inner.get("range") or "0:0"))
        if inner["type"] in ("STRUCTDTYPE", "UNIONDTYPE") and inner.get("packed"):
            widths = [self.bits(member) or 0 for member in inner["membersp"]]
            return count * (sum(widths) if inner["type"] == "STRUCTDTYPE" else max(widths))
        return None

    def _types(self, variable: Syntax) -> Iterator[Syntax]:
        """A variable's type, then what that is an array of or another name for, and so on."""
        node = self[variable["dtypep"]]
        while True:
            yield node
            inner = self._nodes.get(node.get("refDTypep", "")) or self._nodes.get(
                node.get("dtypep", ""), node
            )
            if inner is node:
                return
            node = inner

    def driven_variables(self) -> set[str]:
        """In a flattened tree, the whole name of each variable that something assigns to."""
        writes = (
            each for each in self._nodes.values() if each["type"] == "VARREF" and each["access"] != "RD"
        )
        return {self[each["varScopep"]]["name"] for each in writes if each["varScopep"] in self._nodes}


def constant(parameter: Syntax) -> tuple[int, int] | None:
    """The width and the value of a parameter that is a whole number."""
    found = re.fullmatch(r"(\d+)'s?h([\da-f]+)", (parameter.get("valuep") or [{}])[0].get("name", ""))
    return (int(found[1]), int(found[2], 16)) if found else None


def _indices(text: str) -> range:
    low, high = sorted(map(int, re.findall(r"-?\d+", text)))
    return range(low, high + 1)


def _walk(root: Syntax) -> Iterator[Syntax]:
    waiting = [root]
    while waiting:
        yield (node := waiting.pop())
        waiting += [child for each in node.values() if isinstance(each, list) for child in each]
