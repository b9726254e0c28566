"""Write rows as CSV, in which no name from a model can become a formula."""

import csv
import io
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from byoc.files import replacing
from byoc.text import printable


def as_text(cell: Any) -> Any:
    """An apostrophe before whatever a spreadsheet would compute, also one that splits cells at ";"."""
    return re.sub(r"(^|;)(?=[\s\"]*[=+\-@])", r"\1'", printable(cell)) if isinstance(cell, str) else cell


def write_csv(path: Path, rows: Iterable[Mapping[str, Any]]) -> None:
    with replacing(path) as file, io.TextIOWrapper(file, "utf-8", newline="") as text:
        writer = csv.writer(text, lineterminator="\n")
        columns: Sequence[str] = ()
        for row in rows:
            if not columns:
                columns = list(row)
                writer.writerow(map(as_text, columns))
            writer.writerow(as_text(row.get(name)) for name in columns)
