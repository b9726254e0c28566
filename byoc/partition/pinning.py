"""Which layers the names and globs of `keep_on_cpu` stand for."""

from collections.abc import Iterable
from fnmatch import fnmatchcase

from byoc.errors import InputError
from byoc.ir import Graph, quoted

LayerNames = str | Iterable[str]
"""Names or globs such as "head*". A layer answers to its whole name, and to the short one of the tables."""


def layers_named(wanted: LayerNames, *graphs: Graph) -> frozenset[str]:
    """A name that fits no layer is refused, since a slip would otherwise change the cycles unnoticed."""
    patterns = [wanted] if isinstance(wanted, str) else list(wanted)
    if not patterns:
        return frozenset()
    names = [pair for graph in graphs for pair in graph.short_names.items()]
    found: set[str] = set()
    for pattern in patterns:
        if not isinstance(pattern, str):
            raise InputError(f"a layer to keep on the CPU is given by its name or a glob, not {pattern!r}")
        # A name may itself hold brackets or stars.
        layers = (
            {layer for layer, _ in names if layer == pattern}
            or {layer for layer, short in names if short == pattern}
            or {layer for layer, short in names if fnmatchcase(layer, pattern) or fnmatchcase(short, pattern)}
        )
        if not layers:
            raise InputError(
                f"there is no layer {quoted(pattern)} to keep on the CPU; "
                "`byoc explain --all-layers` lists the layers, and * stands for any text"
            )
        found |= layers
    return frozenset(found)
