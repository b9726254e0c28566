"""Small changes to Verilog, of the kinds that a designer makes by mistake."""

import random
import re
from collections.abc import Callable, Container, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

Edit = tuple[int, int, str]
"""Where a piece of text starts and ends, and what takes its place."""

_SWAPS = {
    "+": ["-", "|"],
    "-": ["+"],
    "*": ["+"],
    "+=": ["-=", "="],
    "<<": [">>"],
    "<<<": [">>>"],
    ">>": [">>>", "<<"],
    ">>>": [">>"],
    "==": ["!=", ">=", "<="],
    "!=": ["==", "<"],
    "<": ["<=", ">"],
    ">": [">=", "<"],
    ">=": [">", "=="],
    "&&": ["||"],
    "||": ["&&"],
    "&": ["|"],
    "|": ["&", "^"],
    "^": ["|"],
}
# Comments, strings and attributes hold no logic, and a change to a port would not get past binding.
_NOT_LOGIC = re.compile(
    r'//[^\n]*|/\*.*?\*/|"[^"\n]*"|\(\*[^)].*?\*\)|^\s*(?:input|output|parameter|`)[^\n]*',
    re.DOTALL | re.MULTILINE,
)


@dataclass(frozen=True)
class Mutant:
    kind: str
    file: Path
    edit: Edit

    def applied(self, text: str) -> str:
        start, end, replacement = self.edit
        return text[:start] + replacement + text[end:]

    def describe(self, text: str) -> str:
        start, end, replacement = self.edit
        before, after = text[:start].rpartition("\n")[2], text[end:].partition("\n")[0]
        line = " ".join(f"{before}«{text[start:end]} → {replacement}»{after}".split())
        return f"{self.file.name}:{text.count(chr(10), 0, start) + 1}: {line}"


def _operators(code: str) -> Iterator[Edit]:
    for found in re.finditer(r"(?<=[\w)\]}\s])[-+*<>=!&|^]+(?=[\w({\s])", code):
        is_binary = re.search(r"[\w)\]}]\s*$", code[max(found.start() - 40, 0) : found.start()])
        for other in _SWAPS.get(found[0], ()) if is_binary else ():
            yield *found.span(), other
    for found in re.finditer(r"[!~](?=[\w(])|\$signed(?=\()|\bsigned'(?=\()|\bsigned (?=\[)", code):
        yield *found.span(), ""


def _widths(code: str) -> Iterator[Edit]:
    """A declaration, a slice or a cast loses one bit, two bits or half of them."""
    for found in re.finditer(r"\[\s*([^\[\]:?]+?)\s*:\s*0\s*\]|\b(\d+)'\(", code):
        span, top = found.span(found.lastindex or 0), found[found.lastindex or 0]
        narrower = [int(top) - 1, int(top) - 2, int(top) // 2] if top.isdecimal() else [f"{top}-1"]
        for each in dict.fromkeys(map(str, narrower)):
            if not each.startswith("-") and each != top:
                yield *span, each


def _constants(code: str) -> Iterator[Edit]:
    for found in re.finditer(r"(\d+)'s?([bdh]) ?([0-9a-f_]+)\b", code):
        bits, base = int(found[1]), found[2]
        number = int(found[3].replace("_", ""), {"b": 2, "d": 10, "h": 16}[base])
        for other in {(number + 1) % 2**bits, (number - 1) % 2**bits, number // 2} - {number}:
            yield *found.span(3), format(other, base.replace("h", "x"))
    for found in re.finditer(r"(?<!\w)'([01])\b", code):
        yield *found.span(1), str(1 - int(found[1]))
    for found in re.finditer(r"(?<![\w'])\d+\b(?!'|\s*:\s*0\s*\])(?<!:0)", code):
        for other in (int(found[0]) + 1, int(found[0]) - 1):
            if other >= 0:
                yield *found.span(), str(other)


def _conditions(code: str) -> Iterator[Edit]:
    """A condition is always or never true, or loses one of its terms."""
    for found in re.finditer(r"\bif\s*\(((?:[^()]|\((?:[^()]|\([^()]*\))*\))*)\)|([\w.\[\]]+)(?= \? )", code):
        for truth in ("1'b1", "1'b0"):
            yield *found.span(found.lastindex or 0), truth
    term = r"[!~]?[\w.\[\]]+(?: [=!]= [\w.']+(?: - [\w']+)?)?"
    for found in re.finditer(rf" (?:&&|\|\|?|&) {term}(?=[);]| &| \|)", code):
        yield *found.span(), ""
    for found in re.finditer(rf"(?:(?<=\()|(?<== )){term} (?:&&|\|\|) ", code):
        yield *found.span(), ""


def _resets(code: str) -> Iterator[Edit]:
    """A register is not reset, or is reset to the opposite."""
    for block in re.finditer(r"(?s)\bif\s*\([!~]?\w*(?:rst|reset)\w*\)\s*begin(.*?)\bend\b", code):
        for found in re.compile(r"[\w.]+\s*<=\s*([^;]+);").finditer(code, *block.span(1)):
            yield *found.span(), ";"
            yield *found.span(1), f"~({found[1]})"


KINDS: dict[str, Callable[[str], Iterator[Edit]]] = {
    "operator": _operators,
    "width": _widths,
    "constant": _constants,
    "condition": _conditions,
    "reset": _resets,
}


def mutants(
    files: Iterable[Path], rng: random.Random, lines: Container[tuple[Path, int]] | None = None
) -> Iterator[Mutant]:
    """Every mutant, or each that is on one of `lines`, in a random order in which the kinds take turns."""
    pools: dict[str, list[Mutant]] = {kind: [] for kind in KINDS}
    for file in files:
        code = _NOT_LOGIC.sub(lambda found: re.sub(r"[^\n]", " ", found[0]), file.read_text())
        for kind, edits in KINDS.items():
            pools[kind] += [
                Mutant(kind, file, edit)
                for edit in sorted(set(edits(code)))
                if lines is None or (file, code.count("\n", 0, edit[0]) + 1) in lines
            ]
    for pool in pools.values():
        rng.shuffle(pool)
    # A design has few resets, so they take only every other turn.
    turns = [*KINDS, *(kind for kind in KINDS if kind != "reset")]
    while any(pools.values()):
        yield from (pools[kind].pop() for kind in turns if pools[kind])
