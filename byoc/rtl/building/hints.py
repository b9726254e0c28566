"""Hints for the compiler, put into Verilator's C++. They make a simulation faster and change no value."""

import math
import re

_WIDE = re.compile(r"(?m)^ +(?:VlUnpacked<)*VlWide<(?P<words>\d+)>[^;&()\n]* \w+(?=;)")
# Not a condition that has a hint already, nor one that declares a variable, as in `if (auto x = ...)`.
_IF = re.compile(r"(?m)^( +(?:\} else )?)if (?=\((?:\(|(?!VL_(?:UN)?LIKELY)[\w.>-]+[()]))")


def with_aligned_signals(header: str) -> str:
    """Wide signals start at a cache line or half of one, so that no vector of theirs straddles two."""

    def align(signal: re.Match[str]) -> str:
        size = math.gcd(4 * int(signal["words"]), 64)
        return f"{signal[0]} alignas({size})" if size >= 32 else signal[0]

    return _WIDE.sub(align, header)


def with_branch_hints(source: str) -> str:
    """Tell the compiler that a design's conditions are seldom true, as most enables are.

    The compiler then moves what they guard out of the way, and the code that runs in every cycle lies
    in one piece. sim/words.h defines the macro.
    """
    return _IF.sub(r"\1BYOC_SELDOM_IF ", source)
