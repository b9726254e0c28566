"""A table is a list of columns. The terminal, spreadsheets and pages all show the same ones."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from byoc.text import ABSENT

Row = TypeVar("Row")
Key = TypeVar("Key", bound=Hashable)


@dataclass(frozen=True)
class Column:
    name: str
    """What a spreadsheet calls it."""
    values: Sequence[Any]
    show: Callable[[Any], str] = str
    title: str = ""
    """What people read above it, where that is not its name."""
    group: str = ""
    """It is "counter" or "parameter" for a column that a target named, which may be called like any other."""
    total: Any = None

    @classmethod
    def of(
        cls, rows: Iterable[Row], name: str, value: Callable[[Row], Any], *how: Any, **more: Any
    ) -> "Column":
        return cls(name, [value(row) for row in rows], *how, **more)

    @property
    def key(self) -> str:
        return f"{self.group}.{self.name}" if self.group else self.name

    @property
    def heading(self) -> str:
        return self.title or (self.name if " " in self.name else self.name.replace("_", " "))

    @property
    def footing(self) -> str:
        return "" if self.total is None else self.show(self.total)

    def at(self, rows: Iterable[int]) -> "Column":
        """The same column for some of the rows."""
        return replace(self, values=[self.values[row] for row in rows])

    @property
    def cells(self) -> list[str]:
        return [ABSENT if value is None else self.show(value) for value in self.values]

    @property
    def numeric(self) -> bool:
        return all(value is None or is_number(value) for value in self.values)

    @property
    def empty(self) -> bool:
        return all(value is None for value in self.values)


def grouped(rows: Iterable[Row], key: Callable[[Row], Key]) -> dict[Key, list[Row]]:
    """The rows that share each key, in the order in which they come."""
    groups: dict[Key, list[Row]] = {}
    for row in rows:
        groups.setdefault(key(row), []).append(row)
    return groups


def is_number(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def pick(columns: Sequence[Column], *keys: str) -> list[Column]:
    """Some of the columns, each once, in the order of the keys. A group's name picks all of that group."""
    picked = {each.key: each for key in keys for each in columns if key in (each.key, each.group)}
    return list(picked.values())


def records(columns: Sequence[Column]) -> Iterator[dict[str, Any]]:
    """Each row by the names of its columns. If two share a name, the one in a group is GROUP.NAME."""
    names: dict[str, str] = {}
    for column in sorted(columns, key=lambda column: column.group):
        names[column.key] = column.key if column.name in names.values() else column.name
    ordered = [names[column.key] for column in columns]
    for values in zip(*(column.values for column in columns), strict=True):
        yield dict(zip(ordered, values, strict=True))
