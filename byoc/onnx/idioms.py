"""Exporters spell some layers out in several operators. These functions recognize the last of them."""

import math

from byoc.onnx.building import builder_of, made_by, number_in
from byoc.ops import Tensor, layers

_DEEPEST_PRODUCT = 2


def _is_near(number: float | None, expected: float) -> bool:
    return number is not None and math.isclose(number, expected, rel_tol=1e-6)


def _factors(
    tensor: Tensor, whole: Tensor | None = None, depth: int = _DEEPEST_PRODUCT
) -> tuple[float, list[Tensor]]:
    """A tensor as a number times some other tensors. `whole` is not taken apart."""
    if (number := number_in(tensor, 1)) is not None:
        return number, []
    if depth and (whole is None or tensor.value is not whole.value):
        if operands := made_by(tensor, layers.multiply):
            return _product(operands, whole, depth - 1)
        if (operands := made_by(tensor, layers.divide)) and (divisor := number_in(operands[1], 1)):
            gain, tensors = _factors(operands[0], whole, depth - 1)
            return gain / divisor, tensors
    return 1.0, [tensor]


def _product(operands: list[Tensor], whole: Tensor | None, depth: int) -> tuple[float, list[Tensor]]:
    parts = [_factors(each, whole, depth) for each in operands]
    return math.prod(gain for gain, _ in parts), [each for _, tensors in parts for each in tensors]


def _added_to(tensor: Tensor, number: float, activation: str = "none") -> Tensor | None:
    """x, if the tensor is x + number after this activation."""
    operands = made_by(tensor, layers.add, activation)
    pairs = zip(operands, operands[::-1], strict=True)
    return next((data for data, other in pairs if _is_near(number_in(other, data.type.rank), number)), None)


def _swish_operand(gate: Tensor) -> Tensor | None:
    """x, if the gate is relu6(x + 3)."""
    clipped = made_by(gate, layers.relu6)
    return _added_to(clipped[0], 3) if clipped else _added_to(gate, 3, "relu6")


def _gelu_operand(gate: Tensor) -> Tensor | None:
    """x, if the gate is 1 + erf(x / sqrt(2))."""
    error = _added_to(gate, 1)
    argument = None if error is None else builder_of(gate).error_functions.get(error.value)
    gain, tensors = (0.0, []) if argument is None else _factors(argument, depth=1)
    return tensors[0] if len(tensors) == 1 and _is_near(gain, math.sqrt(0.5)) else None


def as_activation(product: Tensor) -> Tensor:
    """A float product or quotient as one GELU or hard swish layer, if that is what it computes."""
    for gate in _factors(product)[1]:
        for operand_of, share, layer in (
            (_gelu_operand, 1 / 2, layers.gelu),
            (_swish_operand, 1 / 6, layers.hard_swish),
        ):
            if (data := operand_of(gate)) is not None and data.shape == product.shape:
                gain, tensors = _factors(product, data)
                is_pair = len(tensors) == 2 and {each.value for each in tensors} == {data.value, gate.value}
                if is_pair and _is_near(gain, share):
                    return layer(data)
    return product


def squared(data: Tensor) -> Tensor:
    difference = made_by(data, layers.subtract)
    return layers.squared_difference(*difference) if difference else layers.multiply(data, data)


def quotient(left: Tensor, right: Tensor) -> Tensor:
    """A float division. A layer norm and attention's scaling become products, which have 8-bit kernels."""
    if (variance := made_by(right, layers.sqrt)) and right.type.size < left.type.size:
        return layers.multiply(left, layers.rsqrt(*variance))
    if made_by(left, layers.batch_matmul) and (divisor := number_in(right)):
        return layers.multiply(left, 1 / divisor)
    return as_activation(layers.divide(left, right))
