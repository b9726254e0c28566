"""An int8 engine for 1x1 and 3x3 convolutions. Its buffers are small, so the driver works in tiles."""

import math

import numpy as np

from byoc import ops, rtl
from byoc.backend import Pattern, Reject, Window, constant, op, optional, parameter, value
from byoc.backend.convolution import fold_bias, pack_weights, tiles

DEPTH = 8  # input channels in a word
CONVOLUTION = optional(ops.bias_add, op(ops.conv2d, value("data"), constant("weights")), constant("bias"))


def in_words(array, zero_point):
    """As int8, with whole words of channels. Moving uint8 down by 128 moves its zero point with it."""
    offset = 128 if array.dtype == np.uint8 else 0
    widths = ((0, 0), (0, 0), (0, 0), (0, -array.shape[3] % DEPTH))
    return (np.pad(array, widths, constant_values=zero_point) - offset).view(np.int8), zero_point - offset


class Conv(rtl.RtlTarget):
    lanes: int = parameter(16, "output channels at a time", minimum=1, maximum=64)
    patch_words: int = parameter(4096, "words in the input's buffer", minimum=16, maximum=32768)
    weight_words: int = parameter(512, "words in each lane's buffer", minimum=16, maximum=32768)

    @property
    def peak_macs_per_cycle(self):
        return self.lanes * DEPTH

    @property
    def patterns(self):
        return [Pattern("conv", CONVOLUTION, check=self.fits)]

    def fits(self, match):
        window, data, weights = Window.of(match.node(ops.conv2d)), match["data"], match["weights"]
        if data.dtype.itemsize != 1:
            return Reject(f"it multiplies bytes, not {data.dtype}")
        if window.size not in ((1, 1), (3, 3)) or window.dilation != (1, 1):
            return Reject("its kernels are 1x1 or 3x3, with no dilation")
        if weights.shape[3] != data.shape[3]:
            return Reject("it has no groups")
        words, room = math.prod(window.size) * -(-data.shape[3] // DEPTH), self.weight_words
        if words > min(room, self.patch_words):
            return Reject(f"one window is {words} words, more than its buffers hold")
        return None

    def design(self):
        sizes = {"LANES": self.lanes, "PATCH_WORDS": self.patch_words, "WEIGHT_WORDS": self.weight_words}
        buses = {"patch": rtl.Sram(), "weights": rtl.Sram(), "sums": rtl.Stream()}
        buses |= {"job": rtl.Pin(), "bias": rtl.Pin(), "start": rtl.Pin(), "compute_cycles": rtl.Counter()}
        return rtl.Design("*.sv", top="conv", parameters={"DEPTH": DEPTH, **sizes}, buses=buses)

    def drive(self, device, match, data, weights, bias=None):
        node = match.node(ops.conv2d)
        window, channels = Window.of(node), len(weights)
        data, data_zero = in_words(data, node.attrs["data_zero_point"])
        weights, weight_zero = in_words(weights, node.attrs["weight_zero_point"])
        blocks = pack_weights(weights, self.lanes, DEPTH)
        biases = pack_weights(fold_bias(weights, bias, data_zero, weight_zero), self.lanes)

        # The largest square tile whose patch, halo included, fits the buffer.
        size, words = window.size[0], data.shape[3] // DEPTH
        side = min((math.isqrt(self.patch_words // words) - size) // max(window.stride) + 1, 255)
        result = np.empty(match.output.shape, np.int32)
        for image, sums in zip(data, result, strict=True):
            for tile in tiles(window, image.shape[:2], (side, side)):
                patch, (rows, columns, _) = tile.patch(image, data_zero), sums[tile.outputs].shape
                line = patch.shape[1] * words
                steps = [size * words, line, window.stride[1] * words, window.stride[0] * line]
                shape = (rows, 8), (columns, 8), (size, 2)
                device.job.set(rtl.concat((weight_zero, 8), *shape, *((step, 16) for step in steps)))
                device.patch.write(0, patch)
                with device.repeat(len(blocks)) as results:
                    device.weights.write(0, blocks)
                    device.bias.set(biases)
                    device.start.pulse()
                    device.sums.receive((rows, columns, self.lanes), np.int32)
                sums[tile.outputs] = np.concatenate(results[0], axis=2)[..., :channels]
                device.charge(host_bytes=patch.nbytes + results[0].nbytes)
        return result
