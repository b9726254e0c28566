"""The colours of pages and charts, chosen to stay apart for colour-blind readers."""

import itertools
import re
from collections.abc import Iterable

from byoc.explore.analysis.cost import COMPUTE, ON_HOST, OTHER, UNFILLED

INK, MUTED, RULE, FAINT = "#1b2430", "#5d6877", "#e3e7ec", "#aab2bd"
SERIES = ("#2b72c2", "#d9730d", "#12866b", "#a8468c", "#56a9de", "#8a6d1d", "#c23b3b", "#5b4bb5")
_STALLS = ("#d9730d", "#f2c14e", "#a8468c", "#12866b", "#c23b3b", "#8a6d1d", "#5b4bb5", "#e59bbd")
_HOST = "#6b7580"
_VARIABLES = {INK: "ink", MUTED: "muted", RULE: "rule", "#ffffff": "paper"}


def part_colours(names: Iterable[str]) -> dict[str, str]:
    fixed, stalls = (
        {COMPUTE: SERIES[0], UNFILLED: "#9cc3ea", ON_HOST: _HOST, OTHER: FAINT},
        itertools.cycle(_STALLS),
    )
    return {name: fixed.get(name) or next(stalls) for name in names}


def target_colours(names: Iterable[str], host: str) -> dict[str, str]:
    return {**dict(zip(names, itertools.cycle(SERIES), strict=False)), host: _HOST}


def themed(svg: str) -> str:
    """A chart whose paper, text and rules take the page's colours, which follow the reader's dark mode."""

    def by_variables(style: re.Match[str]) -> str:
        return re.sub("|".join(_VARIABLES), lambda colour: f"var(--{_VARIABLES[colour[0]]})", style[0])

    return re.sub(r'<[^>]* style="[^"]*"', by_variables, svg)
