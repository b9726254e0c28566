"""Print text, tables and progress. Names come from strangers' files, so all of it stays plain text."""

import os
import shutil
import sys
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager, redirect_stdout

from byoc.tables import Column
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
    """Columns in `numeric` align right. To fit a terminal, headings wrap and the first column is cut."""
    from tabulate import tabulate

    def lay_out(titles: Sequence[str], room: int = sys.maxsize) -> tuple[str, int]:
        """The table, and how far it is too wide."""
        # Layer names differ at their ends.
        cells = [
            [first if len(first) <= room else f"...{first[3 - room :]}", *rest] for first, *rest in texts
        ]
        align = ["right" if at in numeric else "left" for at in range(len(headings))]
        table = tabulate(cells, titles, colalign=align * bool(rows), disable_numparse=True)
        return table, max(map(len, table.splitlines())) - shutil.get_terminal_size().columns

    texts, titles = [[*map(printable, row)] for row in rows], [*map(printable, headings)]
    table, excess = lay_out(titles)
    if sys.stdout.isatty() and excess > 0:
        titles = [title.replace(" ", "\n") for title in titles]
        widest = max((len(first) for first, *_ in texts), default=0)
        table, _ = lay_out(titles, max(widest - lay_out(titles)[1], _NARROWEST_NAME))
    print(table)


def print_columns(columns: Sequence[Column], totals: bool = False) -> None:
    rows = [
        *zip(*(each.cells for each in columns), strict=True),
        *[[each.footing for each in columns]] * totals,
    ]
    print_table(
        [each.heading for each in columns], rows, {at for at, each in enumerate(columns) if each.numeric}
    )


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
