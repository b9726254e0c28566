"""The record of a run: what each layer cost. It is plain data. What was not measured is None, never 0."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from html import escape
from typing import Any

from byoc.backend import COUNTERS, Meter, Target
from byoc.backend.parameters import plain
from byoc.errors import TargetError
from byoc.ir import Graph, Node, quoted
from byoc.tables import Column, grouped, pick
from byoc.text import called, count, percent, plural, printable, settings

HOST = "cpu"
"""The host unless another is chosen. It counts no cycles."""
STALL = "stall_"
"""A counter whose name begins with this counts one cause of idle cycles."""


def _counter(name: str) -> Any:
    return property(lambda self: self.counters.get(name), doc=COUNTERS[name])


@dataclass(frozen=True)
class _Counted:
    """Gives the standard counters as attributes."""

    counters: Mapping[str, Any] = field(default_factory=dict, kw_only=True)

    cycles = _counter("cycles")
    compute_cycles = _counter("compute_cycles")
    bytes_read = _counter("bytes_read")
    bytes_written = _counter("bytes_written")
    host_bytes = _counter("host_bytes")

    def _with_counters(self, described: dict[str, Any]) -> dict[str, Any]:
        """Fields and counters side by side. A counter that is called like a field gets a prefix."""
        counters = {**dict.fromkeys(COUNTERS), **self.counters}
        return described | {f"counter.{key}" if key in described else key: n for key, n in counters.items()}


def _counters_of(data: Mapping[str, Any]) -> dict[str, Any]:
    measured = {name.removeprefix("counter."): amount for name, amount in data.items() if amount is not None}
    for amount in measured.values():
        if not isinstance(amount, int | float):
            raise TypeError(f"{amount!r} is no int")
    return measured


@dataclass(frozen=True)
class LayerProfile(_Counted):
    """The part of one layer that ran on one target."""

    name: str
    operators: tuple[str, ...]
    target: str
    reason: str | None
    """Why this part was not offloaded."""
    macs: int
    model_operator: str | None = None
    """What the model's file calls the layer's operator, such as "CONV_2D"."""
    short_name: str | None = None
    """What tables call the layer, where that is not its name."""

    @property
    def label(self) -> str:
        return self.short_name or self.name

    @property
    def op(self) -> str:
        """The operators as one text, such as "conv2d+bias_add"."""
        return "+".join(self.operators)

    @property
    def offloaded(self) -> bool:
        return self.reason is None and self.target != HOST

    def to_dict(self, *, nested: bool = False) -> dict[str, Any]:
        """Plain data. With `nested`, the counters are under one key, as a sweep's results.json has them."""
        described = {key: getattr(self, key) for key in _ROW_KEYS}
        return {**described, "counters": dict(self.counters)} if nested else self._with_counters(described)

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> "LayerProfile":
        rest: dict[str, Any] = {"model_operator": None, "short_name": None, **data}
        name, op, target, reason, macs, *names = map(rest.pop, _ROW_KEYS)
        counters = _counters_of(rest["counters"] if isinstance(rest.get("counters"), dict) else rest)
        operators = tuple(op.split("+"))
        return cls(str(name), operators, str(target), reason, int(macs), *names, counters=counters)


_ROW_KEYS = ("name", "op", "target", "reason", "macs", "model_operator", "short_name")
_DERIVED = ("macs", "offloaded_macs", "layers_on_cpu", "host_cycles", "accelerator_cycles")
CROSSINGS = ("regions", "crossing_bytes")


@dataclass(frozen=True, slots=True)
class TargetInfo:
    """One accelerator, or a host that counts cycles, as it was configured."""

    name: str
    parameters: Mapping[str, Any]
    peak_macs_per_cycle: int | None
    assumptions: Mapping[str, Any]
    fingerprint: str | None = field(default=None, compare=False)
    rtl: str | None = field(default=None, compare=False)
    """The hash of its Verilog with its parameters. Only a sweep records this and the fingerprint."""
    is_host: bool = False

    @classmethod
    def of(cls, target: Target) -> "TargetInfo":
        peak = target.peak_macs_per_cycle
        parameters, assumptions = (
            {name: plain(value) for name, value in each.items()}
            for each in (target.parameters, target.assumptions)
        )
        return cls(
            target.name, parameters, None if peak is None else int(peak), assumptions, is_host=target.is_host
        )

    def __str__(self) -> str:
        return called(self.name, self.parameters)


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
    """What one run cost. `counters` holds the totals of the layers."""

    layers: Sequence[LayerProfile] = ()
    targets: tuple[TargetInfo, ...] = ()
    """The accelerators that the program was compiled for, and then its host if that counts cycles."""
    counter_meanings: Mapping[str, str] = field(default_factory=dict)
    """What the accelerators' own counters count."""
    regions: int | None = None
    """How many separate pieces of the graph the accelerators run."""
    crossing_bytes: int | None = None
    """The size of the tensors that pass from one region to another, to or from an accelerator."""

    @classmethod
    def of_plan(
        cls, graph: Graph, regions: Sequence[tuple[str, Graph]], reasons: Mapping[Node, Sequence[str]]
    ) -> "Profile":
        """A profile with no counters yet. Each region comes with its target's name.

        The nodes that have `reasons` are the host's. There is a row for each layer and target.
        """
        placed = {node: target for target, region in regions for node in region.nodes}
        parts = grouped(graph.nodes, lambda node: (node.layer, placed[node]))

        def row(layer: str, target: str, nodes: list[Node]) -> LayerProfile:
            said = dict.fromkeys(reason for node in nodes for reason in reasons.get(node, ()))
            reason = ("; ".join(said) or "no target was given") if nodes[0] in reasons else None
            operators = tuple(dict.fromkeys(node.op.name for node in nodes))
            macs = sum(node.macs for node in nodes)
            model_operator, short = graph.operator_names.get(layer) or None, graph.short_names[layer]
            return LayerProfile(
                layer, operators, target, reason, macs, model_operator, None if short == layer else short
            )

        offloaded = [region for _, region in regions if region.nodes[0] not in reasons]
        passed = {value for _, region in regions for value in region.inputs if graph.producer(value)}
        crossing = passed & {value for region in offloaded for value in (*region.inputs, *region.outputs)}
        return cls(
            tuple(row(*key, nodes) for key, nodes in parts.items()),
            regions=len(offloaded),
            crossing_bytes=sum(value.type.size * value.dtype.itemsize for value in crossing),
        )

    def charged(self, meter: Meter) -> "Profile":
        """This profile, which has no counters yet, with those of a run."""
        if strays := meter.charges.keys() - {(row.name, row.target) for row in self.layers}:
            layer, target = min(strays)
            raise TargetError(f"target {target} charged layer {quoted(layer)}, of which it runs no part")
        rows = [
            replace(row, counters=dict(meter.charges.get((row.name, row.target), {}))) for row in self.layers
        ]
        return replace(self, layers=tuple(rows), counters=_totals(rows))

    @cached_property
    def macs_by_target(self) -> Mapping[str, int]:
        macs: Counter[str] = Counter()
        for row in self.layers:
            macs[row.target] += row.macs
        return dict(macs)

    @property
    def macs(self) -> int:
        """The whole model's multiply-accumulates."""
        return sum(self.macs_by_target.values())

    @cached_property
    def offloaded_macs(self) -> int:
        return sum(row.macs for row in self.layers if row.offloaded)

    @property
    def offloaded_share(self) -> float | None:
        """The share of MACs offloaded, from 0 to 1; None for a model that has none."""
        return self.offloaded_macs / self.macs if self.macs else None

    @property
    def labels(self) -> dict[str, str]:
        """What tables call each layer, by its whole name."""
        return {row.name: row.label for row in self.layers}

    @property
    def host(self) -> str:
        """The name of the target that runs what is not offloaded."""
        return next((each.name for each in self.targets if each.is_host), HOST)

    @cached_property
    def layers_on_cpu(self) -> int:
        """How many layers the host runs, in whole or in part."""
        return sum(not row.offloaded for row in self.layers)

    @property
    def is_whole(self) -> bool:
        """Whether `cycles` covers the whole inference, since the host counts cycles too."""
        return self.host != HOST and self.cycles is not None

    @cached_property
    def host_cycles(self) -> int | None:
        return sum(row.cycles or 0 for row in self.layers if not row.offloaded) if self.is_whole else None

    @property
    def accelerator_cycles(self) -> int | None:
        return self.cycles and self.cycles - (self.host_cycles or 0)

    @property
    def split(self) -> str:
        """How the model is divided, as a phrase. The share of MACs alone would hide the rest."""
        macs = f"{percent(self.offloaded_share)} of the {self.macs:,} MACs" if self.macs else "no MACs"
        regions = f" in {plural(self.regions, 'region')}" if self.regions else ""
        crossing = (
            f", and {self.crossing_bytes:,} bytes crossing between regions" if self.crossing_bytes else ""
        )
        left = plural(self.layers_on_cpu, "layer") if self.layers_on_cpu else "no layer"
        return f"{macs} offloaded{regions}, with {left} left on the CPU{crossing}"

    def to_dict(self) -> dict[str, Any]:
        """Plain data that `json.dumps` takes, and `from_dict` turns back."""
        described = {
            **{key: getattr(self, key) for key in (*_DERIVED, *CROSSINGS)},
            "targets": [asdict(target) for target in self.targets],
            "counter_meanings": dict(self.counter_meanings),
            "layers": [row.to_dict() for row in self.layers],
        }
        return self._with_counters(described)

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> "Profile":
        rest = {key: value for key, value in data.items() if key not in _DERIVED}
        layers = tuple(map(LayerProfile.from_dict, rest.pop("layers")))
        targets = tuple(TargetInfo(**each) for each in rest.pop("targets"))
        meanings = rest.pop("counter_meanings", {})
        crossings = {key: rest.pop(key, None) for key in CROSSINGS}
        return cls(layers, targets, meanings, **crossings, counters=_counters_of(rest))

    def columns(self, counters: Iterable[str] = ()) -> list[Column]:
        """The table of layers, for every view to `pick` from. `counters` adds some that no layer has."""
        rows = tuple(self.layers)
        parts = Counter(row.name for row in rows)
        names = {"total": "total"} | self.labels

        def operator(row: LayerProfile) -> str:
            if row.model_operator is None:
                return row.op
            part = row.op if row.offloaded else "the rest"
            return row.model_operator if parts[row.name] == 1 else f"{row.model_operator}: {part}"

        def counter(name: str) -> Column:
            values = [row.counters.get(name) for row in rows]
            show, title = (_microseconds, "CPU us") if name == "seconds" else (count, "")
            return Column(name, values, show, title, "counter", self.counters.get(name))

        return [
            Column.of(rows, "layer", lambda row: row.name, names.__getitem__, total="total"),
            Column.of(rows, "op", lambda row: row.op, title="operators"),
            Column.of(rows, "operator", operator),
            Column.of(rows, "target", lambda row: row.target),
            Column.of(rows, "macs", lambda row: row.macs, count, "MACs", total=self.macs),
            Column.of(rows, "reason", lambda row: row.reason or "", title="why not offloaded"),
            *map(
                counter, dict.fromkeys([*COUNTERS, *counters, *(key for row in rows for key in row.counters)])
            ),
        ]

    def _repr_html_(self) -> str:
        """A table, for Jupyter."""

        def row(tag: str, cells: Iterable[str]) -> str:
            return f"<tr>{''.join(f'<{tag}>{escape(printable(cell))}</{tag}>' for cell in cells)}</tr>"

        picked = pick(self.columns(), "layer", "operator", "target", "macs", "counter", "reason")
        columns = [each for each in picked if not each.empty]
        assumed = (
            f"{each} assumes {settings(each.assumptions)}" for each in self.targets if each.assumptions
        )
        caption = "; ".join([self.split, *assumed])
        rows = [
            row("th", (each.heading for each in columns)),
            *(row("td", cells) for cells in zip(*(each.cells for each in columns), strict=True)),
            row("th", (each.footing for each in columns)),
        ]
        return f"<table><caption>{escape(printable(caption))}</caption>{''.join(rows)}</table>"


def _microseconds(seconds: float) -> str:
    return count(round(seconds * 1e6))
