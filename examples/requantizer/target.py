"""A streaming requantizer: AXI4-Stream with side ports, and pins that hold a layer's settings."""

import numpy as np

from byoc import ops, rtl
from byoc.backend import Pattern, Reject, constant, op, parameter, value


def supported(match):
    if match["sums"].dtype != np.int32 or match.output.dtype.itemsize != 1:
        return Reject(f"it takes int32 to bytes, not {match['sums'].dtype} to {match.output.dtype}")
    if match.root.attrs["rounding"] != "twice":
        return Reject("it rounds twice, and this layer rounds once")
    if match.root.attrs["input_zero_point"] or match["shift"].array.max() > 0:
        return Reject("it has no zero point for its input, and cannot shift left")
    return None


class Requantizer(rtl.RtlTarget):
    lanes: int = parameter(8, "multipliers", minimum=1, maximum=64)

    patterns = (
        Pattern(
            "requantize",
            op(ops.requantize, value("sums"), constant("multiplier"), constant("shift")),
            check=supported,
        ),
    )

    def design(self):
        return rtl.Design(
            "requantizer.sv",
            parameters={"LANES": self.lanes},
            buses={
                "sums": rtl.Stream("s_axis", bits={"right_shift": 5}),
                "levels": rtl.Stream("m_axis"),
                "zero_point": rtl.Pin(),
                "minimum": rtl.Pin(),
                "maximum": rtl.Pin(),
            },
        )

    def drive(self, device, match, sums, multiplier, shift):
        attrs = match.root.attrs
        device.zero_point.set(attrs["zero_point"])
        device.minimum.set(attrs["minimum"])
        device.maximum.set(attrs["maximum"])
        device.sums.send(
            sums,
            multiplier=np.broadcast_to(multiplier, sums.shape),
            right_shift=np.broadcast_to(-shift, sums.shape),
        )
        return device.levels.receive(sums.shape, match.output.dtype)
