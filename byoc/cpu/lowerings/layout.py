"""Moving elements."""

from byoc import ops
from byoc.cpu.emit.builder import KernelBuilder
from byoc.cpu.emit.registry import lowering
from byoc.cpu.emit.tensor import Tensor
from byoc.ir import Node


@lowering(ops.pad)
def pad(k: KernelBuilder, node: Node, out: Tensor, data: Tensor) -> None:
    for axis, ((before, _), extent) in enumerate(zip(node.attrs["widths"], data.shape, strict=True)):
        k.copy(out.part(axis, 0, before), node.attrs["value"])
        k.copy(out.part(axis, before + extent, out.shape[axis]), node.attrs["value"])
        out = out.part(axis, before, before + extent)
    k.copy(out, data)
