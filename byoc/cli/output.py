"""Print text, tables and progress. Names come from strangers' files, so all of it stays plain text."""

import os
import shutil
import sys
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager, redirect_stdout

from byoc.text import printable

_NARROWEST_NAME = 24


def say(text: object = "") -> None:
    print(printable(text))


def note(text: object) -> None:
    """A remark on standard error, which leaves standard output to the results."""
    print(printable(text), file=sys.stderr)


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
    from byoc.backend.meter import occasional_lines

    def in_place(status: str) -> None:
        line = printable(status)[: shutil.get_terminal_size().columns - 1]
        print(f"\r\x1b[K{line}", end="", file=sys.stderr, flush=True)

    if not sys.stderr.isatty():
        yield occasional_lines()
        return
    try:
        yield in_place
    finally:
        in_place("")


@contextmanager
def stdout_kept_clean() -> Iterator[None]:
    """Send to standard error whatever a user's target prints, from Python or from a C library."""
    import ctypes

    sys.stdout.flush()
    original = os.dup(1)
    os.dup2(2, 1)
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        ctypes.CDLL(None).fflush(None)
        os.dup2(original, 1)
        os.close(original)
