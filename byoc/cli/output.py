"""Print text, tables and progress. Names come from strangers' files, so all of it stays plain text."""

import shutil
import sys
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from time import monotonic

ABSENT = "-"
_NARROWEST_NAME = 24
_LONGEST_JOINED_NAME = 64
_SECONDS_BETWEEN_LOG_LINES = 5


def printable(text: object) -> str:
    """Text with its control characters spelled out, so that it cannot steer a terminal."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in str(text))


def say(text: object = "") -> None:
    print(printable(text))


def note(text: object) -> None:
    """A remark on standard error, which leaves standard output to the results."""
    print(printable(text), file=sys.stderr)


def count(number: float | None) -> str:
    return ABSENT if number is None else f"{number:,}"


def percent(share: float | None) -> str:
    """Never rounds a part up to the whole, or down to nothing."""
    if share is None:
        return ABSENT
    return f"{share:.0%}" if share in (0, 1) else f"{min(max(share, 0.001), 0.999):.1%}"


def short_name(layer: str) -> str:
    """Converters join the names of all that they fused with ";". The first says enough."""
    first, joined, _ = layer.partition(";")
    return f"{first};..." if joined and len(layer) > _LONGEST_JOINED_NAME else layer


def print_table(
    headings: Sequence[str], rows: Sequence[Sequence[str]], numeric: Collection[int] = ()
) -> None:
    """Columns in `numeric` align right. On a terminal, the first column gives way to make the rest fit."""
    from rich.cells import cell_len

    cells = [[printable(cell) for cell in row] for row in (headings, *rows)]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
    if sys.stdout.isatty():
        room = max(
            shutil.get_terminal_size().columns - sum(width + 2 for width in widths[1:]), _NARROWEST_NAME
        )
        widths[0] = min(widths[0], room)
        for row in cells:
            # Layer names differ at their ends.
            row[0] = row[0] if len(row[0]) <= room else f"...{row[0][3 - room :]}"
    cells.insert(1, ["-" * width for width in widths])
    for row in cells:
        gaps = [" " * (width - cell_len(cell)) for cell, width in zip(row, widths, strict=True)]
        aligned = (gaps[at] + cell if at in numeric else cell + gaps[at] for at, cell in enumerate(row))
        print("  ".join(aligned).rstrip())


@contextmanager
def progress() -> Iterator[Callable[[str], None]]:
    """Shows how a long run goes on standard error: in place on a terminal, else a line now and then."""
    last_line, in_place = monotonic(), False

    def show(status: str) -> None:
        nonlocal last_line, in_place
        if sys.stderr.isatty():
            print(
                f"\r\x1b[K{printable(status)[: shutil.get_terminal_size().columns - 1]}",
                end="",
                file=sys.stderr,
                flush=True,
            )
            in_place = True
        elif monotonic() - last_line > _SECONDS_BETWEEN_LOG_LINES:
            last_line = monotonic()
            note(status)

    try:
        yield show
    finally:
        if in_place:
            print("\r\x1b[K", end="", file=sys.stderr, flush=True)
