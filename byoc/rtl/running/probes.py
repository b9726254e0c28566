"""What a caller asks of all simulations in a `with` block: hard conditions, a waveform or coverage."""

import os
import re
import secrets
import tempfile
from collections import Counter
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from byoc.errors import InputError

T = TypeVar("T")

WAVE_CYCLES = 100_000
"""How much a waveform shows unless it is given a window: a whole network's would fill the disk."""

_conditions: ContextVar["Conditions | None"] = ContextVar("conditions", default=None)
_waveform: ContextVar["Waveform | None"] = ContextVar("waveform", default=None)
_coverage: ContextVar["Coverage | None"] = ContextVar("coverage", default=None)


@contextmanager
def _setting(variable: ContextVar[Any], value: T) -> Iterator[T]:
    token = variable.set(value)
    try:
        yield value
    finally:
        variable.reset(token)


@dataclass(frozen=True)
class Conditions:
    stalls: float = 0.0
    random_state: bool = False
    seed: int = 0


def conditions(
    *, stalls: float = 0.0, random_state: bool = False, seed: int = 0
) -> AbstractContextManager[Conditions]:
    """Make buses hold back in about this share of cycles, and registers power up with random bits."""
    if not 0 <= stalls < 1:
        raise InputError(f"stalls is a share of the cycles, from 0 to below 1, not {stalls}")
    return _setting(_conditions, Conditions(float(stalls), bool(random_state), int(seed) % 2**64))


def current_conditions() -> Conditions:
    return _conditions.get() or Conditions()


class Waveform:
    """A window of cycles, counted through the simulations of a block one after another."""

    def __init__(self, path: Path, window: range) -> None:
        self.path, self.window = path, window
        self.files: list[Path] = []
        """Each simulation in the window has its own: NAME.fst, then NAME.2.fst and so on."""
        self.cycles = 0
        """How many have been simulated, in the window or not."""
        self.flags = ("--trace-fst" if path.suffix.lower() == ".fst" else "--trace", "--trace-structs")
        self._partial = path.parent / f".byoc-{secrets.token_hex(8)}.partial"

    @property
    def is_over(self) -> bool:
        return self.cycles >= self.window.stop

    def request(self) -> str:
        return (
            f"wave {max(self.window.start - self.cycles, 0)} {self.window.stop - self.cycles} {self._partial}"
        )

    def advance(self, cycles: int) -> None:
        """Take in a simulation that has ended."""
        # One of no cycles failed in reset, which is worth seeing.
        if self._partial.exists() and self.window.start < self.cycles + max(cycles, 1):
            number = f".{len(self.files) + 1}" if self.files else ""
            self.files.append(self._partial.replace(self.path.with_stem(self.path.stem + number)))
        self._partial.unlink(missing_ok=True)
        self.cycles += cycles


def waveform(
    path: str | os.PathLike[str], cycles: tuple[int, int] | None = None
) -> AbstractContextManager[Waveform]:
    """Write cycles `(start, stop)`, by default the first 100,000, to an .fst or .vcd file."""
    file, window = Path(path).expanduser().absolute(), range(*cycles or (0, WAVE_CYCLES))
    if file.suffix.lower() not in (".fst", ".vcd"):
        raise InputError(f"a waveform's file ends in .fst or .vcd, unlike {path}")
    if file.is_dir() or not os.access(file.parent, os.W_OK) or "\n" in str(file):
        raise InputError(f"cannot write {path}: it must be a file in a folder that exists and is writable")
    if window.start < 0 or not window.stop - window.start > 0 or window.stop >= 2**63:
        raise InputError(f"a window of cycles starts at 0 or later and ends after that, unlike {cycles}")
    return _setting(_waveform, Waveform(file, window))


def current_waveform() -> Waveform | None:
    return _waveform.get()


class Coverage:
    """Verilator's line coverage, summed over simulations, configurations and instances."""

    flags = ("--coverage-line",)

    def __init__(self) -> None:
        self._points: Counter[tuple[Path, str, str]] = Counter()

    @contextmanager
    def collecting(self, root: Path) -> Iterator[Path]:
        """A file for a simulation to write its counts to."""
        with tempfile.TemporaryDirectory(prefix="byoc-") as folder:
            path = Path(folder) / "coverage.dat"
            yield path
            text = path.read_text(errors="replace") if path.exists() else ""
        for point, hits in re.findall(r"^C '(.*)' (\d+)$", text, re.MULTILINE):
            keys = dict(pair.split("\x02", 1) for pair in point.split("\x01")[1:])
            place = f"{keys['l']}:{keys.get('n')}:{keys.get('o')}"
            self._points[(root / keys["f"]).resolve(), place, keys.get("S", "")] += int(hits)

    @property
    def lines(self) -> dict[tuple[Path, int], int]:
        """How often each line ran. A line with several branches counts as its rarest."""
        lines: dict[tuple[Path, int], int] = {}
        for (file, _, spans), hits in self._points.items():
            for first, last in re.findall(r"(\d+)(?:-(\d+))?", spans):
                for line in range(int(first), int(last or first) + 1):
                    lines[file, line] = min(hits, lines.get((file, line), hits))
        return lines

    def missed(self) -> list[tuple[Path, int]]:
        return sorted(place for place, hits in self.lines.items() if not hits)

    @property
    def fraction(self) -> float:
        return 1 - len(self.missed()) / len(self.lines) if self.lines else 0.0


def coverage() -> AbstractContextManager[Coverage]:
    """Count the lines of Verilog that run, in Verilator benches too."""
    return _setting(_coverage, Coverage())


def current_coverage() -> Coverage | None:
    return _coverage.get()
