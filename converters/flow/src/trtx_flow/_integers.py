"""Lengths and indices in a flow. Each is an int64 tensor of one element."""

from collections.abc import Sequence

import numpy as np

from trtx import Array
from trtx.ext import Flow

INT32, INT64 = 2, 3  # as Paddle numbers its types


def number(flow: Flow, value: str | int) -> str:
    if isinstance(value, int):
        return flow.constant(np.array([value], np.int64))
    if flow.value(value).dtype != np.int64:
        value = flow.op("cast", value, out_dtype=INT64)
    return value if flow.value(value).shape == (1,) else flow.op("reshape2", value, shape=[1])


def known(flow: Flow, value: str) -> int | None:
    constant = flow.value(value).constant
    return None if constant is None else int(constant.item())


def combined(flow: Flow, operation: str, a: str, b: str | int) -> str:
    """`operation` is add, sub, mul, floordiv, min or max."""
    return flow.op(f"elementwise_{operation}", a, number(flow, b) if isinstance(b, int) else b)


def sizes_of(flow: Flow, tensor: str, start: int, end: int) -> str:
    """Those of the axes from `start` to before `end`, as a vector."""
    return flow.op("slice", flow.op("shape", tensor, dtype=INT64), axes=[0], starts=[start], ends=[end])


def positions(flow: Flow, count: str) -> str:
    return flow.op("range", number(flow, 0), count, number(flow, 1))


def filled(flow: Flow, value: Array | str, sizes: Sequence[str]) -> str:
    """A tensor that repeats a value. `sizes` are vectors, which together are its shape."""
    return flow.op("expand_v2", value, flow.op("concat", list(sizes)))
