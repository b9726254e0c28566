"""`vadd`: int32 additions on the vector lanes of hw/vadd."""

import numpy as np

from byoc import ops, rtl
from byoc.backend import Match, Pattern, Reject, op, parameter, value
from byoc.files import shipped
from byoc.ir import Array, int32


def int32_only(match: Match) -> Reject | None:
    if match.output.dtype != int32:
        return Reject(f"the lanes add int32, not {match.output.dtype}")
    return None


class Vadd(rtl.RtlTarget):
    """A row of 32-bit adders behind ready/valid streams."""

    lanes: int = parameter(4, "32-bit adders", minimum=1, maximum=64)

    patterns = (
        Pattern("bias_add", op(ops.bias_add, value("a"), value("b")), check=int32_only),
        Pattern("add", op(ops.add, value("a"), value("b")), check=int32_only),
    )

    def design(self) -> rtl.Design:
        return rtl.Design(
            shipped("hw", "vadd", "vadd.sv"),
            root=shipped("hw", "vadd"),
            parameters={"LANES": self.lanes},
            buses={
                "a": rtl.Stream(),
                "b": rtl.Stream(),
                "sum": rtl.Stream(),
                "cycles": rtl.Counter(),
                "compute_cycles": rtl.Counter(),
            },
        )

    def drive(self, device: rtl.Device, match: Match, a: Array, b: Array) -> Array:
        shape = match.output.shape
        device.a.send(np.broadcast_to(a, shape))
        device.b.send(np.broadcast_to(b, shape))
        device.charge(host_bytes=0)
        return device.sum.receive(shape, int32)
