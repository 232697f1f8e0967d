"""Paddle's symmetric grid of levels, as arrays and as layers.

Which way a value near a tie goes depends on the order of the fp32 operations, so both keep to Paddle's.
"""

from dataclasses import dataclass

import numpy as np

from trtx import Array, Draw, Tensor, trt
from trtx.ext import Smooth, is_rtx

_ZERO_BELOW, _EPSILON = np.float32(1e-30), np.float32(1e-6)  # Paddle's guard against a scale of 0

ROUNDS = Smooth()
"""Rounding to a level jumps, but by one level, which a quantised model is trained to bear. So rewrites may go on."""


def _fp32(x: Array) -> Array:
    return x.astype(np.float32, copy=False)


@dataclass(frozen=True)
class Grid:
    """The levels up to `top`, which stands for the scale.

    Round type 0 rounds ties to even and then clips, to -top - 1 at the least. Type 1 clips to the scale and then
    rounds ties away from zero.
    """

    top: int
    round_type: int

    @classmethod
    def of(cls, bit_length: int, round_type: int, qmax: int | None = None) -> "Grid":
        if not 1 <= bit_length <= 16:
            raise ValueError(f"bit_length must be from 1 to 16, not {bit_length}")
        if round_type not in (0, 1):
            raise ValueError(f"round_type must be 0 (ties to even) or 1 (ties away from zero), not {round_type}")
        return cls(2 ** (bit_length - 1) - 1 if qmax is None else qmax, round_type)

    def _gain(self, scale: Array) -> Array:
        inverse = np.float32(1) / np.where(scale <= _ZERO_BELOW, scale + _EPSILON, scale)
        return np.asarray(np.float32(self.top) * inverse)

    def levels_of(self, x: Array, scale: Array) -> Array:
        x, scale = _fp32(x), _fp32(scale)
        if self.round_type == 0:
            return _fp32(np.clip(np.rint(self._gain(scale) * x), -self.top - 1, self.top))
        scaled = (self._gain(scale) * np.clip(x, -scale, scale)).astype(np.float64)
        return _fp32(np.copysign(np.floor(np.abs(scaled) + 0.5), scaled))

    def values_of(self, levels: Array, scale: Array) -> Array:
        return np.asarray(_fp32(levels) * _fp32(scale) / np.float32(self.top))

    def _scaled(self, x: Tensor, scale: Tensor) -> Tensor:
        if scale.value is not None:
            return x * self._gain(_fp32(scale.value))
        return x * (1 / x.net.where(scale > _ZERO_BELOW, scale, scale + _EPSILON) * self.top)

    def quantize(self, x: Tensor, scale: Tensor) -> Tensor:
        net, x, scale = x.net, x.to(np.float32), scale.to(np.float32)
        if self.round_type == 0:
            levels = net.unary(self._scaled(x, scale), trt.UnaryOperation.ROUND)
            clipped = net.activation(levels, trt.ActivationType.CLIP, alpha=-self.top - 1, beta=self.top)
            return net.keep_nan(clipped, levels)
        size = self._scaled(net.minimum(abs(x), scale), scale)
        below = net.unary(size, trt.UnaryOperation.FLOOR)
        levels = net.where(size - below < 0.5, below, below + 1)
        return net.where(x < 0, -levels, levels)

    def dequantize(self, levels: Tensor, scale: Tensor) -> Tensor:
        return levels.to(np.float32) * (scale.to(np.float32) / self.top)

    def snap(self, x: Tensor, scale: Tensor) -> Tensor:
        """Quantise and dequantise, by TensorRT's own layers where they round and clip as this grid does."""
        net, known = x.net, scale.value
        if is_rtx() or self != Grid(127, 0) or known is None or known.size != 1 or known.item() <= 0 or not x.ndim:
            return self.dequantize(self.quantize(x, scale), scale)
        # The layer would divide by the step where Paddle multiplies, so it gets the product and a step of 1.
        one, step = (net.constant(value, np.float32) for value in (1.0, known.item() / self.top))
        levels = net.raw.add_quantize(self._scaled(x.to(np.float32), scale).raw, one.raw, trt.DataType.INT8)
        return net.layer(net.raw.add_dequantize(levels.get_output(0), step.raw, trt.DataType.FLOAT))


def channel_shape(rank: int, axis: int) -> list[int]:
    """The shape in which scales broadcast: one for each index along `axis`, or one for all if it is negative."""
    if axis >= rank:
        raise ValueError(f"quant_axis {axis} is out of range for a tensor of rank {rank}")
    return [-1 if index == axis else 1 for index in range(rank)]


def abs_max_of(x: Array, axis: int = -1) -> Array:
    others = tuple(index for index, size in enumerate(channel_shape(x.ndim, axis)) if size == 1)
    return np.reshape(np.abs(x).max(others), -1)


def abs_max(x: Tensor, axis: int = -1) -> Tensor:
    others = [index for index, size in enumerate(channel_shape(x.ndim, axis)) if size == 1]
    net, total = x.net, x.net.reduce(abs(x), trt.ReduceOperation.SUM, others)
    return net.keep_nan(net.reduce(abs(x), trt.ReduceOperation.MAX, others), total).reshape([-1])


def grid_examples(draw: Draw) -> dict[str, object]:
    return {"bit_length": draw.choice(8, 4), "round_type": draw.choice(0, 1)}
