"""The op `trtx_lstm`: the recurrence of one LSTM layer on its projected input. It exists only as a kernel."""

import math

import numpy as np

from trtx import Array, Draw, Net, TensorType, Unsupported, converter
from trtx.ext import Buffer, Kernel, KernelCall, Launch, Magnitude, Peak, Smooth
from trtx_kernels._source import c_type, check_countable, source

MAX_HIDDEN = 128
"""A thread keeps one row of the recurrent matrix in its registers."""
_TOO_LONG = "a SequenceLength is more than the number of steps"


def _reference(
    gates: Array,
    weight: Array,
    bias: Array,
    first_h: Array | None = None,
    first_c: Array | None = None,
    sequence_length: Array | None = None,
    *,
    first_state: int = 0,
) -> tuple[Array, Array, Array]:
    """`gates` is [time, batch, directions * 4H], `weight` [directions, H, 4H]. States start at row `first_state`."""
    (steps, batch, _), (directions, hidden, _) = gates.shape, weight.shape
    totals = gates.astype(np.float64).reshape(steps, batch, directions, 4 * hidden) + bias
    h, c = np.zeros((2, directions, batch, hidden))
    for state, first in ((h, first_h), (c, first_c)):
        state[:] = 0 if first is None else first[first_state : first_state + directions]
    lengths = np.full(batch, steps) if sequence_length is None else sequence_length
    if (lengths > steps).any():
        raise ValueError(_TOO_LONG)
    out = np.zeros((steps, batch, directions, hidden))
    for d in range(directions):
        for time in range(steps)[:: -1 if d else 1]:
            rows = time < lengths
            total = (totals[time, :, d] + h[d] @ weight[d])[rows]
            write, keep, _, read = np.split(0.5 + 0.5 * np.tanh(total / 2), 4, -1)
            c[d, rows] = keep * c[d, rows] + write * np.tanh(np.split(total, 4, -1)[2])
            out[time, rows, d] = h[d, rows] = read * np.tanh(c[d, rows])
    return out.reshape(steps, batch, -1).astype(gates.dtype), h.astype(gates.dtype), c.astype(gates.dtype)


def _examples(draw: Draw) -> dict[str, object]:
    directions, hidden, batch = draw.integer(1, 2), draw.choice(1, 3, 8, 13), draw.size()
    first = [draw.tensor([directions, batch, hidden], low=-1, high=1) if draw.boolean() else None for _ in "hc"]
    return {
        "gates": draw.tensor([draw.size(), batch, directions * 4 * hidden], low=-4, high=4),
        "weight": draw.weight([directions, hidden, 4 * hidden], low=-0.3, high=0.3),
        "bias": draw.weight([directions, 4 * hidden], low=-1, high=1),
        "first_h": first[0],
        "first_c": first[1],
    }


def _peak(
    gates: Magnitude, weight: float, bias: float, first_h: float | None, first_c: float | None, lengths: float | None
) -> tuple[float, float, float]:
    """A cell's memory grows by at most 1 at each step."""
    steps = gates.type.shape[0]
    return 1, max(first_h or 0, 1), (first_c or 0) + (steps if steps >= 0 else math.inf)


@converter(
    "trtx_lstm",
    reference=_reference,
    outputs=("Out", "LastH", "LastC"),
    examples=_examples,
    numerics="heavy",
    limits=f"Not an op of Paddle: `rnn` is rewritten into it. At most {MAX_HIDDEN} hidden units.",
    traits=[Smooth(), Peak(_peak)],
)
def trtx_lstm(net: Net, *inputs: object) -> None:
    raise Unsupported("it exists only as a kernel")


def _infer(
    gates: TensorType, weight: TensorType, bias: TensorType, *rest: TensorType | None, first_state: int
) -> tuple[TensorType, TensorType, TensorType]:
    (steps, batch, width), (directions, hidden, _) = gates.shape, weight.shape
    first_h, first_c, lengths = rest
    if hidden > MAX_HIDDEN:
        raise Unsupported(f"it takes at most {MAX_HIDDEN} hidden units")
    if (width, weight.shape[2], bias.shape) != (directions * 4 * hidden, 4 * hidden, (directions, 4 * hidden)):
        raise ValueError("the sizes of Gates, Weight and Bias do not fit")
    for first in filter(None, (first_h, first_c)):
        if first.shape[1:] != (batch, hidden) or not 0 <= first_state <= first.shape[0] - directions:
            raise ValueError(f"a first state is {first}, for a batch of {batch} and {hidden} hidden units")
    if lengths and lengths.shape != (batch,):
        raise ValueError(f"SequenceLength is {lengths}, for a batch of {batch}")
    check_countable(gates)
    state = TensorType(gates.dtype, [directions, batch, hidden])
    return TensorType(gates.dtype, [steps, batch, directions * hidden]), state, state


def _launches(
    call: KernelCall, gates: Buffer, weight: Buffer, bias: Buffer, *rest: Buffer | None, first_state: int
) -> list[Launch]:
    (steps, batch, _), (directions, hidden, _) = gates.shape, weight.shape
    outputs = [call.outputs.get(slot, [None])[0] for slot in ("Out", "LastH", "LastC")]
    types = [c_type(tensor) if tensor else "float" for tensor in (gates, weight, bias, *rest, *outputs)]
    arguments = [gates, weight, bias, *rest, *outputs, call.status, np.int32(steps), np.int32(first_state)]
    return [Launch(f"lstm<{', '.join(types)}, {hidden}>", [batch, directions], [-(-hidden // 8) * 32], arguments)]


KERNEL = Kernel("trtx_lstm", source("lstm.cu"), _infer, _launches, checks=[_TOO_LONG], checked_slot="SequenceLength")
