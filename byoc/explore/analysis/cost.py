"""Split cycles by cause, and name the bottleneck. Every figure here comes from the counters."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from byoc.runtime import STALL, LayerProfile, Profile, TargetInfo
from byoc.text import percent

COMPUTE, UNFILLED, ON_HOST, OTHER = "compute", "empty_mac_slots", "on_host", "other"
NOTABLE = 0.005
"""The least share of the cycles that is worth a word."""
_BUSY_BUS = 0.8
_SAVED_UP = 1.02


def bandwidth(target: TargetInfo) -> float | None:
    """The bytes a cycle of its memory, if it assumes one such figure."""
    figures = [value for name, value in target.assumptions.items() if name.endswith("bytes_per_cycle")]
    return (
        figures[0] if len(figures) == 1 and isinstance(figures[0], int | float) and figures[0] > 0 else None
    )


def traffic(counters: Mapping[str, Any]) -> int | None:
    measured = [counters[name] for name in ("bytes_read", "bytes_written") if name in counters]
    return sum(measured) if measured else None


@dataclass(frozen=True)
class Cost:
    """The counters of a layer, a run or a point, with what they are measured against."""

    counters: Mapping[str, Any]
    ideal_cycles: float | None
    """What its MACs would take with every MAC slot in use."""
    bytes_per_cycle: float | None
    host_cycles: int = 0
    """The part of the cycles that a host counted. The other counters are the accelerators' alone."""

    @classmethod
    def of(
        cls,
        counters: Mapping[str, Any],
        macs: Mapping[str, int],
        targets: Sequence[TargetInfo],
        host_cycles: int = 0,
    ) -> "Cost":
        """`macs` is by the name of the target that ran them."""
        used = [each for each in targets if each.name in macs]
        floors = [macs[each.name] / peak for each in used if (peak := each.peak_macs_per_cycle)]
        ideal = sum(floors) if used and len(floors) == len(used) else None
        limit = bandwidth(used[0]) if len(used) == 1 else None
        # More traffic than a limit allows means that it holds for one port among several.
        holds = limit and (traffic(counters) or 0) <= _SAVED_UP * limit * counters.get("cycles", 0)
        return cls(counters, ideal, limit if holds else None, host_cycles)

    @classmethod
    def of_run(cls, profile: Profile) -> "Cost":
        if profile.is_whole:
            return cls.of_layers(profile.layers, profile.targets)
        return cls.of(profile.counters, profile.macs_by_target, profile.targets)

    @classmethod
    def of_layer(cls, row: LayerProfile, targets: Sequence[TargetInfo]) -> "Cost":
        return cls.of_layers([row], targets)

    @classmethod
    def of_layers(cls, rows: Iterable[LayerProfile], targets: Sequence[TargetInfo]) -> "Cost":
        counters: Counter[str] = Counter()
        macs: Counter[str] = Counter()
        host_cycles = 0
        for row in rows:
            if row.offloaded:
                counters.update(row.counters)
                macs[row.target] += row.macs
            elif row.cycles:
                counters["cycles"] += row.cycles
                host_cycles += row.cycles
        return cls.of(counters, macs, targets, host_cycles)

    @property
    def cycles(self) -> int:
        return self.counters.get("cycles", 0)

    @property
    def utilization(self) -> float | None:
        """The share of all MAC slots that did useful work."""
        return self.ideal_cycles / self.cycles if self.ideal_cycles is not None and self.cycles else None

    @property
    def bus_load(self) -> float | None:
        moved = traffic(self.counters)
        return min(moved / self.bytes_per_cycle / self.cycles, 1) if moved and self.bytes_per_cycle else None

    @cached_property
    def parts(self) -> dict[str, int]:
        """Cycles by cause. They add up to all cycles, unless a target's counters overlap."""
        parts = {}
        if (compute := self.counters.get("compute_cycles")) is not None:
            parts[COMPUTE] = (
                compute if self.ideal_cycles is None else min(compute, math.ceil(self.ideal_cycles))
            )
            parts[UNFILLED] = compute - parts[COMPUTE]
        elif self.ideal_cycles:
            parts[COMPUTE] = min(self.cycles - self.host_cycles, math.ceil(self.ideal_cycles))
        parts |= {name: amount for name, amount in self.counters.items() if name.startswith(STALL)}
        parts[ON_HOST] = self.host_cycles
        parts[OTHER] = self.cycles - sum(parts.values())
        return {name: amount for name, amount in parts.items() if amount > 0}


def part_names(costs: Iterable[Cost]) -> list[str]:
    """The causes that occur, in the order in which charts stack them."""
    listed = list(costs)
    stalls = dict.fromkeys(name for cost in listed for name in cost.counters if name.startswith(STALL))
    found = {name for cost in listed for name in cost.parts}
    return [name for name in (COMPUTE, UNFILLED, *stalls, ON_HOST, OTHER) if name in found]


def part_label(name: str, meanings: Mapping[str, str]) -> str:
    fixed = {
        COMPUTE: "compute",
        UNFILLED: "empty MAC slots",
        ON_HOST: "the host",
        OTHER: "time with no counted cause",
    }
    meaning = meanings.get(name, "").removeprefix("cycles spent ")
    return fixed.get(name) or meaning or f"the {name.removeprefix(STALL).replace('_', ' ')} stall"


def _cause(name: str, meanings: Mapping[str, str]) -> str:
    return part_label(name, meanings) + (f" ({name})" if name.startswith(STALL) else "")


def largest_loss(cost: Cost) -> str | None:
    """The cause, useful compute aside, with the most cycles, if it has enough to matter."""
    least = NOTABLE * cost.cycles
    losses = {name: amount for name, amount in cost.parts.items() if name != COMPUTE and amount >= least}
    return max(losses, key=losses.__getitem__, default=None)


def bottleneck(cost: Cost, meanings: Mapping[str, str]) -> str:
    """A sentence that begins in lower case. `meanings` describes the targets' own counters."""
    parts, loss, whole = cost.parts, largest_loss(cost), f"the {cost.cycles:,} cycles"

    def share(name: str) -> str:
        return percent(parts.get(name, 0) / cost.cycles)

    if loss is None or parts.get(COMPUTE, 0) >= parts[loss]:
        rest = f"; the largest loss is {_cause(loss, meanings)}, at {share(loss)}" if loss else ""
        return f"the bottleneck is compute, at {share(COMPUTE)} of {whole}{rest}."
    against = f", against {share(COMPUTE)} for compute" if COMPUTE in parts else ""
    if loss != ON_HOST and (cost.bus_load or 0) >= _BUSY_BUS:
        named = f"; {_cause(loss, meanings)} takes {share(loss)}" if loss != OTHER else ""
        full = f"the bus is full in {percent(cost.bus_load)} of {whole}"
        return f"the bottleneck is memory bandwidth: {full}{against}{named}."
    if loss != OTHER:
        return f"the bottleneck is {_cause(loss, meanings)}, at {share(loss)} of {whole}{against}."
    if "compute_cycles" in cost.counters:
        idle = f"{share(OTHER)} of {whole} are neither compute nor a counted stall"
        return f"the bottleneck is outside the lanes: {idle}{against}."
    if COMPUTE in parts:
        return f"the bottleneck is not the multipliers: at their peak they need {share(COMPUTE)} of {whole}."
    moved = traffic(cost.counters)
    ports = f", in each of which the ports move {moved / cost.cycles:,.1f} bytes" if moved else ""
    return f"no counter names the bottleneck: the target does not count compute within {whole}{ports}."


def unscaled_cause(before: Cost, after: Cost, ideal: float) -> str:
    """The cause that has the most cycles beyond what it would have had, if it had fallen `ideal` times."""
    excess = {name: amount - before.parts.get(name, 0) / ideal for name, amount in after.parts.items()}
    return max(excess, key=excess.__getitem__)


def growing_loss(before: Cost, after: Cost, meanings: Mapping[str, str]) -> str | None:
    """The cause whose share of the cycles rose the most, if it rose enough to matter."""
    old, new = (
        {name: amount / cost.cycles for name, amount in cost.parts.items()} for cost in (before, after)
    )
    growth = {name: share - old.get(name, 0) for name, share in new.items() if name != COMPUTE}
    name = max(growth, key=growth.__getitem__, default=None)
    if name is None or growth[name] < NOTABLE:
        return None
    shares = f"from {percent(old.get(name, 0))} to {percent(new[name])}"
    return f"the share of {_cause(name, meanings)} grows {shares}"
