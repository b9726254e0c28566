"""Targets that are the interpreter itself, so that a test can spoil their results in a known way."""

from byoc import ops
from byoc.backend import Target, constant, op, optional, value


def modelled(*listed, spoil=lambda match, result: result):
    """A target that is the interpreter, and that keeps what it was asked to run."""

    class Model(Target):
        patterns = listed
        seen = []  # noqa: RUF012

        def compile(self, region):
            self.seen.extend(region.matches)
            return lambda inputs, meter: list(map(spoil, region.matches, ops.interpret(region, *inputs)))

    return Model()


PRODUCTS = op([ops.conv2d, ops.depthwise_conv2d, ops.dense], value("x"), constant("w"))
CHAIN = op(ops.requantize, optional(ops.bias_add, PRODUCTS, constant("b")), ...)
