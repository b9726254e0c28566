"""How names and numbers are shown, in the terminal and in pages alike."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping

ABSENT = "-"
_LONG_NAME = 48


def printable(text: object) -> str:
    """Text with its control characters spelled out, so that it cannot steer a terminal."""
    whole = str(text)
    if whole.isprintable():
        return whole
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in whole)


def short_names(layers: Iterable[str]) -> dict[str, str]:
    """For each of a model's layers, the part of its name that tells it from the others."""
    paths = {layer: _path(layer) for layer in layers}
    if all(len(layer) <= _LONG_NAME for layer in paths):
        return {layer: layer for layer in paths}
    # The model's own name leads most paths, and says nothing.
    while (roots := Counter(path[0] for path in paths.values() if path[1:] and not path[1].isdigit())) and (
        common := [root for root, uses in roots.items() if uses > max(len(paths) / 2, 1)]
    ):
        paths = {layer: path[1:] if path[1:] and path[0] in common else path for layer, path in paths.items()}
    beginnings = Counter(path[:length] for path in paths.values() for length in range(1, len(path) + 1))

    names: dict[str, str] = {}
    uses: Counter[str] = Counter()
    for layer, path in paths.items():
        lengths = range(2, len(path)) if len(layer) > _LONG_NAME else ()
        kept = next((path[:length] for length in lengths if beginnings[path[:length]] == 1), path)
        ending = re.search(r";\d+\w*$|#\d+$", layer) if beginnings[kept] > 1 else None
        name = "/".join(kept).removesuffix(ending[0]) + ending[0] if ending else "/".join(kept)
        name = name if len(name) <= _LONG_NAME else f"{name[:16]}...{name[19 - _LONG_NAME :]}"
        uses[name] += 1
        names[layer] = name if uses[name] == 1 else f"{name} ({uses[name]})"
    return names


def _path(layer: str) -> tuple[str, ...]:
    """Converters join the names of all that they fused with ";". PyTorch's puts a class before each step."""
    if len(layer) <= _LONG_NAME:
        return tuple(layer.split("/"))
    first = layer.strip(";").partition(";")[0]
    return tuple(
        re.sub(r"^(\w+\.){2,}([A-Z][A-Za-z0-9]*_(?=.)|(?=[A-Z]))", "", step) for step in first.split("/")
    )


def capitalized(sentence: str) -> str:
    return sentence[:1].upper() + sentence[1:]


def plural(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def called(name: str, parameters: Mapping[str, object]) -> str:
    return f"{name}({', '.join(f'{key}={value}' for key, value in parameters.items())})"


def count(number: float | None) -> str:
    return ABSENT if number is None else f"{number:,}"


def percent(share: float | None) -> str:
    """Never rounds a part up to the whole, or down to nothing."""
    if share is None:
        return ABSENT
    return f"{min(max(share, 0.001), 0.999):.1%}" if 0 < share < 1 else f"{share:.0%}"


def settings(values: Mapping[str, object]) -> str:
    return " ".join(f"{name}={value}" for name, value in values.items())


def times(ratio: float) -> str:
    return f"{ratio:.2f}x"


def duration(ms: float) -> str:
    return f"{ms:,.0f}" if ms >= 1000 else f"{ms:#.3g}".rstrip(".")
