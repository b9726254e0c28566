"""A test case is a setting of knobs, each of which has a plainest choice to shrink towards."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from byoc.errors import InputError


@dataclass(frozen=True)
class Knob:
    choices: tuple[Any, ...]
    """The plainest choice comes first."""
    usual: tuple[Any, ...] = ()
    """The choices that real layers mostly have, or that hide the fewest errors. They are drawn more often."""


_FLAG = Knob((0, 1))
# A zero point is given as a signed byte. For uint8 data, -128 therefore stands for 128, and -1 for 255.
_ZERO_POINT = Knob(tuple(sorted(range(-128, 128), key=abs)), usual=(0, -128, -128, 127))

KNOBS = {
    "stalls": Knob((0, 30, 70)),
    "random_state": _FLAG,
    "layers": Knob((1, 2), usual=(1,)),
    "rank": Knob((4, 2, 1, 3), usual=(4,)),
    "sums": Knob(("int32", "int8", "uint8", "int16", "int64", "float32")),
    "data": Knob(("int8", "uint8", "int16", "float32"), usual=("int8", "uint8")),
    "weights": Knob(("data", "int8", "uint8"), usual=("data",)),
    "output": Knob(("data", "int8", "uint8", "int16", "int32"), usual=("data",)),
    "second": Knob(("usual", "constant", "input"), usual=("usual",)),
    "padding": Knob(("valid", "same", "uneven")),
    "stride": Knob(("1x1", "2x2", "1x2", "2x1", "3x3", "4x4", "16x16"), usual=("1x1", "2x2")),
    "dilation": Knob(("1x1", "2x2", "3x1", "1x6"), usual=("1x1",)),
    "kernel": Knob(
        ("1x1", "1x3", "3x1", "2x2", "3x3", "5x5", "1x33", "10x4", "7x7", "25x5", "16x16"),
        usual=("1x1", "3x3"),
    ),
    "groups": Knob((1, 2, 3, 8), usual=(1,)),
    "broadcast": Knob(("none", "channels", "scalar", "first", "images", "pixels"), usual=("none",)),
    "transpose": Knob(("none", "right", "left", "both")),
    "axes": Knob(("pixels", "channels", "width", "all", "apart")),
    "layout": Knob(tuple(range(24))),
    "per_channel": _FLAG,
    "clamp": _FLAG,
    "rounding": Knob(("twice", "once")),
    "zero_point": _ZERO_POINT,
    "weight_zero_point": _ZERO_POINT,
    "output_zero_point": _ZERO_POINT,
    "shift": Knob(("fitted", *sorted(range(-31, 8), key=abs)), usual=("fitted",)),
    "saturate": Knob((0, 1), usual=(0,)),
    "ties": Knob((0, 1), usual=(0,)),
    "negative": Knob((0, 1), usual=(1,)),
    "magnitude": Knob(("small", "medium", "any", "extreme"), usual=("any", "any", "extreme")),
}
CONDITIONS = ("stalls", "random_state", "layers")
"""These knobs say how a layer is run, and so no pattern's check can refuse them."""
ZERO_POINTS = ("zero_point", "weight_zero_point", "output_zero_point")
NUMBERS = (*ZERO_POINTS, "shift")
"""These knobs have so many choices that chance would miss some, so the choices are gone through in turn."""

SIZES = ("batch", "height", "width", "channels", "depth")
"""The extents of the result, and `depth`, which is the input channels of a convolution or a dense layer."""
STARTS = {size: f"{size}_from" for size in SIZES}
"""How much of the data is skipped along each axis. Shrinking sets these, to keep only the wrong element."""
LADDER = tuple(sorted({2**power + step for power in range(1, 13) for step in (-1, 0, 1)} | {6, 12, 24, 1001}))
"""The sizes that are tried. They lie around each power of two."""

_PLAINEST = {
    "variant": 0,
    **{name: knob.choices[0] for name, knob in KNOBS.items()},
    **dict.fromkeys(SIZES, 1),
    **dict.fromkeys(STARTS.values(), 0),
}


@dataclass(frozen=True)
class Case:
    pattern: int = 0
    """The pattern's place among the target's patterns."""
    seed: int = 0
    settings: Mapping[str, Any] = field(default_factory=dict)
    """Knobs, sizes and starts. The setting `variant` picks one of the pattern's alternatives."""

    def __getitem__(self, knob: str) -> Any:
        return self.settings.get(knob, _PLAINEST[knob])

    def is_plain(self, knob: str) -> bool:
        return self[knob] == _PLAINEST[knob]

    def but(self, seed: int | None = None, **settings: Any) -> "Case":
        return Case(self.pattern, self.seed if seed is None else seed, {**self.settings, **settings})

    def pair(self, knob: str) -> tuple[int, int]:
        """The two numbers of a choice such as "3x3"."""
        rows, columns = self[knob].split("x")
        return int(rows), int(columns)

    def __str__(self) -> str:
        given = [f"{knob}={self[knob]}" for knob in _PLAINEST if not self.is_plain(knob)]
        return ",".join([f"pattern={self.pattern}", *given, f"seed={self.seed}"])

    @classmethod
    def parse(cls, text: str) -> "Case":
        settings: dict[str, Any] = {}
        for part in text.split(","):
            knob, _, choice = part.strip().partition("=")
            settings[knob] = setting = int(choice) if re.fullmatch(r"-?[0-9]{1,18}", choice) else choice
            if knob in KNOBS:
                known = setting in KNOBS[knob].choices
            else:
                is_count = knob in ("pattern", "seed", *_PLAINEST)
                known = is_count and isinstance(setting, int) and setting >= _PLAINEST.get(knob, 0)
            if not known:
                raise InputError(f"{part!r} is no part of a case; copy one that `byoc check` printed")
        return cls(settings.pop("pattern", 0), settings.pop("seed", 0), settings)
