"""Which of several targets a parameter's name means."""

from collections.abc import Iterable, Sequence

from byoc.backend.target import Target
from byoc.errors import TargetError


def assign_parameters(
    keys: Iterable[str], names: Sequence[str], classes: Sequence[type[Target]]
) -> dict[str, tuple[int, str]]:
    """The target's index and the parameter, for each NAME or TARGET.NAME. `names` are as typed."""
    assigned: dict[str, tuple[int, str]] = {}
    for key in keys:
        if (found := _find(key, names, classes)) in assigned.values():
            raise TargetError(f"the parameter {key!r} is given twice")
        assigned[key] = found
    return assigned


def _find(key: str, names: Sequence[str], classes: Sequence[type[Target]]) -> tuple[int, str]:
    owner, _, name = key.strip().rpartition(".")
    takers = [
        index
        for index, each in enumerate(classes)
        if name in each.declared() and owner in ("", each.name, names[index])
    ]
    if not takers:
        offered = "; ".join(f"{each.name} has {', '.join(each.declared()) or 'none'}" for each in classes)
        raise TargetError(f"no target has the parameter {key!r}: {offered or 'none was given with --target'}")
    if len(takers) > 1:
        choices = " or ".join(f"{names[index]}.{name}" for index in takers)
        raise TargetError(f"several targets have the parameter {key!r}; write {choices}")
    return takers[0], name
