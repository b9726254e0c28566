"""What a run cost, layer by layer. What was not measured is None, never 0."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from html import escape
from typing import Any

from byoc.backend import COUNTERS, Meter, Target
from byoc.errors import TargetError
from byoc.ir import Node, quoted
from byoc.text import count, percent, printable, settings

HOST = "cpu"


@dataclass(frozen=True)
class _Counted:
    """Gives the standard counters as attributes."""

    counters: Mapping[str, Any] = field(default_factory=dict, kw_only=True)

    @property
    def cycles(self) -> int | None:
        return self.counters.get("cycles")

    @property
    def compute_cycles(self) -> int | None:
        return self.counters.get("compute_cycles")

    @property
    def bytes_read(self) -> int | None:
        return self.counters.get("bytes_read")

    @property
    def bytes_written(self) -> int | None:
        return self.counters.get("bytes_written")

    @property
    def host_bytes(self) -> int | None:
        return self.counters.get("host_bytes")


@dataclass(frozen=True)
class LayerProfile(_Counted):
    """The part of one layer that ran on one target."""

    name: str
    op: str
    """Its operators, joined by "+"."""
    target: str
    reason: str | None
    """Why it was not offloaded."""
    macs: int

    @property
    def offloaded(self) -> bool:
        return self.target != HOST

    def to_dict(self) -> dict[str, Any]:
        described = {key: getattr(self, key) for key in ("name", "op", "target", "reason", "macs")}
        return {**described, **dict.fromkeys(COUNTERS), **self.counters, **described}


def layer_rows(
    nodes: Iterable[Node], placed: Mapping[Node, str], reasons: Mapping[Node, Sequence[str]]
) -> tuple[LayerProfile, ...]:
    """One row per layer and target, in the model's order, with no counters yet."""
    parts: dict[tuple[str, str], list[Node]] = {}
    for node in nodes:
        parts.setdefault((node.layer, placed[node]), []).append(node)

    def row(layer: str, target: str, nodes: list[Node]) -> LayerProfile:
        said = dict.fromkeys(reason for node in nodes for reason in reasons.get(node, ()))
        reason = ("; ".join(said) or "no target was given") if target == HOST else None
        operators = "+".join(dict.fromkeys(node.op.name for node in nodes))
        return LayerProfile(layer, operators, target, reason, sum(node.macs for node in nodes))

    return tuple(row(layer, target, nodes) for (layer, target), nodes in parts.items())


def _totals(rows: Iterable[LayerProfile]) -> dict[str, Any]:
    """A standard counter has no total if an accelerator in use does not keep it."""
    totals: dict[str, Any] = {}
    kept: dict[str, set[str]] = {}
    for row in rows:
        for name, amount in row.counters.items():
            totals[name] = totals.get(name, 0) + amount
        if row.offloaded:
            kept.setdefault(row.target, set()).update(row.counters)
    partial = {name for name in COUNTERS for names in kept.values() if name not in names}
    return {name: total for name, total in totals.items() if name not in partial}


@dataclass(frozen=True)
class Profile(_Counted):
    """`counters` holds the totals."""

    layers: tuple[LayerProfile, ...]
    targets: tuple[Target, ...]
    """The accelerators that the program was compiled for."""

    @classmethod
    def of(cls, rows: Sequence[LayerProfile], targets: Sequence[Target], meter: Meter) -> "Profile":
        if strays := meter.charges.keys() - {(row.name, row.target) for row in rows}:
            layer, target = min(strays)
            raise TargetError(f"target {target} charged layer {quoted(layer)}, of which it runs no part")
        charged = [replace(row, counters=dict(meter.charges.get((row.name, row.target), {}))) for row in rows]
        return cls(tuple(charged), tuple(targets), counters=_totals(charged))

    @property
    def macs(self) -> int:
        """The whole model's multiply-accumulates."""
        return sum(row.macs for row in self.layers)

    @property
    def offloaded_macs(self) -> int:
        return sum(row.macs for row in self.layers if row.offloaded)

    @property
    def offloaded_share(self) -> float | None:
        """The share of MACs offloaded, from 0 to 1; None for a model that has none."""
        return self.offloaded_macs / self.macs if self.macs else None

    def _repr_html_(self) -> str:
        """A table, for Jupyter."""

        def row(tag: str, cells: Iterable[object]) -> str:
            return f"<tr>{''.join(f'<{tag}>{escape(printable(cell))}</{tag}>' for cell in cells)}</tr>"

        def counters(source: _Counted) -> list[str]:
            return [count(source.counters.get(name)) for name in names]

        names = list(dict.fromkeys(name for each in self.layers for name in each.counters))
        assumed = (
            f"{each} assumes {settings(each.assumptions)}" for each in self.targets if each.assumptions
        )
        caption = "; ".join([f"{percent(self.offloaded_share)} of MACs offloaded", *assumed])
        rows = [
            row("th", ["layer", "op", "target", "MACs", *names, "why not offloaded"]),
            *(
                row(
                    "td",
                    [each.name, each.op, each.target, count(each.macs), *counters(each), each.reason or ""],
                )
                for each in self.layers
            ),
            row("th", ["total", "", "", count(self.macs), *counters(self), ""]),
        ]
        return f"<table><caption>{escape(printable(caption))}</caption>{''.join(rows)}</table>"

    def to_dict(self) -> dict[str, Any]:
        """Plain data that `json.dumps` takes."""
        return {
            **dict.fromkeys(COUNTERS),
            **self.counters,
            "macs": self.macs,
            "offloaded_macs": self.offloaded_macs,
            "targets": [
                {
                    **target.to_dict(),
                    "peak_macs_per_cycle": target.peak_macs_per_cycle,
                    "assumptions": dict(target.assumptions),
                }
                for target in self.targets
            ],
            "layers": [row.to_dict() for row in self.layers],
        }
