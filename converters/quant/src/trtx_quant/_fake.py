"""Ops that quantise and dequantise at once, as quantisation-aware training leaves them in a model."""

import math
from typing import TypeVar

import numpy as np

from trtx import Array, Draw, Net, Tensor, converter
from trtx.ext import NO_LARGER, Apart, Carries, Peak
from trtx_quant._grid import ROUNDS, Grid, abs_max, abs_max_of, channel_shape, grid_examples

T = TypeVar("T", Array, Tensor)
_WITH_SCALE = ("Out", "OutScale")
_APART_IN_TEST = Apart.but(lambda x, *state, is_test: () if is_test else range(x.ndim))
_WITH_STATE = (*_WITH_SCALE, "OutState", "OutAccum")


def moving_average(peak: T, accum: T | None, state: T | None, rate: float) -> tuple[T, T, T]:
    """The scale, state and sum after one step of training."""
    if accum is None or state is None:
        raise ValueError("is_test is false, but InAccum or InState is missing: export the model after model.eval()")
    state, accum = state * rate + 1, accum * rate + peak
    return accum / state, state, accum


def _by_own_scale_of(x: Array, grid: Grid, axis: int) -> tuple[Array, Array]:
    scales = abs_max_of(x, axis)
    spread = scales.reshape(channel_shape(x.ndim, axis))
    return grid.values_of(grid.levels_of(x, spread), spread).astype(x.dtype), scales


def _by_own_scale(x: Tensor, grid: Grid, axis: int) -> tuple[Tensor, Tensor]:
    scales = abs_max(x, axis)
    return grid.snap(x, scales.reshape(channel_shape(x.ndim, axis))).to(x.dtype), scales


def _tie_free(draw: Draw, min_rank: int = 0) -> dict[str, object]:
    """The quotient of two of these values is never half-way between two levels."""
    return {"x": draw.tensor(draw.shape(min_rank), low=-3, high=3, step=1, avoid=[-2, 2]), **grid_examples(draw)}


def abs_max_reference(x: Array, *, bit_length: int = 8, round_type: int = 1) -> tuple[Array, Array]:
    return _by_own_scale_of(x, Grid.of(bit_length, round_type), -1)


@converter(
    "fake_quantize_dequantize_abs_max",
    reference=abs_max_reference,
    outputs=_WITH_SCALE,
    examples=_tie_free,
    traits=[ROUNDS, NO_LARGER],
)
def by_abs_max(net: Net, x: Tensor, *, bit_length: int, round_type: int) -> tuple[Tensor, Tensor]:
    return _by_own_scale(x, Grid.of(bit_length, round_type), -1)


def _channel_axis(axis: int) -> int:
    if axis not in (0, 1):
        raise ValueError(f"quant_axis must be 0 or 1, not {axis}")
    return axis


def channel_wise_reference(
    x: Array, *, quant_axis: int = 0, bit_length: int = 8, round_type: int = 1
) -> tuple[Array, Array]:
    return _by_own_scale_of(x, Grid.of(bit_length, round_type), _channel_axis(quant_axis))


@converter(
    "fake_channel_wise_quantize_dequantize_abs_max",
    reference=channel_wise_reference,
    outputs=_WITH_SCALE,
    examples=lambda draw: {**_tie_free(draw, 2), "quant_axis": draw.choice(0, 1)},
    traits=[ROUNDS, NO_LARGER],
)
def channel_wise(net: Net, x: Tensor, *, quant_axis: int, bit_length: int, round_type: int) -> tuple[Tensor, Tensor]:
    return _by_own_scale(x, Grid.of(bit_length, round_type), _channel_axis(quant_axis))


def by_average_reference(
    x: Array,
    in_scale: Array,
    in_accum: Array | None = None,
    in_state: Array | None = None,
    *,
    moving_rate: float = 0.9,
    bit_length: int = 8,
    is_test: bool = False,
    round_type: int = 1,
) -> tuple[Array | None, ...]:
    """In inference the state is left as it is, so its outputs, which share the inputs' variables, equal them."""
    if not is_test:
        in_scale, in_state, in_accum = moving_average(abs_max_of(x), in_accum, in_state, moving_rate)
    grid, scale = Grid.of(bit_length, round_type), in_scale.reshape(())
    return grid.values_of(grid.levels_of(x, scale), scale).astype(x.dtype), in_scale, in_state, in_accum


def by_average_examples(draw: Draw) -> dict[str, object]:
    scale = np.array([draw.choice(2.0, 0.5, 8.0)], np.float32)  # exact to invert, so ties are exact as well
    return {"x": draw.tensor(draw.shape(), low=-9, high=9, step=0.125), "in_scale": scale, "is_test": True} | (
        grid_examples(draw)
    )


def _by_average_peak(x: float, in_scale: float, *state: float | None, is_test: bool) -> float:
    """The lowest level lies one step beyond the scale, and a step is at most the scale."""
    return max([2 * in_scale, *filter(None, state)]) if is_test else math.inf


@converter(
    "fake_quantize_dequantize_moving_average_abs_max",
    reference=by_average_reference,
    outputs=_WITH_STATE,
    examples=by_average_examples,
    wide=("InScale",),
    numerics="bounded",
    traits=[ROUNDS, Peak(_by_average_peak), _APART_IN_TEST],
)
def by_average(
    net: Net,
    x: Tensor,
    in_scale: Tensor,
    in_accum: Tensor | None,
    in_state: Tensor | None,
    *,
    moving_rate: float,
    bit_length: int,
    is_test: bool,
    round_type: int,
) -> tuple[Tensor | None, ...]:
    if not is_test:
        in_scale, in_state, in_accum = moving_average(abs_max(x), in_accum, in_state, moving_rate)
    return Grid.of(bit_length, round_type).snap(x, in_scale.reshape([])).to(x.dtype), in_scale, in_state, in_accum


def observer_reference(
    x: Array,
    in_accum: Array | None = None,
    in_state: Array | None = None,
    *,
    moving_rate: float = 0.9,
    is_test: bool = False,
) -> tuple[Array | None, ...]:
    if is_test or in_accum is None:
        return x, None, in_state, in_accum
    return x, *moving_average(abs_max_of(x), in_accum, in_state, moving_rate)


def observer_examples(draw: Draw) -> dict[str, object]:
    accum, state = (draw.weight([1], low=1, high=4) for _ in range(2))
    return {"x": draw.tensor(draw.shape()), "in_accum": accum, "in_state": state, "is_test": draw.boolean()}


def _observer_peak(*inputs: float | None, is_test: bool) -> float | None:
    return max(one or 0 for one in inputs) if is_test else None


@converter(
    "moving_average_abs_max_scale",
    reference=observer_reference,
    outputs=_WITH_STATE,
    examples=observer_examples,
    traits=[Carries(when=lambda *inputs, is_test: is_test), Peak(_observer_peak), _APART_IN_TEST],
)
def observer(
    net: Net, x: Tensor, in_accum: Tensor | None, in_state: Tensor | None, *, moving_rate: float, is_test: bool
) -> tuple[Tensor | None, ...]:
    if is_test or in_accum is None:
        return x, None, in_state, in_accum
    return x, *moving_average(abs_max(x), in_accum, in_state, moving_rate)


CONVERTERS = [by_abs_max, channel_wise, by_average, observer]
