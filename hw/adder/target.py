"""Tells byoc what adder.sv can run, and how to drive it."""

import numpy as np

from byoc import ops, rtl
from byoc.backend import Pattern, Reject, op, parameter, value


def int32_only(match):
    if match.output.dtype != np.int32:
        return Reject(f"the lanes add int32, not {match.output.dtype}")
    return None


class Adder(rtl.RtlTarget):
    lanes: int = parameter(8, "32-bit adders", minimum=1, maximum=256)

    patterns = (Pattern("add", op([ops.bias_add, ops.add], value("a"), value("b")), check=int32_only),)

    def design(self):
        return rtl.Design(
            "adder.sv",
            parameters={"LANES": self.lanes},
            buses={"operands": rtl.Stream(), "result": rtl.Stream()},
        )

    def drive(self, device, match, a, b):
        shape = match.output.shape
        device.operands.send(a=np.broadcast_to(a, shape), b=np.broadcast_to(b, shape))
        return device.result.receive(shape, np.int32)
