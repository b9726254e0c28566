"""Matplotlib figures in the reports' style, as SVG with tooltips and as PNG."""

import io
import itertools
import math
import re
import textwrap
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any
from xml.etree import ElementTree

import matplotlib.style
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.text import Annotation
from matplotlib.ticker import FuncFormatter, LogLocator, NullLocator
from matplotlib.transforms import Bbox

from byoc.explore.reports.palette import INK, MUTED, RULE
from byoc.text import printable

_SVG = "http://www.w3.org/2000/svg"
ElementTree.register_namespace("", _SVG)
ElementTree.register_namespace("xlink", "http://www.w3.org/1999/xlink")

_STYLE = {
    "svg.fonttype": "none",
    "svg.hashsalt": "byoc",
    "text.parse_math": False,  # A layer may be called $x^$.
    "font.size": 9.5,
    "font.sans-serif": ["Liberation Sans", "Arial", "Helvetica", "DejaVu Sans"],
    "text.color": INK,
    "axes.edgecolor": MUTED,
    "axes.labelcolor": MUTED,
    "axes.linewidth": 0.6,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "axes.grid": True,
    "grid.color": RULE,
    "grid.linewidth": 0.6,
    "xtick.color": MUTED,
    "ytick.color": MUTED,
    "legend.frameon": False,
    "legend.fontsize": 9,
}
_SIDES = [
    ((4, 3), "left", "bottom"),
    ((-4, 3), "right", "bottom"),
    ((4, -4), "left", "top"),
    ((-4, -4), "right", "top"),
]
HALF, WIDE = (6.0, 4.5), (12.2, 4.2)
"""Sizes in inches, at which text is as large in both."""


@contextmanager
def drawing() -> Iterator[None]:
    """Our style, whatever the user's. Charts are made and rendered within it."""
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        # The browser draws the text, with fonts that Matplotlib may lack.
        warnings.filterwarnings("ignore", "Glyph|Matplotlib currently does not support")
        yield


@dataclass
class Chart:
    name: str
    """For its files."""
    title: str
    size: tuple[float, float] = HALF
    subtitle: str = ""
    caption: str = ""
    """For the page, beside it."""
    _labels: list[tuple[Axes, Annotation]] = field(default_factory=list)
    _tooltips: dict[str, Sequence[str]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        width, height = self.size
        self.figure = Figure(self.size)
        title = self.figure.text(0, 0, shortened(self.title, round(width * 10)), size=11.5, weight="bold")
        lines = textwrap.wrap(printable(self.subtitle), round(width * 15), max_lines=4)
        self._headings = {title: 0.2} | {
            self.figure.text(0, 0, line, size=8.5, color=MUTED): 0.39 + 0.16 * at
            for at, line in enumerate(lines)
        }
        self._place_headings(height)

    def _place_headings(self, height: float) -> None:
        headroom = max(self._headings.values()) + 0.12
        self.figure.set_layout_engine("constrained", rect=(0, 0, 1, 1 - headroom / height))
        for text, inches_down in self._headings.items():
            text.set_position((0.05 / self.size[0], 1 - inches_down / height))

    def tooltips(self, artist: Artist, texts: Sequence[str]) -> None:
        """One for each marker or polygon of the artist."""
        artist.set_gid(f"tips-{len(self._tooltips)}")
        artist.set_clip_on(False)
        self._tooltips[str(artist.get_gid())] = texts

    def label(self, axes: Axes, place: tuple[float, float], text: str) -> None:
        """Text beside a point, on a side that has room. One that finds none is left out."""
        label = axes.annotate(shortened(text, 40), place, (0, 0), textcoords="offset points", size=8.5)
        label.set(color=MUTED, in_layout=False)
        self._labels.append((axes, label))

    def _lay_out(self) -> None:
        """Once, for both formats."""
        if (engine := self.figure.get_layout_engine()) is None:
            return
        engine.execute(self.figure)
        self.figure.set_layout_engine(None)
        # No label may cover a dot.
        dots = (axes.transData.transform(label.xy) for axes, label in self._labels)
        taken = [("", Bbox([dot - 2, dot + 2])) for dot in dots]
        for axes, label in self._labels:
            if label.get_text() and (box := _find_room(axes, label, taken)):
                taken.append((label.get_text(), box))
            else:
                label.remove()

    def legend(self, entries: Sequence[tuple[Artist, str]]) -> None:
        handles, texts = [each for each, _ in entries], [shortened(text, 90) for _, text in entries]
        columns = max(1, int(self.size[0] * 15 / (max(map(len, texts)) + 9)))
        self.figure.legend(
            handles, texts, loc="outside lower left", ncols=columns, columnspacing=1.4, handlelength=2.6
        )
        # A long legend makes the chart taller, rather than its plot smaller.
        width, height = self.size
        taller = height + 0.19 * max(math.ceil(len(texts) / columns) - 3, 0)
        self.figure.set_size_inches(width, taller)
        self._place_headings(taller)

    def svg(self, prefix: str) -> str:
        """Its ids begin with `prefix`, so that several can share a page."""
        self._lay_out()
        buffer = io.BytesIO()
        self.figure.savefig(
            buffer, format="svg", metadata=dict.fromkeys(["Creator", "Date", "Format", "Type"])
        )
        root = ElementTree.fromstring(buffer.getvalue())
        root.attrib |= {"role": "img", "aria-label": printable(self.title)}
        for element in list(root.iter()):
            for mark, text in zip(
                _marks(element), self._tooltips.get(element.get("id", ""), ()), strict=False
            ):
                ElementTree.SubElement(mark, f"{{{_SVG}}}title").text = "\n".join(
                    map(printable, text.split("\n"))
                )
            for key in element.attrib.keys() - {"aria-label"}:
                value = element.attrib[key]
                element.set(
                    key, prefix + value if key == "id" else re.sub(r"^(url\()?#", rf"\1#{prefix}", value)
                )
        # Matplotlib's style sheet would apply to the whole page.
        for parent in root.findall(f"{{{_SVG}}}defs[{{{_SVG}}}style]"):
            root.remove(parent)
        root.set("style", "stroke-linejoin: round")
        return ElementTree.tostring(root, encoding="unicode")

    def png(self) -> bytes:
        self._lay_out()
        buffer = io.BytesIO()
        self.figure.savefig(buffer, format="png", dpi=200, metadata={"Software": None})
        return buffer.getvalue()


def _find_room(axes: Axes, label: Annotation, taken: Sequence[tuple[str, Bbox]]) -> Bbox | None:
    """Moves a label to a free side of its point. None if there is none, or its like is already there."""
    for offset, horizontal, vertical in _SIDES:
        label.set(position=offset, ha=horizontal, va=vertical)
        box = label.get_window_extent()
        covered = [text for text, other in taken if other.overlaps(box)]
        if label.get_text() in covered:
            return None
        if not covered and all(axes.bbox.contains(*corner) for corner in box.corners()):
            return box
    return None


def _marks(group: ElementTree.Element) -> Iterator[ElementTree.Element]:
    """A collection is drawn as paths, or as uses of one that it defines first."""
    return itertools.chain(group.findall(f"{{{_SVG}}}path"), group.iter(f"{{{_SVG}}}use"))


def shortened(text: object, length: int) -> str:
    whole = printable(text)
    return whole if len(whole) <= length else f"{whole[: length // 2]}…{whole[-(length // 2) :]}"


def si(number: float, _: Any = None) -> str:
    """2500000 as 2.5M."""
    power = min(max(int(math.log10(abs(number)) // 3), 0), 4) if number else 0
    return f"{float(f'{number / 1000**power:.3g}'):g}{['', 'k', 'M', 'G', 'T'][power]}"


def scale_axis(axes: Axes, axis: Axis, values: Sequence[float], *, log: bool) -> None:
    """Plain ticks. A linear axis starts at zero, so that no difference looks larger than it is."""
    name, low, high = axis.axis_name, min(values), max(values)  # type: ignore[attr-defined]
    if log:
        axes.set(**{f"{name}scale": "log", f"{name}lim": (low / 1.35, high * 1.45)})
        axis.set_major_locator(LogLocator(subs=(1, 2, 5) if high / low < 500 else (1,), numticks=20))
        axis.set_minor_locator(NullLocator())
    else:
        axes.set(**{f"{name}lim": (0, high * 1.12 or 1)})
    axis.set_major_formatter(FuncFormatter(si))
