"""A profile in brief, for models with too many layers to list: by operator, and by reason."""

from collections import Counter
from typing import NamedTuple

from byoc.runtime.profile import Profile
from byoc.tables import Column, pick
from byoc.text import count, percent

FEW_LAYERS = 12
"""A table of at most this many rows needs no summary."""


def by_operator(profile: Profile) -> list[Column]:
    """A row for each operator and target, with the costliest first."""
    (operators,) = pick(profile.columns(), "operator")
    totals: dict[tuple[str, str], Counter[str]] = {}
    for operator, row in zip(operators.values, profile.layers, strict=True):
        sums = totals.setdefault((operator, row.target), Counter())
        sums.update(layers=1, macs=row.macs, **({} if row.cycles is None else {"cycles": row.cycles}))
    rows = sorted(totals.items(), key=lambda item: (-item[1]["cycles"], -item[1]["macs"], -item[1]["layers"]))
    cycles = [sums.get("cycles") for _, sums in rows]
    columns = [
        Column("operator", [operator for (operator, _), _ in rows], total="total"),
        Column("target", [target for (_, target), _ in rows]),
        Column(
            "layers",
            [sums["layers"] for _, sums in rows],
            count,
            total=len({row.name for row in profile.layers}),
        ),
        Column("MACs", [sums["macs"] for _, sums in rows], count, total=profile.macs),
    ]
    if profile.cycles:
        shares = [each and each / profile.cycles for each in cycles]
        columns += [Column("cycles", cycles, count, total=profile.cycles), Column("share", shares, percent)]
    return columns


class SharedReason(NamedTuple):
    """Why some layers stay on the CPU."""

    reason: str
    operators: str
    """Which operators those layers have, and how many of each."""
    layers: list[str]


def by_reason(profile: Profile) -> list[SharedReason]:
    """The layers that were not offloaded, in groups. The group with the most layers is first."""
    groups: dict[str, dict[str, str]] = {}
    for row in profile.layers:
        if row.reason:
            groups.setdefault(row.reason, {})[row.name] = row.model_operator or row.op
    return [
        SharedReason(
            reason, ", ".join(f"{uses} {name}" for name, uses in Counter(layers.values()).items()), [*layers]
        )
        for reason, layers in sorted(groups.items(), key=lambda group: -len(group[1]))
    ]
