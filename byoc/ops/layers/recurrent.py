"""Layers with a memory. Each takes its state as operands, and gives the new state after its result."""

from collections.abc import Mapping, Sequence

from byoc.ir import Quantization, TensorType, float32, int8, int16, int32
from byoc.ops import layout
from byoc.ops.arithmetic import bias_add, reduce_sum
from byoc.ops.builder import Tensor
from byoc.ops.convolution import dense
from byoc.ops.layers.lstm_cells import (
    GATES,
    CellActivation,
    FloatCell,
    IntegerCell,
    real_products,
    real_weights,
    squashed,
)
from byoc.ops.layers.movement import reshaped
from byoc.ops.layers.scaling import given, layer, rescaled
from byoc.ops.quantized import quantized_multiply
from byoc.ops.rules import require, require_rank

MOST_STEPS = 4096
"""An LSTM is unrolled, so the time to compile it grows with its steps."""
LSTM_ROLES = (
    *(f"{source}_to_{gate}" for source in ("input", "hidden") for gate in GATES),
    *(f"cell_to_{gate}" for gate in GATES if gate != "cell"),
    *(f"{gate}_bias" for gate in GATES),
    "projection",
    "projection_bias",
    *(f"{gate}_norm" for gate in GATES),
)
"""The tensors that an LSTM may have, in the order of TFLite's operands."""


@layer(types=(float32, int8), updates=(1, 2))
def lstm(
    data: Tensor,
    hidden: Tensor,
    cell: Tensor,
    *tensors: Tensor,
    roles: tuple[str, ...],
    activation: CellActivation = "tanh",
    cell_clip: float = 0.0,
    projection_clip: float = 0.0,
    time_major: bool = False,
    asymmetric: bool = False,
    inner: tuple[Quantization | None, ...] = (),
    output: Quantization | None = None,
) -> tuple[Tensor, Tensor, Tensor]:
    """TFLite's UNIDIRECTIONAL_SEQUENCE_LSTM. It gives every step's result, the hidden state and the cell.

    The data is [batch, steps, features], or with `time_major` [steps, batch, features]. `roles` says which
    of `LSTM_ROLES` each of the `tensors` is. A clip of 0 is none. For int8 data, `inner` has five scales: of
    the four gates before they are normalized, which may be None, and of the hidden state before projection.
    """
    require_rank(data.type, 3)
    time_axis = 0 if time_major else 1
    steps, batch = data.shape[time_axis], data.shape[1 - time_axis]
    require(0 < steps <= MOST_STEPS, f"takes 1 to {MOST_STEPS:,} steps, not {steps:,}")
    require(len(set(roles)) == len(roles) == len(tensors), "takes a different role for each of its tensors")
    require(cell_clip >= 0 and projection_clip >= 0, "a clip cannot be negative")
    named = dict(zip(roles, tensors, strict=True))
    _check_lstm_shapes(named, batch, data.shape[2], hidden.type, cell.type)
    clips = cell_clip, projection_clip
    if data.dtype == float32:
        unit: FloatCell | IntegerCell = FloatCell(named, clips, activation, asymmetric)
    else:
        given(output)
        unit = IntegerCell(named, clips, hidden.quant, cell.quant, inner)

    # The data's products need no earlier step, so they are one layer for all the steps.
    from_data, results = unit.data_sums(data), []
    state = reshaped(hidden, batch, hidden.type.size // batch), reshaped(cell, batch, cell.type.size // batch)
    for step in range(steps):
        state = unit.step(from_data[step] if time_major else from_data[:, step], *state)
        results.append(state[0])
    require((state[0].dtype, state[1].dtype) == (hidden.dtype, cell.dtype), "its state has the wrong types")
    joined = layout.concatenate(*results, axis=time_axis)
    return (
        reshaped(joined, *data.shape[:2], state[0].shape[1]),
        reshaped(state[0], *hidden.shape),
        reshaped(state[1], *cell.shape),
    )


def _check_lstm_shapes(
    named: Mapping[str, Tensor], batch: int, features: int, hidden: TensorType, cell: TensorType
) -> None:
    fits = batch and cell.size and hidden.size and cell.size % batch == hidden.size % batch == 0
    require(fits, f"a state of {hidden} and {cell} does not fit a batch of {batch}")
    cells, width = cell.size // batch, hidden.size // batch
    shapes: dict[str, Sequence[int]] = {}
    for gate in GATES if "input_to_input" in named else GATES[1:]:
        shapes |= {f"input_to_{gate}": (cells, features), f"hidden_to_{gate}": (cells, width)}
        shapes[f"{gate}_bias"] = (cells,)
        if "cell_to_output" in named and gate != "cell":
            shapes[f"cell_to_{gate}"] = (cells,)
        if "forget_norm" in named:
            shapes[f"{gate}_norm"] = (cells,)
    if "projection" in named or width != cells:
        shapes["projection"] = (width, cells)
        if "projection_bias" in named:
            shapes["projection_bias"] = (width,)
    for role, shape in shapes.items():
        require(role in named, f"it lacks its {role}")
        require(named[role].shape == shape, f"its {role} must be {list(shape)}, not {named[role].type}")
    require(named.keys() == shapes.keys(), f"it has no use for {', '.join(sorted(named.keys() - shapes))}")


@layer(types=(float32, int8), updates=(1,))
def svdf(
    data: Tensor,
    state: Tensor,
    feature_weights: Tensor,
    time_weights: Tensor,
    bias: Tensor | None = None,
    *,
    rank: int = 1,
    activation: CellActivation = "none",
    asymmetric: bool = False,
    output: Quantization | None = None,
) -> tuple[Tensor, Tensor]:
    """TFLite's SVDF. It gives its result and its new state.

    Each filter makes one feature of the data, and weighs that feature's latest values, which the state holds.
    A result is the sum of `rank` filters. As in LiteRT, an int8 result has no activation.
    """
    for tensor, role in ((data, "data"), (feature_weights, "weights"), (time_weights, "weights")):
        require_rank(tensor.type, 2, role)
    batch, (filters, memory) = data.shape[0], time_weights.shape
    require(rank > 0 and filters % rank == 0, f"{filters} filters cannot have a rank of {rank}")
    require(
        memory and state.shape == (batch, filters * memory) and feature_weights.shape[0] == filters,
        f"a state of {state.type} does not fit weights of {feature_weights.type} and {time_weights.type}",
    )
    if data.dtype == float32:
        features = real_products([feature_weights], asymmetric)(data)
    else:
        require(state.dtype == time_weights.dtype == int16, "its state and time weights must be int16")
        sums = dense(data, feature_weights, data_zero_point=data.quant.zero_point)
        factor = data.quant.scale * feature_weights.quant.scale / state.quant.scale
        features = rescaled(sums, factor, int16, Quantization(state.quant.scale))
    earlier = reshaped(state, batch, filters, memory)[:, :, 1:]
    latest = layout.concatenate(earlier, features[:, :, None], axis=2) if memory > 1 else features[:, :, None]
    is_real = data.dtype == float32
    products = latest * real_weights(time_weights) if is_real else quantized_multiply(latest, time_weights)
    sums = reduce_sum(reshaped(products, batch, filters // rank, rank * memory), axes=2)
    sums = sums if bias is None else bias_add(sums, bias)
    if sums.dtype == int32:
        factor = state.quant.scale * time_weights.quant.scale / given(output).scale
        result = rescaled(sums, factor, int8, given(output))
    else:
        result = squashed(sums, activation)
    return result, reshaped(latest, *state.shape)
