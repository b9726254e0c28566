"""Turn ONNX's quantized patterns into TFLite's quantized layers.

ONNX writes a quantized layer as a float one between DequantizeLinear and QuantizeLinear. Every operator is
first translated in float. On reaching a QuantizeLinear, this module looks back over the float layers to the
stored integers, and builds the same layers on those. The float layers are then dead code.

A layer stays in float wherever TFLite's kernel could be more than one step from the real result.
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any

import numpy as np

from byoc import ops
from byoc.errors import GraphError
from byoc.ir import Array, Graph, Node, Quantization, TensorType, Value, float32, int8, int16, int32, uint8
from byoc.onnx import affine
from byoc.onnx.building import LONGEST_LOOK_BACK, LayerBuilder, Unsupported, made_by, number_in
from byoc.onnx.byte_types import INTERPOLATING, ByteTypes, as_int8, before_shift, only_moves, shifted
from byoc.onnx.fusing import FUSED_ACTIVATIONS
from byoc.ops import Tensor, evaluate, layers
from byoc.ops.layers.families import WEIGHT_AXES
from byoc.ops.lookup import every_value
from byoc.ops.resize import WEIGHT_BITS, source_step
from byoc.ops.rules import BYTES, limits
from byoc.passes import Rewriter, remove_dead_code, transform

_FUNCTIONS = (
    *(layers.relu, layers.relu6, layers.relu_n1_to_1, layers.relu_0_to_1, layers.leaky_relu, layers.elu),
    *(layers.logistic, layers.tanh, layers.hard_swish, layers.gelu, layers.exp, layers.log, layers.sqrt),
    layers.absolute,
)
_ARITHMETIC = (
    *(layers.add, layers.subtract, layers.multiply, layers.prelu, layers.batch_matmul),
    *(layers.divide, layers.mean, layers.total),
)
_PROBABILITY = Quantization(1 / 256, -128)
"""The only scale that TFLite's int8 softmax and logistic give."""
_GREATEST_GAIN = 256
"""TFLite's kernels scale up before they round, so a greater factor could overflow their 32 bits."""


def stored_values(real: Any, dtype: np.dtype, scale: Any, zero_point: Any) -> Array:
    """Quantize as ONNX does, with ties to even."""
    steps = np.rint(np.nan_to_num(np.asarray(real, float32) / np.asarray(scale, float32)))
    return np.asarray(np.clip(steps.astype(np.float64) + zero_point, *limits(dtype))).astype(dtype)


class StoredForms:
    """Finds or builds the 8-bit tensors that stand for float ones.

    A scale that is asked for here is always given as for int8, and the result may come in either type.
    """

    def __init__(self, builder: LayerBuilder) -> None:
        self._builder = builder
        self._exact: dict[Value, Tensor | None] = {}
        self._rounded: dict[tuple[Value, Quantization, str], Tensor | None] = {}
        self._in_type = ByteTypes(builder).convert
        self._depth = 0
        self._float_twins: dict[Value, Value] = {}
        """For the result of each quantized layer with weights, that of the float layer that it stands for."""

    def note(self, real: Tensor, stored: Tensor) -> Tensor:
        """Record that a float tensor holds the real values of a quantized one, and return it."""
        self._exact[real.value] = stored
        return real

    def dequantize(self, stored: Tensor) -> Tensor:
        stored = before_shift(stored)
        return self.note(layers.dequantize(stored), stored)

    def quantize(self, real: Tensor, dtype: np.dtype, quant: Quantization) -> Tensor:
        node = self._builder.producers.get(real.value)
        if dtype in BYTES and node:
            with self._builder.layer(node.layer):
                result = self._round(real, shifted(quant, dtype, int8))
            if result is not None:
                return self._in_type(result, dtype)
        return layers.quantize(real, dtype=dtype, output=quant)

    def without_repeats(self, graph: Graph) -> Graph:
        """The graph without dead code. A layer whose float result is read too is computed only in float."""
        graph = remove_dead_code(graph)

        def visit(rewriter: Rewriter, node: Node) -> Tensor | None:
            twin = self._float_twins.get(node.outputs[0])
            if twin is None or not graph.producer(twin):
                return None
            real, activation = rewriter[twin], node.attrs["activation"]
            real = real if activation == "none" else getattr(layers, activation)(real)
            return layers.quantize(real, dtype=node.output.dtype, output=node.attrs["output"])

        return remove_dead_code(transform(graph, visit))

    @contextmanager
    def _looking_back(self, value: Value) -> Iterator[Node | None]:
        """Gives a value's layer, unless that is too far back. An error inside leaves the layer in float."""
        self._depth += 1
        try:
            yield self._builder.producers.get(value) if self._depth <= LONGEST_LOOK_BACK else None
        except (GraphError, Unsupported):
            pass
        finally:
            self._depth -= 1

    # From stored integers forwards

    def _stored(self, real: Tensor) -> Tensor | None:
        """A quantized tensor whose real values are exactly these, if there is one."""
        if real.value not in self._exact:
            self._exact[real.value] = None
            with self._looking_back(real.value) as node:
                if node:
                    with self._builder.layer(node.layer):
                        self._exact.update(zip(node.outputs, self._follow(node), strict=False))
        return self._exact[real.value]

    def _bytes(self, real: Tensor) -> Tensor | None:
        """`_stored`, if that is 8-bit with one scale, as the data of a layer must be."""
        stored = self._stored(real)
        return stored if stored is not None and stored.dtype in BYTES and stored.quant.axis is None else None

    def _follow(self, node: Node) -> Sequence[Tensor]:
        operands = self._operands(node)
        if node.op in (ops.transpose, ops.reshape) and operands[0].value.is_constant:
            stored = self._stored(operands[0])
            return () if stored is None else [_moved_constant(node, stored)]
        if gain := _positive_gain(node, operands):
            if (stored := self._bytes(gain[0])) is None:
                return ()
            output = Quantization(stored.quant.scale * gain[1], stored.quant.zero_point)
            return [self._scaled(stored, gain[1], output)]
        if not (only_moves(node) or node.op is layers.relu) or node.op is ops.pad:
            return ()
        found = [self._bytes(each) for each in operands if each.dtype == float32]
        parts = [each for each in found if each is not None]
        if len(parts) != len(found) or len(set(map(as_int8, parts))) != 1:
            return ()
        return self._like(node, parts, as_int8(parts[0]))

    def _scaled(self, stored: Tensor, gain: float, output: Quantization) -> Tensor:
        return layers.multiply(stored, self._in_type(self._number(gain), stored.dtype), output=output)

    def _number(self, number: float) -> Tensor:
        return self._builder.constant(np.int8(np.sign(number) * 127), Quantization(abs(number) / 127 or 1e-9))

    # From a scale backwards

    def _round(self, real: Tensor, quant: Quantization, activation: str = "none") -> Tensor | None:
        """A float tensor in this scale, after an activation, computed from stored integers alone."""
        key = real.value, quant, activation
        if key not in self._rounded:
            self._rounded[key] = None
            with self._looking_back(real.value) as node:
                if node and not real.value.is_constant:
                    self._rounded[key] = self._rebuild(node, real, quant, activation)
        return self._rounded[key]

    def _rebuild(self, node: Node, real: Tensor, quant: Quantization, activation: str) -> Tensor | None:
        operands = self._operands(node)
        if "activation" in node.attrs and node.attrs["activation"] != "none":
            if activation != "none":
                return None
            activation = node.attrs["activation"]
        is_activation = node.op in FUSED_ACTIVATIONS and activation == "none"
        if is_activation and self._bytes(operands[0]) is None:
            return self._round(operands[0], quant, FUSED_ACTIVATIONS[node.op])
        if node.op in WEIGHT_AXES:
            return self._weighted(node, operands, quant, activation)
        if node.op in _ARITHMETIC:
            result = self._arithmetic(node, operands, quant, activation)
            return self._per_channel(real, quant, activation) if result is None else result
        if node.op in _FUNCTIONS:
            result = self._function(node, operands[0], quant)
        elif node.op is layers.softmax:
            result = self._softmax(operands[0], quant)
        elif node.op in INTERPOLATING:
            result = self._interpolated(node, operands[0], quant)
        elif (stored := self._bytes(real)) is not None:
            result = self._rescaled(stored, quant)
        elif node.op in (ops.transpose, ops.reshape, layers.slice_box):
            is_fused = activation != "none"
            source = (
                self._round(operands[0], quant, activation)
                if is_fused
                else self._in_own_layer(operands[0], quant)
            )
            return None if source is None else self._like(node, [source], quant)[0]
        elif only_moves(node) and len(node.outputs) == 1:
            result = self._moved(node, operands, quant)
        else:
            return None
        if result is None or activation == "none":
            return result
        return getattr(layers, activation)(result, output=result.quant)

    def _in_own_layer(self, real: Tensor, quant: Quantization) -> Tensor | None:
        """`_round`, under the name of the layer that computes the tensor rather than of one that moves it."""
        node = self._builder.producers.get(real.value)
        with self._builder.layer(node.layer) if node and self._bytes(real) is None else nullcontext():
            return self._round(real, quant)

    def _moved(self, node: Node, operands: Sequence[Tensor], quant: Quantization) -> Tensor | None:
        """A layer that only moves values gives the same result if its operands are rounded first."""
        reals = [each for each in operands if each.dtype == float32]
        found = [self._in_own_layer(real, quant) for real in reals]
        if all(each is None for each in found):
            return None
        parts = [
            self._from_float(real, quant) if each is None else each
            for real, each in zip(reals, found, strict=True)
        ]
        return self._like(node, parts, quant)[0]

    def _from_float(self, real: Tensor, quant: Quantization) -> Tensor:
        if real.value.is_constant:
            return self._builder.constant(
                stored_values(real.value.array, int8, quant.scale, quant.zero_point), quant
            )
        return layers.quantize(real, dtype=int8, output=quant)

    def _rescaled(self, stored: Tensor, quant: Quantization) -> Tensor | None:
        dtype = stored.dtype if stored.dtype in BYTES else int8
        output = shifted(quant, int8, dtype)
        if stored.type == TensorType(dtype, stored.shape, output):
            return stored
        is_safe = stored.quant.scale / quant.scale < _GREATEST_GAIN
        return layers.quantize(stored, dtype=dtype, output=output) if is_safe else None

    def _weighted(
        self, node: Node, operands: Sequence[Tensor], quant: Quantization, activation: str
    ) -> Tensor | None:
        data, weights = self._bytes(operands[0]), self._stored(operands[1])
        if data is None or weights is None or weights.dtype not in BYTES:
            return None
        # TFLite's int8 weights have no zero point, and its uint8 weights have one scale.
        is_centred, axis = not any(as_int8(weights).zero_points), weights.quant.axis
        if axis is not None and not (is_centred and axis == WEIGHT_AXES[node.op]):
            return None
        dtype = uint8 if not is_centred or (axis is None and data.dtype == weights.dtype == uint8) else int8
        unit = data.quant.scale * np.array(weights.quant.scales)
        bias = [self._bias(each, unit) for each in operands[2:]]
        if unit.max() / quant.scale >= _GREATEST_GAIN or any(each is None for each in bias):
            return None
        attrs = {**node.attrs, "activation": activation, "output": shifted(quant, int8, dtype)}
        inputs = [self._in_type(data, dtype), self._in_type(weights, dtype), *bias]
        (result,) = self._builder.append(node.op, [each.value for each in inputs if each is not None], attrs)
        if len(inputs) == len(node.inputs):
            self._float_twins[result.value] = node.output
        return result

    def _bias(self, real: Tensor, unit: Array) -> Tensor | None:
        """A bias in steps of the sums that it is added to. The file's integers are kept if they are that."""
        if not real.value.is_constant:
            return None
        stored = self._stored(real)
        if (
            stored is not None
            and stored.dtype == int32
            and not any(stored.quant.zero_points)
            and np.allclose(stored.quant.scales, unit, rtol=1e-6, atol=0)
        ):
            return self._builder.constant(stored.value.array)
        steps = np.rint(real.value.array / unit)
        return self._builder.constant(steps.astype(int32)) if (abs(steps) < 2**31).all() else None

    def _arithmetic(
        self, node: Node, operands: Sequence[Tensor], quant: Quantization, activation: str
    ) -> Tensor | None:
        if node.op is layers.add:
            for product, bias in (operands, operands[::-1]):
                factors = made_by(product, layers.fully_connected)
                if len(factors) == 2 and bias.shape == product.shape[-1:]:
                    return self._weighted(
                        self._builder.producers[product.value], [*factors, bias], quant, activation
                    )
        if (gain := _positive_gain(node, operands)) and activation == "none":
            if (stored := self._bytes(gain[0])) is None:
                stored = self._round(gain[0], Quantization(quant.scale / gain[1], quant.zero_point))
            if stored is None or stored.quant.scale * gain[1] / quant.scale >= _GREATEST_GAIN:
                return None
            return self._scaled(stored, gain[1], shifted(quant, int8, stored.dtype))
        if node.op is layers.divide:
            return None
        found = [self._bytes(each) for each in operands]
        for at, number in enumerate(map(number_in, operands)):
            if found[at] is None and number is not None:
                found[at] = self._number(number)
        if node.op is layers.prelu and found[0] is not None and found[1] is None:
            found[1] = self._slopes(operands[1], found[0], quant)
        parts = [each for each in found if each is not None]
        if len(parts) != len(found) or (activation != "none" and "activation" not in node.attrs):
            return None
        scales = [each.quant.scale for each in parts]
        unit = math.prod(scales) if node.op in (layers.multiply, layers.batch_matmul) else max(scales)
        if unit / quant.scale >= _GREATEST_GAIN:
            return None
        changes = {"activation": activation} if "activation" in node.attrs else {}
        return self._like(node, parts, quant, **changes)[0]

    def _slopes(self, real: Tensor, data: Tensor, quant: Quantization) -> Tensor | None:
        """A PRelu's float slopes in 8 bits, if rounding them moves no result by more than half a step."""
        if not real.value.is_constant:
            return None
        slopes = real.value.array
        low, high = slopes.min(initial=0), slopes.max(initial=0)
        scale = (high - low) / 255 or 1
        stored = self._from_float(real, Quantization(scale, int(np.nan_to_num(-low / scale + 0.5)) - 128))
        error = abs(layers.dequantize(stored).value.array - slopes).max(initial=0)
        reach = (as_int8(data).zero_point + 128) * data.quant.scale
        return stored if error * reach <= quant.scale / 2 else None

    def _per_channel(self, real: Tensor, quant: Quantization, activation: str) -> Tensor | None:
        """Arithmetic with a float constant for each channel, such as a batch norm, as a depthwise layer."""
        found = affine.find(real, lambda source: self._bytes(source) is not None)
        if found is None or (data := self._bytes(found.source)) is None:
            return None
        # Each gain is its own scale. A gain too small to matter is rounded, so that its bias fits 32 bits.
        scales = np.maximum(abs(found.gains), quant.scale / data.quant.scale / 64) / 127
        steps = np.rint(found.gains / scales).reshape(1, 1, 1, -1)
        stored = self._builder.constant(steps.astype(int8), Quantization(scales, axis=3))
        weights = self.note(self._builder.constant((steps * scales).astype(float32)), stored)
        return self._round(found.as_depthwise(weights), quant, activation)

    def _function(self, node: Node, real: Tensor, quant: Quantization) -> Tensor | None:
        """A function of one value. It is tried on all 256 of them before it is used."""
        if (data := self._bytes(real)) is None:
            return None

        def applied(stored: Tensor) -> Tensor | None:
            (result,) = self._like(node, [stored], _PROBABILITY if node.op is layers.logistic else quant)
            return self._rescaled(result, quant)

        samples = self._builder.constant(every_value(data.dtype).astype(data.dtype), data.quant)
        if (results := applied(samples)) is None:
            return None
        (true,) = evaluate(_on_vector(node), [layers.dequantize(samples).value.array])
        expected = stored_values(true, results.dtype, results.quant.scale, results.quant.zero_point)
        is_close = abs(results.value.array.astype(int32) - expected)[np.isfinite(true)].max(initial=0) <= 1
        return applied(data) if is_close else None

    def _softmax(self, real: Tensor, quant: Quantization) -> Tensor | None:
        if (data := self._bytes(real)) is None or quant.scale < 2**-15:
            return None
        if quant.scale >= _PROBABILITY.scale:
            return self._rescaled(layers.softmax(data, output=shifted(_PROBABILITY, int8, data.dtype)), quant)
        return self._rescaled(layers.softmax(data, dtype=int16, output=Quantization(2**-16, -(2**15))), quant)

    def _interpolated(self, node: Node, real: Tensor, quant: Quantization) -> Tensor | None:
        """These round to their operand's scale first, so the result's must not be much finer."""
        if (data := self._bytes(real)) is None or data.quant.scale > 1.9 * quant.scale:
            return None
        dtype = data.dtype
        if node.op is ops.resize_bilinear:
            sides = zip(real.shape[1:3], node.attrs["size"], strict=True)
            steps = [source_step(before, after, node.attrs["align_corners"]) for before, after in sides]
            # The int8 kernel adds up a rounded step, and so drifts. The uint8 kernel does not.
            dtype = uint8 if any((span << WEIGHT_BITS - 1) % count for span, count in steps) else dtype
        return self._rescaled(self._like(node, [self._in_type(data, dtype)], as_int8(data))[0], quant)

    # Building

    def _operands(self, node: Node) -> list[Tensor]:
        return [Tensor(self._builder, value) for value in node.inputs]

    def _like(
        self, node: Node, parts: Sequence[Tensor], quant: Quantization, **changes: Any
    ) -> Sequence[Tensor]:
        """A node again, with `parts` in place of its float operands, and its results in this scale."""
        variable = [each for each in parts if not each.value.is_constant] or parts
        dtype = uint8 if uint8 in node.op.types and all(each.dtype == uint8 for each in variable) else int8
        remaining, output = iter(parts), shifted(quant, int8, dtype)
        inputs = [
            self._in_type(next(remaining), dtype).value if value.dtype == float32 else value
            for value in node.inputs
        ]
        attrs = {**node.attrs, **changes}
        if "output" in attrs:
            attrs["output"] = output
        if node.op is ops.pad:
            attrs["value"] = stored_values(attrs["value"], dtype, output.scale, output.zero_point).item()
        return self._builder.append(node.op, inputs, attrs)


def _positive_gain(node: Node, operands: Sequence[Tensor]) -> tuple[Tensor, float] | None:
    """The tensor and the number, if the node multiplies or divides a tensor by a positive number."""
    if node.op not in (layers.multiply, layers.divide) or node.attrs["activation"] != "none":
        return None
    for data, other in (operands, operands[::-1]) if node.op is layers.multiply else (operands,):
        number = number_in(other, data.type.rank)
        if number is not None and 0 < number < np.inf and data.shape == node.output.shape:
            return data, number if node.op is layers.multiply else 1 / number
    return None


def _on_vector(node: Node) -> Node:
    kind = TensorType(float32, (256,))
    return Node(node.op, (Value(kind),), (Value(kind),), node.attrs, node.layer)


def _moved_constant(node: Node, stored: Tensor) -> Tensor:
    """Quantized weights after a transpose or a reshape, with their scales along the axis's new place."""
    quant, shape, axis = stored.quant, node.output.shape, stored.quant.axis
    if node.op is ops.transpose:
        array = stored.value.array.transpose(node.attrs["axes"])
        axis = None if axis is None else node.attrs["axes"].index(axis)
    else:
        array = stored.value.array.reshape(shape)
        if axis is not None:
            place = math.prod(stored.shape[:axis]), stored.shape[axis]
            axis = next((at for at in range(len(shape)) if (math.prod(shape[:at]), shape[at]) == place), None)
    return stored.builder.constant(
        array, Quantization(quant.scales, quant.zero_points, axis), stored.value.name
    )
