"""Requantization by a float64 factor, and the search for a 31-bit multiplier that can stand in for it."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from byoc.ir import Array, TensorType, float64, int32, int64
from byoc.ops.define import primitive
from byoc.ops.fixed_point import INT32_MAX, quantize_multiplier, round_half_away, scale_once
from byoc.ops.rules import QUANTIZED, require, require_bounds, require_dtype

_NEIGHBOURS = np.array([[0], [-1], [1]])
_NEAR_A_TIE = 2.0**-21
"""In steps. A multiplier that is off by less than 2 moves an 8-bit result by less than this."""


def _scaled_type(data: TensorType, factor: TensorType, **attrs: Any) -> TensorType:
    result = TensorType(attrs["dtype"], data.shape)
    require_dtype(data, [int64])
    require_dtype(result, QUANTIZED, "results")
    fits = factor.dtype == float64 and factor.shape in ((), data.shape[-1:])
    require(fits, f"takes float64 factors, scalar or per channel of {data}, not {factor}")
    require_bounds(**attrs)
    return result


@primitive(infer=_scaled_type)
def requantize_in_float(
    data: Array, factor: Array, *, dtype: np.dtype, zero_point: int, minimum: int, maximum: int
) -> Array:
    """clamp(round(data * factor) + zero_point), with ties away from zero."""
    return np.clip(round_half_away(data * factor) + zero_point, minimum, maximum).astype(dtype)


class StandIn(NamedTuple):
    """Constants for `requantize`, for each factor, and whether they never differ from it."""

    multiplier: Array
    shift: Array
    is_exact: Array


def find_stand_in(
    factor: ArrayLike,
    steps: tuple[int, int],
    sums: tuple[ArrayLike, ArrayLike] = (-INT32_MAX - 1, INT32_MAX),
) -> StandIn:
    """Multipliers with which rounding "once" gives the 8-bit results of `requantize_in_float`.

    `steps` are the least and greatest results less the zero point. `sums` are the least and greatest
    sums, for each factor. Both ways of scaling rise with the sum, so they agree everywhere if they agree
    on each side of every tie. The multipliers that do so form a range around the factor, so only the
    nearest one and its two neighbours need a trial.
    """
    nearest, shift = quantize_multiplier(factor)
    factors, shifts = np.reshape(factor, -1), shift.reshape(-1)
    ties = np.arange(max(map(abs, steps)))[:, None] + 0.5
    with np.errstate(all="ignore"):
        # This is worked out in place, since it has a number for every tie of every channel.
        gaps = ties * (1 / factors)
        np.rint(gaps, out=gaps)
        gaps *= factors
        gaps -= ties
        tie, channel = np.divmod(np.flatnonzero(np.abs(gaps, out=gaps) < _NEAR_A_TIE), len(factors))
    if not tie.size:
        return StandIn(nearest, shift, np.ones(shift.shape, bool))
    beside = np.rint(ties[tie, 0] / factors[channel]) + _NEIGHBOURS
    least, greatest = (np.broadcast_to(each, factors.shape)[channel] for each in sums)
    trials = np.clip(np.concatenate([beside, -beside]), least, greatest).astype(int64)
    right = np.clip(round_half_away(trials * factors[channel]), *steps)

    def is_exact(multipliers: Array) -> Array:
        results = np.clip(scale_once(trials, multipliers[channel], shifts[channel]), *steps)
        return np.bincount(channel, (results != right).any(0), len(factors)) == 0

    candidates = np.clip(nearest.reshape(-1).astype(int64) + _NEIGHBOURS, 0, INT32_MAX)
    verdicts = np.array([is_exact(each) for each in candidates])
    best = np.choose(verdicts.argmax(0), candidates).astype(int32)
    return StandIn(best.reshape(shift.shape), shift, np.reshape(verdicts.any(0), shift.shape))
