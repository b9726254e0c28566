"""The loop for a chain of elementwise nodes that follows no kernel."""

import math
from collections.abc import Mapping, Sequence

from byoc.cpu.emit.builder import KernelBuilder
from byoc.cpu.emit.expr import Expr
from byoc.cpu.emit.registry import Site, broadcast_operands
from byoc.cpu.emit.schedule import ceil_divide, even_part
from byoc.cpu.emit.tensor import Tensor, merge_axes
from byoc.ir import Node, Value, uint8

_SHORT_CHAIN = 8
_BAND_BYTES = 8 << 10


def _across_pixels(
    k: KernelBuilder,
    chain: Sequence[Node],
    out: Tensor,
    operands: Mapping[Value, Tensor],
    per_channel: Sequence[Value],
) -> None:
    """With vectors that run on from one pixel into the next, so that any number of channels fills them.

    After a period the channels fall in the same lanes again. The inner loop goes from period to period,
    and what depends only on the channel stays in registers.
    """
    lanes, channels = k.lanes(uint8), out.shape[-1]
    period, repeated = math.lcm(channels, lanes), {}
    for value in per_channel:
        repeated[value] = k.scratch((ceil_divide(lanes, channels) + 1, channels), value.dtype)
        k.copy(repeated[value], operands[value].flat)
    periods = even_part(out.size // period, _BAND_BYTES // (period * out.dtype.itemsize))
    with k.parallel([ceil_divide(out.size, periods * period)]) as (band,), k.vectors(period, lanes) as lane:
        start = lane + k.block_start(band, periods * period, out.size)
        known = {value: each.flat.run([start.first % channels], lanes) for value, each in repeated.items()}
        with k.loop(periods) as number:
            index = start + number * period
            out.flat[index] = Site(k, out.shape, (out.size,), [index], True).evaluate(chain, operands, known)


def map_chain(k: KernelBuilder, chain: Sequence[Node], out: Tensor, operands: Mapping[Value, Tensor]) -> None:
    """`operands` has the tensor of each value that comes from outside the chain."""
    read = {
        value: operands[value] for node in chain for value in broadcast_operands(node) if value in operands
    }
    per_channel = [value for value, each in read.items() if each.size not in (1, out.size)]
    lanes, channels = k.lanes(uint8), math.prod(out.shape[-1:])
    # Wider types wait on memory, and do best to read it in order.
    gains = channels < lanes or (out.dtype.itemsize == 1 and not k.is_scalar)
    if (
        per_channel
        and gains
        and all(value.shape[-1] == value.type.size == channels for value in per_channel)
        and all(each.is_dense for each in (out, *read.values()))
        and out.size >= 4 * math.lcm(channels, lanes)
    ):
        _across_pixels(k, chain, out, operands, per_channel)
        return
    view = merge_axes([out, *(each.broadcast_to(out.shape) for each in read.values())])[0]

    def element(*index: Expr) -> Expr:
        return Site(k, out.shape, view.shape, index).evaluate(chain, operands, {})

    # A long chain would wait on its own results, unless it has more vectors to work on in turn.
    k.compute(view, element, lanes if len(chain) > _SHORT_CHAIN and not k.is_scalar else None)
