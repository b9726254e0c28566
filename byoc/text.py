"""How names and numbers are shown, in the terminal and in pages alike."""

from collections.abc import Mapping

ABSENT = "-"
_LONGEST_JOINED_NAME = 64


def printable(text: object) -> str:
    """Text with its control characters spelled out, so that it cannot steer a terminal."""
    whole = str(text)
    if whole.isprintable():
        return whole
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in whole)


def short_name(layer: str) -> str:
    """Converters join the names of all that they fused with ";". The first says enough."""
    first, joined, _ = layer.partition(";")
    return f"{first};..." if joined and len(layer) > _LONGEST_JOINED_NAME else layer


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
