"""One step of an LSTM, in floats and in integers.

The weights of all the gates are stacked, so each step has one matrix product, which targets are offered.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from typing import Any, Literal

import numpy as np

from byoc.ir import Array, Quantization, float32, float64, int8, int16, int32, int64
from byoc.ops import elementwise, layout
from byoc.ops.arithmetic import bias_add, clamp, reduce_sum
from byoc.ops.builder import Tensor
from byoc.ops.convolution import dense
from byoc.ops.elementwise import cast, where
from byoc.ops.fixed_point import exp_of_negative, halved_reciprocal, saturating_shift
from byoc.ops.layers import tables
from byoc.ops.layers.dynamic import dynamic_products
from byoc.ops.layers.normalizing import reciprocal_root
from byoc.ops.layers.scaling import activated, rescaled, rounding_divide, truncating_divide
from byoc.ops.lookup import every_value, lookup
from byoc.ops.quantized import quantized_multiply
from byoc.ops.rules import limits, require

GATES = ("input", "forget", "cell", "output")
CellActivation = Literal["none", "relu", "relu6", "relu_n1_to_1", "tanh"]

_PLAIN = Quantization(1)
_GATE_SCALE = 2.0**-12
_FOR_NAN = {"relu": 0, "relu6": 0, "relu_n1_to_1": -1}
_ONE = 2**15 - 1
"""The greatest value of an integer gate."""


def squashed(data: Tensor, activation: CellActivation) -> Tensor:
    if activation == "tanh":
        return elementwise.tanh(data)
    return data if activation == "none" else activated(_without_nan(data, _FOR_NAN[activation]), activation)


def _without_nan(data: Tensor, stand_in: float) -> Tensor:
    """In these layers LiteRT's clamps turn a NaN, as from opposite infinities, into one of their bounds."""
    return where(elementwise.equal(data, data), data, stand_in) if data.dtype == float32 else data


def _stacked(parts: Sequence[Tensor]) -> Tensor:
    return layout.concatenate(*parts, axis=0) if len(parts) > 1 else parts[0]


def real_products(matrices: Sequence[Tensor], asymmetric: bool) -> Callable[[Tensor], Tensor]:
    """The product of float data with stacked matrices, which are floats or have 8 bits and one scale each."""
    weights = _stacked(matrices)
    if weights.dtype == float32:
        return lambda data: dense(data, weights)
    scales = np.repeat([matrix.quant.scale for matrix in matrices], matrices[0].shape[0])
    return lambda data: dynamic_products(dense, data, weights, scales, (-1,), not asymmetric)


class _Cell:
    """What both kinds share. Without an input gate, an LSTM uses one less its forget gate."""

    def __init__(self, tensors: Mapping[str, Tensor]) -> None:
        self._tensors, self._is_normalized = tensors, "forget_norm" in tensors
        self._gates = GATES if "input_to_input" in tensors else GATES[1:]
        self._cells = tensors["forget_bias"].shape[0]

    def _of_gates(self, role: str) -> list[Tensor]:
        return [self._tensors[role.format(gate)] for gate in self._gates]

    def _biased(self, sums: Tensor) -> Tensor:
        """A normalized gate gets its bias later."""
        return sums if self._is_normalized else bias_add(sums, _stacked(self._of_gates("{}_bias")))

    def _part(self, sums: Tensor, gate: str) -> Tensor:
        first = self._gates.index(gate) * self._cells
        return sums[:, first : first + self._cells]


def _clipped(data: Tensor, clip: float) -> Tensor:
    return clamp(_without_nan(data, clip), minimum=-clip, maximum=clip) if clip else data


class FloatCell(_Cell):
    """Float data, with float or 8-bit weights."""

    def __init__(
        self,
        tensors: Mapping[str, Tensor],
        clips: tuple[float, float],
        activation: CellActivation,
        asymmetric: bool,
    ) -> None:
        super().__init__(tensors)
        self._clips, self._activation = clips, activation
        self._from_data = real_products(self._of_gates("input_to_{}"), asymmetric)
        self._from_hidden = real_products(self._of_gates("hidden_to_{}"), asymmetric)
        self._projected = (
            real_products([tensors["projection"]], asymmetric) if "projection" in tensors else None
        )

    def data_sums(self, data: Tensor) -> Tensor:
        return self._biased(self._from_data(data))

    def step(self, from_data: Tensor, hidden: Tensor, cell: Tensor) -> tuple[Tensor, Tensor]:
        gate = partial(self._gate, from_data + self._from_hidden(hidden))
        forget = gate("forget", cell)
        admitted = gate("input", cell) if "input" in self._gates else 1 - forget
        cell = _clipped(forget * cell + admitted * gate("cell", cell), self._clips[0])
        hidden = gate("output", cell) * squashed(cell, self._activation)
        if self._projected:
            hidden, bias = self._projected(hidden), self._tensors.get("projection_bias")
            hidden = _clipped(hidden if bias is None else bias_add(hidden, bias), self._clips[1])
        return hidden, cell

    def _gate(self, all_sums: Tensor, gate: str, cell: Tensor) -> Tensor:
        sums = self._part(all_sums, gate)
        if (peephole := self._tensors.get(f"cell_to_{gate}")) is not None:
            sums += real_weights(peephole) * cell
        if self._is_normalized:
            centred = sums - reduce_sum(sums, axes=1, keepdims=True) / self._cells
            variance = reduce_sum(centred * centred, axes=1, keepdims=True) / self._cells
            normal = centred / elementwise.sqrt(variance + 1e-8)
            sums = normal * self._tensors[f"{gate}_norm"] + self._tensors[f"{gate}_bias"]
        return squashed(sums, self._activation) if gate == "cell" else elementwise.sigmoid(sums)


def real_weights(weights: Tensor) -> Tensor:
    """Old converters declared signed 8-bit weights as uint8."""
    if weights.dtype == float32:
        return weights
    return cast(cast(weights, dtype=int8), dtype=float32) * weights.quant.scale


class IntegerCell(_Cell):
    """int8 data and weights, with int16 gates and an int16 cell. Its activation is always tanh."""

    def __init__(
        self,
        tensors: Mapping[str, Tensor],
        clips: tuple[float, float],
        hidden: Quantization,
        cell: Quantization,
        inner: Sequence[Quantization | None],
    ) -> None:
        super().__init__(tensors)
        exponent = tables.power_of_two(cell.scale) or 0
        require(-15 <= exponent <= -9, f"its cell's scale must be 2**-15 to 2**-9, not {cell.scale:.6g}")
        weights = self._of_gates("input_to_{}") + self._of_gates("hidden_to_{}")
        require(all(each.dtype == int8 for each in weights), "its weights must be int8")
        # LiteRT would apply as many peephole weights as there are results, and not one for each cell.
        require(
            "cell_to_output" not in tensors or tensors["hidden_to_output"].shape[1] == self._cells,
            "an int8 LSTM cannot have both peepholes and a projection to another width",
        )
        scales = dict(zip((*GATES, "hidden"), inner, strict=False))

        def inner_scale(name: str) -> Quantization:
            quant = scales.get(name)
            require(quant, f"it lacks the inner scale of its {name} values")
            assert quant is not None
            return quant

        self._hidden, self._unprojected, self._cell_exponent = hidden, inner_scale("hidden"), exponent
        if "projection" in tensors:
            # LiteRT negates this zero point on both sides of the projection, which moves the saturation.
            require(self._unprojected.zero_point > -128, "its hidden values cannot have the zero point -128")
            self._unprojected = Quantization(self._unprojected.scale, -self._unprojected.zero_point)
        self._scales = {
            gate: inner_scale(gate).scale if self._is_normalized else _GATE_SCALE for gate in self._gates
        }
        self._cell_clip = int(min(clips[0] / cell.scale, _ONE))
        self._projection_clip = int(_as_float32(min(_as_float32(clips[1]) / hidden.scale, 127)))
        self._hidden_weights = _stacked(self._of_gates("hidden_to_{}"))
        constant = self._hidden_weights.builder.constant
        self._sigmoid, self._gate_tanh = constant(_sigmoid_table()), constant(_tanh_table(3))
        self._cell_tanh = constant(_tanh_table(15 + exponent))

    def _factors(self, role: str, source: Quantization) -> Array:
        """For each gate's sums. LiteRT works them out in float32."""
        weight_scales = np.array([each.quant.scale for each in self._of_gates(role)], float32)
        factors = weight_scales * np.float32(source.scale) / np.array([*self._scales.values()], float32)
        return np.repeat(factors, self._cells).astype(float64)

    def data_sums(self, data: Tensor) -> Tensor:
        weights = _stacked(self._of_gates("input_to_{}"))
        sums = self._biased(dense(data, weights, data_zero_point=data.quant.zero_point))
        return rescaled(sums, self._factors("input_to_{}", data.quant), int16, _PLAIN)

    def step(self, from_data: Tensor, hidden: Tensor, cell: Tensor) -> tuple[Tensor, Tensor]:
        sums = dense(hidden, self._hidden_weights, data_zero_point=self._hidden.zero_point)
        from_hidden = rescaled(sums, self._factors("hidden_to_{}", self._hidden), int32, _PLAIN)
        gate = partial(self._gate, _saturating_add(from_data, from_hidden))
        forget = gate("forget", cell)
        admitted = gate("input", cell) if "input" in self._gates else _ONE - forget
        kept = _shifted_product(forget, cell, 15)
        added = _shifted_product(admitted, gate("cell", cell), 30 + self._cell_exponent)
        cell = _clipped(_saturating_add(kept, added), self._cell_clip)
        products = quantized_multiply(gate("output", cell), lookup(cell, self._cell_tanh))
        hidden = rescaled(products, _as_float32(2.0**-30 / self._unprojected.scale), int8, self._unprojected)
        return self._project(hidden) if "projection" in self._tensors else hidden, cell

    def _project(self, hidden: Tensor) -> Tensor:
        weights, bias = self._tensors["projection"], self._tensors.get("projection_bias")
        sums = dense(hidden, weights, data_zero_point=self._unprojected.zero_point)
        factor = _as_float32(_as_float32(weights.quant.scale * self._unprojected.scale) / self._hidden.scale)
        projected = rescaled(sums if bias is None else bias_add(sums, bias), factor, int8, self._hidden)
        return _clipped(projected, self._projection_clip)

    def _gate(self, all_sums: Tensor, gate: str, cell: Tensor) -> Tensor:
        sums = self._part(all_sums, gate)
        if (peephole := self._tensors.get(f"cell_to_{gate}")) is not None:
            factor = _as_float32(2.0**self._cell_exponent * peephole.quant.scale / self._scales[gate])
            sums = _saturating_add(sums, rescaled(quantized_multiply(cell, peephole), factor, int32, _PLAIN))
        if self._is_normalized:
            sums = _normalized(sums, self._tensors[f"{gate}_norm"], self._tensors[f"{gate}_bias"])
        return lookup(sums, self._gate_tanh if gate == "cell" else self._sigmoid)


def _as_float32(number: float) -> float:
    return float(np.float32(number))


def _saturating_add(left: Tensor, right: Tensor) -> Tensor:
    low, high = limits(int16)
    wide = [each if each.dtype == int32 else cast(each, dtype=int32) for each in (left, right)]
    return cast(clamp(wide[0] + wide[1], minimum=low, maximum=high), dtype=int16)


def _shifted_product(left: Tensor, right: Tensor, bits: int) -> Tensor:
    return rescaled(quantized_multiply(left, right), 2.0**-bits, int16, _PLAIN, rounding="once")


def _normalized(sums: Tensor, weights: Tensor, bias: Tensor) -> Tensor:
    """Layer normalization of int16 rows. The mean and the normalized values have 10 more bits."""
    wide, cells = cast(sums, dtype=int64), sums.shape[1]
    total, squares = (reduce_sum(each, axes=1, keepdims=True) for each in (wide, wide * wide))
    mean = truncating_divide(total * 1024, sums.builder.constant(np.int64(cells)))
    variance = (squares * (2**20 // cells) - mean * mean) // 2**20
    least = max(1, int(10000 * np.float32(weights.quant.scale)))
    variance = where(variance < 1, least, variance)
    is_large = variance >= 2**29
    root, unit = reciprocal_root(where(is_large, variance // 4, variance))
    normal = rounding_divide(tables.times(wide * 1024 - mean, root), where(is_large, unit * 2, unit))
    weighted = cast(normal, dtype=int32) * cast(weights, dtype=int32) + bias
    coarse = rounding_divide(cast(weighted, dtype=int64), sums.builder.constant(np.int64(1024)))
    return rescaled(cast(coarse, dtype=int32), weights.quant.scale / _GATE_SCALE, int16, _PLAIN)


def _reciprocals(integer_bits: int) -> Any:
    """For every int16 value x, 2 / (1 + exp(-|x|)) with 13 bits after the point, as LiteRT's LSTM has it."""
    return halved_reciprocal(exp_of_negative(-abs(every_value(int16)), integer_bits, bits=15), bits=15)


@cache
def _sigmoid_table() -> Array:
    """From values with 3 bits before the point, to 32768ths."""
    values, upper = every_value(int16), saturating_shift(_reciprocals(3), 1, 15)
    return np.select([values > 0, values < 0], [upper, _ONE - upper], 2**14).astype(int16)


@cache
def _tanh_table(integer_bits: int) -> Array:
    """From values with `integer_bits` before the point, to 32768ths."""
    upper = saturating_shift(_reciprocals(integer_bits + 1) - 2**13, 2, 15)
    return (np.sign(every_value(int16)) * upper).astype(int16)
