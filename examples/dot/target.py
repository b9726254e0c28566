"""A dot-product unit behind APB registers. It runs classifiers: dense layers, and their 1x1 equals."""

import numpy as np

from byoc import ops, rtl
from byoc.backend import Pattern, Reject, Window, constant, op, pack_weights, parameter, value

SETUP, VECTOR, WEIGHTS, SUM = 0x0, 0x4, 0x8, 0xC


class Dot(rtl.RtlTarget):
    words: int = parameter(512, "32-bit words in the vector's buffer", minimum=2, maximum=65536)

    peak_macs_per_cycle = 2

    @property
    def patterns(self):
        return [Pattern("dot", op([ops.dense, ops.conv2d], value("data"), constant("weights")), self.fits)]

    def fits(self, match):
        data, weights = match["data"], match["weights"]
        if data.dtype.itemsize != 1:
            return Reject(f"it multiplies bytes, not {data.dtype}")
        if match.root.op is ops.conv2d and (
            data.shape[1:] != weights.shape[1:] or Window.of(match.root) != Window((1, 1))
        ):
            return Reject("it runs a convolution only if that is 1x1, on a single pixel")
        if weights.shape[-1] > 4 * self.words:
            return Reject(f"its buffer holds {4 * self.words} inputs, not {weights.shape[-1]}")
        return None

    def design(self):
        return rtl.Design("dot.sv", parameters={"WORDS": self.words}, buses={"regs": rtl.Apb(prefix="")})

    def drive(self, device, match, data, weights):
        data_zero, weight_zero = match.root.attrs["data_zero_point"], match.root.attrs["weight_zero_point"]
        signs = (weights.dtype == np.int8, 1), (data.dtype == np.int8, 1)
        # A weight that equals the zero point adds nothing, so those fill the last word.
        rows = pack_weights(weights, lanes=1, depth=4, fill=weight_zero)
        sums = []
        for vector in data.reshape(-1, data.shape[-1]):
            device.regs.write(SETUP, rtl.concat((0, 14), *signs, (weight_zero, 8), (data_zero, 8)))
            device.regs.write(VECTOR, vector, step=0)
            with device.repeat(len(rows)) as results:
                device.regs.write(WEIGHTS, rows, step=0)
                device.regs.read(SUM, dtype=np.int32)
            sums += results
        return np.reshape(sums, match.output.shape)
