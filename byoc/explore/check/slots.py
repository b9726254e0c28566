"""What a recipe works with: one operator of a pattern, and the graph that is being made around it.

Shapes and types are wished for from the root down. Nodes are then made and evaluated from the
leaves up, so that a requantization can be scaled to the sums that it will get.
"""

import math
import random
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from byoc.errors import GraphError
from byoc.explore.check import data
from byoc.explore.check.cases import STARTS, Case
from byoc.ir import Array, Quantization, Shape, Value, float32
from byoc.ops import Builder, Op, Tensor, evaluate
from byoc.ops.rules import limits
from byoc.pattern import Apply, Capture, Subpattern

MOST_ELEMENTS = 1_500_000
MOST_MACS = 20_000_000
_ANYTHING = Capture(None, constant_only=False)


@dataclass(frozen=True)
class Wish:
    """What an operator wants of an operand. Only a capture is sure to grant all of it."""

    shape: Shape
    dtype: np.dtype | None = None
    """None leaves the type to the case."""
    constant: bool = False
    array: Array | None = None
    quant: Quantization | None = None
    most_bits: int = 48


class Maker:
    """Makes one case's graph, and notes which settings went into it."""

    def __init__(self, case: Case, recipe: Callable[["Slot"], Tensor]) -> None:
        self.case, self.builder, self._recipe = case, Builder(), recipe
        self.known: dict[Value, Array] = {}
        self.captured: dict[str, Tensor] = {}
        self.used: dict[str, Any] = {}
        self.numbers: dict[str, np.integer] = {}
        """The zero points and the shift as the graph has them, each in its own type."""

    def __getitem__(self, knob: str) -> Any:
        self.used[knob] = self.case[knob]
        return self.used[knob]

    def size(self, axis: str) -> int:
        return data.Stretch(self[axis], self[STARTS[axis]])

    def rng(self, purpose: str) -> random.Random:
        """Each purpose has numbers of its own, so that no knob changes what is drawn for another."""
        return random.Random(f"{self.case.seed} {purpose}")

    def make(self, part: Subpattern, wish: Wish, place: str) -> Tensor:
        """`place` names the way to this part from the root, and seeds the part's data."""
        if math.prod(wish.shape) > MOST_ELEMENTS or min(wish.shape, default=1) < 1:
            raise GraphError(f"a tensor of {list(wish.shape)} is no size for a test")
        assert isinstance(part, Apply | Capture)
        if part.name in self.captured:
            return self.captured[part.name]
        if isinstance(part, Apply):
            tensor = self._recipe(Slot(self, part, wish, place))
        else:
            tensor = self._operand(part, wish, place)
        if part.name:
            self.captured[part.name] = tensor
        return tensor

    def draw(self, wish: Wish, place: str) -> Array:
        dtype = np.dtype(self["sums"]) if wish.dtype is None else wish.dtype
        return data.draw(
            self.rng(place), wish.shape, dtype, self["magnitude"], self["negative"], wish.most_bits
        )

    def _operand(self, part: Capture, wish: Wish, place: str) -> Tensor:
        array, name = self.draw(wish, place) if wish.array is None else wish.array, part.name or "operand"
        if part.constant_only or wish.constant:
            tensor = self.builder.constant(array, wish.quant, name)
        else:
            taken = sum(value.name.startswith(name) for value in self.known if not value.is_constant)
            name = f"{name}{taken + 1}" if taken else name
            tensor = self.builder.input(name, array.shape, array.dtype, wish.quant)
        self.known[tensor.value] = array
        return tensor


@dataclass(frozen=True)
class Slot:
    """One operator of a pattern, and the result that is wished of it."""

    maker: Maker
    part: Apply
    wish: Wish
    place: str

    def __getitem__(self, knob: str) -> Any:
        return self.maker[knob]

    @property
    def op(self) -> Op:
        assert isinstance(self.part.choices[0], Op)
        return self.part.choices[0]

    @property
    def shape(self) -> Shape:
        return self.wish.shape

    @property
    def dtype(self) -> Any:
        """The type of data for an operator whose result has the type of its data."""
        return self["data"] if self.op.whole and self.wish.dtype is None else self.wish.dtype

    def pair(self, knob: str) -> tuple[int, int]:
        self.maker.used[knob] = self.maker.case[knob]
        return self.maker.case.pair(knob)

    def rng(self, purpose: str) -> random.Random:
        return self.maker.rng(f"{self.place} {purpose}")

    def array(self, tensor: Tensor) -> Array:
        return self.maker.known[tensor.value]

    def operand(self, index: int, shape: Shape, dtype: Any, **wishes: Any) -> Tensor:
        """The operands of a whole operator are given scales and zero points too."""
        dtype, listed = None if dtype is None else np.dtype(dtype), self.part.operands
        if self.op.whole and dtype is not None and dtype.itemsize <= 2:
            wishes.setdefault("quant", self._quantization(0 if self.op.keeps_scale else index, dtype))
        part = listed[index] if index < len(listed) else _ANYTHING
        return self.maker.make(part, Wish(shape, dtype, **wishes), f"{self.place}.{index}")

    def second(self, shape: Shape, dtype: Any, usually_constant: bool = False, **wishes: Any) -> Tensor:
        """The second operand, which may be a constant or an input where the pattern leaves that open."""
        part = self.part.operands[1] if self.part.operands[1:] else _ANYTHING
        is_open = isinstance(part, Capture) and not part.constant_only
        kind = self["second"] if is_open else "usual"
        return self.operand(
            1, shape, dtype, constant=usually_constant if kind == "usual" else kind == "constant", **wishes
        )

    def table(self, index: int, array: Array) -> Tensor:
        """An operand whose values the recipe has worked out."""
        return self.operand(index, array.shape, array.dtype, constant=True, array=array, quant=None)

    def zero_point(self, knob: str, dtype: np.dtype) -> int:
        if dtype.itemsize > 1:
            return 0
        self.maker.numbers[knob] = np.int8(self[knob]).view(dtype)
        return int(self.maker.numbers[knob])

    def apply(self, *operands: Tensor, **attrs: Any) -> Tensor:
        if self.op.whole:
            attrs = self._layer_attributes(operands, attrs)
        results = self.op(*operands, **attrs)
        node, known = self.maker.builder.nodes[-1], self.maker.known
        if node.macs > MOST_MACS:
            raise GraphError(f"{node.macs:,} MACs are too many for a test")
        known.update(zip(node.outputs, evaluate(node, [known[value] for value in node.inputs]), strict=True))
        return results if isinstance(results, Tensor) else results[0]

    def _quantization(self, index: int, dtype: np.dtype) -> Quantization:
        scale = self.rng(f"scale {index}").uniform(2, 16) / 2 ** (8 * dtype.itemsize)
        return Quantization(scale, self.zero_point("weight_zero_point" if index else "zero_point", dtype))

    def _layer_attributes(self, operands: tuple[Tensor, ...], attrs: dict[str, Any]) -> dict[str, Any]:
        """Adds an activation, and a scale for the result that fits the layer's result in real numbers."""
        takes, first = self.op.signature.parameters, operands[0]
        if "activation" in takes and self["clamp"]:
            attrs = {**attrs, "activation": self.rng("activation").choice(["relu", "relu6"])}
        if "output" not in takes or "output" in attrs or first.type.quant is None:
            return attrs
        if self.op.keeps_scale:
            return {**attrs, "output": first.quant}
        builder, reals = Builder(), [self._in_reals(operand) for operand in operands]
        self.op(*(builder.input(f"real{index}", real.shape) for index, real in enumerate(reals)), **attrs)
        result = evaluate(builder.nodes[-1], reals)[0]
        low, high = limits(first.dtype)
        reach = max(float(abs(result[np.isfinite(result)]).max(initial=0)), 0.01)
        scale = reach / (high - low) * (0.5 if self["saturate"] else 2.2)
        return {**attrs, "output": Quantization(scale, self.zero_point("output_zero_point", first.dtype))}

    def _in_reals(self, operand: Tensor) -> Array:
        quant, array = operand.quant, self.array(operand).astype(float32)
        scales = np.reshape(quant.scales, [-1 if axis == quant.axis else 1 for axis in range(array.ndim)])
        return np.asarray((array - quant.zero_point) * scales, float32)
