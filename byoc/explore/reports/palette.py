"""The colours of pages and charts, chosen to stay apart for colour-blind readers."""

import itertools
from collections.abc import Iterable

from byoc.explore.analysis.cost import COMPUTE, OTHER, UNFILLED
from byoc.runtime import HOST

INK, MUTED, RULE, FAINT = "#1b2430", "#5d6877", "#e3e7ec", "#aab2bd"
SERIES = ("#1f5fa8", "#d9730d", "#12866b", "#a8468c", "#56a9de", "#8a6d1d", "#c23b3b", "#5b4bb5")
_STALLS = ("#d9730d", "#f2c14e", "#a8468c", "#12866b", "#c23b3b", "#8a6d1d", "#5b4bb5", "#e59bbd")


def part_colours(names: Iterable[str]) -> dict[str, str]:
    fixed, stalls = {COMPUTE: SERIES[0], UNFILLED: "#9cc3ea", OTHER: FAINT}, itertools.cycle(_STALLS)
    return {name: fixed.get(name) or next(stalls) for name in names}


def target_colours(names: Iterable[str]) -> dict[str, str]:
    return {**dict(zip(names, itertools.cycle(SERIES), strict=False)), HOST: "#7b8591"}
