"""A dot-product unit behind APB registers. It runs classifiers: dense layers, and their 1x1 equals."""

import numpy as np

from byoc import ops, rtl
from byoc.backend import Pattern, Reject, constant, op, parameter, value

SETUP, VECTOR, WEIGHTS, SUM = 0x0, 0x4, 0x8, 0xC


class Dot(rtl.MatmulTarget):
    words: int = parameter(512, "32-bit words in the vector's buffer", minimum=2, maximum=65536)

    # A tile is one vector, in whole words, and any number of rows of weights.
    rows, columns, column_step, depth_step, layout = 1, 4096, 1, 4, "rd,cd->rc"
    depth = property(lambda self: 4 * self.words)
    data_type = weight_type = ("int8", "uint8")
    peak_macs_per_cycle = 2

    @property
    def patterns(self):
        return [Pattern("dot", op([ops.dense, ops.conv2d], value("data"), constant("weights")), self.check)]

    def check(self, match):
        if match.root.op is ops.conv2d and match["data"].shape[1:3] != (1, 1):
            return Reject("it runs a convolution only on a single pixel")
        return super().check(match)

    def design(self):
        return rtl.Design("dot.sv", parameters={"WORDS": self.words}, buses={"regs": rtl.Apb(prefix="")})

    def multiply(self, device, data, weights, data_zero_point, weight_zero_point):
        signs, sums = [(weights.dtype == np.int8, 1), (data.dtype == np.int8, 1)], []
        setup = rtl.concat((0, 14), *signs, (weight_zero_point, 8), (data_zero_point, 8))
        for vector, rows in zip(data, weights, strict=True):
            device.regs.write(SETUP, setup)
            device.regs.write(VECTOR, vector, step=0)
            with device.repeat(len(rows)) as results:
                device.regs.write(WEIGHTS, rows, step=0)
                device.regs.read(SUM, dtype=np.int32)
            sums += results
        return np.array(sums)
