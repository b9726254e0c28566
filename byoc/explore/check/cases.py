"""A test case is a setting of knobs, each of which has a plainest choice to shrink towards."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from byoc.errors import InputError


@dataclass(frozen=True)
class Knob:
    choices: tuple[Any, ...]
    """The plainest first."""
    cause: str = ""
    """What it means when a failure goes away at the plainest choice."""


_EXTENTS = (1, 2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 31, 32, 33, 63, 64, 65, 128, 130, 256, 1001)
_FLAG = (0, 1)

# In the order of shrinking: a cause that comes early explains away those below it.
KNOBS = {
    "stalls": Knob(
        (0, 30, 70), "It passes without stalls: look at back-pressure, and at data taken while valid is low."
    ),
    "random_state": Knob(
        _FLAG,
        "It passes when registers start at zero: one lacks a reset or is read before it is written, "
        "or an 'x reaches the result.",
    ),
    "layers": Knob((1, 2), "It passes with one layer: some state is left over from the layer before."),
    "variant": Knob(tuple(range(24))),
    "rank": Knob((4, 2, 1, 3)),
    "sums": Knob(("int32", "int8", "uint8", "int16", "int64", "float32"), "It passes with int32."),
    "data": Knob(("int8", "uint8", "int16", "float32"), "It passes with int8 data."),
    "weights": Knob(("data", "int8", "uint8"), "It passes when weights and data have one type."),
    "output": Knob(("data", "int8", "uint8", "int16", "int32")),
    "padding": Knob(
        ("valid", "same", "uneven"), "It passes without padding, which must act as the zero point."
    ),
    "stride": Knob(
        ("1x1", "2x2", "1x2", "2x1", "3x3"), "It passes at stride 1: look at how windows advance."
    ),
    "dilation": Knob(("1x1", "2x2", "3x1"), "It passes without dilation."),
    "kernel": Knob(
        ("1x1", "3x3", "2x2", "1x3", "3x1", "5x5"),
        "It passes with a 1x1 window: look at the order of the taps, and at halos.",
    ),
    "groups": Knob((1, 2, 3), "It passes without groups or a depth multiplier."),
    "broadcast": Knob(
        ("none", "channels", "scalar", "first"),
        "It passes when both operands have one shape: look at broadcasting.",
    ),
    "per_channel": Knob(_FLAG, "It passes with one scale for all channels."),
    "clamp": Knob(_FLAG, "It passes when the bounds are the type's own: look at the clamp."),
    "zero_point": Knob(_FLAG, "It passes when the input's zero point is 0."),
    "weight_zero_point": Knob(_FLAG, "It passes when the weights' zero point is 0."),
    "output_zero_point": Knob(_FLAG, "It passes when the output's zero point is 0."),
    "negative": Knob(
        _FLAG, "It passes when no operand has its top bit set: look at signs and sign extension."
    ),
    "magnitude": Knob(
        ("small", "any", "extreme"),
        "It passes with small values: look for overflow, or a signal that is too narrow.",
    ),
    "saturate": Knob(_FLAG, "It passes when no result is out of range: look at saturation."),
    "ties": Knob(
        _FLAG, "It passes unless values fall exactly between two steps: look at how ties are rounded."
    ),
    "rounding": Knob(("twice", "once"), "It passes when the layer rounds twice; this one must round once."),
    "batch": Knob(
        (1, 2, 3), "It passes with a batch of one: look at what is left over from one to the next."
    ),
    "height": Knob((1, 2, 3, 5, 8, 17, 40)),
    "width": Knob((1, 2, 3, 4, 7, 9, 16, 33, 70)),
    "channels": Knob(_EXTENTS),
    "depth": Knob(_EXTENTS),
}
SIZES = ("height", "width", "channels", "depth")
"""Of the result; `depth` is the input channels of a convolution or a dense layer."""
CONDITIONS = ("stalls", "random_state", "layers")
HARD_VALUES: dict[str, Any] = {
    "negative": 1,
    "magnitude": "any",
    "saturate": 1,
    "zero_point": 1,
    "weight_zero_point": 1,
    "channels": 130,
}


@dataclass(frozen=True)
class Case:
    pattern: int = 0
    """Its place among the target's patterns."""
    seed: int = 0
    settings: Mapping[str, Any] = field(default_factory=dict)

    def __getitem__(self, knob: str) -> Any:
        return self.settings.get(knob, KNOBS[knob].choices[0])

    def is_plain(self, knob: str) -> bool:
        return self[knob] == KNOBS[knob].choices[0]

    def but(self, seed: int | None = None, **settings: Any) -> "Case":
        return Case(self.pattern, self.seed if seed is None else seed, {**self.settings, **settings})

    def __str__(self) -> str:
        given = [f"{knob}={self[knob]}" for knob in KNOBS if not self.is_plain(knob)]
        return ",".join([f"pattern={self.pattern}", *given, f"seed={self.seed}"])

    @classmethod
    def parse(cls, text: str) -> "Case":
        settings: dict[str, Any] = {}
        for part in text.split(","):
            knob, _, choice = part.strip().partition("=")
            settings[knob] = setting = int(choice) if choice.isdecimal() else choice
            if knob in ("pattern", "seed", *SIZES):
                known = isinstance(setting, int) and (setting > 0 or knob not in SIZES)
            else:
                known = knob in KNOBS and setting in KNOBS[knob].choices
            if not known:
                raise InputError(f"{part!r} is no part of a case; copy one that `byoc check` printed")
        return cls(settings.pop("pattern", 0), settings.pop("seed", 0), settings)
